"""`served report`: the results and totals of a batch, for each group of its runs."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from msgspec.structs import asdict

from served import variables
from served.errors import NotFoundError, ServedError
from served.formats import counted
from served.ledger import facts, fingerprints, requests
from served.ledger.selection import Selection
from served.ledger.store import Ledger
from served.ledger.trials import Trial
from served.records import Condition
from served.reports.runs import RunView, run_view
from served.reports.statistics import Rate, rate_of
from served.reports.totals import Totals, totals_of
from served.reports.variables import run_variables

DEFAULT_KEYS = "model,client"
_FIELDS = ("run", "client_version", *(name for name in RunView.__struct_fields__ if name != "id"))
_UNSEEN, _UNSCORED = "that never reached served", "with no score"


class Group(Totals, kw_only=True):
    group: dict[str, str | None]
    runs: int
    clean: int
    tainted: int
    not_checked: int
    void: int
    pass_rate: Rate | None
    clean_pass_rate: Rate | None
    left_out: dict[str, int]  # of the clean rate, by reason
    unseen: int
    unscored: int
    endings: dict[str, int]
    rerun: list[str]  # the tasks with no clean, scored run


def left_out(chosen: Iterable[Trial]) -> dict[str, int]:
    """Why trials have no usable result, in words that follow a number."""

    def reason(trial: Trial) -> str:
        word = trial.verdict.word
        if trial.is_unseen and word != "void":
            return "that no run matches" if trial.score and trial.score.is_unmatched else _UNSEEN
        return _UNSCORED if word == "clean" else word.replace("_", " ")

    return dict(Counter(reason(trial) for trial in chosen if not trial.is_usable))


def tasks_to_rerun(chosen: list[Trial]) -> list[str]:
    return sorted({trial.task for trial in chosen if trial.task} - {trial.task for trial in chosen if trial.is_usable})


def _rate(chosen: Iterable[Trial]) -> Rate | None:
    """A trial with no task counts as a task of its own."""
    rewards: dict[str | int, list[float]] = {}
    for trial in chosen:
        if trial.score:
            rewards.setdefault(trial.task or trial.summary.run, []).append(trial.score.reward)
    return rate_of(list(rewards.values())) if rewards else None


def group_of(its: list[Trial], values: dict[str, str | None]) -> Group:
    verdicts, usable = Counter(trial.verdict.word for trial in its), [trial for trial in its if trial.is_usable]
    return Group(
        **asdict(totals_of(trial.summary.sums for trial in its)),
        group=values,
        runs=len(its),
        clean=verdicts["clean"],
        tainted=verdicts["tainted"],
        not_checked=verdicts["not_checked"],
        void=verdicts["void"],
        pass_rate=_rate(its),
        clean_pass_rate=_rate(usable),
        left_out=left_out(its),
        unseen=sum(trial.is_unseen for trial in its),
        unscored=sum(trial.score is None for trial in its),
        endings=dict(Counter(str(trial.ending) for trial in its if trial.ending).most_common()),
        rerun=tasks_to_rerun(its),
    )


def notes_on(groups: list[Group]) -> list[str]:
    notes = []
    for group in (group for group in groups if group.pass_rate and group.left_out):
        name = ", ".join(str(value) for value in group.group.values()) + ": " if len(groups) > 1 else ""
        unscored = f"The pass rate leaves out {group.unscored} with no score. " * bool(group.unscored)
        notes.append(f"{name}{unscored}The clean rate leaves out {counted(group.left_out)}.")
    return notes


def report(ledger: Ledger, selection: Selection, by: str) -> list[Group]:
    return [group_of(its, values) for values, its in grouped(ledger, selection.trials(ledger), by)]


def grouped(ledger: Ledger, chosen: list[Trial], by: str) -> list[tuple[dict[str, str | None], list[Trial]]]:
    """`by` is a list of fields, variables and tags, with commas between."""
    keys = list(dict.fromkeys(filter(None, map(str.strip, by.split(",")))))
    if not chosen:
        raise NotFoundError("no request matches, so there is nothing to report.")
    members: dict[tuple[str | None, ...], list[Trial]] = {}
    for trial in chosen:
        members.setdefault(tuple(_shown(_value(ledger, trial, key)) for key in keys), []).append(trial)
    for key, values in zip(keys, zip(*members, strict=True), strict=True):
        if key not in (*_FIELDS, *Condition.__struct_fields__) and not any(values):
            raise ServedError(f"{key!r} is not a field of a run, and no selected run has such a tag or variable.")
    ordered = sorted(members.items(), key=lambda item: [(v is None, v or "") for v in item[0]])
    return [(dict(zip(keys, values, strict=True)), its) for values, its in ordered]


def _value(ledger: Ledger, trial: Trial, key: str) -> Any:
    """A trial that sent nothing has the set-up of the others from its job."""
    summary, first = trial.summary, trial.summary.first
    known = {"run": trial.name, "model": summary.model, "client": summary.client, "verdict": trial.verdict.word}
    if key in known or key in ("task", "reward", "ending"):
        return known[key] if key in known else getattr(trial, key)
    if key in _FIELDS and key != "client_version":
        return getattr(run_view(ledger, summary.run), key)
    if key.startswith("tag.") or key in trial.tags or not first:
        return trial.tags.get(key.removeprefix("tag."))
    if key == "client_version":
        return fingerprints.get(ledger, first).identity.version
    record = requests.record(ledger, first)
    if key in Condition.__struct_fields__ and key not in ("weights", "sampler"):
        records = (
            [record] if record.ending and record.ending.launch else requests.records_of(ledger, record.request.run)
        )
        return getattr(
            next(filter(None, (facts.condition_of(ledger, each.ending) for each in records)), None), key, None
        )
    taken = run_variables(ledger, requests.records_of(ledger, record.request.run)).main.get(key, [])
    return " | ".join(variables.label(key, value) for value in taken) or None


def _shown(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else variables.shown(value)

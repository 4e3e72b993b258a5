"""How far the latest batches are, and what each run that is still at work is doing."""

import functools
import re

from msgspec import Struct

from served.ledger import facts, requests, trials
from served.ledger.selection import Selection
from served.ledger.store import Ledger
from served.ledger.trials import Trial
from served.records import MAIN_KINDS
from served.reports.batch import Group, group_of
from served.reports.models import ModelView, OpenRequest
from served.runs.timeline import PHASES

_RECENT_RUNS = 20
_PAUSE_SECONDS = 30  # an agent that makes no native calls looks the same between two turns as when it has ended
_WAITS = {"load": "waits for its model to load", "slot": "waits for a slot", "swap": "waits for a swap"}


class RunAtWork(Struct, kw_only=True):
    run: str
    task: str | None
    model: str | None
    turn: int
    tokens: int | None  # in its context, after its last reply
    context: int | None
    seconds: float
    doing: str
    doing_seconds: float
    behind: str | None  # the run that it waits for


class Progress(Struct, kw_only=True):
    batch: str
    began: float
    last_heard: float
    ended: int
    at_work: int
    planned: int | None  # by the tag `trials`
    seconds_left: float | None  # at its pace so far
    results: Group


def progress(ledger: Ledger, models: list[ModelView], now: float) -> tuple[list[Progress], list[RunAtWork]]:
    """Of each batch that has a run at work, or else of the latest."""
    open_requests = {each.request: each for model in models for each in model.requests if each.request}
    holding = [requests.get(ledger, number).run for number in open_requests if requests.exists(ledger, number)]
    recent = [
        trials.get(ledger, run) for run in dict.fromkeys((*Selection().latest_runs(ledger, _RECENT_RUNS), *holding))
    ]
    doing = functools.cache(lambda run: _at_work(ledger, by_id[run], open_requests, now))
    by_id = {trial.summary.run: trial for trial in recent}
    names = [trial.tags.get("batch") for trial in recent if doing(trial.summary.run)]
    names = names if any(names) else [trial.tags.get("batch") for trial in recent[:1]]
    batches = []
    for name in filter(None, dict.fromkeys(names)):
        its = Selection({"batch": name}).trials(ledger)
        by_id |= {trial.summary.run: trial for trial in its}
        batches.append(_of_batch(ledger, name, its, sum(bool(doing(trial.summary.run)) for trial in its)))
    return batches, sorted(filter(None, map(doing, by_id)), key=lambda run: -run.seconds)


def _of_batch(ledger: Ledger, name: str, its: list[Trial], at_work: int) -> Progress:
    began, last_heard = requests.times_of_tag(ledger, "batch", name) or (its[0].summary.time, its[-1].summary.time)
    given = (trial.tags.get("trials", "") for trial in reversed(its))
    planned, ended = next((int(n) for n in given if re.fullmatch(r"[1-9][0-9]{0,8}", n)), None), len(its) - at_work
    is_under_way = planned and at_work and 0 < ended < planned
    return Progress(
        batch=name,
        began=began,
        last_heard=last_heard,
        ended=ended,
        at_work=at_work,
        planned=planned,
        seconds_left=(last_heard - began) / ended * (planned - ended) if planned and is_under_way else None,
        results=group_of(its, {}),
    )


def _at_work(ledger: Ledger, trial: Trial, open_requests: dict[int, OpenRequest], now: float) -> RunAtWork | None:
    sums = trial.summary.sums
    quiet_seconds = now - trial.summary.time - sum(sums.get(f"{phase}_seconds", 0) for phase in PHASES)
    may_pause = sums.get("requests", 0) > 1 and not sums.get("tool_calls") and quiet_seconds < _PAUSE_SECONDS
    if trial.score or trial.summary.source != "live" or (trial.ending and not may_pause):
        return None
    records = requests.records_of(ledger, trial.summary.run)
    own = [record for record in records if record.request.kind in MAIN_KINDS]
    last = next((r.ending for r in reversed(own) if r.ending and r.ending.counts.prompt_tokens), None)
    doing, behind, since = "with its agent", None, max(r.ending.time if r.ending else 0 for r in records)
    if unended := next((record for record in records if not record.ending), None):
        state, since = open_requests.get(unended.request.id), unended.arrival.time
        doing, behind = (
            (_WAITS[state.waits_for], state.behind_run) if state and state.waits_for else ("with the model", None)
        )
    condition = facts.condition_of(ledger, last)
    return RunAtWork(
        run=trial.name,
        task=trial.task,
        model=trial.summary.model,
        turn=sum(record.request.kind != "retry" for record in own),
        tokens=(last.counts.prompt_tokens or 0) + (last.counts.output_tokens or 0) if last else None,
        context=condition.context if condition else None,
        seconds=now - trial.summary.time,
        doing=doing,
        doing_seconds=max(0, now - since),
        behind=behind,
    )


class Batch(Struct):
    name: str
    began: float
    last: float


def latest_batches(ledger: Ledger, limit: int) -> list[Batch]:
    names = requests.values_of(ledger, "batch", 10_000)
    found = (Batch(name, *times) for name in names if (times := requests.times_of_tag(ledger, "batch", name)))
    return sorted(found, key=lambda batch: -batch.last)[:limit]

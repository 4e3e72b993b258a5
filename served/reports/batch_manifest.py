"""One document to publish beside a batch's result. It holds no text of any prompt or reply."""

import posixpath
import time
from importlib import metadata

import msgspec
from msgspec import Struct

from served import variables
from served.ledger import alarms, facts, findings, requests, runs
from served.ledger.selection import Selection
from served.ledger.store import Ledger
from served.records import Json, RunEnding, WeightsFile, iso_time
from served.reports.batch import DEFAULT_KEYS, Group, report
from served.reports.manifest import DecisionView, Manifest, decisions_on, manifest
from served.reports.names import run_named
from served.reports.totals import totals_of
from served.reports.variables import run_variables
from served.verdicts.verdict import Word


class TrialView(Struct, kw_only=True):
    run: str
    trial: str | None
    time: str
    task: str | None
    reward: float | None
    earlier_rewards: list[float]  # that a later score replaced
    verdict: Word
    verdict_reason: str
    ending: RunEnding | None
    error: str | None
    tags: dict[str, str]
    set_up: int | None  # its place in `set_ups`
    requests: int
    prompt_tokens: int | None
    output_tokens: int | None
    wall_seconds: float | None


class BatchManifest(Struct, kw_only=True):
    selection: str
    served: str
    head: str
    rates: list[Group]
    set_ups: list[Json]  # each distinct set of the variables' values
    weights: list[WeightsFile]
    rules: list[Json]  # their settings, where not the defaults; each `forbid_text` is only counted
    alarms: list[Json]
    decisions: list[DecisionView]
    trials: list[TrialView]


def manifest_of(ledger: Ledger, name: str) -> Manifest | BatchManifest:
    """Of a run, or of a selection."""
    if "=" not in name or runs.named(ledger, name):
        return manifest(ledger, run_named(ledger, name))
    selection = Selection.parse(name, time.time())
    rates, chosen = report(ledger, selection, DEFAULT_KEYS), selection.trials(ledger)
    set_ups, views, everything, rewards = dict[str, Json](), [], [], dict[int | str | None, list[float]]()
    for score in facts.scores(ledger):
        rewards.setdefault(requests.get(ledger, score.request).run if score.request else score.trial_id, []).append(
            score.reward
        )
    for trial in chosen:
        records, totals, place = requests.records_of(ledger, trial.summary.run), totals_of([trial.summary.sums]), None
        if records:
            taken = {k: v for k, v in run_variables(ledger, records).main.items() if k not in ("project files", "seed")}
            set_up = {"model": trial.summary.model} | taken
            set_ups.setdefault(key := variables.canonical(set_up), set_up)
            place = list(set_ups).index(key)
        everything += records
        given = rewards.get(trial.score.trial_id if trial.is_unseen and trial.score else trial.summary.run, [])
        views.append(
            TrialView(
                run=trial.name,
                trial=trial.score.trial if trial.score else None,
                time=iso_time(trial.summary.time),
                task=trial.task,
                reward=trial.reward,
                earlier_rewards=[reward for reward in given[:-1] if reward != trial.reward],
                verdict=trial.verdict.word,
                verdict_reason=trial.verdict.reason,
                ending=trial.ending,
                error=trial.score.error if trial.score else None,
                tags=trial.tags,
                set_up=place,
                **{key: getattr(totals, key) for key in ("requests", "prompt_tokens", "output_tokens", "wall_seconds")},
            )
        )
    launches = {record.ending.launch for record in everything if record.ending and record.ending.launch}
    files = {file for number in launches for file in facts.launch(ledger, number).condition.weights}
    numbers = sorted(
        {each.alarm for trial in chosen for each in findings.of_run(ledger, trial.summary.run) if each.alarm}
    )
    return BatchManifest(
        selection=name,
        served=metadata.version("served"),
        head=facts.head_text(ledger),
        rates=rates,
        set_ups=list(set_ups.values()),
        weights=sorted(
            {msgspec.structs.replace(file, path=posixpath.basename(file.path)) for file in files},
            key=lambda file: file.path,
        ),
        rules=_rules(ledger, {record.request.id for record in everything}),
        alarms=[
            {key: getattr(alarms.get(ledger, each), key) for key in ("id", "rule", "state", "taints")}
            for each in numbers
        ],
        decisions=decisions_on(ledger, [trial.summary.run for trial in chosen], everything),
        trials=views,
    )


def _rules(ledger: Ledger, request_ids: set[int]) -> list[Json]:
    history = findings.rule_settings(ledger)
    used = dict.fromkeys(findings.settings_for(history, request) for request in sorted(request_ids))
    return [{k: len(v) if k.startswith("forbid") else v for k, v in each.rule_settings.items()} for each in used]

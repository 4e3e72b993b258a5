"""What produced a run's result."""

from collections.abc import Iterable
from typing import TypeVar

import msgspec
from msgspec import Struct

from served.ledger import facts, findings, fingerprints, requests, runs, standings
from served.ledger.prune import covers
from served.ledger.store import Ledger
from served.records import MAIN_KINDS, Condition, Decision, Json, Record, RunEnding, Source, iso_time
from served.reports.alarms import AlarmView, alarms_of
from served.reports.later_parts import LaterPart, later_parts
from served.reports.runs import run_view
from served.reports.totals import Totals
from served.reports.variables import Taken, run_variables
from served.verdicts.verdict import Word

T = TypeVar("T")


class DecisionView(Struct):
    time: str
    action: str
    alarms: list[int]
    run: str | None = None  # of a void
    why: str | None = None


class ComparedWith(Struct):
    run: str
    same_task: bool


class Manifest(Struct, kw_only=True):
    run: str
    time: str
    source: Source
    tags: dict[str, str]
    verdict: Word
    verdict_reason: str
    task: str | None
    reward: float | None
    ending: RunEnding | None
    alarms: list[AlarmView]
    compared_with: ComparedWith | None
    decisions: list[DecisionView]
    client: str | None
    client_version: str | None
    model: str | None
    models_asked: list[str | None]
    condition: Condition | None
    other_conditions: list[Condition]
    preamble_digest: str | None
    preamble_tokens: int | None
    first_request_tokens: int | None
    estimated: bool
    sampler_overrides: Json
    output_limit: int | None
    settings: Json | None
    variables: Taken
    subagent_variables: list[Taken]
    later_parts: list[LaterPart]
    repairs: list[str]
    totals: Totals


def manifest(ledger: Ledger, run: int) -> Manifest:
    records, first = requests.records_of(ledger, run), requests.first_of(ledger, run).id
    summary, taken, fingerprint = (
        run_view(ledger, run, records),
        run_variables(ledger, records),
        fingerprints.get(ledger, first),
    )
    own = [record for record in records if record.request.kind != "side"] or records
    conditions = _distinct(filter(None, (facts.condition_of(ledger, record.ending) for record in own)))
    main = [record for record in records if record.request.kind in MAIN_KINDS] or own
    return Manifest(
        run=summary.id,
        time=summary.time,
        source=summary.source,
        tags=summary.tags,
        verdict=summary.verdict,
        verdict_reason=summary.verdict_reason,
        task=summary.task,
        reward=summary.reward,
        ending=summary.ending,
        alarms=alarms_of(ledger, run),
        compared_with=_compared_with(ledger, first),
        decisions=decisions_on(ledger, [run], records),
        client=summary.client,
        client_version=fingerprint.identity.version,
        model=summary.model,
        models_asked=_distinct(record.arrival.model_asked for record in own),
        condition=conditions[0] if conditions else None,
        other_conditions=conditions[1:],
        preamble_digest=summary.preamble_digest,
        preamble_tokens=summary.preamble_tokens,
        first_request_tokens=summary.first_request_tokens,
        estimated=summary.estimated,
        sampler_overrides={
            key: value for record in reversed(main) for key, value in record.arrival.sampler_overrides.items()
        },
        output_limit=main[0].arrival.output_limit,
        settings=fingerprint.settings,
        variables=taken.main,
        subagent_variables=list(taken.subagents.values()),
        later_parts=later_parts(ledger, records, first),
        repairs=sorted(
            {
                repair.rpartition(": ")[2]
                for record in own
                for repair in (*record.arrival.repairs, *(record.ending.repairs if record.ending else ()))
            }
        ),
        totals=msgspec.convert(summary, Totals, from_attributes=True),
    )


def _compared_with(ledger: Ledger, first: int) -> ComparedWith | None:
    standing = standings.main_of(ledger, first)
    if not standing or standing.reference == first:
        return None
    return ComparedWith(
        runs.name_of_request(ledger, standing.same_task or standing.reference), bool(standing.same_task)
    )


def decisions_on(ledger: Ledger, selected: list[int], records: list[Record]) -> list[DecisionView]:
    """Those about these runs and their alarms, and the acceptances that set a reference which one was held to."""
    roots = (each.request.id for each in records if each.request.root == each.request.id)
    moves = {
        number for root in roots for each in standings.of_request(ledger, root).values() for number in each.accepted
    }
    bearing = {alarm for decision in moves for alarm in facts.get(ledger, Decision, decision).details["alarms"]}
    bearing |= {each.alarm for run in selected for each in findings.of_run(ledger, run)}
    views = []
    for decision in facts.decisions(ledger):
        details, when = decision.details, iso_time(decision.time)
        if details.get("run") in selected:
            views.append(
                DecisionView(when, decision.action, [], runs.name_of(ledger, details["run"]), details.get("why"))
            )
        elif bearing.intersection(details.get("alarms", ())) or (
            decision.action == "prune" and any(covers(decision, r.request.id, r.arrival.time) for r in records)
        ):
            views.append(DecisionView(when, decision.action, details.get("alarms", [])))
    return views


def _distinct(values: Iterable[T]) -> list[T]:
    return list({msgspec.json.encode(value, order="sorted"): value for value in values}.values())

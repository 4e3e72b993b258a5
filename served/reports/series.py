"""Each series' state, and how its preamble grew."""

import functools
from collections import Counter

from msgspec import Struct

from served.alarms.job import latest_standings
from served.alarms.lifecycle import is_over
from served.errors import NotFoundError
from served.ledger import alarms, findings, fingerprints, parts, requests, runs, standings
from served.ledger.alarms import State
from served.ledger.standings import MAIN, Line
from served.ledger.store import Ledger
from served.prompt.parts import is_preamble, is_steady, preamble_tokens
from served.records import Record, iso_time
from served.reports.alarms import series_name
from served.verdicts.findings import Series

PROJECT, BESIDE = "project files", "beside the task"


class SeriesView(Struct, kw_only=True):
    series: Series
    firing: list[str]  # rules
    run: str
    time: str
    failure: str | None
    preamble_tokens: int | None
    growth: int | None  # against the reference, as the alarm counts it

    @property
    def name(self) -> str:
        return series_name(self.series)


class Point(Struct, kw_only=True):
    request: int
    run: str
    time: float
    failure: str | None
    tokens: dict[str, int]  # by kind of part, with the project's own files apart
    previous: int | None  # the request before, where something changed since
    alarm: int | None
    alarm_state: State | None
    alarm_growth: int | None


class Growth(Struct, kw_only=True):
    series: Series
    points: list[Point]
    reference_tokens: int | None  # without project files, which have references of their own
    older: int | None  # the request before which there are more


def _failure(record: Record) -> str | None:
    ending = record.ending
    if not ending or ending.outcome == "ok":
        return None if ending else "in flight"
    return ending.outcome + (f" with status {ending.status}" if ending.status and ending.status != 200 else "")


def all_series(ledger: Ledger) -> list[SeriesView]:
    """Those with a firing alarm first, then the latest first."""
    reached = [
        (alarm.rule, each.series)
        for alarm in alarms.firing(ledger)
        for each in alarms.reach(ledger, alarm.id)
        if not is_over(ledger, alarm.rule, each)
    ]
    views = []
    for (series, _), last in sorted(latest_standings(ledger).items(), key=lambda each: -each[1].request):
        record = requests.record(ledger, last.request)
        views.append(
            SeriesView(
                series=series,
                firing=sorted({rule for rule, where in reached if where in (series, ("", "", series.model))}),
                run=runs.name_of(ledger, record.request.run),
                time=iso_time(record.arrival.time),
                failure=_failure(record),
                preamble_tokens=last.tokens,
                growth=last.growth,
            )
        )
    return sorted(views, key=lambda view: not view.firing)


def _square_with(tokens: Counter[str], growth: int, reference_tokens: int, ledger: Ledger, record: Record) -> None:
    """The kinds of part do not show text beside the task, nor which of an unknown client's text is its task."""
    found = (each.finding for each in findings.of_run(ledger, record.request.run))
    changes = {c for f in found if f.rule == "jump" and f.request == record.request.id for c in f.changes}
    beside = sum(change.tokens for change in changes if not is_preamble(change.kind))
    if beside or fingerprints.get(ledger, record.request.id).identity.learns:
        tokens[BESIDE] = max(0, beside)
        tokens["base"] -= tokens.total() - tokens[PROJECT] - reference_tokens - growth


def growth_of(ledger: Ledger, series: Series, limit: int, before: int | None = None) -> Growth:
    records = requests.firsts_of(ledger, *series, limit + 1, before)
    if not (shown := [record for record in records[:limit] if record.ending][::-1]):
        raise NotFoundError(f"{series.client} on {series.model} has no first request that has ended.")
    ids = {record.request.id: parts.ids_of(ledger, record.request.id) for record in shown}
    distinct = list({each for own in ids.values() for each in own})
    part_numbered, points = dict(zip(distinct, parts.load(ledger, distinct), strict=True)), []
    held_by = functools.cache(
        lambda request: preamble_tokens(p for p in parts.of(ledger, request) if p.origin != "project")
    )
    before_it = set[int]()  # the alarms of the run before
    for record in shown:
        number, tokens = record.request.id, Counter[str]()
        for part in (part_numbered[each] for each in ids[number]):
            if is_preamble(part.kind):
                tokens[PROJECT if part.origin == "project" and is_steady(part.kind) else part.kind] += part.tokens
        found = {each.alarm for each in findings.of_run(ledger, record.request.run) if each.alarm}
        raised = sorted((alarms.get(ledger, each) for each in found - before_it), key=lambda a: (not a.taints, a.id))
        before_it = before_it | found if _failure(record) else found
        if standing := standings.main_of(ledger, number):
            _square_with(tokens, standing.growth, held_by(standing.reference), ledger, record)
        if tokens["template"] < 0:  # it writes the tools more briefly than their JSON, and a band cannot be negative
            tokens[max(tokens, key=tokens.__getitem__)] += tokens.pop("template")
        points.append(
            Point(
                request=number,
                run=runs.name_of(ledger, record.request.run),
                time=record.arrival.time,
                failure=_failure(record),
                tokens=tokens,
                previous=standing.previous if standing and standing.step else None,
                alarm=raised[0].id if raised else None,
                alarm_state=raised[0].state if raised else None,
                alarm_growth=standing.growth if standing and raised and raised[0].rule == "jump" else None,
            )
        )
    last = latest_standings(ledger).get(Line(series, MAIN))
    held = held_by(last.reference) if last else None
    older = shown[0].request.id if len(records) > limit else None
    return Growth(series=series, points=points, reference_tokens=held, older=older)

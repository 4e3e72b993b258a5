"""Each series' state, and how its preamble grew."""

from collections import Counter

from msgspec import Struct

from served.alarms.observation import History
from served.alarms.references import pinned_tokens
from served.errors import NotFoundError
from served.ledger import alarms, parts, references, requests, runs
from served.ledger.alarms import State
from served.ledger.references import SHARED, Series
from served.ledger.store import Ledger
from served.prompt.parts import is_preamble, is_steady, preamble_tokens
from served.records import iso_time

PROJECT = "project files"
_RECENT_FIRSTS = 200


class SeriesView(Struct, kw_only=True):
    series: Series
    firing: list[str]  # rules
    run: str
    time: str
    failure: str | None
    preamble_tokens: int | None
    growth: int | None  # against the reference, as the alarm counts it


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


def _failure(record: requests.Record) -> str | None:
    ending = record.ending
    if not ending or ending.outcome == "ok":
        return None if ending else "in flight"
    return ending.outcome + (f" with status {ending.status}" if ending.status and ending.status != 200 else "")


def all_series(ledger: Ledger) -> list[SeriesView]:
    """Those with a firing alarm first, then the latest first."""
    history, firing, latest = History(ledger), alarms.firing(ledger), dict[Series, int]()
    pinned = {reference.series: reference for reference in references.all_shared(ledger)}
    seen = [(alarm.series, alarm.latest) for alarm in firing if alarm.series.client]
    seen += [(series, reference.latest) for series, reference in pinned.items()]
    for record in requests.latest_firsts(ledger, _RECENT_FIRSTS):  # one that has only failed has no reference
        request = record.request
        seen.append((Series(request.client, record.arrival.tags.get("profile", ""), request.model or ""), request.id))
    for series, request_id in seen:
        latest[series] = max(request_id, latest.get(series, 0))
    views = []
    for series, request_id in latest.items():
        record, own = requests.record(ledger, request_id), [alarm for alarm in firing if alarm.series == series]
        tokens = growth = None
        if reference := pinned.get(series):
            judged = history.observe(reference.latest)
            tokens = preamble_tokens(judged.parts)
            growth = tokens - pinned_tokens(judged, reference)
        views.append(
            SeriesView(
                series=series,
                firing=sorted({alarm.rule for alarm in own}),
                run=runs.name_of(ledger, record.request.run),
                time=iso_time(record.arrival.time),
                failure=_failure(record),
                preamble_tokens=tokens,
                growth=next((g for alarm in reversed(own) if (g := _growth(alarm)) is not None), growth),
            )
        )
    return sorted(views, key=lambda view: (not view.firing, -latest[view.series]))


def _growth(alarm: alarms.Alarm) -> int | None:
    if alarm.rule != "jump" or alarm.tokens is None or alarm.reference_tokens is None:
        return None
    return alarm.tokens - alarm.reference_tokens


def growth_of(ledger: Ledger, series: Series, limit: int, before: int | None = None) -> Growth:
    records = requests.firsts_of(ledger, *series, limit + 1, before)
    if not (shown := [record for record in records[:limit] if record.ending][::-1]):
        raise NotFoundError(f"{series.client} on {series.model} has no first request that has ended.")
    ids = {record.request.id: parts.ids_of(ledger, record.request.id) for record in shown}
    distinct = list({each for own in ids.values() for each in own})
    part_numbered, points = dict(zip(distinct, parts.load(ledger, distinct), strict=True)), []
    for record in shown:
        number, tokens = record.request.id, Counter[str]()
        for part in (part_numbered[each] for each in ids[number]):
            if is_preamble(part.kind):
                tokens[PROJECT if part.origin == "project" and is_steady(part.kind) else part.kind] += part.tokens
        raised = sorted(alarms.raised_by(ledger, number), key=lambda a: (a.state != "firing", a.rule != "jump"))
        step = references.step_at(ledger, number)
        points.append(
            Point(
                request=number,
                run=runs.name_of(ledger, record.request.run),
                time=record.arrival.time,
                failure=_failure(record),
                tokens=tokens,
                previous=step.previous if step else None,
                alarm=raised[0].id if raised else None,
                alarm_state=raised[0].state if raised else None,
                alarm_growth=_growth(raised[0]) if raised else None,
            )
        )
    reference, held = references.find(ledger, series, SHARED), None
    if reference:
        pinned = History(ledger).observe(reference.request)
        held = pinned_tokens(pinned, reference) - pinned.project_tokens
    older = shown[0].request.id if len(records) > limit else None
    return Growth(series=series, points=points, reference_tokens=held, older=older)

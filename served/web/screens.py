"""What each page shows, gathered from the views that the commands use."""

from collections.abc import Callable

from starlette.requests import Request

from served.analysis.parsing import sections_of
from served.errors import NotFoundError, ServedError
from served.ledger import requests
from served.ledger.selection import Selection
from served.ledger.store import Ledger
from served.records import Json
from served.reports import alarms
from served.reports.batch import DEFAULT_KEYS, report
from served.reports.breakdown import breakdown
from served.reports.compare import compare
from served.reports.detail import show
from served.reports.diff import alarm_diff, diff
from served.reports.names import request_named, run_named
from served.reports.requests import request_numbered, requests_of
from served.reports.runs import run_view
from served.reports.series import all_series, growth_of
from served.reports.transcript import transcript
from served.verdicts.findings import Series
from served.web import chart, filters
from served.web.admin import limit_of

_PAGE_ROWS, _PAGE_TURNS, _CHART_RUNS = 50, 25, 300
_COUNTED_REQUESTS = 100_000


def home(ledger: Ledger, request: Request) -> Json:
    return {"alarms": alarms.firing_alarms(ledger)[::-1], "all_series": all_series(ledger)}


def series(ledger: Ledger, request: Request) -> Json:
    chosen = Series(*(request.query_params.get(key, "") for key in Series._fields))
    growth = growth_of(ledger, chosen, _CHART_RUNS, filters.number_in(request.query_params, "before"))
    firing = alarms.firing_alarms(ledger, chosen)
    return {"growth": growth, "chart": chart.layout(growth), "alarms": firing[::-1]}


def _with_form(ledger: Ledger, request: Request, gather: Callable[[Selection], Json]) -> Json:
    """What is wrong with a filter is said beside it."""
    form = {"choices": filters.choices(ledger), "written": (written := filters.written(request.query_params))}
    try:
        return form | gather(filters.selected(written))
    except ServedError as error:
        return form | {"problem": error}


def runs(ledger: Ledger, request: Request) -> Json:
    def gather(selection: Selection) -> Json:
        start = ((page := filters.number_in(request.query_params, "page") or 1) - 1) * _PAGE_ROWS
        found, count = selection.latest_runs(ledger, start + _PAGE_ROWS + 1), selection.count(ledger, _COUNTED_REQUESTS)
        return {
            "runs": [run_view(ledger, run) for run in found[start : start + _PAGE_ROWS]],
            "start": start,
            "page": page,
            "has_more": len(found) > start + _PAGE_ROWS,
            "count": count.runs,
            "is_all": count.requests < _COUNTED_REQUESTS,
        }

    return _with_form(ledger, request, gather)


def batch(ledger: Ledger, request: Request) -> Json:
    def gather(selection: Selection) -> Json:
        found: Json = {"groups": report(ledger, selection, request.query_params.get("by") or DEFAULT_KEYS)}
        if against := filters.typed(request.query_params.get("against", "")):
            found["comparison"] = compare(ledger, [filters.selected(against), selection])
        return found

    return _with_form(ledger, request, gather)


def run_or_request(ledger: Ledger, request: Request) -> Json:
    shown = show(ledger, request.path_params["name"])
    context = shown.condition.context if shown.condition else None
    found: Json = {"shown": shown, "rows": breakdown(shown.parts, context), "context": context}
    if shown.summary:
        run = requests.get(ledger, shown.id).run
        found |= {"requests": requests_of(ledger, run), "alarms": alarms.alarms_of(ledger, run)}
    return found


def turns(ledger: Ledger, request: Request) -> Json:
    start = (filters.number_in(request.query_params, "turn") or 1) - 1
    found = transcript(ledger, run_named(ledger, request.path_params["name"]), range(start, start + _PAGE_TURNS))
    return {"transcript": found, "start": start, "size": _PAGE_TURNS}


def part(ledger: Ledger, request: Request) -> Json:
    shown = show(ledger, f"request:{request.path_params['request']}")
    rows, index = breakdown(shown.parts, None), request.path_params["row"]
    if index >= len(rows):
        raise NotFoundError(f"request {shown.id} has no such part.")
    sections = sections_of(ledger, shown.id)
    texts = sections and [sections[n] for n in rows[index].indexes if n < len(sections)]
    return {"shown": shown, "row": rows[index], "sections": texts}


def difference(ledger: Ledger, request: Request) -> Json:
    old, new = (request_named(ledger, f"request:{request.path_params[side]}")[0] for side in ("old", "new"))
    return {"diff": diff(ledger, old, new), "old": request_numbered(ledger, old), "new": request_numbered(ledger, new)}


def all_alarms(ledger: Ledger, request: Request) -> Json:
    listed = alarms.listed_alarms(ledger, limit := limit_of(request))
    return {
        "alarms": sorted(listed, key=lambda alarm: (alarm.state != "firing", -alarm.id)),
        "changes": alarms.listed_steps(ledger, limit)[::-1],
        "limit": limit,
    }


def one_alarm(ledger: Ledger, request: Request) -> Json:
    number = request.path_params["number"]
    return {"alarm": alarms.alarm_numbered(ledger, number), "diff": alarm_diff(ledger, number)}

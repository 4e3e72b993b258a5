"""What each page shows, gathered from the views that the commands use."""

import time

from starlette.requests import Request

from served.analysis.parsing import sections_of
from served.errors import NotFoundError
from served.ledger import requests
from served.ledger.store import Ledger
from served.monitor.gpu_metrics import gpu_figures
from served.records import Json
from served.reports import alarms
from served.reports.breakdown import breakdown
from served.reports.columns import RUNS
from served.reports.detail import show
from served.reports.diff import alarm_changes, diff
from served.reports.models import ModelView, recent_totals
from served.reports.names import request_named, run_named
from served.reports.progress import progress
from served.reports.requests import request_numbered, requests_of
from served.reports.runs import run_row
from served.reports.series import all_series, growth_of
from served.reports.transcript import transcript, troubles_of
from served.verdicts.findings import Series
from served.web import chart, filters
from served.web.admin import limit_of

_PAGE_ROWS, _PAGE_TURNS, _CHART_RUNS, _SORTED_RUNS = 50, 200, 300, 500
_COUNTED_REQUESTS = 100_000


def home(ledger: Ledger, models: list[ModelView]) -> Json:
    batches, at_work = progress(ledger, models, now := time.time())
    return {
        "now": now,
        "alarms": alarms.firing_alarms(ledger)[::-1],
        "batches": batches,
        "at_work": at_work,
        "models": sorted(models, key=lambda model: (model.state not in ("loaded", "loading"), -model.running)),
        "recent": {model.name: recent_totals(ledger, model.name) for model in models if model.state == "loaded"},
        "gpus": gpu_figures(),
        "all_series": all_series(ledger),
    }


def series(ledger: Ledger, request: Request) -> Json:
    chosen = Series(*(request.query_params.get(key, "") for key in Series._fields))
    growth = growth_of(ledger, chosen, _CHART_RUNS, filters.number_in(request.query_params, "before"))
    firing = alarms.firing_alarms(ledger, chosen)
    return {"growth": growth, "chart": chart.layout(growth), "alarms": firing[::-1]}


def runs(ledger: Ledger, request: Request) -> Json:
    query = request.query_params

    def gather() -> Json:
        selection = filters.selected(filters.written(query))
        start = ((page := filters.number_in(query, "page") or 1) - 1) * _PAGE_ROWS
        end, is_sorted = start + _PAGE_ROWS, query.get("sort", "").startswith("runs:")
        found = selection.latest_runs(ledger, _SORTED_RUNS if is_sorted else end + 1)
        if is_sorted:
            rows = filters.in_order(query, "runs", RUNS, [run_row(ledger, run) for run in found])[start:end]
        else:
            rows = [run_row(ledger, run) for run in found[start:end]]
        count = selection.count(ledger, _COUNTED_REQUESTS)
        return {
            "runs": rows,
            "start": start,
            "page": page,
            "has_more": len(found) > end,
            "count": count.runs,
            "is_all": count.requests < _COUNTED_REQUESTS,
            "sorted_among": _SORTED_RUNS if is_sorted and count.runs > _SORTED_RUNS else None,
        }

    return filters.with_form(ledger, query, gather)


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
    run = run_named(ledger, request.path_params["name"])
    found = transcript(ledger, run, slice(start, start + _PAGE_TURNS))
    every = (
        [turn.request for turn in found.turns] if len(found.turns) == found.run.requests else requests_of(ledger, run)
    )
    troubled = [(number, what) for number, each in enumerate(every, 1) if (what := troubles_of(each))]
    return {"transcript": found, "start": start, "size": _PAGE_TURNS, "troubled": troubled}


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
    return {"alarm": alarms.alarm_numbered(ledger, number), "changes": alarm_changes(ledger, number)}

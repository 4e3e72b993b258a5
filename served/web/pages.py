"""The pages. They hold no script, and their policy forbids one, so a prompt's markup can only ever be text."""

import functools
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from served.errors import ServedError
from served.ledger.store import Ledger
from served.records import Json
from served.reports import alarms
from served.reports.breakdown import breakdown
from served.reports.detail import show
from served.reports.diff import diff
from served.reports.names import request_named, run_named
from served.reports.requests import request_numbered, requests_of
from served.reports.runs import selected_runs
from served.web import growth
from served.web.admin import Admin, limit_of, selection_of, status_of

_HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'unsafe-inline'; "
    "form-action 'self'; frame-ancestors 'none'",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}


@functools.cache
def _templates() -> Any:
    import jinja2

    templates = jinja2.Environment(loader=jinja2.PackageLoader("served.web"), autoescape=True, trim_blocks=True)
    templates.filters["number"] = lambda value: "\N{EN DASH}" if value is None else f"{value:,}"
    templates.filters["percent"] = lambda value: "\N{EN DASH}" if value is None else f"{value:.1%}"
    templates.filters["when"] = lambda value: value[:19].replace("T", " ")
    templates.filters["segment"] = lambda value: quote(str(value), safe="")
    templates.globals |= {"breakdown": breakdown, "frame": growth}
    return templates


def _page(template: str, values: Json, status: int = 200) -> Response:
    return HTMLResponse(_templates().get_template(f"{template}.html").render(values), status, _HEADERS)


def page_routes(admin: Admin) -> list[Route]:
    def route(path: str, template: str, gather: Callable[[Request], Awaitable[Json]]) -> Route:
        async def endpoint(request: Request) -> Response:
            if (token := request.query_params.get("token")) and admin.admits(request, token.strip()):
                response = RedirectResponse(quote(request.url.path), 303, _HEADERS)  # takes it out of the address bar
                response.set_cookie(admin.cookie_name, admin.token, max_age=30 * 86400, httponly=True)
                return response
            if not admin.admits(request, request.cookies.get(admin.cookie_name, "")):
                return _page("locked", {}, 401)
            try:
                return _page(template, await gather(request))
            except ServedError as error:
                return _page("error", {"message": str(error)}, status_of(error))

        return Route(path, endpoint)

    def from_ledger(query: Callable[[Ledger, Request], Json]) -> Callable[[Request], Awaitable[Json]]:
        return lambda request: admin.read(lambda ledger: query(ledger, request), judged=True)

    async def models(request: Request) -> Json:
        return {"models": await admin.models()}

    return [
        route("/", "growth", from_ledger(_growth)),
        route("/runs", "runs", from_ledger(_runs)),
        route("/show/{name:path}", "show", from_ledger(_show)),
        route("/diff/{old:int}/{new:int}", "diff", from_ledger(_diff)),
        route("/alarms", "alarms", from_ledger(_alarms)),
        route("/alarms/{number:int}", "alarms", from_ledger(_alarm)),
        route("/models", "models", models),
    ]


def _growth(ledger: Ledger, request: Request) -> Json:
    return {"charts": growth.charts(ledger), "alarms": alarms.firing_alarms(ledger)[-10:]}


def _runs(ledger: Ledger, request: Request) -> Json:
    runs = selected_runs(ledger, selection_of(request), limit_of(request))
    return {"runs": runs[::-1], "select": request.query_params.get("select", "")}


def _show(ledger: Ledger, request: Request) -> Json:
    shown = show(ledger, request.path_params["name"])
    return {
        "shown": shown,
        "requests": requests_of(ledger, run_named(ledger, f"request:{shown.id}")) if shown.summary else [],
    }


def _diff(ledger: Ledger, request: Request) -> Json:
    old, new = (request_named(ledger, f"request:{request.path_params[side]}")[0] for side in ("old", "new"))
    return {"diff": diff(ledger, old, new), "old": request_numbered(ledger, old), "new": request_numbered(ledger, new)}


def _alarms(ledger: Ledger, request: Request) -> Json:
    limit = limit_of(request)
    return {"alarms": alarms.listed_alarms(ledger, limit)[::-1], "changes": alarms.listed_steps(ledger, limit)[::-1]}


def _alarm(ledger: Ledger, request: Request) -> Json:
    return {"alarms": [alarms.alarm_numbered(ledger, request.path_params["number"])]}

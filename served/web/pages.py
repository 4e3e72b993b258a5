"""The pages. They hold no script, and their policy forbids one, so a prompt's markup can only ever be text."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Any
from urllib.parse import parse_qs, quote, urlencode

import msgspec
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from served import variables
from served.errors import ServedError
from served.ledger.store import Ledger
from served.monitor.gpu_metrics import gpu_figures
from served.records import Json
from served.reports.models import last_condition, recent_totals
from served.web import screens
from served.web.admin import Admin, status_of

_HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'unsafe-inline'; "
    "form-action 'self'; frame-ancestors 'none'",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}
_MAX_FORM_BYTES = 4096
_UNKNOWN = "\N{EN DASH}"


def _local(time: str | float) -> datetime:
    """Alarms are worded and filters are read in the box's zone, so that is the pages' zone too."""
    return (datetime.fromisoformat(time) if isinstance(time, str) else datetime.fromtimestamp(time)).astimezone()


def _number(value: float | None, digits: int = 0) -> str:
    return _UNKNOWN if value is None else f"{value:,.{digits}f}"


def _address(request: Request, path: str | None = None, **changes: object) -> str:
    """This page's, or another with the same query. An empty value is left out."""
    query = urlencode({key: value for key, value in (dict(request.query_params) | changes).items() if value})
    return (path or quote(request.scope["path"], safe="/:")) + (f"?{query}" if query else "")


@functools.cache
def _templates() -> Any:
    import jinja2

    templates = jinja2.Environment(loader=jinja2.PackageLoader("served.web"), autoescape=True, trim_blocks=True)
    templates.filters |= {
        "number": _number,
        "signed": lambda value: _UNKNOWN if value is None else f"{value:+,}",
        "percent": lambda value: _UNKNOWN if value is None else f"{value:.1%}",
        "gigabytes": lambda value: _UNKNOWN if value is None else f"{value / 1e9:,.1f} GB",
        "when": lambda value: f"{_local(value):%Y-%m-%d %H:%M:%S}",
        "segment": lambda value: quote(str(value), safe=""),
        "plain": msgspec.to_builtins,
        "worded": lambda value: value if isinstance(value, str) else variables.canonical(value),
    }
    return templates


def page(request: Request, template: str, values: Json, status: int = 200) -> Response:
    now = datetime.now().astimezone()
    common = {
        "query": request.query_params,
        "address": functools.partial(_address, request),
        "zone": f"{now:%Z} (UTC{now.isoformat()[-6:]})" if now.tzname() != "UTC" else "UTC",
    }
    return HTMLResponse(_templates().get_template(f"{template}.html").render(common | values), status, _HEADERS)


async def _offered_token(request: Request) -> str | None:
    if request.method != "POST":
        return request.query_params.get("token")
    length = request.headers.get("content-length", "")
    form = await request.body() if length.isdigit() and int(length) <= _MAX_FORM_BYTES else b""
    return parse_qs(form.decode(errors="replace")).get("token", [""])[0]


def page_routes(admin: Admin) -> list[Route]:
    refused = f"{admin.cookie_name}-refused"

    def route(path: str, template: str, gather: Callable[[Request], Awaitable[Json]]) -> Route:
        async def endpoint(request: Request) -> Response:
            response: Response
            if (token := await _offered_token(request)) is not None:  # right or wrong, it leaves the address bar
                response = RedirectResponse(_address(request, token=None), 303, _HEADERS)
                if admin.admits(request, token.strip()):
                    response.set_cookie(admin.cookie_name, admin.token, max_age=30 * 86400, httponly=True)
                else:
                    response.set_cookie(refused, "yes", max_age=10, httponly=True)
                return response
            if not admin.admits(request, request.cookies.get(admin.cookie_name, "")):
                response = page(request, "locked", {"was_refused": refused in request.cookies}, 401)
                response.delete_cookie(refused)
                return response
            try:
                values = await gather(request)
            except ServedError as error:
                return page(request, "error", {"message": str(error)}, status_of(error))
            status = status_of(values["problem"]) if "problem" in values else 200
            return await asyncio.to_thread(page, request, template, values, status)

        return Route(path, endpoint, methods=["GET", "POST"])

    def from_ledger(query: Callable[[Ledger, Request], Json]) -> Callable[[Request], Awaitable[Json]]:
        return lambda request: admin.read(lambda ledger: query(ledger, request), judged=True)

    async def home(request: Request) -> Json:
        listed = await admin.models()

        def gather(ledger: Ledger) -> Json:
            recent = {model.name: recent_totals(ledger, model.name) for model in listed}
            return screens.home(ledger, request) | {"models": listed, "recent": recent, "gpus": gpu_figures()}

        return await admin.read(gather, judged=True)

    async def models(request: Request) -> Json:
        listed = await admin.models()
        last = await admin.read(lambda ledger: {model.name: last_condition(ledger, model.name) for model in listed})
        return {"models": listed, "last_conditions": last}

    return [
        route("/", "home", home),
        route("/series", "series", from_ledger(screens.series)),
        *(route(path, "runs", from_ledger(screens.runs)) for path in ("/runs", "/runs/")),
        *(route(path, "report", from_ledger(screens.batch)) for path in ("/report", "/report/")),
        route("/show/{name:path}", "show", from_ledger(screens.run_or_request)),
        route("/transcript/{name:path}", "transcript", from_ledger(screens.turns)),
        route("/part/{request:int}/{row:int}", "part", from_ledger(screens.part)),
        route("/diff/{old:int}/{new:int}", "diff", from_ledger(screens.difference)),
        *(route(path, "alarms", from_ledger(screens.all_alarms)) for path in ("/alarms", "/alarms/")),
        route("/alarms/{number:int}", "alarm", from_ledger(screens.one_alarm)),
        route("/models", "models", models),
    ]

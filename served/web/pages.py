"""The pages. Their policy admits one script, by its hash, so a prompt's markup can only ever be text."""

import asyncio
import base64
import functools
import hashlib
from collections.abc import Awaitable, Callable
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, parse_qsl, quote, urlencode

import msgspec
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from served import formats, variables
from served.errors import ServedError
from served.ledger.store import Ledger
from served.records import Json
from served.reports import columns
from served.reports.calls import readable
from served.reports.models import last_condition
from served.reports.transcript import troubles_of
from served.web import filters, results, screens
from served.web.admin import Admin, status_of

_REFRESH = Path(__file__).with_name("templates").joinpath("refresh.js").read_text()
_REFRESH_HASH = base64.b64encode(hashlib.sha256(_REFRESH.encode()).digest()).decode()
_HEADERS = {
    "content-security-policy": f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{_REFRESH_HASH}'; "
    "connect-src 'self'; form-action 'self'; frame-ancestors 'none'",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}
_MAX_FORM_BYTES = 4096


def _address(request: Request, path: str | None = None, **changes: object) -> str:
    """This page's, or another with the same query. An empty value is left out."""
    query = urlencode({key: value for key, value in (dict(request.query_params) | changes).items() if value})
    return (path or quote(request.scope["path"], safe="/:")) + (f"?{query}" if query else "")


@functools.cache
def _templates() -> Any:
    import jinja2

    templates = jinja2.Environment(loader=jinja2.PackageLoader("served.web"), autoescape=True, trim_blocks=True)
    templates.filters |= {
        **{name: getattr(formats, name) for name in ("number", "signed", "percent", "gigabytes", "duration")},
        **{name: getattr(formats, name) for name in ("counted", "several")},
        "when": formats.local_time,
        "readable": readable,
        "troubles": troubles_of,
        "segment": lambda value: quote(str(value), safe=""),
        "plain": msgspec.to_builtins,
        "worded": lambda value: value if isinstance(value, str) else variables.canonical(value),
    }
    templates.globals |= {"columns": columns, "refresh_script": _REFRESH}
    return templates


def page(request: Request, template: str, values: Json, status: int = 200) -> Response:
    now = datetime.now().astimezone()
    common = {
        "query": request.query_params,
        "address": functools.partial(_address, request),
        "in_order": functools.partial(filters.in_order, request.query_params),
        "zone": f"{now:%Z} (UTC{now.isoformat()[-6:]})" if now.tzname() != "UTC" else "UTC",
    }
    return HTMLResponse(_templates().get_template(f"{template}.html").render(common | values), status, _HEADERS)


async def _offered_token(request: Request) -> str | None:
    if request.method != "POST":  # one that is pasted into the address bar has its + as it is
        return dict(parse_qsl(request.url.query.replace("+", "%2B"), keep_blank_values=True)).get("token")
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
        listed, problems = await admin.models(), admin.problems()
        return await admin.read(lambda ledger: screens.home(ledger, listed) | {"problems": problems}, judged=True)

    async def models(request: Request) -> Json:
        listed = await admin.models()
        last = await admin.read(lambda ledger: {model.name: last_condition(ledger, model.name) for model in listed})
        return {"models": listed, "last_conditions": last}

    return [
        route("/", "home", home),
        route("/series", "series", from_ledger(screens.series)),
        *(route(path, "runs", from_ledger(screens.runs)) for path in ("/runs", "/runs/")),
        *(route(path, "report", from_ledger(results.batch)) for path in ("/report", "/report/")),
        route("/compare", "compare", from_ledger(results.comparison)),
        route("/show/{name:path}", "show", from_ledger(screens.run_or_request)),
        route("/transcript/{name:path}", "transcript", from_ledger(screens.turns)),
        route("/part/{request:int}/{row:int}", "part", from_ledger(screens.part)),
        route("/diff/{old:int}/{new:int}", "diff", from_ledger(screens.difference)),
        *(route(path, "alarms", from_ledger(screens.all_alarms)) for path in ("/alarms", "/alarms/")),
        route("/alarms/{number:int}", "alarm", from_ledger(screens.one_alarm)),
        route("/models", "models", models),
    ]

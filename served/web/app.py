"""The Starlette application: the clients' routes, the operator's and the audit's."""

import asyncio
from collections.abc import Awaitable, Callable

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from served.errors import LedgerError, RequestError
from served.gateway.access import Access, error_response
from served.gateway.inference import Gateway, as_request_error
from served.monitor.metrics import Scrape
from served.monitor.status import Status
from served.web.admin import Admin
from served.web.api import api_routes
from served.web.pages import page, page_routes


def application(
    gateway: Gateway, client_routes: list[Route], admin: Admin, status: Callable[[], Awaitable[Status]]
) -> ASGIApp:
    async def health(request: Request) -> Response:
        failing = gateway.recorder.problem is not None
        return JSONResponse({"status": "cannot record" if failing else "ok"}, 503 if failing else 200)

    async def metrics(request: Request) -> Response:
        scrape = Scrape(admin.state_dir, await status())
        return Response(await asyncio.to_thread(scrape.render), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def refused(request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException) and "text/html" in request.headers.get("accept", ""):
            return page(request, "error", {"message": "There is no such page."}, error.status_code)
        if isinstance(error, HTTPException):
            hint = "An OpenAI client's base URL ends in /v1, and an Anthropic client's does not."
            error = RequestError(
                error.status_code, f"served has no route {request.method} {request.url.path[:200]}. {hint}"
            )
        return error_response(request.scope["path"], as_request_error(error))

    routes = [
        *client_routes,
        Route("/health", health),
        Route("/metrics", metrics),
        *api_routes(admin),
        *page_routes(admin),
    ]
    app = Starlette(
        routes=routes,
        exception_handlers=dict.fromkeys((HTTPException, RequestError, LedgerError, ClientDisconnect), refused),
    )
    app.router.redirect_slashes = False  # the redirect would lose the tags
    return Access(app, gateway.config)

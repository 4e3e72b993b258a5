"""/api: the same JSON that the commands print."""

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from served.audit import alarms
from served.audit.provenance import manifest
from served.audit.watch import verdict
from served.errors import LedgerError, ServedError
from served.web.admin import Admin, limit_of, selection_of


def api_routes(admin: Admin) -> list[Route]:
    def route(path: str, answer: Callable[[Request], Awaitable[Any]], method: str = "GET") -> Route:
        async def endpoint(request: Request) -> Response:
            if not admin.admits(request):
                status, body = 401, {"error": {"message": "Send the admin token: `Authorization: Bearer TOKEN`."}}
            else:
                try:
                    status, body = 200, await answer(request)
                except ServedError as error:
                    status, body = 503 if isinstance(error, LedgerError) else 404, {"error": {"message": str(error)}}
            return Response(msgspec.json.encode(body), status, {"cache-control": "no-store"}, "application/json")

        return Route(path, endpoint, methods=[method])

    async def requests(request: Request) -> Any:
        selection, limit = selection_of(request), limit_of(request)
        return await admin.read(lambda views: [views.request(n) for n in selection.requests(views.ledger, limit)])

    async def runs(request: Request) -> Any:
        selection, limit = selection_of(request), limit_of(request)
        return await admin.read(lambda views: [views.run(n) for n in selection.runs(views.ledger, limit)])

    async def show(request: Request) -> Any:
        return await admin.read(lambda views: views.show(request.path_params["name"]))

    async def run_manifest(request: Request) -> Any:
        return await admin.read(lambda views: manifest(views, views.run_named(request.path_params["name"])))

    async def listed_alarms(request: Request) -> Any:
        return await admin.read(lambda views: alarms.listed(views.ledger, limit_of(request)))

    async def check(request: Request) -> Any:
        await admin.check()
        return await admin.read(lambda views: verdict(views.ledger, selection_of(request)))

    return [
        route("/api/requests", requests),
        route("/api/runs", runs),
        route("/api/show/{name:path}", show),
        route("/api/manifest/{name:path}", run_manifest),
        route("/api/alarms", listed_alarms),
        route("/api/check", check, "POST"),
        route("/api/models", lambda _: admin.models()),
    ]

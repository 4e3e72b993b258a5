"""/api: the same JSON that the commands print."""

import time
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from served.errors import ServedError
from served.ledger.selection import Selection
from served.records import Score
from served.reports import alarms, detail
from served.reports.atif import trajectory
from served.reports.batch import DEFAULT_KEYS, report
from served.reports.batch_manifest import manifest_of
from served.reports.check import check
from served.reports.compare import compare
from served.reports.names import run_named, trial_named
from served.reports.requests import selected_requests
from served.reports.runs import run_view, selected_runs
from served.reports.transcript import transcript
from served.scores.recording import score_run
from served.scores.table import read_reward
from served.web.admin import Admin, limit_of, selection_of, status_of


def _error(message: str) -> Any:
    return {"error": {"message": message}}


def api_routes(admin: Admin) -> list[Route]:
    def route(path: str, answer: Callable[[Request], Awaitable[Any]], *keys: str, method: str = "GET") -> Route:
        async def endpoint(request: Request) -> Response:
            has_body = request.headers.get("content-length", "0") != "0" or "transfer-encoding" in request.headers
            query = request.query_params
            if not admin.admits(request):
                status, body = 401, _error("The admin token is missing or wrong. It is the text of `admin-token`.")
            elif has_body or query.keys() - keys or len(query.multi_items()) > len(query):
                takes = f"{' and '.join(f'`{key}`' for key in keys)} in the query, once" if keys else "no query"
                status, body = 400, _error(f"This route takes {takes}, and no body.")
            else:
                try:
                    status, body = 200, await answer(request)
                except ServedError as error:
                    status, body = status_of(error), _error(str(error))
            return Response(msgspec.json.encode(body), status, {"cache-control": "no-store"}, "application/json")

        return Route(path, endpoint, methods=[method])

    async def requests(request: Request) -> Any:
        selection, limit = selection_of(request), limit_of(request)
        return await admin.read(lambda ledger: selected_requests(ledger, selection, limit))

    async def runs(request: Request) -> Any:
        selection, limit = selection_of(request), limit_of(request)
        return await admin.read(lambda ledger: selected_runs(ledger, selection, limit), judged=True)

    async def show(request: Request) -> Any:
        name = request.path_params["name"]
        return await admin.read(lambda ledger: detail.show(ledger, name), judged=not name.startswith("request:"))

    async def run_manifest(request: Request) -> Any:
        return await admin.read(lambda ledger: manifest_of(ledger, request.path_params["name"]), judged=True)

    async def listed_alarms(request: Request) -> Any:
        return await admin.read(lambda ledger: alarms.listed_alarms(ledger, limit_of(request)))

    async def checked(request: Request) -> Any:
        selection = selection_of(request)
        return await admin.read(lambda ledger: check(ledger, selection), judged=True)

    async def compared(request: Request) -> Any:
        sides = [Selection.parse_or_run(request.query_params.get(side, ""), time.time()) for side in "ab"]
        return await admin.read(lambda ledger: compare(ledger, sides), judged=True)

    async def reply(request: Request) -> Any:
        return await admin.read(lambda ledger: detail.reply_to(ledger, request.path_params["name"]))

    async def run_transcript(request: Request) -> Any:
        if (form := request.query_params.get("format")) not in (None, "atif"):
            raise ServedError("format must be atif, or left out.")
        name = request.path_params["name"]
        found = await admin.read(lambda ledger: transcript(ledger, run_named(ledger, name)), judged=True)
        return trajectory(found) if form else found

    async def reported(request: Request) -> Any:
        selection, by = selection_of(request), request.query_params.get("by", DEFAULT_KEYS)
        return await admin.read(lambda ledger: report(ledger, selection, by), judged=True)

    async def scored(request: Request) -> Any:
        query = request.query_params
        if (timed_out := query.get("timed_out", "false").lower()) not in ("true", "false", "1", "0"):
            raise ServedError("timed_out must be true or false.")
        reward = read_reward(query.get("reward", ""))
        score = Score(time=time.time(), reward=reward, task=query.get("task"), timed_out=timed_out in ("true", "1"))
        run = await admin.read(lambda ledger: trial_named(ledger, request.path_params["name"]))
        await admin.write(lambda ledger: score_run(ledger, run, score))
        return await admin.read(lambda ledger: run_view(ledger, run), judged=True)

    return [
        route("/api/score/{name:path}", scored, "reward", "task", "timed_out", method="POST"),
        route("/api/report", reported, "select", "by"),
        route("/api/reply/{name:path}", reply),
        route("/api/transcript/{name:path}", run_transcript, "format"),
        route("/api/requests", requests, "select", "limit"),
        route("/api/runs", runs, "select", "limit"),
        route("/api/compare", compared, "a", "b"),
        route("/api/show/{name:path}", show),
        route("/api/manifest/{name:path}", run_manifest),
        route("/api/alarms", listed_alarms, "limit"),
        route("/api/check", checked, "select", method="POST"),
        route("/api/models", lambda _: admin.models()),
        route("/api/load", lambda request: admin.load(request.query_params.get("model")), "model", method="POST"),
        route("/api/unload", lambda request: admin.unload(request.query_params.get("model")), "model", method="POST"),
    ]

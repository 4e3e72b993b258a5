"""An inference request from arrival to ending. Whatever happens to it, the ledger gets both."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from served.config.schema import Config
from served.errors import LedgerError, RequestError, ServedError
from served.gateway.access import TAGS
from served.gateway.exchange import Exchange
from served.gateway.intake import Intake
from served.gateway.response_writer import ResponseWriter
from served.gateway.routing import Router
from served.ledger.recorder import Recorder
from served.records import Outcome, Source
from served.wire import body, tags
from served.wire.api import Api, Repaired

log = logging.getLogger(__name__)
_CLOSING_SECONDS = 3
_CLIENT_LEFT = 499
Answer = Callable[[Exchange, ResponseWriter], Awaitable[bytes]]  # sends what it can, and returns the end of the reply


@dataclass
class Gateway:
    config: Callable[[], Config]
    recorder: Recorder
    router: Router
    local: Answer
    upstream: Answer
    source: Source
    run_of: Callable[[int], Awaitable[str | None]]
    intake: Intake = field(default_factory=Intake)
    working: set[asyncio.Task[bytes]] = field(default_factory=set)
    stopping: bool = False

    def interrupt(self) -> None:
        self.stopping = True
        for task in self.working:
            task.cancel()


class Endpoint:
    def __init__(self, gateway: Gateway, api: Api) -> None:
        self._gateway, self._api = gateway, api

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        gateway, request = self._gateway, Request(scope, receive)
        query, refusal = scope["query_string"].decode("latin-1"), None
        exchange = Exchange(self._api, request.headers, query, gateway.config().clients.values())
        async with contextlib.AsyncExitStack() as stack:
            try:
                exchange.raw = await stack.enter_async_context(gateway.intake.body(request))
                self._prepare(exchange, exchange.raw, scope.get(TAGS, ""))
            except Exception as error:
                refusal = as_request_error(error)
            # The write goes on beside the engine's work. The writer waits for it before the first byte leaves.
            recorded = exchange.claim.recorded = gateway.recorder.arrive(exchange.arrival(gateway.source), exchange.raw)
            writer = ResponseWriter(send, exchange, recorded, gateway.config().hold_seconds)
            stack.callback(writer.stop_keeping_alive)
            tail, outcome = b"", _outcome(refusal)
            if refusal is None:
                tail, outcome, refusal = await self._answer(exchange, writer, recorded, receive)
            if (
                refusal
                and refusal.status in (429, 503)
                and not refusal.code
                and not exchange.launch
                and (holder := exchange.claim.waited_for)
            ):
                who = f"run {name}" if (name := await gateway.run_of(holder)) else "a new run"
                refusal = RequestError(refusal.status, f"{refusal.message} It was behind {who}, request {holder}.")
            writer.stop_keeping_alive()
            try:
                cause = refusal or exchange.relayed_error
                status = cause.status if cause else 200 if outcome == "ok" else None
                await gateway.recorder.end(
                    await recorded, exchange.ending(outcome, status, cause), exchange.reply.said()
                )
            except LedgerError as error:
                refusal = as_request_error(error)
            if outcome != "cancelled":
                await writer.write(writer.error_bytes(refusal) if refusal else tail, last=True)

    def _prepare(self, exchange: Exchange, raw: bytes, path_tags: str) -> None:
        in_headers = (
            value.encode("latin-1").decode(errors="replace") for value in exchange.headers.getlist(tags.HEADER)
        )
        exchange.tags = tags.parse_tags(path_tags, *in_headers)
        exchange.body, mended = body.decode(raw)
        exchange.model = self._gateway.router.route(self._gateway.config(), exchange)
        if exchange.model.upstream:
            exchange.repaired = Repaired(dict(exchange.body))
        else:
            exchange.repaired = self._api.repair(exchange.body)
            exchange.repaired.repairs += ["replaced half a surrogate pair with U+FFFD"] if mended else []

    async def _answer(
        self, exchange: Exchange, writer: ResponseWriter, recorded: asyncio.Future[int], receive: Receive
    ) -> tuple[bytes, Outcome, RequestError | None]:
        gateway = self._gateway

        async def answer() -> bytes:
            if gateway.stopping:
                raise asyncio.CancelledError
            if gateway.recorder.problem:
                await asyncio.shield(recorded)
            return await (gateway.upstream if exchange.model and exchange.model.upstream else gateway.local)(
                exchange, writer
            )

        async def watch() -> None:
            await asyncio.wait([recorded])
            if not recorded.exception():
                await until_disconnect(receive)
                exchange.client_left = True
            if exchange.reply.closing:  # clients hang up as soon as they have seen the end
                await asyncio.sleep(_CLOSING_SECONDS)
            work.cancel()

        work, watcher = asyncio.create_task(answer()), asyncio.create_task(watch())
        gateway.working.add(work)
        try:
            await asyncio.wait([work])
        finally:
            gateway.working.remove(work)
            watcher.cancel()
            work.cancel()
        if work.cancelled() and (gateway.stopping or (recorded.done() and recorded.exception())):
            return b"", "interrupted", RequestError(503, "served is stopping.")
        if work.cancelled():
            return b"", "cancelled", None
        if failure := work.exception():
            error = as_request_error(failure)
            return b"", _outcome(error), error
        return work.result(), _outcome(exchange.relayed_error), None


async def until_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


def _outcome(error: RequestError | None) -> Outcome:
    if error is None:
        return "ok"
    if error.status == _CLIENT_LEFT:
        return "cancelled"
    return "failed" if error.status >= 500 or error.status == 424 else "rejected"


def as_request_error(error: BaseException) -> RequestError:
    if isinstance(error, RequestError):
        return error
    if isinstance(error, ClientDisconnect):
        return RequestError(_CLIENT_LEFT, "The client left before its request was whole.")
    if isinstance(error, LedgerError):
        return RequestError(503, f"served runs nothing that it cannot record: {error}", "ledger_unavailable")
    if isinstance(error, ServedError):
        return RequestError(424, str(error))
    log.error("A request failed inside served.", exc_info=error)
    return RequestError(500, "served failed on this request. Its log has the details.")

"""The client's side of an exchange."""

import asyncio
import contextlib
from collections.abc import Mapping

import msgspec
from starlette.types import Send

from served.errors import RequestError
from served.gateway.exchange import Exchange

KEEPALIVE_SECONDS = 10


class ResponseWriter:
    """Holds the headers back, so that an error can still have its own status, for as long as clients will wait."""

    def __init__(self, send: Send, exchange: Exchange, recorded: asyncio.Future[int], hold_seconds: float) -> None:
        self._send, self._exchange = send, exchange
        self._recorded: asyncio.Future[int] | None = recorded  # None once it is known to have failed
        self.status, self.headers = 200, dict[str, str]()
        self.started = False
        self._quiet_seconds = min(hold_seconds, KEEPALIVE_SECONDS)
        self._last_sent = 0.0
        self._keeping = asyncio.create_task(self._keep_alive(hold_seconds)) if exchange.stream else None

    async def _keep_alive(self, hold_seconds: float) -> None:
        await asyncio.sleep(hold_seconds)
        loop = asyncio.get_running_loop()
        with contextlib.suppress(Exception):  # the exchange meets the same fault, and deals with it
            while True:
                if loop.time() - self._last_sent >= self._quiet_seconds:
                    await self.write(self._exchange.events.keepalive())
                await asyncio.sleep(self._quiet_seconds)

    def stop_keeping_alive(self) -> None:
        if self._keeping:
            self._keeping.cancel()

    async def write(self, data: bytes, *, last: bool = False) -> None:
        if self._recorded and not self.started:
            await asyncio.shield(self._recorded)  # nothing leaves that the ledger does not know of
        if not self.started:
            self.started = True
            streaming = self._exchange.stream and self.status == 200
            kind = {"content-type": "text/event-stream" if streaming else "application/json"}
            if streaming:
                kind["x-accel-buffering"] = "no"  # or nginx collects the events before it passes them on
            headers = kind | {"cache-control": "no-store"} | self.headers
            if self._recorded:
                headers["x-served-request"] = str(self._recorded.result())
            if last:
                headers["content-length"] = str(len(data))
            encoded = [(name.encode(), value.encode(errors="replace")) for name, value in headers.items()]
            await self._send({"type": "http.response.start", "status": self.status, "headers": encoded})
        await self._send({"type": "http.response.body", "body": data, "more_body": not last})
        self._last_sent = asyncio.get_running_loop().time()

    def pass_error(self, status: int, headers: Mapping[str, str]) -> bool:
        """Whether an upstream's error can still go to the client as it is."""
        if not self.started:
            self.stop_keeping_alive()
            self.status, self.headers = status, dict(headers)
        return not self.started

    def error_bytes(self, error: RequestError) -> bytes:
        exchange = self._exchange
        if self._recorded and self._recorded.done() and self._recorded.exception():
            self._recorded = None
        if self.started or (exchange.stream and error.code and error.code in exchange.client.errors_as_events):
            return exchange.events.error_event(error)
        self.status, self.headers = error.status, {"retry-after": "5"} if error.status in (429, 503) else {}
        return msgspec.json.encode(exchange.api.error_body(error))

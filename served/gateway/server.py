"""The listening socket, and uvicorn on it."""

import asyncio
import contextlib
import errno
import socket
from collections.abc import Iterator
from typing import Any

import httptools
import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from served.config.schema import Config
from served.errors import ServedError
from served.gateway.access import is_loopback

HEADER_SECONDS = 30
STALLED_READER_SECONDS = 60
MAX_HEADER_BYTES = 1 << 20
MAX_CONNECTIONS = 2048


def check_exposure(config: Config) -> None:
    if not is_loopback(config.address[0]) and not config.api_keys:
        raise ServedError(
            f'listen = "{config.listen}" can be reached from other machines, so it needs API keys. '
            'Set api_keys = ["..."] or SERVED_API_KEYS, or listen on 127.0.0.1.'
        )


def bind(config: Config) -> socket.socket:
    check_exposure(config)
    family = socket.AF_INET6 if ":" in config.address[0] else socket.AF_INET
    try:
        listener = socket.create_server(config.address, family=family, backlog=MAX_CONNECTIONS)
    except OSError as error:
        why = "the port is in use. Stop what is using it" if error.errno == errno.EADDRINUSE else f"{error}. Check it"
        raise ServedError(f"cannot listen on {config.listen}: {why}, or choose another with --listen.") from None
    # A client that has stopped reading would hold its slot for ever. With this, the kernel ends its connection.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, STALLED_READER_SECONDS * 1000)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _Parser:
    """httptools stops at any offer to upgrade, and the body is lost. This reads the request again without the offer."""

    def __init__(self, protocol: "_Protocol") -> None:
        self._protocol, self._parser = protocol, protocol.parser

    def __getattr__(self, name: str) -> Any:
        return getattr(self._parser, name)

    def feed_data(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as offer:
            lines = [b"%s %s HTTP/1.1" % (self._parser.get_method(), self._protocol.url)]
            lines += (b"%s: %s" % header for header in self._protocol.headers if header[0] != b"upgrade")
            self._parser = httptools.HttpRequestParser(self._protocol)
            self._parser.feed_data(b"\r\n".join((*lines, b"", data[offer.args[0] :])))


class _Protocol(HttpToolsProtocol):
    """uvicorn waits for a request's headers, and for the rest of a refused body, without a bound."""

    _deadline: asyncio.TimerHandle | None = None
    _header_bytes = 0
    _in_body = False
    _lingering: asyncio.TimerHandle | None = None

    def _expect_headers(self) -> None:
        if self._deadline is None:
            self._deadline, self._header_bytes = self.loop.call_later(HEADER_SECONDS, self.transport.abort), 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.parser = _Parser(self)  # type: ignore[assignment]
        self._expect_headers()
        if len(self.connections) > MAX_CONNECTIONS:
            transport.abort()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._header_bytes += len(data)
        if self._deadline and self._header_bytes > MAX_HEADER_BYTES:
            self.transport.abort()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._expect_headers()

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        if self._deadline:
            self._deadline.cancel()
        self._deadline, self._in_body = None, True
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        if self._lingering:
            self._lingering.cancel()
        self._in_body = False
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if self._in_body and not self.pipeline:  # not at once: most clients send all before they read
            self._lingering = self.loop.call_later(HEADER_SECONDS, self.transport.abort)
        super().on_response_complete()


class Server(uvicorn.Server):
    def __init__(self, app: ASGIApp) -> None:
        config = uvicorn.Config(
            app,
            http=_Protocol,
            ws="none",
            lifespan="off",
            proxy_headers=False,
            server_header=False,
            log_config=None,
            log_level="error",
            access_log=False,
            timeout_keep_alive=120,  # longer than clients keep an idle connection, so none closes under a request
        )
        super().__init__(config)

    def drop_connections(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The daemon handles them."""
        yield

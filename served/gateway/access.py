"""Runs before any route: takes the tags off the path, and turns away browsers and callers without a key."""

import hmac
import ipaddress
import re
from collections.abc import Callable, Iterable
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from served.config.schema import Config
from served.errors import RequestError
from served.wire import APIS

TAGS = "served.tags"
ENGINE_PATHS = ("/tokenize", "/detokenize", "/apply-template")
_KEYED = ("/v1/", "/props", "/metrics", *ENGINE_PATHS)
_WITHOUT_V1 = re.compile(
    r"/(models(/.+)?|completions|embeddings|(chat/completions|responses)(/input_tokens)?|messages(/count_tokens)?)"
)
_FOREIGN_HOST = (
    "The Host header does not name this machine, and served has no API keys. For a container, set listen to "
    'the bridge\'s address, such as "172.17.0.1:8080", and api_keys = ["..."], and give the client that key. '
    "Otherwise use 127.0.0.1, or set public_url."
)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def presents(headers: Headers, secrets: Iterable[str], *also: str) -> bool:
    scheme, _, bearer = headers.get("authorization", "").partition(" ")
    offered = (bearer.strip() if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""), *also)
    return any(hmac.compare_digest(one.encode(), secret.encode()) for secret in secrets for one in offered)


def error_response(path: str, error: RequestError) -> JSONResponse:
    api = APIS["messages" if path.startswith("/v1/messages") else "chat"]
    return JSONResponse(api.error_body(error), error.status)


class Access:
    def __init__(self, app: ASGIApp, config: Callable[[], Config]) -> None:
        self._app, self._config = app, config

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"].startswith("/t/"):
            tags, _, rest = scope["raw_path"].decode(errors="replace").removeprefix("/t/").partition("/")
            scope = {**scope, TAGS: tags, "path": f"/{rest}", "raw_path": f"/{rest}".encode()}
        headers = Headers(scope=scope)
        scope = {**scope, "path": _usual_path(scope["path"], headers)}
        try:
            self._admit(scope["path"], headers)
        except RequestError as error:
            return await error_response(scope["path"], error)(scope, receive, send)
        return await self._app(scope, receive, send)

    def _admit(self, path: str, headers: Headers) -> None:
        config, host, origin = self._config(), headers.get("host", ""), headers.get("origin")
        keyed = path.startswith(_KEYED)
        # Without keys, this is all that stops a page whose own name has been pointed at 127.0.0.1.
        if not config.api_keys and not _is_ours(host, config.public_url):
            raise RequestError(403, _FOREIGN_HOST)
        # Signing in to the page changes nothing, and behind a proxy its Host need not be the one that the browser used.
        foreign = origin is not None and origin.partition("://")[2] != host and (keyed or path.startswith("/api/"))
        if foreign or (keyed and headers.get("sec-fetch-site", "none") not in ("none", "same-origin")):
            raise RequestError(403, "served does not take requests from web pages.")
        if keyed and config.api_keys and not presents(headers, config.api_keys):
            message = "Send one of served's API keys, as `Authorization: Bearer KEY` or `x-api-key: KEY`."
            raise RequestError(401, message, "invalid_api_key")


def _usual_path(path: str, headers: Headers) -> str:
    """llama-server answers most routes with and without /v1. A browser that asks for /models means the page."""
    if path in ("/v1/health", "/v1/props"):
        return path.removeprefix("/v1")
    return f"/v1{path}" if _WITHOUT_V1.fullmatch(path) and "text/html" not in headers.get("accept", "") else path


def _is_ours(host: str, public_url: str | None) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return is_loopback(name) or (public_url is not None and name == urlsplit(public_url).hostname)
    except ValueError:
        return False

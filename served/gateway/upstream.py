"""Answers a request through another server. The body goes as it came, but for the recorded repairs."""

import contextlib
import functools
import re
import time
from urllib.parse import urlsplit

import aiohttp
import msgspec

from served.config.load import secret
from served.config.schema import ModelConfig
from served.errors import RequestError, ServedError
from served.gateway.exchange import Exchange
from served.gateway.external_launches import ExternalLaunches
from served.gateway.relay import error_message, read_whole, relay
from served.gateway.response_writer import ResponseWriter
from served.ledger.recorder import Recorder
from served.weights.files import FileCache
from served.wire import sse, tags
from served.wire.body import as_count, as_object, as_objects
from served.wire.stream import as_it_came

# The client's credentials are for served, and the rest describe one connection.
_WITHHELD = {"authorization", "x-api-key", "api-key", "cookie", "proxy-authorization", tags.HEADER, "host", "te"}
_WITHHELD |= {
    "connection",
    "keep-alive",
    "upgrade",
    "expect",
    "content-length",
    "transfer-encoding",
    "accept-encoding",
    "content-encoding",
    "http2-settings",
}
_DRAFT_SLACK = 16  # an engine that drafts finds its context full a few tokens early
_RETURNED = ("retry-after", "request-id", "x-request-id", "x-should-retry", "x-ratelimit-", "anthropic-ratelimit-")


def upstream_key(model: ModelConfig) -> str | None:
    if model.upstream_key and not (key := secret(model.upstream_key)):
        raise ServedError(
            f"{model.name}: upstream_key names no credential or environment variable that is set. "
            "Give the variable's name there, and not the key itself."
        )
    return key if model.upstream_key else None


def _url(model: ModelConfig, path: str) -> str:
    """An address with a version in its path is a base URL as OpenAI's clients take it. Any other gets /v1."""
    base = (model.upstream or "").rstrip("/")
    is_base = model.upstream_is_base or re.search(r"/v\d\w*(/|$)", urlsplit(base).path)
    return base + (path.removeprefix("/v1") if is_base else path)


def _key_headers(model: ModelConfig, path: str) -> dict[str, str]:
    if not (key := upstream_key(model)):
        return {}
    return {"authorization": f"Bearer {key}"} | ({"x-api-key": key} if path.startswith("/v1/messages") else {})


class Upstream:
    def __init__(self, recorder: Recorder, file_cache: FileCache) -> None:
        self._launches = ExternalLaunches(recorder, file_cache)
        self._contexts: dict[str, tuple[float, int | None]] = {}  # by model: when it was asked, and its answer
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=3),
            timeout=aiohttp.ClientTimeout(sock_connect=30),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def close(self) -> None:
        await self._http.close()

    async def context_of(self, model: ModelConfig) -> int | None:
        """As its own list of models gives it, which is asked at most once a minute."""
        if model.name not in self._contexts or time.monotonic() - self._contexts[model.name][0] > 60:
            listed = []
            with contextlib.suppress(aiohttp.ClientError, TimeoutError, RequestError):
                url, headers = _url(model, "/v1/models"), _key_headers(model, "")
                async with self._http.get(
                    url, headers=headers, allow_redirects=False, timeout=aiohttp.ClientTimeout(3)
                ) as response:
                    listed = as_objects((sse.json_object(await read_whole(response)) or {}).get("data"))
            names = (model.upstream_model,) if model.upstream_model else (model.name, *model.aliases)
            entry = next((each for each in listed if each.get("id") in names or len(listed) == 1), {})
            sizes = (
                as_object(entry.get("meta")).get("n_ctx"),
                *map(entry.get, ("max_model_len", "context_length", "max_input_tokens")),
            )
            self._contexts[model.name] = time.monotonic(), next(filter(as_count, sizes), None)
        return self._contexts[model.name][1]

    async def answer(self, exchange: Exchange, writer: ResponseWriter) -> bytes:
        model = exchange.model
        assert model
        exchange.launch, condition = await self._launches.of(model)
        payload = msgspec.json.encode(exchange.repaired.body) if exchange.fit_to(condition) else exchange.raw
        url = _url(model, exchange.api.path)
        headers = {name: value for name, value in exchange.headers.items() if name not in _WITHHELD}
        headers |= {"content-type": "application/json"} | _key_headers(model, exchange.api.path)
        post = functools.partial(self._http.post, url, params=exchange.query, headers=headers, allow_redirects=False)
        try:
            if exchange.api.ask_for_usage(exchange.repaired):
                async with post(data=msgspec.json.encode(exchange.repaired.body)) as response:
                    if response.status not in (400, 422):  # or else it may be the option that is refused
                        exchange.events.hides_usage = True
                        exchange.repairs += ("asked the upstream for usage, and kept that from the client",)
                        return await self._relay(response, exchange, writer)
            async with post(data=payload) as response:
                return await self._relay(response, exchange, writer)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise RequestError(502, f"{model.name}: no whole answer from the upstream: {error}") from None

    async def _relay(self, response: aiohttp.ClientResponse, exchange: Exchange, writer: ResponseWriter) -> bytes:
        writer.headers = {
            name.lower(): value for name, value in response.headers.items() if name.lower().startswith(_RETURNED)
        }
        if response.status != 200:
            raw = await read_whole(response)
            body = sse.json_object(raw) or {}  # SGLang's errors have no envelope
            said = error_message(as_object(body.get("error")) or body, f"The upstream answered {response.status}.")
            if response.status < 400:
                raise RequestError(502, f"{said} Set `upstream` to the address that it redirects to.")
            if not writer.pass_error(response.status, writer.headers | {"content-type": response.content_type}):
                raise RequestError(response.status, said)
            exchange.relayed_error = RequestError(response.status, said)
            return raw
        await relay(response, exchange, writer, as_it_came)
        if exchange.reply.error:
            exchange.relayed_error = RequestError(502, error_message(exchange.reply.error, "The upstream failed."))
        elif exchange.reply.aborted:  # a client would take it for whole
            raise RequestError(502, f"{exchange.model_name}: the upstream aborted the reply. Its log may say why.")
        counts, context = exchange.reply.counts, exchange.model.context if exchange.model else None
        is_full = context and (counts.prompt_tokens or 0) + (counts.output_tokens or 0) >= context - _DRAFT_SLACK
        if is_full and exchange.reply.stop_reason == "output_limit":
            exchange.reply.stop_reason = "context"
        return exchange.events.tail()

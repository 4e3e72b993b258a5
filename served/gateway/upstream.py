"""Answers a request through another server. The body goes as it came, but for the recorded repairs."""

import functools

import aiohttp
import msgspec

from served.config.load import secret
from served.config.schema import ModelConfig
from served.engine.files import FileCache
from served.errors import RequestError, ServedError
from served.gateway.exchange import Exchange
from served.gateway.external_launches import ExternalLaunches
from served.gateway.relay import error_message, read_whole, relay
from served.gateway.response_writer import ResponseWriter
from served.ledger.recorder import Recorder
from served.wire import sse, tags
from served.wire.body import as_object

# The client's credentials are for served, and the rest describe one connection.
_WITHHELD = {"authorization", "x-api-key", "api-key", "cookie", "proxy-authorization", tags.HEADER, "host", "te"}
_WITHHELD |= {"connection", "keep-alive", "upgrade", "expect", "content-length", "transfer-encoding", "accept-encoding"}
_DRAFT_SLACK = 16  # an engine that drafts finds its context full a few tokens early
_RETURNED = ("retry-after", "request-id", "x-request-id", "x-should-retry", "x-ratelimit-", "anthropic-ratelimit-")


def upstream_key(model: ModelConfig) -> str | None:
    if model.upstream_key and not (key := secret(model.upstream_key)):
        raise ServedError(
            f"{model.name}: upstream_key names no credential or environment variable that is set. "
            "Give the variable's name there, and not the key itself."
        )
    return key if model.upstream_key else None


class Upstream:
    def __init__(self, recorder: Recorder, file_cache: FileCache) -> None:
        self._launches = ExternalLaunches(recorder, file_cache)
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=3),
            timeout=aiohttp.ClientTimeout(sock_connect=30),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def close(self) -> None:
        await self._http.close()

    async def answer(self, exchange: Exchange, writer: ResponseWriter) -> bytes:
        model = exchange.model
        assert model
        assert model.upstream
        exchange.launch, condition = await self._launches.of(model)
        payload = msgspec.json.encode(exchange.repaired.body) if exchange.fit_to(condition) else exchange.raw
        url = model.upstream.rstrip("/").removesuffix("/v1") + exchange.api.path
        headers = {name: value for name, value in exchange.headers.items() if name not in _WITHHELD}
        headers["content-type"] = "application/json"
        if key := upstream_key(model):
            headers["authorization"] = f"Bearer {key}"
            headers |= {"x-api-key": key} if exchange.api.path.startswith("/v1/messages") else {}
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
            said = error_message(
                as_object((sse.json_object(raw) or {}).get("error")), f"The upstream answered {response.status}."
            )
            if response.status < 400:
                raise RequestError(502, f"{said} Set `upstream` to the address that it redirects to.")
            if not writer.pass_error(response.status, writer.headers | {"content-type": response.content_type}):
                raise RequestError(response.status, said)
            exchange.relayed_error = RequestError(response.status, said)
            return raw
        await relay(response, exchange, writer, lambda _: False)
        if exchange.reply.error:
            exchange.relayed_error = RequestError(502, error_message(exchange.reply.error, "The upstream failed."))
        counts, context = exchange.reply.counts, exchange.model.context if exchange.model else None
        is_full = context and (counts.prompt_tokens or 0) + (counts.output_tokens or 0) >= context - _DRAFT_SLACK
        if is_full and exchange.reply.stop_reason == "output_limit":
            exchange.reply.stop_reason = "context"
        return exchange.events.tail()

"""Answers a request with a model that served runs."""

import asyncio
import functools
from typing import Any

import aiohttp
import msgspec
from msgspec.structs import replace

from served.engine import template
from served.engine.energy import EnergyMeter
from served.engine.launcher import Engine
from served.engine.process import JSON_HEADERS, EngineCallError
from served.errors import ContextOverflowError, RequestError
from served.gateway import accounting
from served.gateway.exchange import Exchange
from served.gateway.relay import error_message, read_whole, relay
from served.gateway.response_writer import ResponseWriter
from served.pool.pool import Pool
from served.records import Json
from served.warm.forks import Origin
from served.warm.prefix_cache import PrefixCache, Start
from served.warm.prompt_key import PromptKey, prompt_key_of, prompt_key_of_text
from served.wire import APIS, chat_form, control_tokens, policy, sse
from served.wire.body import as_count, as_object


class Local:
    def __init__(self, pool: Pool, prefix_cache: PrefixCache) -> None:
        self._pool, self._prefix_cache = pool, prefix_cache
        self._energy = EnergyMeter()

    async def answer(self, exchange: Exchange, writer: ResponseWriter) -> bytes:
        api, prompt_key = exchange.api, _prompt_key(exchange)

        @functools.cache
        def fitted_key(engine: Engine) -> PromptKey | None:
            is_changed = exchange.fit_to(engine.condition, engine.plan.weights.header.control_tokens)
            return _prompt_key(exchange) if is_changed else prompt_key

        def choose(engine: Engine, free: list[int]) -> int:
            try:
                key = fitted_key(engine)
            except Exception:  # the pool must not see it, and the request meets it again once it has its slot
                key = None
            return self._prefix_cache.choose_slot(engine, free, key)

        if prompt_key and prompt_key.is_first_request and self._pool.would_wait(exchange.model_name):
            self._prefix_cache.forks.see(_origin(exchange), prompt_key)  # so that those ahead know what it shares
        queued_at = exchange.elapsed()
        try:
            async with self._pool.lease(exchange.model_name, choose if api.takes_slot else None) as lease:
                engine, exchange.queue_seconds = lease.engine, exchange.elapsed() - queued_at
                exchange.launch, exchange.swapped_out = engine.launch, lease.swapped_out
                key = fitted_key(engine)
                self._energy.start(id(exchange), engine.plan.gpus)
                try:
                    await _require_shown(engine, exchange)
                    if lease.slot is None or not api.generates:
                        await _forward(engine, exchange, writer, exchange.repaired.body, Start())
                    else:
                        await self._generate(engine, lease.slot, exchange, writer, key)
                    return exchange.events.tail()
                except (aiohttp.ClientError, EngineCallError):
                    reason = await engine.process.how_it_ended() or "the connection to the engine broke."
                    raise RequestError(502, f"{exchange.model_name}: {reason}", "engine_failed") from None
                finally:
                    exchange.energy_joules = await self._energy.stop(id(exchange), engine.plan.gpus)
        finally:
            if exchange.queue_seconds is None:
                exchange.queue_seconds = exchange.elapsed() - queued_at

    async def _generate(
        self, engine: Engine, slot: int, exchange: Exchange, writer: ResponseWriter, prompt_key: PromptKey | None
    ) -> None:
        api, reply, start, tokens = exchange.api, exchange.reply, Start(), None
        options: Json = {"id_slot": slot}
        if exchange.tags.get("cache") == "cold" and not exchange.identity.continues:
            options["cache_prompt"] = False
        elif prompt_key and api.options(exchange.body).get("cache_prompt") is not False:
            start = await self._prefix_cache.prepare(engine, slot, prompt_key, lambda: _origin(exchange))
        exchange.cache_source = "snapshot" if start.restored else "memory"
        overrides = api.sampler_overrides(exchange.repaired.body)
        exchange.sampler_changes = None if overrides else {}
        engine.process.log.forget(slot)
        body = api.with_engine_options(exchange.repaired.body, options)
        forwarding = asyncio.create_task(
            _forward(engine, exchange, writer, body, start, engine.process.log.stopped[slot])
        )
        try:
            await asyncio.shield(forwarding)
            if report := await accounting.complete(engine, slot, exchange, start):
                self._prefix_cache.keeper.measured_prefill(engine, report.computed_tokens, report.prefill_seconds)
            if overrides:
                exchange.sampler_changes = await accounting.sampler_changes(engine, slot, exchange, overrides)
            tokens = (reply.counts.prompt_tokens or 0) + (reply.counts.output_tokens or 0)
        except asyncio.CancelledError:
            await accounting.abandon(engine, slot, exchange, start, forwarding)
            raise
        except RequestError:
            prompt_key = None
            raise
        finally:
            self._prefix_cache.note(engine, slot, prompt_key, start, tokens, calls=bool(reply.calls))

    async def call(self, model: str, path: str, body: Json) -> Any:
        """For the engine's routes that run no inference."""
        async with self._pool.lease(model, None) as lease:
            engine = lease.engine
            if path == "/apply-template":
                repaired = APIS["chat"].repair(body)
                blind = replace(engine.condition, modalities=())
                policy.fit(APIS["chat"], repaired, blind, engine.plan.weights.header.control_tokens)
                body = repaired.body
            try:
                return await engine.process.call(path, body)
            except EngineCallError as error:
                ended = None if error.status else await engine.process.how_it_ended()
                raise RequestError(502 if ended else 400, ended or str(error)) from None


async def _require_shown(engine: Engine, exchange: Exchange) -> None:
    api, body = exchange.api, exchange.repaired.body
    if chat_form.is_replaced(api, body) and not engine.takes_chat_form:
        fix = "Use a newer engine.binary, or Chat Completions."
        raise template.cannot_show("needs a repair that this engine cannot take through this API", fix)
    if api.generates and api.part_types:
        messages = chat_form.messages_of(api, body)
        await template.require_shown(engine.process, engine.shapes_shown, messages, has_tools=bool(body.get("tools")))


def _prompt_key(exchange: Exchange) -> PromptKey | None:
    api, body = exchange.api, exchange.repaired.body
    if not api.generates:
        return None
    return (
        prompt_key_of(chat_form.conversation_of(api, body), api.template_options(body))
        if api.count_path
        else prompt_key_of_text(body["prompt"])
    )


def _origin(exchange: Exchange) -> Origin:
    who = exchange.identity
    return Origin((exchange.model_name, who.client, who.purpose, exchange.tags.get("profile", "")), who.directory)


async def _forward(
    engine: Engine,
    exchange: Exchange,
    writer: ResponseWriter,
    body: Json,
    start: Start,
    stopped: asyncio.Event | None = None,
) -> None:
    api, reply, payload = exchange.api, exchange.reply, msgspec.json.encode(body)
    is_escaped = control_tokens.ESCAPED in exchange.repairs

    def translate(data: Json) -> list[Json] | None:
        discounted = start.primed is not None and api.discount(data, start.primed)
        data = control_tokens.unescaped(data) if is_escaped else data
        translated = api.translate(data, exchange.repaired, reply)
        return [data] if translated is None and (discounted or is_escaped) else translated

    async with engine.process.http.post(api.path, data=payload, headers=JSON_HEADERS) as response:
        if response.status != 200:
            error = as_object((sse.json_object(await read_whole(response)) or {}).get("error"))
            raise await _explain(engine, exchange, response.status, error, payload)
        await relay(response, exchange, writer, translate, stopped)
    if reply.error:
        raise await _explain(engine, exchange, as_count(reply.error.get("code")) or 500, reply.error, payload)


async def _explain(engine: Engine, exchange: Exchange, status: int, error: Json, payload: bytes) -> RequestError:
    """Agents retry a 500 for minutes, so one that the request itself causes becomes a 400."""
    prompt_tokens, context = as_count(error.get("n_prompt_tokens")), as_count(error.get("n_ctx"))
    if prompt_tokens and context:
        return ContextOverflowError(prompt_tokens, context)
    message = error_message(error, f"The engine answered with status {status}.").rpartition("\nError: ")[2]
    if status == 501 and exchange.api.unsupported:
        return RequestError(400, f"{exchange.model_name} {exchange.api.unsupported}")
    if status < 500 or status == 501 or "is too large to process" in message:
        return RequestError(400, message)
    if exchange.api.count_path:
        async with engine.process.http.post(exchange.api.count_path, data=payload, headers=JSON_HEADERS) as rendering:
            if rendering.status != 200:
                return RequestError(400, message)
    return RequestError(500, message)

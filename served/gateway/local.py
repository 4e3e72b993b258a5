"""Answers a request with a model that served runs."""

import asyncio
import functools

import aiohttp
import msgspec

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
from served.wire import chat_form, control_tokens, sse
from served.wire.body import as_count, as_object
from served.wire.options import with_defaults


class Local:
    def __init__(self, pool: Pool, prefix_cache: PrefixCache) -> None:
        self._pool, self._prefix_cache = pool, prefix_cache
        self._energy = EnergyMeter()

    async def answer(self, exchange: Exchange, writer: ResponseWriter) -> bytes:
        api, prompt_key = exchange.api, _prompt_key(exchange)

        @functools.cache
        def fitted_key(engine: Engine) -> PromptKey | None:
            is_changed = exchange.fit_to(engine.condition, engine.plan.weights.header.control_tokens)
            exchange.repaired.body = with_defaults(api, exchange.repaired.body, engine.defaults)
            return _prompt_key(exchange) if is_changed or "chat_template_kwargs" in engine.defaults else prompt_key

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
            async with self._pool.lease(
                exchange.model_name, choose if api.takes_slot else None, exchange.claim
            ) as lease:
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
        api, reply, start, cache = exchange.api, exchange.reply, Start(), self._prefix_cache
        options: Json = {"id_slot": slot}
        if exchange.tags.get("cache") == "cold" and not exchange.identity.continues:
            options["cache_prompt"] = False
        body = api.with_engine_options(exchange.repaired.body, options)
        overrides = api.sampler_overrides(exchange.repaired.body)
        exchange.sampler_changes = None if overrides else {}
        is_in_slot = False

        async def work() -> None:
            nonlocal is_in_slot
            if prompt_key and api.options(body).get("cache_prompt") is not False:
                await cache.prepare(engine, slot, prompt_key, lambda: _origin(exchange), start)
            else:
                await cache.vacate(engine, slot)
            exchange.cache_source, is_in_slot = "snapshot" if start.restored else "memory", True
            engine.process.log.forget(slot)
            await _forward(engine, exchange, writer, body, start, engine.process.log.stopped[slot])

        working = asyncio.create_task(work())
        try:
            await asyncio.shield(working)
            if report := await accounting.complete(engine, slot, exchange, start):
                cache.keeper.measured_prefill(engine, report.computed_tokens, report.prefill_seconds)
            if overrides:
                exchange.sampler_changes = await accounting.sampler_changes(engine, slot, exchange, overrides)
        except asyncio.CancelledError:
            await accounting.abandon(engine, slot, exchange, start, working)
            raise
        except RequestError as error:
            is_in_slot, prompt_key = error.status >= 500, None  # one that the engine refuses leaves the slot alone
            raise
        finally:
            if is_in_slot:
                tokens = (reply.counts.prompt_tokens or 0) + (reply.counts.output_tokens or 0)
                cache.note(engine, slot, prompt_key, start, tokens, calls=bool(reply.calls))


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
        is_renamed = exchange.model_name != engine.plan.model.name and _rename(data, exchange.model_name)
        translated = api.translate(data, exchange.repaired, reply)
        return [data] if translated is None and (discounted or is_escaped or is_renamed) else translated

    async with engine.process.http.post(api.path, data=payload, headers=JSON_HEADERS) as response:
        if response.status != 200:
            error = as_object((sse.json_object(await read_whole(response)) or {}).get("error"))
            raise await _explain(engine, exchange, response.status, error, payload)
        await relay(response, exchange, writer, translate, stopped)
    if reply.error:
        raise await _explain(engine, exchange, as_count(reply.error.get("code")) or 500, reply.error, payload)


def _rename(data: Json, model: str) -> bool:
    """The engine gives the first of the names that share it. Says whether the event had it."""
    places = [place for place in (data, *map(as_object, map(data.get, ("message", "response")))) if "model" in place]
    for place in places:
        place["model"] = model
    return bool(places)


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

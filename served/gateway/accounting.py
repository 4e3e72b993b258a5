"""Asks the engine what a reply leaves out: drafts, times, why it stopped, and what it did for a client that left."""

import asyncio
import contextlib

from served import sampler, variables
from served.engine.launcher import Engine
from served.engine.log import Report
from served.engine.process import EngineCallError
from served.gateway.exchange import Exchange
from served.records import Json
from served.warm.prefix_cache import Start
from served.wire.body import as_count, as_objects, as_text

_REMEMBERED_SAMPLERS = 256


def _primed(start: Start) -> int:
    return start.primed.tokens if start.primed else 0


async def complete(engine: Engine, slot: int, exchange: Exchange, start: Start) -> Report | None:
    api, reply, counts = exchange.api, exchange.reply, exchange.reply.counts
    report = await engine.process.log.report(slot, counts.output_tokens) if engine.log_is_readable else None
    if report:
        counts.draft_tokens, counts.draft_accepted = report.draft_tokens, report.draft_accepted
        exchange.decode_seconds = report.decode_seconds
        if exchange.first_token_seconds is None:
            exchange.first_token_seconds = exchange.elapsed() - report.decode_seconds
    if report and counts.prompt_tokens is None and api.counts_prompt_at_start and api.count_path:
        with contextlib.suppress(EngineCallError):
            total = (await engine.process.call(api.count_path, exchange.repaired.body))["input_tokens"]
            counts.prompt_tokens, counts.cached_tokens = total, max(0, total - report.computed_tokens - _primed(start))
    limit, is_full = api.output_limit(exchange.repaired.body) or engine.output_limit, bool(report and report.truncated)
    if not api.engine_reports_limits and (is_full or (limit and (counts.output_tokens or 0) >= limit)):
        reply.stop_reason = "output_limit"
    if reply.stop_reason == "output_limit" and is_full:
        reply.stop_reason = "context"
    thought = 0
    if api.reports_reasoning_tokens and reply.reasoning:
        tokens = (await engine.process.call("/tokenize", {"content": reply.reasoning.decode()}))["tokens"]
        thought = (
            min(len(tokens), counts.output_tokens or 0) if reply.text or reply.calls else counts.output_tokens or 0
        )
    exchange.events.amend_ending(lambda data: api.conclude(data, reply, thought))
    return report


async def sampler_changes(engine: Engine, slot: int, exchange: Exchange, overrides: Json) -> Json:
    """The engine clamps some values and drops some keys, so it is asked, once for each set of overrides."""
    has_plain_seed = (seed := as_count(overrides.get("seed"))) is not None and seed < 2**32 - 1
    sent = exchange.api.options(exchange.repaired.body).keys() & overrides.keys()
    key = variables.canonical((exchange.api.name, sorted(sent), overrides | ({"seed": 0} if has_plain_seed else {})))
    if (used := engine.samplers_used.get(key)) is None:
        used = sampler.from_engine((await engine.process.call("/slots"))[slot].get("params", {}))
        if len(engine.samplers_used) < _REMEMBERED_SAMPLERS:
            engine.samplers_used[key] = used
    used = used | ({"seed": seed} if has_plain_seed and "seed" in sent else {})
    return {name: value for name, value in used.items() if value != (engine.condition.sampler or {}).get(name)}


async def abandon(engine: Engine, slot: int, exchange: Exchange, start: Start, forwarding: asyncio.Task[None]) -> None:
    """Stops a generation that nobody waits for. The slot forgets its figures when it stops, so they are read first."""
    state: Json = {}
    try:
        with contextlib.suppress(EngineCallError, TimeoutError):
            state = (await asyncio.wait_for(engine.process.call("/slots"), 1))[slot]
    finally:
        forwarding.cancel()
    await asyncio.gather(forwarding, return_exceptions=True)
    reply, counts = exchange.reply, exchange.reply.counts
    if reply.closing or not state.get("is_processing") or "n_prompt_tokens_cache" not in state:
        if not exchange.cache_source:  # it left while its slot was being prepared
            counts.prompt_tokens, counts.cached_tokens, counts.output_tokens = _primed(start), 0, 0
        return
    prompt, output = state["n_prompt_tokens_cache"] + state["n_prompt_tokens_processed"], 0
    for progress in as_objects(state.get("next_token")):
        output = progress["n_decoded"]
    if not exchange.stream:
        reply.add(reply.text, as_text(state.get("generated")).lstrip())
    # It goes on until it notices, and then says how many tokens the slot holds. The last one sampled is not among them.
    report = await engine.process.log.report(slot, None) if exchange.client_left and engine.log_is_readable else None
    if report and report.slot_tokens:
        prompt, output = (prompt, max(output, report.slot_tokens - prompt + 1)) if output else (report.slot_tokens, 0)
    counts.prompt_tokens, counts.output_tokens = prompt, output
    counts.cached_tokens = max(0, state["n_prompt_tokens_cache"] - _primed(start))

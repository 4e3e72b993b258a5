"""Times a workload's turns on one set-up."""

import asyncio
import statistics
import time
from typing import NamedTuple

from served.config.schema import Config, ModelConfig
from served.engine.launcher import Engine, Launcher
from served.errors import ServedError
from served.records import Json
from served.tune.workload import Turn, Workload

_LEAST_TOKENS = 4


class Measured(NamedTuple):
    """For each wave of turns."""

    prefill: list[float]  # tokens a second
    decode: list[float]  # the same, for all streams together
    acceptance: list[float]


async def replay(launcher: Launcher, config: Config, model: ModelConfig, workload: Workload) -> Measured:
    engine, measured = await launcher.launch(model, config), Measured([], [], [])
    streams = min(engine.plan.slots, workload.trials_at_once, len(workload.turns))
    turns = sorted(workload.turns, key=lambda turn: turn.output_tokens)
    try:
        for start in range(0, len(turns), streams):
            await _wave(engine, turns[min(start, len(turns) - streams) :][:streams], measured)
    finally:
        await engine.process.stop()
    if not measured.decode or not measured.prefill:
        raise ServedError("its replies were too short to time.")
    return measured


async def _wave(engine: Engine, turns: list[Turn], measured: Measured) -> None:
    """The prompts are computed first, so that each rate is timed by itself."""

    async def complete(slot: int, prompt: str, tokens: int) -> Json:
        body = {"prompt": prompt, "n_predict": tokens, "id_slot": slot, "seed": 1, "response_fields": ["timings"]}
        return dict((await engine.process.call("/completion", body))["timings"])

    prompts = [(await engine.process.call("/apply-template", turn.request))["prompt"] for turn in turns]
    primed = [await complete(slot, prompt, 0) for slot, prompt in enumerate(prompts)]
    if (computed := sum(each["prompt_n"] for each in primed)) > _LEAST_TOKENS * len(turns):
        measured.prefill.append(1000 * computed / sum(each["prompt_ms"] for each in primed))
    # A real batch refills a slot at once, so the replies of a wave are given one length, and end together.
    started, tokens = time.monotonic(), round(statistics.fmean(turn.output_tokens for turn in turns))
    replies = await asyncio.gather(*(complete(slot, prompt, tokens) for slot, prompt in enumerate(prompts)))
    if (decoded := sum(each["predicted_n"] for each in replies)) > _LEAST_TOKENS * len(turns):
        measured.decode.append(decoded / (time.monotonic() - started))
    if drafted := sum(each.get("draft_n", 0) for each in replies):
        measured.acceptance.append(sum(each.get("draft_n_accepted", 0) for each in replies) / drafted)

"""Searches for the fastest engine settings, one setting at a time, starting from the config's."""

import asyncio
import logging
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from served.config.schema import EngineConfig, ModelConfig
from served.engine.launcher import Launcher
from served.engine.process import EngineCallError
from served.errors import ServedError
from served.records import Json
from served.wire import APIS
from served.wire.api import Api
from served.wire.reply import Reply

log = logging.getLogger(__name__)
Workload = list[tuple[Api, Json]]
OUTPUT_TOKENS = 192
_LEAST_GAIN = 1.03


class Sample(NamedTuple):
    prefill: float | None
    decode: float | None
    acceptance: float | None


def built_in_workload(context: int) -> Workload:
    """Edits that mostly copy their input, as an agent's do, and one request for new text."""
    tasks = {
        "parcel": "Rewrite this with type annotations.",
        "invoice": "Write a test for each function.",
        "sensor": "Explain how to restructure this.",
        "ticket": "Add a docstring to each function.",
        "track": "Translate this to Go.",
        "recipe": "Replace these functions with one class.",
    }
    fields = ("width", "height", "depth", "weight", "price", "count", "colour", "owner")
    workload: Workload = []
    for noun, task in tasks.items():
        functions = [
            f"def {noun}_{field}_{n}({noun}):\n    if {noun}.{field} is None:\n"
            f"        raise ValueError('no {field}')\n    return {noun}.{field} * {n}\n\n"
            for n in range(6)
            for field in fields
        ]
        source = "".join(functions[: max(1, context // 100)])
        workload.append((APIS["chat"], {"messages": [{"role": "user", "content": f"{task}\n\n{source}"}]}))
    return workload


def _with_flag(model: ModelConfig, value: str | None, *names: str) -> ModelConfig:
    arguments = list(model.engine_args)
    for name in set(names) & set(arguments):
        del arguments[arguments.index(name) : arguments.index(name) + 2]
    return replace(model, engine_args=(*arguments, *((names[0], value) if value else ())))


def _variations(*, has_heads: bool) -> list[tuple[str, str, Callable[[ModelConfig], ModelConfig]]]:
    """Each with its name, and the rate that it is judged by."""

    def mtp(tokens: int) -> Callable[[ModelConfig], ModelConfig]:
        return lambda model: replace(model, mtp="on", draft_tokens=tokens) if tokens else replace(model, mtp="off")

    def flag(value: str, *names: str) -> Callable[[ModelConfig], ModelConfig]:
        return lambda model: _with_flag(model, value, *names)

    def batch(size: int) -> Callable[[ModelConfig], ModelConfig]:
        return lambda m: _with_flag(
            _with_flag(m, str(size), "--ubatch-size", "-ub"), str(max(size, 2048)), "--batch-size", "-b"
        )

    return [
        ("as configured", "", lambda model: model),
        *((f"MTP drafting {n}" if n else "MTP off", "decode", mtp(n)) for n in (0, 2, 3, 4, 1, 6) if has_heads),
        ("n-gram drafting", "decode", flag("ngram-mod", "--spec-type")),
        *((f"flash attention {state}", "both", flag(state, "--flash-attn", "-fa")) for state in ("off", "on")),
        *((f"batch {size}", "prefill", batch(size)) for size in (1024, 2048, 256, 4096)),
    ]


async def _measure(launcher: Launcher, config: EngineConfig, model: ModelConfig, workload: Workload) -> list[Sample]:
    engine, samples = await launcher.launch(replace(model, slots=1), config), []
    try:
        for api, body in workload:
            # Each request runs once: on a repeat, the n-gram drafter would copy its own last answer.
            options = {"id_slot": 0, "seed": 1, "n_predict": OUTPUT_TOKENS, "cache_prompt": False}
            reply = Reply()
            api.read(
                await engine.process.call(api.path, api.with_engine_options(body | {"stream": False}, options)),
                reply,
            )
            if not (report := await engine.process.log.report(0, reply.counts.output_tokens)):
                raise ServedError("this engine's log does not give its timings.")
            decoded = (report.output_tokens or 0) - 1
            samples.append(
                Sample(
                    report.computed_tokens / report.prefill_seconds if report.prefill_seconds else None,
                    decoded / report.decode_seconds if decoded >= 4 and report.decode_seconds else None,
                    report.draft_accepted / report.draft_tokens if report.draft_tokens else None,
                )
            )
    finally:
        await engine.process.stop()
    return samples


def _figures(values: tuple[float | None, ...]) -> Json | None:
    known = [value for value in values if value is not None]
    return (
        {"mean": statistics.fmean(known), "spread": statistics.pstdev(known), "samples": len(known)} if known else None
    )


def is_better(new: list[Sample], old: list[Sample], judged_by: str) -> bool:
    """Request by request, and by more than the noise. For both rates, one must gain and the other not lose."""

    def gain(rate: str) -> tuple[float, float]:
        ratios = [a / b for x, y in zip(new, old, strict=True) if (a := getattr(x, rate)) and (b := getattr(y, rate))]
        if len(ratios) < 2:
            return 1, 0
        return statistics.fmean(ratios), 2 * statistics.stdev(ratios) / len(ratios) ** 0.5

    gains = [gain(rate) for rate in (("prefill", "decode") if judged_by == "both" else (judged_by,))]
    return any(mean >= max(_LEAST_GAIN, 1 + noise) for mean, noise in gains) and all(
        mean + noise >= 1 for mean, noise in gains
    )


async def search(
    launcher: Launcher, config: EngineConfig, model: ModelConfig, workload: Workload, budget_seconds: float
) -> Json:
    plan = await asyncio.to_thread(launcher.plan, replace(model, mtp="auto"), config)
    has_heads = plan.weights.speculation == "draft-mtp"
    best = replace(model, mtp="on" if has_heads and model.mtp != "off" else "off")
    deadline, took, tried = time.monotonic() + budget_seconds, 0.0, []
    trials, skipped, best_samples = [], [], list[Sample]()
    for name, judged_by, vary in _variations(has_heads=has_heads):
        if (candidate := vary(best)) in tried:
            continue
        if (started := time.monotonic()) + took > deadline:
            skipped.append(name)
            continue
        log.info("Trying: %s", name)
        tried.append(candidate)
        trial: Json = {"setting": name, "kept": False, "error": None} | dict.fromkeys(Sample._fields)
        try:
            samples = await asyncio.wait_for(_measure(launcher, config, candidate, workload), deadline - started)
        except (ServedError, EngineCallError, TimeoutError) as error:
            trial["error"] = str(error) or "the budget ran out. Raise --budget."
            if not best_samples:
                raise ServedError(f"could not measure {model.name} as configured: {trial['error']}") from None
        else:
            trial |= zip(Sample._fields, map(_figures, zip(*samples, strict=True)), strict=True)
            trial["kept"] = bool(best_samples) and is_better(samples, best_samples, judged_by)
            if trial["kept"] or not best_samples:
                best, best_samples = candidate, samples
            took = time.monotonic() - started
        trials.append(trial)
    lines = {"mtp": best.mtp} | ({"draft_tokens": best.draft_tokens} if best.mtp == "on" else {})
    return {"trials": trials, "skipped": skipped, "config": lines | {"engine_args": list(best.engine_args)}}

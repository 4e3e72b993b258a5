"""Searches for the set-up on which a workload's batch would end soonest."""

import itertools
import logging
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from served.config.schema import Config, ModelConfig
from served.engine.arguments import BATCH_FLAGS, flag_values
from served.engine.launcher import Launcher
from served.engine.process import EngineCallError
from served.errors import ServedError
from served.records import Json
from served.tune.replay import Measured, replay
from served.tune.workload import Workload
from served.weights.header import MTP

log = logging.getLogger(__name__)
_LEAST_GAIN, _MOST_SLOTS = 1.03, 8
_PROBABILITY_FLAGS = ("--spec-draft-p-min", "--draft-p-min")


class Setup(NamedTuple):
    slots: int
    lookup: bool
    draft_tokens: int  # 0 for no drafter
    min_probability: str | None
    batch: str | None

    @property
    def name(self) -> str:
        drafting = [f"drafting {self.draft_tokens}"] * bool(self.draft_tokens) + ["lookup"] * self.lookup
        flags = [f"{name} {value}" for name, value in (("p-min", self.min_probability), ("batch", self.batch)) if value]
        return ", ".join([f"slots {self.slots}", *(drafting or ["no drafting"]), *flags])


def _flag(model: ModelConfig, names: Sequence[str]) -> str | None:
    return next(iter(flag_values(model.engine_args, names)), None)


def _keys(model: ModelConfig, setup: Setup, drafter: str | None) -> Json:
    """The config's keys for a set-up."""
    arguments = list(model.engine_args)
    for value, names in ((setup.min_probability, _PROBABILITY_FLAGS), (setup.batch, BATCH_FLAGS)):
        for name in set(names) & set(arguments):
            del arguments[arguments.index(name) : arguments.index(name) + 2]
        arguments += [names[0], value] if value else []
    keys: Json = {"slots": setup.slots, "lookup": setup.lookup}
    if drafter == MTP or (drafter and not setup.draft_tokens):  # or the weights' own heads would take over
        keys["mtp"] = "on" if setup.draft_tokens else "off"
    if setup.draft_tokens:
        keys["draft_tokens"] = setup.draft_tokens
    elif model.draft:
        keys["draft"] = None
    return keys | {"engine_args": tuple(arguments)}


def candidates(configured: Setup, trials_at_once: int, *, has_drafter: bool) -> list[Setup]:
    """Each setting's values are in the order of their promise."""
    most = min(trials_at_once, _MOST_SLOTS)
    values: tuple[tuple[Any, ...], ...] = (
        (most, configured.slots, max(1, most // 2), 1),
        (True, False),
        (3, 0, 6, 2, 4, 1, configured.draft_tokens) if has_drafter else (0,),
        (configured.min_probability, "0.75", None),
        (configured.batch, "2048"),
    )
    setups = map(Setup._make, itertools.product(*map(dict.fromkeys, values)))
    return [setup for setup in setups if setup.draft_tokens or setup.min_probability == configured.min_probability]


def most_promising(untried: Sequence[Setup], tried: Sequence[Setup], best: Setup) -> Setup:
    """The nearest to the best so far, and of those one that has a value which has not been tried at all."""

    def rank(setup: Setup) -> tuple[int, bool, int]:
        changed = [n for n, (own, other) in enumerate(zip(setup, best, strict=True)) if own != other]
        is_new = any(all(each[n] != setup[n] for each in tried) for n in changed)
        return len(changed), not is_new, sum(each[n] != best[n] for each in tried for n in changed)

    return min(untried, key=rank)


def predicted_seconds(workload: Workload, slots: int, prefill_rate: float, decode_rate: float) -> float:
    """The engine's work, unless the trials' own pauses leave it idle. `decode_rate` is of all streams together."""
    busy = workload.computed_tokens / prefill_rate + workload.output_tokens / decode_rate
    streams = min(slots, workload.trials_at_once)
    return max(busy, (workload.agent_seconds + streams * busy) / workload.trials_at_once)


def is_better(new: Sequence[float], old: Sequence[float]) -> bool:
    """Predicted times, wave by wave. The gain must be more than the noise."""
    noise = sum(statistics.variance(side) / len(side) for side in (new, old) if len(side) > 1) ** 0.5
    gain = statistics.fmean(old) - statistics.fmean(new)
    return statistics.fmean(old) >= _LEAST_GAIN * statistics.fmean(new) and gain > noise


def _figures(values: Sequence[float]) -> Json | None:
    return (
        {"mean": statistics.fmean(values), "spread": statistics.pstdev(values), "samples": len(values)}
        if values
        else None
    )


def _predictions(workload: Workload, setup: Setup, measured: Measured) -> list[float]:
    prefill = statistics.fmean(measured.prefill)
    return [predicted_seconds(workload, setup.slots, prefill, rate) for rate in measured.decode]


async def search(
    launcher: Launcher,
    config: Config,
    model: ModelConfig,
    workload: Workload,
    budget_seconds: float,
    refuse_if_busy: Callable[[], None],
) -> Json:
    engine = await launcher.launch(model, config)  # to see what "auto" comes to
    await engine.process.stop()
    plan = engine.plan
    drafter = MTP if plan.weights.header.draft_type == MTP and not model.draft else None
    if model.draft:
        drafter = launcher.file_cache.header(model.draft).draft_type
    best = configured = Setup(
        plan.slots,
        model.lookup,
        model.draft_tokens if plan.weights.speculation else 0,
        _flag(model, _PROBABILITY_FLAGS),
        _flag(model, BATCH_FLAGS),
    )
    always = list(dict.fromkeys((configured, configured._replace(lookup=False, draft_tokens=0))))
    untried = [s for s in candidates(configured, workload.trials_at_once, has_drafter=bool(drafter)) if s not in always]
    deadline, took, tried = time.monotonic() + budget_seconds, 0.0, list[Setup]()
    trials, best_times = [], list[float]()
    while always or (untried and time.monotonic() + took < deadline):
        setup = always.pop(0) if always else untried.pop(untried.index(most_promising(untried, tried, best)))
        log.info("Trying: %s", setup.name)
        tried.append(setup)
        started, trial = time.monotonic(), dict.fromkeys(("error", "predicted_seconds", *Measured._fields))
        trial |= {"setting": setup.name, "kept": False}
        try:
            measured = await replay(launcher, config, replace(model, **_keys(model, setup, drafter)), workload)
        except (ServedError, EngineCallError) as error:
            if not best_times:
                raise ServedError(f"could not measure {model.name} as configured: {error}") from None
            trial["error"] = str(error)
        else:
            times, took = _predictions(workload, setup, measured), time.monotonic() - started
            trial |= zip(Measured._fields, map(_figures, measured), strict=True)
            trial |= {"predicted_seconds": _figures(times), "kept": bool(best_times) and is_better(times, best_times)}
            if trial["kept"] or not best_times:
                best, best_times = setup, times
        refuse_if_busy()
        trials.append(trial)
    old, new = (_keys(model, setup, drafter) for setup in (configured, best))
    return {
        "trials": trials,
        "skipped": [setup.name for setup in untried],
        "predicted_seconds": statistics.fmean(best_times),
        "config": new,
        "changes": {key: value for key, value in new.items() if key not in old or old[key] != value},
    }

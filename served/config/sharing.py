"""Which names share an engine: those that differ only in what a request can set."""

import contextlib
import json

from msgspec.structs import replace

from served.config.schema import Config, ModelConfig
from served.records import Json

_SWITCHES = dict.fromkeys(("on", "enabled", "true", "1"), True) | dict.fromkeys(
    ("off", "disabled", "false", "0"), False
)


def engine_models(config: Config) -> dict[str, ModelConfig]:
    """For each name that served hosts, what its engine is launched with: all that its names agree on.

    Another engine.binary may drop a request's settings without a word, so there each name has an engine of its own.
    """
    hosted = [model for model in config.models.values() if not model.upstream]
    cores = [model if config.engine.binary else _core(model) for model in hosted]
    launched = {}
    for model, core in zip(hosted, cores, strict=True):
        first, *_ = group = [other for other, its_core in zip(hosted, cores, strict=True) if its_core == core]
        agreed = {key: v for key, v in first.sampler.items() if all(each.sampler.get(key) == v for each in group)}
        arguments = (
            first.engine_args if all(each.engine_args == first.engine_args for each in group) else core.engine_args
        )
        launched[model.name] = replace(
            first, aliases=(), pin=False, max_output_tokens=None, sampler=agreed, engine_args=arguments
        )
    return launched


def own_options(model: ModelConfig, launched: ModelConfig) -> Json:
    """What each of its requests has to bring, since the engine was not launched with it."""
    thinking = {} if model.engine_args == launched.engine_args else _split(model.engine_args)[0]
    return {key: value for key, value in model.sampler.items() if key not in launched.sampler} | thinking


def _core(model: ModelConfig) -> ModelConfig:
    arguments = _split(model.engine_args)[1]
    return replace(model, name="", aliases=(), pin=False, max_output_tokens=None, sampler={}, engine_args=arguments)


def _split(arguments: tuple[str, ...]) -> tuple[Json, tuple[str, ...]]:
    """The flags for thinking, as a request's options, and the other arguments."""
    options: Json = {}
    others, left = [], list(arguments)
    while left:
        if (settings := _thinking(left[0], left[1]) if len(left) > 1 else None) is None:
            others.append(left.pop(0))
        else:
            options |= settings
            del left[:2]
    for_template = {key: options.pop(key) for key in ("enable_thinking", "reasoning_effort") if key in options}
    return options | ({"chat_template_kwargs": for_template} if for_template else {}), tuple(others)


def _thinking(flag: str, value: str) -> Json | None:
    if flag in ("--reasoning", "-rea") and value in _SWITCHES:
        return {"enable_thinking": _SWITCHES[value]}
    if flag == "--reasoning-effort" and value != "default":
        return {"reasoning_effort": value}
    if flag == "--reasoning-budget" and value.isascii() and value.isdigit():
        return {"thinking_budget_tokens": int(value)}
    with contextlib.suppress(ValueError, AttributeError):
        if flag == "--chat-template-kwargs" and (given := json.loads(value)).keys() <= {
            "enable_thinking",
            "reasoning_effort",
        }:
            return dict(given)
    return None

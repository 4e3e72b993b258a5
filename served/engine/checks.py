"""Asks a started engine what it really does, and holds that to the config."""

import hashlib
import math
import re
from pathlib import Path

from served import sampler
from served.config.schema import ModelConfig
from served.engine.files import FileCache
from served.engine.process import EngineCallError, Process
from served.engine.weights import Weights
from served.errors import ServedError
from served.records import Json


def check_settings(model: ModelConfig, weights: Weights, props: Json) -> None:
    settings = props["default_generation_settings"]
    if settings["n_ctx"] < weights.context:
        raise ServedError(
            f"context = {weights.context}, but the engine gave {settings['n_ctx']} tokens; the weights were trained "
            f"for {weights.header.training_context}. Set context = {settings['n_ctx']} or less."
        )
    if props["total_slots"] != model.slots:
        raise ServedError(f"slots = {model.slots}, but the engine gave {props['total_slots']}. Set slots to that.")
    for key, wanted in model.sampler.items():
        if not math.isclose(given := settings["params"].get(key, math.nan), wanted, rel_tol=1e-5):
            raise ServedError(
                f"sampler.{key} = {wanted}, but the engine uses {sampler.tidy(given)}. "
                "Check engine_args, or remove the key."
            )


def check_offload(model: ModelConfig, process: Process) -> None:
    if model.gpu_layers is not None:
        return
    if not process.log.offloaded:
        raise ServedError("the engine did not report any layers on the GPU. Remove engine.binary, or use a CUDA build.")
    for done, total in process.log.offloaded:
        if done < total:
            raise ServedError(f"only {done} of {total} layers are on the GPU. To allow that, set gpu_layers = {done}.")


async def try_generating(process: Process, slots: int, *, drafting: bool) -> tuple[bool, bool]:
    """Whether the engine drafts, and whether its log can be read. /props says "none" even while MTP drafts.

    Every slot gets a token, since the engine consults its prompt cache only for a slot that holds something.
    """
    base = {"prompt": [100], "ignore_eos": True, "temperature": 0}
    for slot in range(1, slots):
        await process.call("/completion", base | {"n_predict": 1, "id_slot": slot})
    timings = (await process.call("/completion", base | {"n_predict": 4 if drafting else 1, "id_slot": 0}))["timings"]
    return timings.get("draft_n", 0) > 0, await process.log.report(0, timings["predicted_n"]) is not None


async def template_omissions(process: Process) -> tuple[str, ...]:
    """What the chat template leaves out of a prompt, found by rendering one with a marker in each place."""
    function = {"name": "probe", "description": "@tools@", "parameters": {"type": "object", "properties": {}}}
    call = {"id": "probe0000", "type": "function", "function": {"name": "probe", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "a"},
        {"role": "assistant", "content": "b", "reasoning_content": "@past_reasoning@"},
        {"role": "user", "content": "c"},
        {"role": "assistant", "content": "", "reasoning_content": "@reasoning@", "tool_calls": [call]},
        {"role": "tool", "content": "d", "tool_call_id": call["id"]},
    ]
    for shown in (messages, messages[:3]):  # some templates refuse a tool's result
        try:
            body = {"messages": shown, "tools": [{"type": "function", "function": function}]}
            prompt = (await process.call("/apply-template", body))["prompt"]
        except EngineCallError:
            continue
        return tuple(name for name in ("tools", "reasoning", "past_reasoning") if f"@{name}@" not in prompt)
    return ()


async def template_alternates(process: Process) -> bool:
    try:
        await process.call("/apply-template", {"messages": [{"role": "user", "content": text} for text in "ab"]})
    except EngineCallError:
        return True
    return False


def template_sha256(props: Json) -> str:
    return hashlib.sha256(
        (props.get("chat_template", "") + props.get("chat_template_tool_use", "")).encode()
    ).hexdigest()


def sampler_sources(model: ModelConfig, weights: Weights, defaults: Json) -> dict[str, str]:
    def source(name: str, key: sampler.Key) -> str:
        if name in model.sampler or set(key.flags) & set(model.engine_args):
            return "config"
        embedded = weights.header.sampler.get(key.gguf or "")
        return "gguf" if isinstance(embedded, str) or sampler.tidy(embedded) == defaults[name] else "engine"

    return {name: source(name, sampler.REPORTED[name]) for name in defaults}


def build_identity(binary: str, pid: int, build_info: str, file_cache: FileCache) -> str:
    """The commit, and a digest of the code that is running. The executable alone is a stub."""
    maps = Path(f"/proc/{pid}/maps").read_text(errors="replace")
    libraries = sorted(set(re.findall(r"(?m) (/.*/lib(?:llama|ggml|mtmd)[^/\n]*)$", maps)))
    digest = hashlib.sha256("".join(sorted(map(file_cache.sha256, (binary, *libraries)))).encode()).hexdigest()
    return f"{build_info.rpartition('-')[2]}-{digest[:12]}"

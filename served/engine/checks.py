"""Asks a started engine what it really does, and holds that to the config."""

import hashlib
import math
import re
from pathlib import Path

from served import sampler
from served.config.schema import ModelConfig
from served.engine.arguments import flags_among
from served.engine.log import EngineLog
from served.engine.process import Process
from served.errors import ServedError
from served.records import Json
from served.weights.files import FileCache
from served.weights.find import Weights

_PLACING_FLAG = re.compile(r"-(ot|n?cmoe|ncffn)$|--(override-tensor|(n-)?cpu-(moe|ffn))")
_OFFLOADED_SHARE = 0.97  # the engine leaves a few small tensors out


def check_settings(model: ModelConfig, weights: Weights, slots: int, props: Json) -> None:
    settings = props["default_generation_settings"]
    if settings["n_ctx"] < weights.context:
        raise ServedError(
            f"context = {weights.context}, but the engine gave {settings['n_ctx']} tokens; the weights were trained "
            f"for {weights.header.training_context}. Set context = {settings['n_ctx']} or less."
        )
    if props["total_slots"] != slots:
        raise ServedError(f"slots = {slots}, but the engine gave {props['total_slots']}. Set slots to that.")
    for key, wanted in model.sampler.items():
        if not math.isclose(given := settings["params"].get(key, math.nan), wanted, rel_tol=1e-5):
            raise ServedError(
                f"sampler.{key} = {wanted}, but the engine uses {sampler.tidy(given)}. "
                "Check engine_args, or remove the key."
            )


def check_device(model: ModelConfig, weights: Weights, engine_log: EngineLog) -> None:
    """For a model on CUDA. The engine's count of offloaded layers only repeats its flag, so its buffers are read."""
    if engine_log.has_slow_attention:
        raise ServedError(f'this engine has no CUDA kernel for kv_type = "{model.kv_type}". Use "q8_0" or "f16".')
    # With `-sm tensor` one buffer names every card, and has the size of the largest share.
    on_gpu = sum(mib * (1 + name.count(",")) for name, mib in engine_log.buffers.items() if name != "CPU")
    whole, may_use_cpu = weights.offloadable_bytes, flags_among(model.engine_args, _PLACING_FLAG)
    if not on_gpu and model.gpu_layers != 0:
        cause = "the engine did not report any weights on the GPU. Remove engine.binary, or use a CUDA build."
        raise ServedError(engine_log.no_driver or cause)
    if model.gpu_layers is None and not may_use_cpu and on_gpu < _OFFLOADED_SHARE * whole / 2**20:
        raise ServedError(
            f"only {on_gpu:,.0f} of the weights' {whole / 2**20:,.0f} MiB are on the GPU. "
            "To allow that, set gpu_layers."
        )


async def run_full_batch(process: Process, tokens: int) -> None:
    """cuBLAS allocates on first use, so a card that is too full would otherwise fail on the first real prompt."""
    prompt = [100 + n % 100 for n in range(tokens)]
    await process.call("/completion", {"prompt": prompt, "n_predict": 1, "id_slot": 0, "cache_prompt": False})


def resumes_only_from_checkpoints(model: ModelConfig, weights: Weights, engine_log: EngineLog) -> bool:
    if engine_log.window is None:  # an engine that does not say
        return weights.header.is_recurrent or weights.header.has_window
    return engine_log.cannot_rewind or (engine_log.window > 0 and "--swa-full" not in model.engine_args)


async def try_generating(process: Process, slots: int, *, drafting: bool) -> tuple[bool, bool]:
    """Whether the engine drafts, and whether its log can be read. /props says "none" even while MTP drafts.

    Every slot gets a token, since the engine consults its prompt cache only for a slot that holds something.
    """
    base = {"prompt": [100], "ignore_eos": True, "temperature": 0}
    for slot in range(1, slots):
        await process.call("/completion", base | {"n_predict": 1, "id_slot": slot})
    timings = (await process.call("/completion", base | {"n_predict": 4 if drafting else 1, "id_slot": 0}))["timings"]
    return timings.get("draft_n", 0) > 0, await process.log.report(0, timings["predicted_n"]) is not None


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

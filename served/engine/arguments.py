"""The engine's command line and environment. Whatever it would otherwise decide silently is set here."""

import os
from collections.abc import Sequence

from served import sampler
from served.config.schema import ModelConfig
from served.engine.gpu import Gpu
from served.engine.weights import Weights

_ROLE_FLAGS = {"model": "--model", "draft": "--spec-draft-model", "projector": "--mmproj"}


def model_arguments(model: ModelConfig, weights: Weights, gpus: Sequence[Gpu]) -> list[str]:
    devices = ",".join(f"CUDA{n}" for n in range(len(gpus))) or "none"
    layers = str(model.gpu_layers) if model.gpu_layers is not None else "all" if gpus else "0"
    arguments = [
        *("--alias", model.name, "--ctx-size", str(weights.context * model.slots), "--parallel", str(model.slots)),
        *("--device", devices, "--gpu-layers", layers, "--fit", "off"),
        *("--cache-type-k", model.kv_type, "--cache-type-v", model.kv_type),
        *("--no-kv-unified", "--no-context-shift", "--no-warmup", "--no-ui", "--offline", "--slots"),
        *("--sse-ping-interval", "-1", "--no-log-prefix", "--log-colors", "off"),
        *("--log-verbosity", "4" if gpus else "3"),  # the count of offloaded layers is logged from 4 on
    ]
    for role, flag in _ROLE_FLAGS.items():
        if path := next((path for its_role, path in weights.files if its_role == role), None):
            arguments += [flag, path]
    if weights.speculation:
        arguments += ["--spec-type", weights.speculation, "--spec-draft-n-max", str(model.draft_tokens)]
        if model.draft:
            arguments += ["--spec-draft-device", devices, "--spec-draft-ngl", "all" if gpus else "0"]
    if weights.embeds:
        batch = str(min(weights.context, 8192))  # an input has to fit in one batch
        arguments += ["--embeddings", "--batch-size", batch, "--ubatch-size", batch]
        arguments += [] if weights.header.is_embedding else ["--pooling", "mean"]
    for key, value in model.sampler.items():
        arguments += [sampler.KEYS[key].flags[0], str(value)]
    return [*arguments, *model.engine_args]


def environment(gpus: Sequence[Gpu], home: str) -> dict[str, str]:
    """No LLAMA_ARG_*, no user's config.ini and none of the daemon's secrets."""
    inherited = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    # With the second, /slots has the text of a reply so far, which is the only way to it for one that is not streamed.
    return inherited | {
        "HOME": home,
        "LLAMA_SERVER_SLOTS_DEBUG": "1",
        "CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in gpus),
    }

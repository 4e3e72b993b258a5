"""Estimates what a model takes of its device's memory, from its headers."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from served.config.schema import ModelConfig
from served.weights.find import Weights
from served.weights.header import MTP

_BITS = {"f32": 32, "f16": 16, "bf16": 16, "q8_0": 8.5, "q5_1": 6, "q5_0": 5.5, "q4_1": 5, "q4_0": 4.5, "iq4_nl": 4.5}
_WINDOWED_SHARE = 1 / 6  # the least of its layers that a sliding-window model gives the whole context
_PLACING_FLAGS = ("-ot", "--override-tensor", "-cmoe", "--cpu-moe", "-ncmoe", "--n-cpu-moe", "-ncffn", "--n-cpu-ffn")
_CACHE_ON_CPU_FLAGS = ("-nkvo", "--no-kv-offload")


class Needs(NamedTuple):
    """In bytes."""

    weights: int
    least_per_slot: int
    most_per_slot: int


def has_flag(arguments: Sequence[str], flags: Sequence[str]) -> bool:
    return any(argument.partition("=")[0].replace("_", "-") in flags for argument in arguments)


def may_use_cpu(model: ModelConfig) -> bool:
    """Whether the config itself keeps some of the weights off the GPU."""
    return model.gpu_layers is not None or has_flag(model.engine_args, _PLACING_FLAGS)


def offloadable_bytes(weights: Weights) -> int:
    """What a full offload puts on the GPU. The embeddings stay on the CPU, unless they also make the output."""
    output = sum(shard.output_bytes for shard in weights.shards) or sum(s.embedding_bytes for s in weights.shards)
    has_own_head = weights.speculation == MTP and all(role != "draft" for role, _ in weights.files)
    head = max(shard.head_bytes for shard in weights.shards) if has_own_head else 0
    return sum(shard.layer_bytes for shard in weights.shards) + head + output


def _cache_bytes(model: ModelConfig, weights: Weights, tokens: int) -> int:
    return int(sum(shard.cache_width for shard in weights.shards) * tokens * _BITS[model.kv_type] / 8)


def slot_bytes(model: ModelConfig, weights: Weights, tokens: int) -> int:
    state = sum(shard.recurrent_layers for shard in weights.shards) * weights.header.state_bytes
    copies = 1 + model.draft_tokens * bool(weights.speculation)  # a draft that is refused has to be undone
    return _cache_bytes(model, weights, tokens) + state * copies


def needs_of(model: ModelConfig, weights: Weights, *, on_gpu: bool) -> Needs:
    main = offloadable_bytes(weights) if on_gpu else sum(os.path.getsize(p) for r, p in weights.files if r == "model")
    others = sum(os.path.getsize(path) for role, path in weights.files if role != "model")
    least = 0 if has_flag(model.engine_args, _CACHE_ON_CPU_FLAGS) else _cache_bytes(model, weights, weights.context)
    share = _WINDOWED_SHARE if weights.header.has_window else 1
    return Needs(main + others, int(least * share), slot_bytes(model, weights, weights.context))

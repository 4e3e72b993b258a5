"""Decides `slots = "auto"`. It goes by the memory that is installed, not what is free, so the answer never varies."""

import contextlib
import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path

import msgspec

from served import paths
from served.config.schema import Config, ModelConfig
from served.engine.memory import Needs, may_use_cpu, needs_of
from served.errors import ServedError
from served.gpu import Gpu, choose_gpus, memory_bytes
from served.weights.files import FileCache
from served.weights.find import Weights, find_weights

log = logging.getLogger(__name__)
MOST_SLOTS = 4
_GPU_SHARE, _SYSTEM_SHARE = 0.92, 0.5  # the system's memory also holds the prompt cache and the agents
_WORKING_BYTES = 1 << 30  # for each engine: compute buffers and CUDA's own


def slots_that_fit(usable_bytes: float, own: Needs, others: Sequence[int], max_loaded: int) -> int:
    """`others` are what the other models need at least. Those that can be loaded together share what is left."""
    beside = sorted(others, reverse=True)[: max_loaded - 1]
    spare = usable_bytes - own.weights - own.most_per_slot - sum(beside) - _WORKING_BYTES * (1 + len(beside))
    return max(1, min(MOST_SLOTS, 1 + int(spare / (1 + len(beside)) // max(1, own.most_per_slot))))


def count_slots(model: ModelConfig, weights: Weights, gpus: Sequence[Gpu], config: Config, files: FileCache) -> int:
    if model.slots != "auto":
        return model.slots
    if weights.embeds or (gpus and may_use_cpu(model)):  # whoever splits a model has filled the card already
        return 1
    most = MOST_SLOTS
    if (note := _note(model, weights, gpus, files)).exists():
        most = int(note.read_text())
        log.info("%s: over %d slots once ran out of memory. To try again, delete %s", model.name, most, note)
    usable = memory_bytes(gpus) * (_GPU_SHARE if gpus else _SYSTEM_SHARE)
    others = [
        _least_bytes(other, gpus, files)
        for other in config.models.values()
        if config.max_loaded > 1 and other.name != model.name
    ]
    own = needs_of(model, weights, on_gpu=bool(gpus))
    return min(most, slots_that_fit(usable, own, [*filter(None, others)], config.max_loaded))


def _least_bytes(other: ModelConfig, gpus: Sequence[Gpu], files: FileCache) -> int:
    """What it takes of the same memory. One that cannot load takes none."""
    with contextlib.suppress(ServedError):
        if not other.upstream and ((its := choose_gpus(other)) == gpus or any(gpu in gpus for gpu in its)):
            needs = needs_of(other, find_weights(other, files, on_gpu=bool(its)), on_gpu=bool(its))
            return needs.weights + needs.most_per_slot * (1 if other.slots == "auto" else other.slots)
    return 0


def remember_slots(model: ModelConfig, weights: Weights, gpus: Sequence[Gpu], files: FileCache, slots: int) -> None:
    """For when the estimate proved too high."""
    paths.write_atomically(_note(model, weights, gpus, files), str(slots).encode())


def _note(model: ModelConfig, weights: Weights, gpus: Sequence[Gpu], files: FileCache) -> Path:
    about = (
        weights.files,
        weights.shards,
        weights.speculation,
        weights.context,
        model.kv_type,
        model.engine_args,
        [gpu.uuid for gpu in gpus],
    )
    return files.state_dir / "slots" / hashlib.sha256(msgspec.json.encode(about)).hexdigest()

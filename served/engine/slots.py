"""Decides `slots = "auto"`. It goes by the memory that is installed, not what is free, so the answer never varies."""

import contextlib
import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from served import paths
from served.config.schema import Config, ModelConfig
from served.config.sharing import engine_models
from served.engine.memory import TOOL, Device, Sizer, find_tool
from served.errors import ServedError
from served.gpu import Gpu, choose_gpus, memory_bytes, own_memory_bytes
from served.weights.files import FileCache
from served.weights.find import Weights, find_weights

log = logging.getLogger(__name__)
MOST_SLOTS = 4
_GPU_SHARE, _SYSTEM_SHARE = 0.97, 0.5  # the system's memory also holds waiting conversations and the agents
_CUDA_BYTES = 768 << 20  # for each engine: its context, and cuBLAS


def fits(room: float, needs: Callable[[int], int], slots: int, others: Sequence[int], max_loaded: int) -> bool:
    """`others` are what the other models need at least. Those that can be loaded together share what is left."""
    beside = sorted(filter(None, others), reverse=True)[: max_loaded - 1]
    return needs(slots) + sum(other + needs(slots) - needs(1) for other in beside) <= room


def count_slots(model: ModelConfig, weights: Weights, gpus: Sequence[Gpu], config: Config, files: FileCache) -> int:
    if model.slots != "auto":
        return model.slots
    if weights.embeds:
        return 1
    if not (tool := find_tool(config.engine.binary, gpus)):
        log.warning("%s: it gets one slot, since there is no %s beside the engine. Set slots.", model.name, TOOL)
        return 1
    most, sizer = MOST_SLOTS, Sizer(tool, model, weights, gpus, files)
    if (note := _note(model, weights, gpus, files)).exists():
        most = int(note.read_text())
        log.info("%s: over %d slots once ran out of memory. To try again, delete %s", model.name, most, note)
    rivals = {each.name: each for each in engine_models(config).values() if config.max_loaded > 1}
    others = [_least_needs(other, config, files) for other in rivals.values() if other.name != model.name]

    def fits_on(device: Device, slots: int) -> bool:
        room = _GPU_SHARE * (own_memory_bytes(device) or 0) if device else _SYSTEM_SHARE * memory_bytes()
        if gpus and not device and any(map(own_memory_bytes, gpus)):  # weights that stay mapped can be read again
            return True
        beside = [other[device] for other in others]
        return fits(room, lambda count: needs_by_memory(sizer, count)[device], slots, beside, config.max_loaded)

    return next((n for n in range(most, 1, -1) if all(fits_on(each, n) for each in needs_by_memory(sizer, n))), 1)


def needs_by_memory(sizer: Sizer, slots: int) -> Counter[Device]:
    """A GPU that has no memory of its own takes the system's."""
    needs = Counter[Device]()
    for device, size in (sizer.needs(slots) + Counter(dict.fromkeys(sizer.gpus, _CUDA_BYTES))).items():
        needs[device if device and own_memory_bytes(device) else None] += size
    return needs


def _least_needs(other: ModelConfig, config: Config, files: FileCache) -> Counter[Device]:
    """One that cannot load takes nothing."""
    with contextlib.suppress(ServedError):
        if tool := find_tool(config.engine.binary, gpus := choose_gpus(other)):
            sizer = Sizer(tool, other, find_weights(other, files, on_gpu=bool(gpus)), gpus, files)
            return needs_by_memory(sizer, 1 if other.slots == "auto" else other.slots)
    return Counter()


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

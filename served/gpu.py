"""The box's NVIDIA GPUs, as NVML sees them."""

import contextlib
import ctypes
import functools
import os
import re
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pynvml

from served.config.schema import ModelConfig
from served.errors import ServedError

PCI_DEVICES = Path("/sys/bus/pci/devices")
OLDEST_CURRENT_CAPABILITY = 75  # the oldest that CUDA 13 compiles for


@dataclass(frozen=True)
class Gpu:
    index: int
    uuid: str
    name: str
    driver: str
    capability: str
    handle: Any = field(compare=False)  # NVML gives a new object at each call

    @property
    def cuda_name(self) -> str:
        """For CUDA_VISIBLE_DEVICES. A Jetson's UUID is not in CUDA's form, and it has one GPU."""
        return self.uuid if self.uuid.startswith("GPU-") else str(self.index)


@functools.cache  # an error is not cached, so a driver that comes up late is found
def _start_nvml() -> None:
    pynvml.nvmlInit()


def all_gpus() -> list[Gpu]:
    """Raises NVMLError where there is no working driver."""
    _start_nvml()
    driver = pynvml.nvmlSystemGetDriverVersion()
    handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
    return [
        Gpu(
            index,
            pynvml.nvmlDeviceGetUUID(handle),
            pynvml.nvmlDeviceGetName(handle),
            driver,
            "{}{}".format(*pynvml.nvmlDeviceGetCudaComputeCapability(handle)),
            handle,
        )
        for index, handle in enumerate(handles)
    ]


def _card_on_the_bus() -> bool:
    return any(
        vendor.read_text().strip() == "0x10de" and vendor.with_name("class").read_text().startswith("0x03")
        for vendor in PCI_DEVICES.glob("*/vendor")
    )


def choose_gpus(model: ModelConfig) -> list[Gpu]:
    """Empty means the CPU, which a box with a GPU gets only by asking."""
    if model.device == "cpu":
        return []
    try:
        gpus, problem = all_gpus(), "NVML lists no GPU"
    except pynvml.NVMLError as error:
        gpus, problem = [], f"NVML says: {error}"
    if not gpus:
        fix = 'Install or reload the NVIDIA driver (`nvidia-smi` must work), or set device = "cpu".'
        if model.device == "cuda" or model.gpus or model.gpu_layers:
            raise ServedError(f"the config asks for CUDA, but no GPU is usable. {problem}. {fix}")
        if _card_on_the_bus():
            raise ServedError(f"this box has an NVIDIA card, but it is not usable. {problem}. {fix}")
        return []
    if model.gpus:
        return [_named(str(index), gpus, "gpus") for index in model.gpus]
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:  # an old card beside a new one drives the display
        return [gpu for gpu in gpus if int(gpu.capability) >= OLDEST_CURRENT_CAPABILITY] or gpus
    names = visible.replace(" ", "").split(",")
    chosen = [_named(name, gpus, "CUDA_VISIBLE_DEVICES") for name in names]
    # Unless told otherwise, CUDA numbers the fastest card first, and NVML goes by the bus.
    is_bus_order = os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or len({gpu.name for gpu in gpus}) == 1
    if any(map(str.isdigit, names)) and not is_bus_order:
        return [_named(name, gpus, "CUDA") for name in _visible_to_cuda()]
    return chosen


def _named(name: str, gpus: list[Gpu], where: str) -> Gpu:
    prefix = name.removeprefix("GPU-")
    for gpu in gpus:
        if name == str(gpu.index) or (len(name) > 4 and gpu.uuid.removeprefix("GPU-").startswith(prefix)):
            return gpu
    listed = ", ".join(f"{gpu.index} ({gpu.name})" for gpu in gpus)
    raise ServedError(f'{where} names GPU "{name}", and this box has {listed}. Name one, or set device = "cpu".')


def _visible_to_cuda() -> list[str]:
    """The UUIDs of the cards that CUDA takes CUDA_VISIBLE_DEVICES to mean."""
    count, found = ctypes.c_int(), []
    with contextlib.suppress(OSError):
        driver = ctypes.CDLL("libcuda.so.1")
        if driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0:
            for number in range(count.value):
                driver.cuDeviceGetUuid(identity := ctypes.create_string_buffer(16), number)
                found.append(f"GPU-{uuid.UUID(bytes=identity.raw)}")
    if not found:
        raise ServedError("CUDA does not say which cards CUDA_VISIBLE_DEVICES means. Unset it, and set `gpus`.")
    return found


def _system_memory_bytes(figure: str) -> int:
    """Within the limits of this process's control group and those above it."""
    kilobytes = re.findall(rf"{figure}: +(\d+)", Path("/proc/meminfo").read_text())
    group = Path(Path("/proc/self/cgroup").read_text().strip().rpartition(":")[2].lstrip("/"))
    files = (Path("/sys/fs/cgroup", level, "memory.max") for level in (group, *group.parents))
    limits = [file.read_text().strip() for file in files if file.exists()]
    return min([int(kilobytes[0]) * 1024, *(int(limit) for limit in limits if limit.isdigit())])


def available_memory_bytes() -> int:
    return _system_memory_bytes("MemAvailable")


def memory_bytes() -> int:
    return _system_memory_bytes("MemTotal")


def own_memory_bytes(gpu: Gpu) -> int | None:
    """None for a GPU that shares the system's, where NVML has no figure."""
    with contextlib.suppress(pynvml.NVMLError):
        return int(pynvml.nvmlDeviceGetMemoryInfo(gpu.handle).total)
    return None


def process_memory_bytes(pid: int) -> dict[int, int]:
    """By GPU index. Empty where NVML cannot tell, as inside a container."""
    used = {}
    with contextlib.suppress(pynvml.NVMLError):
        for gpu in all_gpus():
            for process in pynvml.nvmlDeviceGetComputeRunningProcesses(gpu.handle):
                if process.pid == pid and process.usedGpuMemory is not None:
                    used[gpu.index] = process.usedGpuMemory
    return used

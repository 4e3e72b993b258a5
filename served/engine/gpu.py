"""The box's NVIDIA GPUs, as NVML sees them."""

import contextlib
import functools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pynvml

from served.config.schema import ModelConfig
from served.errors import ServedError

PCI_DEVICES = Path("/sys/bus/pci/devices")


@dataclass(frozen=True)
class Gpu:
    index: int
    uuid: str
    name: str
    driver: str
    capability: str
    handle: Any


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
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if not model.gpus and visible is None:
        return gpus
    chosen = []
    for name in map(str, model.gpus or (visible or "").replace(" ", "").split(",")):
        found = [gpu for gpu in gpus if name == str(gpu.index) or (len(name) > 4 and gpu.uuid.startswith(name))]
        if not found:
            where = "gpus" if model.gpus else "CUDA_VISIBLE_DEVICES"
            listed = ", ".join(f"{gpu.index} ({gpu.name})" for gpu in gpus)
            raise ServedError(
                f'{where} names GPU "{name}", and this box has {listed}. Name one, or set device = "cpu".'
            )
        chosen.append(found[0])
    return chosen


def memory_bytes(gpus: list[Gpu]) -> int:
    return sum(pynvml.nvmlDeviceGetMemoryInfo(gpu.handle).total for gpu in gpus)


def process_memory_bytes(pid: int) -> dict[int, int]:
    """By GPU index. Empty where NVML cannot tell, as inside a container."""
    used = {}
    with contextlib.suppress(pynvml.NVMLError):
        for gpu in all_gpus():
            for process in pynvml.nvmlDeviceGetComputeRunningProcesses(gpu.handle):
                if process.pid == pid and process.usedGpuMemory is not None:
                    used[gpu.index] = process.usedGpuMemory
    return used

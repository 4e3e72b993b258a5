"""A table of made-up cards in place of NVML."""

from types import SimpleNamespace

import pynvml

from served import gpu


def raising(error):
    def call(*_):
        raise error

    return call


def pretend_two_cards(monkeypatch):
    answers = {
        "SystemGetDriverVersion": lambda: "999.1",
        "DeviceGetCount": lambda: 2,
        "DeviceGetHandleByIndex": lambda index: index,
        "DeviceGetUUID": lambda card: f"GPU-{card}abc",
        "DeviceGetName": lambda card: f"Card {card}",
        "DeviceGetCudaComputeCapability": lambda card: (8, 6 + 3 * card),
        "DeviceGetMemoryInfo": lambda card: SimpleNamespace(used=5 << 30, total=24 << 30),
        "DeviceGetUtilizationRates": lambda card: SimpleNamespace(gpu=40),
        "DeviceGetPowerUsage": lambda card: 250500,
        "DeviceGetTotalEnergyConsumption": raising(pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)),
        "DeviceGetTemperature": lambda card, sensor: 61,
        "DeviceGetCurrentClocksThrottleReasons": lambda card: pynvml.nvmlClocksThrottleReasonSwPowerCap,
        "DeviceGetComputeRunningProcesses": lambda card: [SimpleNamespace(pid=77, usedGpuMemory=1000 + card)],
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", answer)
    monkeypatch.setattr(gpu, "_start_nvml", lambda: None)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

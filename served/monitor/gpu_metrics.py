"""GPU figures from NVML. One that a card does not report is left out, and never shown as 0."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import pynvml
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from served.gpu import all_gpus

_FIGURES: dict[str, tuple[str, Callable[[Any], float]]] = {
    "served_gpu_memory_used_bytes": ("GPU memory in use.", lambda h: pynvml.nvmlDeviceGetMemoryInfo(h).used),
    "served_gpu_memory_size_bytes": ("GPU memory installed.", lambda h: pynvml.nvmlDeviceGetMemoryInfo(h).total),
    "served_gpu_utilization_ratio": (
        "Share of time busy.",
        lambda h: pynvml.nvmlDeviceGetUtilizationRates(h).gpu / 100,
    ),
    "served_gpu_power_watts": ("Power drawn.", lambda h: pynvml.nvmlDeviceGetPowerUsage(h) / 1000),
    "served_gpu_energy_joules_total": (
        "Energy used since the driver loaded.",
        lambda h: pynvml.nvmlDeviceGetTotalEnergyConsumption(h) / 1000,
    ),
    "served_gpu_temperature_celsius": (
        "Temperature of the die.",
        lambda h: pynvml.nvmlDeviceGetTemperature(h, pynvml.NVML_TEMPERATURE_GPU),
    ),
}
_THROTTLES = {
    "power": pynvml.nvmlClocksThrottleReasonSwPowerCap | pynvml.nvmlClocksThrottleReasonHwPowerBrakeSlowdown,
    "thermal": pynvml.nvmlClocksThrottleReasonSwThermalSlowdown | pynvml.nvmlClocksThrottleReasonHwThermalSlowdown,
    "hardware": pynvml.nvmlClocksThrottleReasonHwSlowdown,
}


def gpu_metrics() -> Iterator[Metric]:
    try:
        gpus = all_gpus()
    except (pynvml.NVMLError_LibraryNotFound, pynvml.NVMLError_DriverNotLoaded):
        return  # no GPU is not a failure
    info = GaugeMetricFamily("served_gpu_info", "Each GPU's name and driver.", labels=("gpu", "name", "driver"))
    throttled = GaugeMetricFamily("served_gpu_throttled", "1 while the clocks are held down.", labels=("gpu", "reason"))
    for gpu in gpus:
        info.add_metric((str(gpu.index), gpu.name, gpu.driver), 1)
        with contextlib.suppress(pynvml.NVMLError_NotSupported):
            reasons = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(gpu.handle)
            for reason, bits in _THROTTLES.items():
                throttled.add_metric((str(gpu.index), reason), bool(reasons & bits))
    yield from (info, throttled)
    for name, (description, read) in _FIGURES.items():
        family = (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(
            name, description, labels=["gpu"]
        )
        for gpu in gpus:
            with contextlib.suppress(pynvml.NVMLError_NotSupported):
                family.add_metric([str(gpu.index)], read(gpu.handle))
        yield family


def gpu_figures() -> list[dict[str, Any]]:
    """The same, as one object for each GPU."""
    cards: dict[str, dict[str, Any]] = {}
    with contextlib.suppress(pynvml.NVMLError):
        for sample in (sample for family in gpu_metrics() for sample in family.samples):
            card, name = cards.setdefault(sample.labels["gpu"], {}), sample.name.partition("gpu_")[2]
            card |= sample.labels | {name: max(sample.value, card.get(name, 0))}
    return list(cards.values())

"""/metrics. A scrape reads the ledger, the daemon's own state and NVML, and never talks to an engine."""

import logging
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from served.gpu import process_memory_bytes
from served.monitor.gpu_metrics import gpu_metrics
from served.monitor.ledger_metrics import ledger_metrics
from served.monitor.status import Status

log = logging.getLogger(__name__)
_PROCESS = ProcessCollector(registry=None)


def _daemon_metrics(status: Status) -> Iterator[Metric]:
    def by_model(name: str, description: str, *more: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(name, description, labels=("model", *more))

    loaded = by_model("served_model_loaded", "1 while the model is loaded.")
    running = by_model("served_requests_running", "Requests that an engine is working on.")
    queued = by_model("served_requests_queued", "Requests waiting for a load or a slot.")
    memory = by_model("served_model_memory_bytes", "Resident memory of the model's engine.")
    on_gpu = by_model("served_gpu_model_memory_bytes", "GPU memory of the model's engine.", "gpu")
    labels = ("weights_sha256", "engine_build", "device", "context", "mtp")
    info = by_model("served_model_info", "The condition of each loaded model.", *labels)
    for model in status.models:
        name, engine = model.model.name, model.engine
        if model.state != "upstream":
            for family, value in ((loaded, engine is not None), (running, model.running), (queued, model.queued)):
                family.add_metric([name], value)
        if engine:
            known = [str(getattr(engine.condition, label)) for label in labels[:-1]]
            info.add_metric([name, *known, "on" if engine.condition.mtp else "off"], 1)
        if engine and engine.plan.model.name == name:  # an engine that several names share counts once
            if (resident := engine.process.resident_bytes()) is not None:
                memory.add_metric([name], resident)
            for gpu, used in process_memory_bytes(engine.process.pid).items() if engine.plan.gpus else ():
                on_gpu.add_metric([name, str(gpu)], used)
    yield from (family for family in (loaded, running, queued, memory, on_gpu, info) if family.samples)
    for name, (description, figure) in status.gauges.items():
        yield (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(name, description, figure)


class Scrape:
    def __init__(self, state_dir: Path, status: Status) -> None:
        self._sources: dict[str, Callable[[], Iterable[Metric]]] = {
            "ledger": lambda: ledger_metrics(state_dir, [each.model.name for each in status.models]),
            "daemon": lambda: _daemon_metrics(status),
            "gpu": gpu_metrics,
            "process": _PROCESS.collect,
        }

    def collect(self) -> Iterator[Metric]:
        """One source that fails does not take the others with it."""
        success = GaugeMetricFamily("served_collector_success", "1 if this source was read.", labels=["collector"])
        for name, source in self._sources.items():
            try:
                families = list(source())
            except Exception as error:
                log.warning("The %s metrics could not be read: %s", name, error)
                success.add_metric([name], 0)
            else:
                success.add_metric([name], 1)
                yield from families
        yield success

    def render(self) -> bytes:
        return generate_latest(self)

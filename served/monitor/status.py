"""The daemon's state at one moment, taken on the event loop so that a thread can report it."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from served.config.schema import Config, ModelConfig
from served.engine.launcher import Engine
from served.errors import ServedError
from served.gpu import process_memory_bytes
from served.pool.pool import Pool
from served.reports.models import ModelView, OpenRequest
from served.weights.files import FileCache, shard_names
from served.weights.find import combined_sha256, context_of
from served.weights.header import MTP


@dataclass(frozen=True)
class ModelStatus:
    model: ModelConfig
    state: str = "unloaded"
    engine: Engine | None = None
    requests: tuple[OpenRequest, ...] = ()
    error: str | None = None

    @property
    def queued(self) -> int:
        return sum(request.waits_for is not None for request in self.requests)

    @property
    def running(self) -> int:
        return len(self.requests) - self.queued


@dataclass(frozen=True)
class Status:
    models: list[ModelStatus]
    gauges: dict[str, tuple[str, float]] = field(default_factory=dict)  # name: (help, value)


def model_statuses(config: Config, pool: Pool | None) -> list[ModelStatus]:
    statuses = []
    for name, model in config.models.items():
        if model.upstream or pool is None:
            statuses.append(ModelStatus(model, "upstream" if model.upstream else "unloaded"))
            continue
        resident, backoff = pool.loaded.get(key := pool.key_of(name)), pool.backoffs.get(key)
        error = f"{name}: {backoff.load_error}" if backoff and backoff.load_error else None
        backing_off = backoff and time.monotonic() < backoff.retry_at
        state = "failed" if error else "backing off" if backing_off else "unloaded"
        if resident:
            state = "loaded" if resident.state == "ready" else resident.state
        statuses.append(ModelStatus(model, state, pool.engine_of(name), tuple(_open_requests(pool, name)), error))
    return statuses


def _open_requests(pool: Pool, name: str) -> Iterator[OpenRequest]:
    now, own = time.monotonic(), pool.loaded.get(pool.key_of(name))
    for lease in (lease for resident in pool.loaded.values() for lease in resident.leases if lease.name == name):
        yield OpenRequest(request=lease.claim.request, seconds=round(now - lease.since, 1))
    for waiter in (waiter for waiter in pool.waiters if waiter.name == name):
        holder = pool.holder(name, waiter.evicts)
        yield OpenRequest(
            request=waiter.claim.request,
            seconds=round(now - waiter.since, 1),
            waits_for="load" if not holder else "slot" if holder.resident is own and own.free_slots == [] else "swap",
            behind=holder.claim.request if holder else None,
        )


def describe_model(status: ModelStatus, file_cache: FileCache) -> ModelView:
    """Never hashes. A model that is not loaded shows what its config and its header promise."""
    model, engine = status.model, status.engine
    view = ModelView(
        name=model.name,
        aliases=model.aliases,
        state=status.state,
        error=status.error,
        source=model.path or model.hf or model.upstream,
        running=status.running,
        queued=status.queued,
        requests=status.requests,
        context=model.context,
    )
    if engine:
        known, on_gpus = engine.condition, process_memory_bytes(engine.process.pid) if engine.plan.gpus else {}
        view = replace(
            view, weights_sha256=known.weights_sha256, context=known.context, mtp=known.mtp, device=known.device
        )
        view.condition, view.template_cannot = known, known.template_cannot
        view.memory_bytes, view.gpu_memory_bytes = engine.process.resident_bytes(), sum(on_gpus.values()) or None
    elif model.path:
        try:
            header = file_cache.header(model.path)
        except ServedError as error:
            return replace(view, state="failed", error=str(error))
        hashes = [
            file_cache.known_sha256(name)
            for name in (shard_names(model.path) if header.split_count > 1 else [model.path])
        ]
        view.weights_sha256 = combined_sha256(list(filter(None, hashes))) if all(hashes) else None
        view.context = context_of(model, header)
        if model.mtp == "off" or not (header.draft_type == MTP or model.draft):
            view.mtp = False
    return view

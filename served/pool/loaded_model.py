"""The pool's bookkeeping: a model's place among those loaded, and a request's claim on it."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from served.config.schema import ModelConfig
from served.engine.launcher import Engine
from served.records import Launch

ChooseSlot = Callable[[Engine, list[int]], int]


@dataclass
class Claim:
    """A request's own account of its wait."""

    recorded: asyncio.Future[int] | None = None
    waited_for: int | None = None  # the request that held it up longest
    longest_seconds: float = 0

    @property
    def request(self) -> int | None:
        return (
            self.recorded.result() if self.recorded and self.recorded.done() and not self.recorded.exception() else None
        )


@dataclass(eq=False)
class LoadedModel:
    model: ModelConfig  # as it is launched
    name: str  # of those that share it, the one that was last asked for
    free_slots: list[int] = field(default_factory=list)  # least recently used first
    state: Literal["loading", "ready", "stopping"] = "loading"
    engine: Engine | None = None
    launch: Launch | None = None
    leases: list["Lease"] = field(default_factory=list)  # the oldest first
    outdated: str | None = None  # why it is to go once its requests have ended
    ready_at: float = 0
    used_at: float = field(default_factory=time.monotonic)
    leaving_for: str | None = None
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    recording: asyncio.Lock = field(default_factory=asyncio.Lock)
    _named: dict[str, tuple[ModelConfig, Engine]] = field(default_factory=dict)

    def engine_for(self, model: ModelConfig, engine: Engine) -> Engine:
        model = replace(model, aliases=(), idle_unload_seconds=None)  # which change no condition
        if model.name not in self._named or self._named[model.name][0] != model:
            self._named[model.name] = model, engine.under_name(model)
        return self._named[model.name][1]

    def dismiss(self, reason: str) -> None:
        self.state, self.leaving_for = "stopping", reason
        self.changed.set()


@dataclass(frozen=True, eq=False)
class Lease:
    name: str
    claim: Claim
    resident: LoadedModel
    engine: Engine
    slot: int | None
    swapped_out: str | None
    since: float


@dataclass(eq=False)
class Waiter:
    name: str
    claim: Claim
    choose_slot: ChooseSlot | None  # None for a request that needs the engine and no slot
    granted: asyncio.Future[Lease]
    since: float = field(default_factory=time.monotonic)
    evicts: LoadedModel | None = None
    swapped_out: str | None = None


@dataclass
class Backoff:
    """Crashes and failed loads in a row. The wait before the next try doubles, up to a minute."""

    count: int = 0
    retry_at: float = 0
    load_error: str | None = None

    def add(self, load_error: str | None) -> float:
        self.count, self.load_error = self.count + 1, load_error
        wait_seconds = 0.0 if self.count == 1 and not load_error else min(60.0, 2.0 ** min(self.count - 1, 6))
        self.retry_at = time.monotonic() + wait_seconds
        return wait_seconds

"""Loads models on demand, within `max_loaded`, and hands out their slots in order of arrival.

One task owns each engine from start to exit. Every change of state ends in `_dispatch`, which never awaits, so no
decision can race with another.
"""

import asyncio
import contextlib
import functools
import logging
import signal
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable

from msgspec.structs import replace

from served.config.schema import Config, ModelConfig
from served.engine.launcher import Engine, Launcher
from served.engine.process import EngineCallError
from served.engine.seat import ChooseSlot, Lease, Seat, Setback, Waiter
from served.errors import LedgerError, RequestError, ServedError
from served.records import Launch

log = logging.getLogger(__name__)
_STABLE_SECONDS = 60


class Pool:
    def __init__(
        self,
        config: Config,
        launcher: Launcher,
        record_launch: Callable[[Launch], Awaitable[int]],
        before_unload: Callable[[Engine], Awaitable[None]],
    ) -> None:
        self._config, self._launcher = config, launcher
        self._record_launch, self._before_unload = record_launch, before_unload
        self.seats: dict[str, Seat] = {}
        self.waiters: list[Waiter] = []
        self.setbacks: defaultdict[str, Setback] = defaultdict(Setback)
        self._left_for: dict[str, str] = {}
        self._owners: dict[asyncio.Task[None], Seat] = {}
        self._closing = False

    @contextlib.asynccontextmanager
    async def lease(self, name: str, choose_slot: ChooseSlot | None) -> AsyncIterator[Lease]:
        if len(self.waiters) >= self._config.max_queued:
            raise RequestError(429, f"{len(self.waiters)} requests are waiting. Send fewer, or raise max_queued.")
        if (seat := self.seats.get(name)) and seat.engine and seat.engine.files_changed():
            seat.outdated = True
        waiter = Waiter(name, choose_slot, asyncio.get_running_loop().create_future())
        self.waiters.append(waiter)
        try:
            self._dispatch()
            yield await asyncio.shield(waiter.granted)
        finally:
            if not waiter.granted.done():
                self.waiters.remove(waiter)
            elif not waiter.granted.exception():
                lease = waiter.granted.result()
                lease.seat.leases -= 1
                lease.seat.used_at = time.monotonic()
                lease.seat.free_slots += [] if lease.slot is None else [lease.slot]
                lease.seat.changed.set()
            self._dispatch()

    def reconfigure(self, config: Config) -> None:
        """An engine whose settings changed finishes its streams first."""
        by_recency = sorted(self.seats.values(), key=lambda seat: -seat.used_at)
        for rank, seat in enumerate(by_recency):
            new = config.models.get(seat.model.name)
            same = new and new == replace(seat.model, aliases=new.aliases, idle_unload_seconds=new.idle_unload_seconds)
            if new and same and config.engine.binary == self._config.engine.binary and rank < config.max_loaded:
                seat.model = new
                seat.changed.set()
            else:
                seat.outdated = True
        self._config = config
        self.setbacks.clear()
        self._dispatch()

    async def kill_hung(self, patience_seconds: float) -> None:
        """The engine lists its slots even in the middle of a batch, so silence means that it is stuck."""
        for seat in list(self.seats.values()):
            if seat.state != "ready" or not seat.engine:
                continue
            try:
                with contextlib.suppress(EngineCallError):
                    await asyncio.wait_for(seat.engine.process.call("/slots"), patience_seconds)
            except TimeoutError:
                log.error("%s: the engine has not answered for %g s. Killing it.", seat.model.name, patience_seconds)
                seat.engine.process.send_signal(signal.SIGKILL)

    async def close(self) -> None:
        self._closing = True
        for task, seat in self._owners.items():
            if seat.state == "loading":
                task.cancel()
            elif seat.state == "ready":
                seat.dismiss("stop")
        await asyncio.gather(*self._owners, return_exceptions=True)

    def _dispatch(self) -> None:
        claimed: dict[Seat, Waiter] = {}  # seats that an earlier waiter needs emptied
        for waiter in [] if self._closing else list(self.waiters):
            model, seat = self._config.models.get(waiter.name), self.seats.get(waiter.name)
            setback = self.setbacks[waiter.name]
            if model is None or model.upstream:
                self._refuse(waiter, RequestError(404, f"{waiter.name} was removed from the config."))
            elif seat and not seat.outdated and seat.state != "stopping":
                # Whoever waited for a load is served by it; later arrivals queue behind the swap.
                if seat not in claimed or waiter.since <= seat.ready_at:
                    self._try_grant(waiter, seat)
            elif time.monotonic() < setback.retry_at:
                if setback.load_error:
                    self._refuse(waiter, RequestError(424, setback.load_error, "model_load_failed"))
            elif seat is None and len(self.seats) < self._config.max_loaded:
                self._open_seat(model, waiter.swapped_out)
            elif all(other.name != waiter.name for other in claimed.values()):
                others = (other for other in self.seats.values() if other not in claimed)
                waiter.victim = seat or min(others, key=functools.partial(_reluctance, waiter), default=None)
                if waiter.victim:
                    claimed.setdefault(waiter.victim, waiter)
        for seat in self.seats.values():
            if seat.state == "ready" and not seat.leases and (seat.outdated or seat in claimed):
                if not seat.outdated:
                    claimed[seat].swapped_out = seat.model.name
                seat.dismiss("reload" if seat.outdated else "swap")

    def _try_grant(self, waiter: Waiter, seat: Seat) -> None:
        if not seat.engine or not seat.engine.process.alive or (waiter.choose_slot and not seat.free_slots):
            return
        slot = waiter.choose_slot(seat.engine, seat.free_slots) if waiter.choose_slot else None
        if slot is not None:
            seat.free_slots.remove(slot)
        seat.leases += 1
        self.waiters.remove(waiter)
        waiter.granted.set_result(Lease(seat, seat.engine, slot, waiter.swapped_out))

    def _refuse(self, waiter: Waiter, error: Exception) -> None:
        self.waiters.remove(waiter)
        waiter.granted.set_exception(error)

    def _open_seat(self, model: ModelConfig, replaced: str | None) -> None:
        seat = self.seats[model.name] = Seat(model, list(range(model.slots)))
        task = asyncio.create_task(self._own(seat, replaced))
        self._owners[task] = seat
        task.add_done_callback(self._owners.pop)

    async def _own(self, seat: Seat, replaced: str | None) -> None:
        name, engine = seat.model.name, None
        try:
            started = time.monotonic()
            engine = await self._launcher.launch(seat.model, self._config.engine)
            seconds, reason = round(time.monotonic() - started, 3), self._left_for.get(name, "start")
            engine.launch = await self._record_launch(
                Launch(time.time(), name, engine.condition, reason, replaced, seconds)
            )
            log.info("%s: %s", name, _summary(engine, seconds))
            self.setbacks[name].load_error = None
            seat.engine, seat.state, seat.ready_at = engine, "ready", time.monotonic()
            seat.used_at = seat.ready_at
            self._dispatch()
            await self._stay(seat, engine)
        except Exception as error:
            self._fail_load(seat, error)
        finally:
            seat.state = "stopping"
            if engine:
                await engine.process.stop()
            del self.seats[name]
            self._dispatch()

    async def _stay(self, seat: Seat, engine: Engine) -> None:
        name, exit_seen = seat.model.name, asyncio.create_task(engine.process.wait())
        exit_seen.add_done_callback(lambda _: seat.changed.set())
        while seat.state == "ready" and engine.process.alive:
            seat.changed.clear()
            try:
                await asyncio.wait_for(seat.changed.wait(), None if seat.leases else seat.model.idle_unload_seconds)
            except TimeoutError:
                if not seat.leases and not seat.changed.is_set():
                    seat.dismiss("idle")
        seat.state, self._left_for[name] = "stopping", seat.leaving_for or "crash"
        if time.monotonic() - seat.ready_at > _STABLE_SECONDS or seat.leaving_for:
            self.setbacks.pop(name, None)
        if seat.leaving_for:
            log.info("%s: unloading (%s)", name, seat.leaving_for)
            await self._before_unload(engine)
        else:
            asyncio.get_running_loop().call_later(self.setbacks[name].add(None) + 0.01, self._dispatch)
            log.error("%s: %s %s", name, await engine.process.how_it_ended(), engine.process.log.last_words())

    def _fail_load(self, seat: Seat, error: Exception) -> None:
        name = seat.model.name
        log.error("%s: %s", name, error, exc_info=not isinstance(error, ServedError))
        if isinstance(error, LedgerError):
            for waiter in [waiter for waiter in self.waiters if waiter.name == name]:
                self._refuse(waiter, error)
        elif not seat.outdated:
            self.setbacks[name].add(f"{name}: {error}")


def _reluctance(waiter: Waiter, seat: Seat) -> tuple[bool | float, ...]:
    """A waiter keeps to the busy seat that it chose, or two busy seats would take turns to refill."""
    busy = seat.state == "loading" or seat.leases > 0
    return seat.state != "stopping", not seat.outdated, busy, seat is not waiter.victim, seat.used_at


def _summary(engine: Engine, seconds: float) -> str:
    condition = engine.condition
    mtp = f"MTP on, drafting {condition.draft_tokens}" if condition.mtp else f"MTP off ({condition.mtp_note})"
    return f"loaded in {seconds:.1f} s on {condition.device}, context {condition.context}, {mtp}"

"""Loads models on demand, within `max_loaded`, and hands out each one's slots in order of arrival.

One task owns each engine from start to exit. Every change of state ends in `_dispatch`, which never awaits, so no
decision can race with another.
"""

import asyncio
import contextlib
import functools
import logging
import math
import signal
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable

from msgspec.structs import replace

from served.config.schema import Config, ModelConfig
from served.config.sharing import engine_models
from served.engine.launcher import Engine, Launcher
from served.engine.process import EngineCallError
from served.errors import LedgerError, NotFoundError, RequestError, ServedError
from served.pool.loaded_model import Backoff, ChooseSlot, Claim, Lease, LoadedModel, Waiter
from served.pool.turns import Turn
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
        self._launched_as = engine_models(config)
        # The tables below go by the first of the names that share an engine.
        self.loaded: dict[str, LoadedModel] = {}
        self.waiters: list[Waiter] = []
        self.backoffs: defaultdict[str, Backoff] = defaultdict(Backoff)
        self._left_for: dict[str, str] = {}
        self._owners: dict[asyncio.Task[None], LoadedModel] = {}
        self._closing = False
        self._load_seconds: dict[str, float] = {}
        self._unload_seconds: dict[str, float] = {}
        self._contested_at = -math.inf  # when requests for different models were last open together
        self._timer: asyncio.TimerHandle | None = None

    def key_of(self, name: str) -> str:
        return self._launched_as[name].name if name in self._launched_as else name

    def engine_of(self, name: str) -> Engine | None:
        """If one is loaded as the config has it now."""
        resident = self.loaded.get(self.key_of(name)) if name in self._launched_as else None
        if resident and resident.engine and resident.state == "ready" and resident.outdated != "reload":
            return resident.engine_for(self._config.models[name], resident.engine)
        return None

    def would_wait(self, name: str) -> bool:
        return not ((resident := self.loaded.get(self.key_of(name))) and resident.free_slots)

    def holder(self, name: str, evicts: LoadedModel | None = None) -> Lease | None:
        """The longest running of the requests that one for this model has to wait for."""
        resident = evicts or self.loaded.get(self.key_of(name))
        leases = (lease for each in ([resident] if resident else self.loaded.values()) for lease in each.leases)
        return min(leases, key=lambda lease: lease.since, default=None)

    @contextlib.asynccontextmanager
    async def lease(self, name: str, choose_slot: ChooseSlot | None, claim: Claim) -> AsyncIterator[Lease]:
        if len(self.waiters) >= self._config.max_queued:
            claim.waited_for = holder.claim.request if (holder := self.holder(name)) else None
            raise RequestError(429, f"{len(self.waiters)} requests are waiting. Send fewer, or raise max_queued.")
        if (resident := self.loaded.get(self.key_of(name))) and resident.engine and resident.engine.files_changed():
            resident.outdated = "reload"
        waiter = Waiter(name, claim, choose_slot, asyncio.get_running_loop().create_future())
        self.waiters.append(waiter)
        try:
            self._dispatch()
            lease = await asyncio.shield(waiter.granted)
            if lease.engine.launch is None:
                await self._record_name(lease)
            yield lease
        finally:
            self._note_holders()
            if not waiter.granted.done():
                self.waiters.remove(waiter)
            elif not waiter.granted.exception():
                lease = waiter.granted.result()
                lease.resident.leases.remove(lease)
                lease.resident.used_at = time.monotonic()
                lease.resident.free_slots += [] if lease.slot is None else [lease.slot]
                lease.resident.changed.set()
            self._dispatch()

    async def _record_name(self, lease: Lease) -> None:
        """For the first request of a name whose engine another name had loaded."""
        async with lease.resident.recording:
            if lease.engine.launch is None and (launch := lease.resident.launch):
                launch = replace(launch, model=lease.name, condition=lease.engine.condition, load_seconds=None)
                lease.engine.launch = await self._record_launch(launch)

    def _note_holders(self) -> None:
        for waiter in self.waiters:
            holder, claim = self.holder(waiter.name, waiter.evicts), waiter.claim
            if holder and (seconds := time.monotonic() - max(holder.since, waiter.since)) > claim.longest_seconds:
                claim.waited_for, claim.longest_seconds = holder.claim.request, seconds

    def reconfigure(self, config: Config) -> None:
        """An engine whose settings changed finishes its streams first."""
        self._launched_as = engine_models(config)
        by_recency = sorted(self.loaded.values(), key=lambda resident: -resident.used_at)
        for rank, resident in enumerate(by_recency):
            new = self._launched_as.get(resident.model.name)
            same = new and new == replace(resident.model, idle_unload_seconds=new.idle_unload_seconds)
            if new and same and config.engine.binary == self._config.engine.binary and rank < config.max_loaded:
                resident.model = new
                resident.changed.set()
            else:
                resident.outdated = "reload"
        self._config = config
        self.backoffs.clear()
        self._dispatch()

    def _named(self, name: str) -> str:
        if not (model := self._config.model_named(name)):
            raise NotFoundError(f"there is no model {name!r}. The config has {', '.join(self._config.models)}.")
        return model.name

    async def load(self, name: str | None) -> list[str]:
        """That model, or the first that served hosts. Returns its name once it is ready."""
        if (name := self._named(name) if name else next(iter(self._launched_as), "")) not in self._launched_as:
            return []
        try:
            async with self.lease(name, None, Claim()):
                return [name]
        except RequestError as error:
            raise ServedError(error.message) from None

    async def unload(self, name: str | None) -> list[str]:
        """That model, or all. Returns their names once the engines are gone, which waits for the running requests."""
        key = self.key_of(self._named(name)) if name else None
        leaving = {task: each for task, each in self._owners.items() if key in (None, each.model.name)}
        for resident in leaving.values():
            resident.outdated = "unload"
        self._dispatch()
        if leaving:
            await asyncio.wait(leaving)
        return [resident.name for resident in leaving.values()]

    async def kill_hung(self, patience_seconds: float) -> None:
        """The engine lists its slots even in the middle of a batch, so silence means that it is stuck."""
        for resident in list(self.loaded.values()):
            if resident.state != "ready" or not resident.engine:
                continue
            try:
                with contextlib.suppress(EngineCallError):
                    await asyncio.wait_for(resident.engine.process.call("/slots"), patience_seconds)
            except TimeoutError:
                log.error(
                    "%s: the engine has not answered for %g s. Killing it.", resident.model.name, patience_seconds
                )
                resident.engine.process.send_signal(signal.SIGKILL)

    async def close(self) -> None:
        self._closing = True
        for task, resident in self._owners.items():
            if resident.state == "loading":
                task.cancel()
            elif resident.state == "ready":
                resident.dismiss("stop")
        await asyncio.gather(*self._owners, return_exceptions=True)

    def _dispatch(self) -> None:
        now = time.monotonic()
        if len({self.key_of(w.name) for w in self.waiters} | {key for key, r in self.loaded.items() if r.leases}) > 1:
            self._contested_at = now
        claimed: dict[LoadedModel, Waiter] = {}  # loaded models that an earlier waiter needs emptied
        for waiter in [] if self._closing else list(self.waiters):
            model, key = self._launched_as.get(waiter.name), self.key_of(waiter.name)
            resident, backoff = self.loaded.get(key), self.backoffs[key]
            if model is None:
                self._refuse(waiter, RequestError(404, f"{waiter.name} was removed from the config."))
            elif resident and not resident.outdated and resident.state != "stopping":
                # Whoever waited for a load is served by it. Later arrivals are, for as long as the model's turn lasts.
                turn = self._turn(resident, claimed[resident]) if resident in claimed else None
                if (
                    not turn
                    or waiter.since <= resident.ready_at
                    or turn.admits(now, [each.since for each in resident.leases])
                ):
                    self._try_grant(waiter, resident)
            elif time.monotonic() < backoff.retry_at:
                if backoff.load_error:
                    self._refuse(waiter, RequestError(424, f"{waiter.name}: {backoff.load_error}", "model_load_failed"))
            elif resident is None and len(self.loaded) < self._config.max_loaded:
                self._start_loading(LoadedModel(model, waiter.name), waiter.swapped_out)
            elif all(self.key_of(other.name) != key for other in claimed.values()):
                others = (other for other in self.loaded.values() if other not in claimed)
                waiter.evicts = resident or min(others, key=functools.partial(_reluctance, waiter), default=None)
                if waiter.evicts:
                    claimed.setdefault(waiter.evicts, waiter)
        self._dismiss_idle(claimed, now)

    def _turn(self, resident: LoadedModel, claimant: Waiter) -> Turn:
        name = resident.model.name
        load = max(self._load_seconds.get(each, 0) for each in (name, self.key_of(claimant.name)))
        swap_seconds = load + self._unload_seconds.get(name, 0)
        return Turn(resident.ready_at, swap_seconds, claimant.since, self._config.max_wait_seconds)

    def _dismiss_idle(self, claimed: dict[LoadedModel, Waiter], now: float) -> None:
        """Where one trial runs at a time, nobody comes back to the loaded model, so there is no pause to wait out."""
        is_parallel, later = now - self._contested_at < self._config.max_wait_seconds, []
        for resident in self.loaded.values():
            if resident.state != "ready" or resident.leases:
                continue
            if resident.outdated:
                resident.dismiss(resident.outdated)
            elif claimant := claimed.get(resident):
                if is_parallel and (until := self._turn(resident, claimant).idle_until(resident.used_at)) > now:
                    later.append(until)
                else:
                    claimant.swapped_out = resident.name
                    resident.dismiss("swap")
        if self._timer:
            self._timer.cancel()
        if later:
            self._timer = asyncio.get_running_loop().call_later(min(later) - now + 0.001, self._dispatch)

    def _try_grant(self, waiter: Waiter, resident: LoadedModel) -> None:
        if not resident.engine or not resident.engine.process.alive or (waiter.choose_slot and not resident.free_slots):
            return
        engine, resident.name = resident.engine_for(self._config.models[waiter.name], resident.engine), waiter.name
        slot = waiter.choose_slot(engine, resident.free_slots) if waiter.choose_slot else None
        if slot is not None:
            resident.free_slots.remove(slot)
        lease = Lease(waiter.name, waiter.claim, resident, engine, slot, waiter.swapped_out, time.monotonic())
        resident.leases.append(lease)
        self.waiters.remove(waiter)
        waiter.granted.set_result(lease)

    def _refuse(self, waiter: Waiter, error: Exception) -> None:
        self.waiters.remove(waiter)
        waiter.granted.set_exception(error)

    def _start_loading(self, resident: LoadedModel, replaced: str | None) -> None:
        self.loaded[resident.model.name] = resident
        task = asyncio.create_task(self._own(resident, self._config.models[resident.name], replaced))
        self._owners[task] = resident
        task.add_done_callback(self._owners.pop)

    async def _own(self, resident: LoadedModel, asked: ModelConfig, replaced: str | None) -> None:
        name, engine = resident.model.name, None
        try:
            started = time.monotonic()
            engine = await self._launcher.launch(resident.model, self._config)
            named = resident.engine_for(asked, engine)
            seconds, reason = round(time.monotonic() - started, 3), self._left_for.get(name, "start")
            resident.launch = Launch(
                time=time.time(),
                model=asked.name,
                condition=named.condition,
                reason=reason,
                replaced=replaced,
                load_seconds=seconds,
            )
            named.launch = await self._record_launch(resident.launch)
            log.info("%s: %s", asked.name, _summary(engine, seconds))
            self.backoffs[name].load_error = None
            resident.engine, resident.state, resident.ready_at = engine, "ready", time.monotonic()
            resident.used_at, resident.free_slots = resident.ready_at, list(range(engine.plan.slots))
            self._load_seconds[name] = engine.start_seconds
            self._dispatch()
            await self._stay(resident, engine)
        except Exception as error:
            self._fail_load(resident, error)
        finally:
            resident.state = "stopping"
            if engine:
                await engine.process.stop()
            del self.loaded[name]
            self._dispatch()

    async def _stay(self, resident: LoadedModel, engine: Engine) -> None:
        name, exit_seen = resident.model.name, asyncio.create_task(engine.process.wait())
        exit_seen.add_done_callback(lambda _: resident.changed.set())
        while resident.state == "ready" and engine.process.alive:
            resident.changed.clear()
            try:
                await asyncio.wait_for(
                    resident.changed.wait(), None if resident.leases else resident.model.idle_unload_seconds
                )
            except TimeoutError:
                if not resident.leases and not resident.changed.is_set():
                    resident.dismiss("idle")
        resident.state, self._left_for[name] = "stopping", resident.leaving_for or "crash"
        if time.monotonic() - resident.ready_at > _STABLE_SECONDS or resident.leaving_for:
            self.backoffs.pop(name, None)
        if resident.leaving_for:
            log.info("%s: unloading (%s)", name, resident.leaving_for)
            started = time.monotonic()
            await self._before_unload(engine)
            self._unload_seconds[name] = time.monotonic() - started
        else:
            asyncio.get_running_loop().call_later(self.backoffs[name].add(None) + 0.01, self._dispatch)
            log.error("%s: %s %s", name, await engine.process.how_it_ended(), engine.process.log.last_words())

    def _fail_load(self, resident: LoadedModel, error: Exception) -> None:
        name = resident.model.name
        log.error("%s: %s", name, error, exc_info=not isinstance(error, ServedError))
        if isinstance(error, LedgerError):
            for waiter in [waiter for waiter in self.waiters if self.key_of(waiter.name) == name]:
                self._refuse(waiter, error)
        elif not resident.outdated:
            self.backoffs[name].add(str(error))


def _reluctance(waiter: Waiter, resident: LoadedModel) -> tuple[bool | float, ...]:
    """A waiter keeps to the busy model that it chose, or two busy models would take turns to refill."""
    busy = resident.state == "loading" or bool(resident.leases)
    return resident.state != "stopping", not resident.outdated, busy, resident is not waiter.evicts, resident.used_at


def _summary(engine: Engine, seconds: float) -> str:
    condition = engine.condition
    sizes = f"context {condition.context}, slots {condition.slots}"
    return f"loaded in {seconds:.1f} s on {condition.device}, {sizes}, {condition.mtp_summary}"

"""Gets a slot as close to a request's prompt as its snapshots allow, and saves what would be lost."""

import asyncio
import logging
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field

from served.engine.launcher import Engine
from served.engine.process import EngineCallError, Process
from served.warm.forks import Forks, Origin, Primer
from served.warm.keeper import WORTHWHILE_BYTES, Keeper, Match
from served.warm.prompt_key import BYTES_PER_TOKEN, CachedPrefix, PromptKey, resumable, shared_length
from served.wire.api import Primed

log = logging.getLogger(__name__)
_USES_OF_A_FORK = 4  # a series has many runs
_UNLOAD_SECONDS = 60


@dataclass
class Slot:
    """What one of the engine's slots is believed to hold."""

    key: PromptKey = field(default_factory=lambda: PromptKey(b""))
    checkpoints: tuple[int, ...] | None = None
    tokens: int = 0
    awaits_tools: bool = False
    started: float = 0
    ended: float = field(default_factory=time.time)

    def usable(self, key: PromptKey) -> int:
        return resumable(shared_length(self.key.data, key.data), len(self.key.data), self.checkpoints)

    def goes_on_in(self, key: PromptKey) -> bool:
        return bool(self.key.data) and key.data.startswith(self.key.data)


@dataclass(eq=False)
class Start:
    """What was done for a request ahead of the engine's own work on it."""

    time: float = field(default_factory=time.time)
    covered: int = 0  # of its prompt key
    restored: bool = False
    primed: Primed | None = None


class PrefixCache:
    def __init__(self, keeper: Keeper) -> None:
        self.keeper, self.forks = keeper, Forks()
        self._slots = weakref.WeakKeyDictionary[Process, list[Slot]]()
        self._priming: dict[asyncio.Event, tuple[str, bytes]] = {}  # preambles that are being computed
        keeper.disk.remove_leftovers()

    def _slots_of(self, engine: Engine) -> list[Slot]:
        if engine.process not in self._slots:
            self._slots[engine.process] = [Slot() for _ in range(engine.plan.slots)]
            self.keeper.unloaded.discard(engine.snapshot_key)
        return self._slots[engine.process]

    def choose_slot(self, engine: Engine, free: list[int], key: PromptKey | None) -> int:
        """Its own, or one that has more of it than any snapshot, or else the one that is least likely to be missed."""
        if len(free) == 1 or key is None:
            return free[0]
        slots = self._slots_of(engine)
        if own := [number for number in free if slots[number].goes_on_in(key)]:
            return max(own, key=lambda number: len(slots[number].key.data))
        if not engine.condition.warm_start:  # as the engine would
            shared, similar = max((shared_length(slots[number].key.data, key.data), number) for number in free)
            return similar if shared > len(key.data) // 10 else free[0]
        usable = {number: slots[number].usable(key) for number in free}
        if (
            usable[similar := max(free, key=usable.__getitem__)]
            > _most(self.keeper.matches(engine, key)) + WORTHWHILE_BYTES
        ):
            return similar
        return min(free, key=lambda number: (bool(slots[number].tokens), slots[number].awaits_tools, -usable[number]))

    async def prepare(
        self, engine: Engine, number: int, key: PromptKey, origin: Callable[[], Origin], start: Start
    ) -> None:
        if (slot := self._slots_of(engine)[number]).goes_on_in(key):  # the next turn, which most requests are
            start.covered = len(slot.key.data)
            return
        if not engine.condition.warm_start:
            return
        fork, done = self.forks.choose(origin(), key) if key.is_first_request else 0, asyncio.Event()
        # Trials that start together wait for the first one's snapshot of what they share.
        ahead = [
            event
            for event, (its, text) in self._priming.items()
            if its == engine.snapshot_key and key.data.startswith(text)
        ]
        if fork > WORTHWHILE_BYTES:
            self._priming[done] = engine.snapshot_key, key.data[:fork]
        try:
            for event in ahead:
                await event.wait()
            await self.keeper.settle(engine.snapshot_key)
            await self._resume(engine, number, key, matches := self.keeper.matches(engine, key), start)
            if fork:
                await self._save_preamble(engine, number, key, fork, matches, start, done)
        except EngineCallError as error:
            log.warning("%s: a warm start failed, and the request goes on without: %s", engine.plan.model.name, error)
        finally:
            self._priming.pop(done, None)
            done.set()

    async def _resume(self, engine: Engine, number: int, key: PromptKey, matches: list[Match], start: Start) -> None:
        self.keeper.ram.note_arrival(engine.snapshot_key, key)
        in_slot = self._slots_of(engine)[number].usable(key)
        best = self.keeper.best(engine, matches, in_slot)
        readers = best.file.readers if best and best.file else set[object]()
        readers.add(start)
        await self.vacate(engine, number, 0 if best else in_slot)
        if not best:
            start.covered = in_slot
        elif await self.keeper.restore(engine, number, best):
            readers.discard(start)
            start.covered, start.restored = best.usable, True
            prefix = best.snapshot.prefix
            if not best.snapshot.is_fork and prefix.shared(key) >= prefix.settled:
                self.keeper.ram.spend(best.snapshot.name)
                self.keeper.disk.remove(best.snapshot.name)

    async def _save_preamble(
        self,
        engine: Engine,
        number: int,
        key: PromptKey,
        fork: int,
        matches: list[Match],
        start: Start,
        done: asyncio.Event,
    ) -> None:
        """To the disk up to the fork. A hybrid's is also kept in RAM up to the first user message, for a next run
        in the same directory."""
        keeper, primer, own_end = self.keeper, Primer(engine, number, key), key.text_start(key.first_user)
        # What is in RAM or in a slot does not last, so it does not stand in for a snapshot on the disk.
        on_disk = _most([match for match in matches if not match.file])
        is_reachable = fork + (0 if engine.checkpointed else WORTHWHILE_BYTES) >= start.covered
        stages = [(fork, fork - on_disk, True)] * is_reachable
        if engine.checkpointed:
            stages.append((own_end, own_end - max(fork, start.covered), False))
        for place, spared, is_lasting in stages:
            prefix = CachedPrefix.of(key, place, () if engine.checkpointed else None)
            draft = keeper.draft(engine, prefix, place // BYTES_PER_TOKEN, is_fork=True, used=time.time())
            store, uses = (keeper.disk, _USES_OF_A_FORK) if is_lasting else (keeper.ram, 1)
            seconds = keeper.prefill_seconds(engine, spared)
            pays = spared > WORTHWHILE_BYTES and store.transfers.save_gain(draft.size_bytes, seconds, uses) > 0
            if pays and (step := await primer.advance(place)):
                before = start.primed or Primed(0, 0)
                start.primed = Primed(before.tokens + step.tokens, before.milliseconds + step.milliseconds)
                keeper.measured_prefill(engine, step.tokens, step.milliseconds / 1000)
                await (keeper.save_to_disk if is_lasting else keeper.save_to_ram)(engine, number, draft)
            done.set()

    async def vacate(self, engine: Engine, number: int, staying: int = 0, *, unloading: bool = False) -> None:
        """Saves the conversation in a slot that is wanted for something else. `staying` bytes of it will stay there."""
        slots, keeper = self._slots_of(engine), self.keeper
        slot, slots[number] = slots[number], Slot()
        if not engine.condition.warm_start or len(slot.key.data) <= WORTHWHILE_BYTES or staying >= slot.key.settled:
            return
        keeper.ram.note_departure(engine.snapshot_key, slot.key, slot.started)
        prefix = CachedPrefix.of(slot.key, len(slot.key.data), slot.checkpoints)
        draft = keeper.draft(engine, prefix, slot.tokens, is_fork=False, used=slot.ended)
        seconds = keeper.prefill_seconds(engine, prefix.length - staying)
        if staying and keeper.ram.transfers.save_gain(draft.size_bytes, seconds, 1) <= 0:  # a client that rewinds
            return
        is_saved = await keeper.save_to_ram(engine, number, draft)
        if unloading and not is_saved and keeper.disk.transfers.save_gain(draft.size_bytes, seconds, 1) > 0:
            await keeper.save_to_disk(engine, number, draft)

    def note(
        self, engine: Engine, number: int, key: PromptKey | None, start: Start, tokens: int, *, calls: bool
    ) -> None:
        """What a request has left in its slot. The engine makes a checkpoint where it passes the last user message."""
        slot = Slot()
        if key:
            checkpoints = (key.last_user,) * (start.covered <= key.last_user) if engine.checkpointed else None
            slot = Slot(key, checkpoints, tokens or len(key.data) // BYTES_PER_TOKEN, calls, start.time)
        self._slots_of(engine)[number] = slot

    async def before_unload(self, engine: Engine) -> None:
        try:
            async with asyncio.timeout(_UNLOAD_SECONDS):
                for number in range(engine.plan.slots):
                    await self.vacate(engine, number, unloading=True)
        except TimeoutError:
            log.warning("%s: saving its conversations took over %d s.", engine.plan.model.name, _UNLOAD_SECONDS)
        self.keeper.unloaded.add(engine.snapshot_key)

    async def close(self) -> None:
        for snapshot in filter(self.keeper.ram.is_awaited, self.keeper.ram.all()):
            await self.keeper.move_to_disk(snapshot)
        await self.keeper.settle()


def _most(matches: list[Match]) -> int:
    return max((match.usable for match in matches), default=0)

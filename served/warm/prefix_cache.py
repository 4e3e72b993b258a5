"""Gets a slot as close to a request's prompt as memory and disk allow, and saves what would be lost."""

import asyncio
import logging
import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from served.engine.launcher import Engine
from served.engine.process import EngineCallError
from served.warm.costs import BYTES_PER_TOKEN, Odds
from served.warm.forks import Forks, Origin, Primer
from served.warm.keeper import WORTHWHILE_BYTES, Keeper
from served.warm.prompt_key import CachedPrefix, PromptKey, shared_length
from served.warm.snapshots import Snapshots
from served.wire.api import Primed

log = logging.getLogger(__name__)
_USES_OF_A_FORK = 4  # a series has many runs


@dataclass
class Slot:
    prefix: CachedPrefix = field(default_factory=CachedPrefix)
    data: bytes = b""  # the prompt key
    tokens: int | None = None  # None unless the whole prompt is in the slot
    awaits_tools: bool = False

    def usable(self, engine: Engine, data: bytes) -> int:
        is_exact = self.tokens and not engine.checkpointed
        return shared_length(self.data, data) if is_exact else self.prefix.usable(data)


@dataclass
class Memory:
    """What one engine is believed to hold."""

    slots: list[Slot]
    priming: dict[asyncio.Event, bytes] = field(default_factory=dict)  # preambles that are being computed
    set_aside: deque[CachedPrefix] = field(default_factory=lambda: deque(maxlen=32))  # in the engine's own prompt cache


class Start(NamedTuple):
    restored: bool = False
    primed: Primed | None = None
    checkpoints: tuple[int, ...] = ()
    turns: int = 0

    @classmethod
    def at(cls, prefix: CachedPrefix, length: int) -> "Start":
        turns = prefix.turns if length == prefix.length else min(prefix.turns, 2)
        # The engine keeps 32 checkpoints, makes about 3 a turn, and then thins out the early ones.
        return cls(checkpoints=tuple(prefix.checkpoints_within(length)) if turns < 9 else (), turns=turns)


class PrefixCache:
    def __init__(self, snapshots: Snapshots) -> None:
        self.snapshots, self.keeper, self.forks = snapshots, Keeper(snapshots), Forks()
        self._memories: weakref.WeakKeyDictionary[Engine, Memory] = weakref.WeakKeyDictionary()
        self._odds = defaultdict[str, Odds](Odds)  # by model
        snapshots.remove_leftovers()

    def _memory(self, engine: Engine) -> Memory:
        if engine not in self._memories:
            self._memories[engine] = Memory([Slot() for _ in range(engine.plan.slots)])
        return self._memories[engine]

    def choose_slot(self, engine: Engine, free: list[int], prompt_key: PromptKey | None) -> int:
        """Its own, or one that has more of it than the disk has, or else the one that is least likely to be missed."""
        if len(free) == 1 or prompt_key is None:
            return free[0]
        slots, data = self._memory(engine).slots, prompt_key.data
        if own := [number for number in free if slots[number].data and data.startswith(slots[number].data)]:
            return max(own, key=lambda number: len(slots[number].data))
        if not engine.condition.warm_start:  # as the engine would
            shared, similar = max((shared_length(slots[number].data, data), number) for number in free)
            return similar if shared > len(data) // 10 else free[0]
        usable = {number: slots[number].usable(engine, data) for number in free}
        if usable[similar := max(free, key=usable.__getitem__)] > self.keeper.best(engine, data)[0] + WORTHWHILE_BYTES:
            return similar
        return min(free, key=lambda number: (bool(slots[number].data), slots[number].awaits_tools, -usable[number]))

    async def prepare(self, engine: Engine, number: int, prompt_key: PromptKey, origin: Callable[[], Origin]) -> Start:
        memory, data = self._memory(engine), prompt_key.data
        before, memory.slots[number] = memory.slots[number], Slot()
        if before.tokens and data.startswith(before.data):  # the next turn, which most requests are
            return Start.at(before.prefix, len(before.data))
        if not engine.condition.warm_start:
            return Start()
        self._odds[engine.plan.model.name].see(data)
        fork = self.forks.choose(origin(), prompt_key) if prompt_key.is_first_request else 0
        start, primer, done = Start(), Primer(engine, number, prompt_key), asyncio.Event()
        # Trials that start together wait for the first one's snapshot of what they share.
        ahead = [event for event, preamble in memory.priming.items() if data.startswith(preamble)]
        if fork > WORTHWHILE_BYTES:
            memory.priming[done] = data[:fork]
        try:
            for event in ahead:
                await event.wait()
            covered, start = await self._resume(engine, memory, number, before, data)
            for place, uses in self._stages(engine, prompt_key, fork, covered) if fork else ():
                if place > fork:
                    done.set()
                earlier = primer.primed or Primed(0, 0)
                if tokens := await primer.advance(place):
                    start = start._replace(checkpoints=(*start.checkpoints, place))
                    if so_far := primer.primed:
                        seconds = (so_far.milliseconds - earlier.milliseconds) / 1000
                        self.keeper.measured_prefill(engine, so_far.tokens - earlier.tokens, seconds)
                    if self._is_worth_saving(engine, data[:place], tokens, uses):
                        prefix = _prefix(engine, data[:place], start.checkpoints, 1)
                        await self.keeper.save(engine, number, prefix, tokens, is_fork=True)
        except EngineCallError as error:
            log.warning("%s: a warm start failed, and the request goes on without: %s", engine.plan.model.name, error)
        finally:
            memory.priming.pop(done, None)
            done.set()
        return start._replace(primed=primer.primed)

    def _is_worth_saving(self, engine: Engine, data: bytes, tokens: int, uses: float) -> bool:
        spared = len(data) - self.keeper.best(engine, data)[0]
        return spared > WORTHWHILE_BYTES and self.keeper.save_pays(engine, tokens, spared, uses)

    def _stages(self, engine: Engine, prompt_key: PromptKey, fork: int, covered: int) -> list[tuple[int, float]]:
        """The places at which to stop in a first request, and how many uses a snapshot at each can expect."""
        data, stages = prompt_key.data, dict[int, float]()
        # What is in memory does not last and serves one slot, so it does not stand in for a snapshot.
        is_reachable = fork >= covered or (not engine.checkpointed and fork + WORTHWHILE_BYTES > covered)
        if is_reachable and self._is_worth_saving(engine, data[:fork], fork // BYTES_PER_TOKEN, _USES_OF_A_FORK):
            stages[fork] = _USES_OF_A_FORK
        # The engine makes a checkpoint at the first user message, unless it already has an earlier one. In a long run
        # it thins that one out, so the next run in the same directory needs it on disk.
        if engine.checkpointed and (covered or stages) and covered < prompt_key.first_user:
            place = prompt_key.text_start(prompt_key.first_user)
            if place > fork + WORTHWHILE_BYTES:
                odds = self._odds[engine.plan.model.name]
                stages[place] = odds.offer("directory", CachedPrefix.of(data[:place], [], 1))
            elif prompt_key.first_user < prompt_key.last_user:
                stages.setdefault(place, 0)
        return sorted(stages.items())

    async def _resume(
        self, engine: Engine, memory: Memory, number: int, before: Slot, data: bytes
    ) -> tuple[int, Start]:
        await self.keeper.settle(engine.snapshot_key)
        in_slot, best = before.usable(engine, data), before.prefix
        # The engine does not break up a cached prompt for less than a quarter of it.
        aside = [
            (usable, prefix) for prefix in memory.set_aside if (usable := prefix.usable(data)) > prefix.length * 0.3
        ]
        in_memory, cached = max(aside, key=lambda match: match[0], default=(0, best))
        is_parked = await self._park(engine, number, before)
        # Building on the slot would cut short the conversation in it, which is about to go on.
        would_cut = before.awaits_tools and not is_parked and in_slot < before.prefix.length
        on_disk, snapshot = self.keeper.best(engine, data, 0 if would_cut else in_slot)
        restoring = snapshot and on_disk >= in_memory and on_disk >= in_slot
        recalling = not restoring and in_memory > in_slot
        moves = recalling or (restoring and not is_parked)
        if before.prefix.marks and moves:
            # The engine moves a slot to its prompt cache when it is sent something unrelated. A restore would not.
            await engine.process.call("/completion", {"prompt": [100], "n_predict": 0, "id_slot": number})
        if before.prefix.marks and (moves or (not restoring and in_slot < before.prefix.length // 2)):
            memory.set_aside.append(before.prefix)
        if snapshot and restoring:
            if await self.keeper.restore(engine, number, snapshot):
                return on_disk, Start.at(snapshot.prefix, on_disk)._replace(restored=True)
        elif recalling:
            best = cached
            if cached in memory.set_aside:
                memory.set_aside.remove(cached)
        covered = best.usable(data)
        return covered, Start.at(best, covered)

    async def _park(self, engine: Engine, number: int, slot: Slot) -> bool:
        """Saves a conversation that is about to lose its slot.

        The engine's own prompt cache will not do: it gives a conversation away to any other with the same preamble.
        """
        if not slot.tokens or len(slot.data) <= WORTHWHILE_BYTES:
            return False
        chance = self._odds[engine.plan.model.name].offer(
            "awaits tools" if slot.awaits_tools else "replied", slot.prefix
        )
        on_disk, older = self.keeper.best(engine, slot.data)
        is_its_own = older and not older.is_fork and on_disk == older.prefix.length
        spared, least = len(slot.data) - on_disk, 0 if is_its_own else WORTHWHILE_BYTES // 2
        if spared <= least or not self.keeper.save_pays(engine, slot.tokens, spared, chance):
            return bool(is_its_own)
        try:
            async with asyncio.timeout(60):
                saved = await self.keeper.save(engine, number, slot.prefix, slot.tokens, is_fork=False)
        except (EngineCallError, TimeoutError) as error:
            log.warning("%s: could not save a conversation: %s", engine.plan.model.name, error or "timed out")
            return False
        if saved and older and is_its_own:
            self.snapshots.remove(older.name)
        return saved

    def note(
        self,
        engine: Engine,
        number: int,
        prompt_key: PromptKey | None,
        start: Start,
        tokens: int | None,
        *,
        calls: bool,
    ) -> None:
        """What a request has left in its slot. `tokens` is None if it did not finish."""
        slot = Slot()
        if prompt_key:
            first_user = (
                0 if start.turns or start.checkpoints else prompt_key.first_user
            )  # only when it had none before
            prefix = _prefix(
                engine, prompt_key.data, (*start.checkpoints, first_user, prompt_key.last_user), start.turns + 1
            )
            slot = Slot(prefix, prompt_key.data, tokens, calls)
        self._memory(engine).slots[number] = slot

    async def before_unload(self, engine: Engine) -> None:
        await self.keeper.settle(engine.snapshot_key)
        for number, slot in enumerate(self._memory(engine).slots if engine.condition.warm_start else ()):
            await self._park(engine, number, slot)


def _prefix(engine: Engine, data: bytes, checkpoints: tuple[int, ...], turns: int) -> CachedPrefix:
    return CachedPrefix.of(data, list(checkpoints) if engine.checkpointed else None, turns)

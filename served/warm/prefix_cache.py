"""Gets a slot as close to a request's prompt as memory and disk allow, and saves what an unload would discard."""

import asyncio
import logging
import time
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from served.engine.launcher import Engine
from served.engine.process import EngineCallError
from served.variables import snapshot_key
from served.warm.forks import WORTHWHILE_BYTES, Forks, Origin, Primer
from served.warm.prompt_key import CachedPrefix, PromptKey, shared_length
from served.warm.snapshots import Snapshot, Snapshots, new_name
from served.wire.api import Primed

log = logging.getLogger(__name__)


@dataclass
class Slot:
    prefix: CachedPrefix = field(default_factory=CachedPrefix)
    data: bytes = b""  # the prompt key
    tokens: int | None = None  # None unless the whole prompt is in the slot
    awaits_tools: bool = False


@dataclass
class Memory:
    """What one engine is believed to hold."""

    key: str
    slots: list[Slot]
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
        self.snapshots, self._forks = snapshots, Forks()
        self._memories: weakref.WeakKeyDictionary[Engine, Memory] = weakref.WeakKeyDictionary()
        self._sealing: dict[asyncio.Task[None], str] = {}
        snapshots.remove_leftovers()

    def _memory(self, engine: Engine) -> Memory:
        if engine not in self._memories:
            slots = [Slot() for _ in range(engine.plan.model.slots)]
            self._memories[engine] = Memory(snapshot_key(engine.condition), slots)
        return self._memories[engine]

    def choose_slot(self, engine: Engine, free: list[int], prompt_key: PromptKey | None) -> int:
        """As the engine would: the most similar, else the least recently used. But a run in progress keeps its own."""
        if len(free) == 1 or prompt_key is None:
            return free[0]
        slots = self._memory(engine).slots

        def merit(number: int) -> int:
            slot = slots[number]
            shared = (
                len(slot.data) if prompt_key.data.startswith(slot.data) else shared_length(slot.data, prompt_key.data)
            )
            taken = slot.awaits_tools and shared < len(slot.data) and engine.condition.warm_start
            return -1 if taken else shared if shared > len(prompt_key.data) // 10 else 0

        return max(free, key=merit)

    async def prepare(self, engine: Engine, number: int, prompt_key: PromptKey, origin: Callable[[], Origin]) -> Start:
        memory = self._memory(engine)
        before, memory.slots[number] = memory.slots[number], Slot()
        if before.tokens and prompt_key.data.startswith(before.data):  # the next turn, which most requests are
            return Start.at(before.prefix, len(before.data))
        if not engine.condition.warm_start:
            return Start()
        start, primer = Start(), Primer(engine, number, prompt_key)
        try:
            covered, start = await self._resume(engine, memory, number, before, prompt_key.data)
            for place, keep in (
                self._stages(engine, prompt_key, origin(), covered) if prompt_key.is_first_request else ()
            ):
                if tokens := await primer.advance(place):
                    start = start._replace(checkpoints=(*start.checkpoints, place))
                    if keep:
                        prefix = _prefix(engine, prompt_key.data[:place], start.checkpoints, 1)
                        await self._save(engine, number, prefix, tokens, is_fork=True)
        except EngineCallError as error:
            log.warning("%s: a warm start failed, and the request goes on without: %s", engine.plan.model.name, error)
        return start._replace(primed=primer.primed)

    def _stages(self, engine: Engine, prompt_key: PromptKey, origin: Origin, covered: int) -> list[tuple[int, bool]]:
        """The places at which to stop on the way through a first request, and whether to keep a snapshot at each."""
        fork, guessed = self._forks.choose(origin, prompt_key)
        if not engine.checkpointed:
            return [(fork, True)] if fork > covered + WORTHWHILE_BYTES else []
        # A checkpoint in memory does not last, so it does not stand in for one on disk.
        on_disk, _ = self.snapshots.best(self._memory(engine).key, prompt_key.data)
        stages = {fork: True} if fork >= covered and fork > on_disk + WORTHWHILE_BYTES else {}
        # The engine makes a checkpoint at the first user message, unless it already has an earlier one.
        if (covered or stages) and covered < prompt_key.first_user < prompt_key.last_user:
            stages.setdefault(prompt_key.text_start(prompt_key.first_user), guessed and prompt_key.first_user > fork)
        return sorted(stages.items())

    async def _resume(
        self, engine: Engine, memory: Memory, number: int, before: Slot, data: bytes
    ) -> tuple[int, Start]:
        await self.settle(memory.key)
        in_slot, best = before.prefix.usable(data), before.prefix
        on_disk, snapshot = self.snapshots.best(memory.key, data)
        # The engine does not break up a cached prompt for less than a quarter of it.
        aside = [
            (usable, prefix) for prefix in memory.set_aside if (usable := prefix.usable(data)) > prefix.length * 0.3
        ]
        in_memory, cached = max(aside, key=lambda match: match[0], default=(0, best))
        # Building on the slot would cut short the conversation in it, which is about to go on.
        would_cut = before.awaits_tools and in_slot < before.prefix.length
        restoring = snapshot and on_disk >= in_memory and on_disk >= in_slot + (0 if would_cut else WORTHWHILE_BYTES)
        recalling = not restoring and in_memory > in_slot
        if before.prefix.marks and (restoring or recalling):
            # The engine moves a slot to its prompt cache when it is sent something unrelated. A restore would not.
            await engine.process.call("/completion", {"prompt": [100], "n_predict": 0, "id_slot": number})
        if before.prefix.marks and (restoring or recalling or in_slot < before.prefix.length // 2):
            memory.set_aside.append(before.prefix)
        if snapshot:
            self.snapshots.touch(snapshot)
        if snapshot and restoring:
            if await self._restore(engine, number, snapshot):
                return on_disk, Start.at(snapshot.prefix, on_disk)._replace(restored=True)
        elif recalling:
            best = cached
            if cached in memory.set_aside:
                memory.set_aside.remove(cached)
        covered = best.usable(data)
        return covered, Start.at(best, covered)

    async def _restore(self, engine: Engine, number: int, snapshot: Snapshot) -> bool:
        problem = "it is missing or fails its checksum"
        if await asyncio.to_thread(self.snapshots.is_intact, snapshot):
            try:
                await engine.process.call(f"/slots/{number}?action=restore", {"filename": snapshot.name})
                return True
            except EngineCallError as error:
                problem = str(error)
        log.warning("%s: dropped the snapshot %s: %s", engine.plan.model.name, snapshot.name, problem)
        self.snapshots.remove(snapshot.name)
        return False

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
        memory = self._memory(engine)
        for number, slot in enumerate(memory.slots if engine.condition.warm_start else ()):
            await self.settle(memory.key)
            on_disk, older = self.snapshots.best(memory.key, slot.data)
            if slot.tokens and len(slot.data) > on_disk + WORTHWHILE_BYTES:
                try:
                    async with asyncio.timeout(60):
                        saved = await self._save(engine, number, slot.prefix, slot.tokens, is_fork=False)
                except (EngineCallError, TimeoutError) as error:
                    log.warning("%s: could not save a conversation: %s", engine.plan.model.name, error or "timed out")
                    return
                if saved and older and not older.is_fork and on_disk == older.prefix.length:
                    self.snapshots.remove(older.name)

    async def _save(self, engine: Engine, number: int, prefix: CachedPrefix, tokens: int, *, is_fork: bool) -> bool:
        key, name = self._memory(engine).key, new_name()
        if not self.snapshots.make_room(key, tokens):
            log.warning("%s: no snapshot was made, because the disk is nearly full.", engine.plan.model.name)
            return False
        # A client that leaves cannot stop the engine from writing, so the save is seen through.
        written = asyncio.ensure_future(engine.process.call(f"/slots/{number}?action=save", {"filename": name}))

        async def seal() -> None:
            try:
                answer = await written
                draft = Snapshot(
                    name, key, prefix, is_fork, max(1, answer["n_saved"]), answer["n_written"], time.time()
                )
                self.snapshots.add(await asyncio.to_thread(self.snapshots.seal, draft))
            except (EngineCallError, OSError) as error:
                log.warning("%s: a snapshot was not kept: %s", engine.plan.model.name, error)
                self.snapshots.remove(name)

        task = asyncio.create_task(seal())
        self._sealing[task] = key
        task.add_done_callback(self._sealing.pop)
        await asyncio.shield(written)
        return True

    async def settle(self, key: str | None = None) -> None:
        """Waits for the snapshots that have been written and not yet sealed."""
        if pending := [task for task, its_key in self._sealing.items() if key in (None, its_key)]:
            await asyncio.wait(pending)


def _prefix(engine: Engine, data: bytes, checkpoints: tuple[int, ...], turns: int) -> CachedPrefix:
    return CachedPrefix.of(data, list(checkpoints) if engine.checkpointed else None, turns)

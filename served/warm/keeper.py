"""Moves slots to and from snapshots, where that saves time, and measures what it takes."""

import asyncio
import contextlib
import logging
import shutil
import time
from collections.abc import Coroutine, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from served.engine.launcher import Engine
from served.engine.process import EngineCallError
from served.warm.costs import Meter, Transfers
from served.warm.prompt_key import BYTES_PER_TOKEN, CachedPrefix, PromptKey
from served.warm.ram import RamFile, RamSnapshots
from served.warm.snapshots import Snapshot, Snapshots, new_name

log = logging.getLogger(__name__)
WORTHWHILE_BYTES = 1024  # about 250 tokens, below which a place is not worth a snapshot of its own
_MEASURABLE_TOKENS = 64


class Match(NamedTuple):
    usable: int  # of the prompt key
    snapshot: Snapshot
    file: RamFile | None  # which keeps it whole, even if it is evicted before it is restored


class Keeper:
    def __init__(self, disk: Snapshots, ram: RamSnapshots) -> None:
        self.disk, self.ram = disk, ram
        self.unloaded: set[str] = set()  # the snapshot keys of engines that have gone
        self._under_way: dict[asyncio.Task[None], str] = {}
        self._prefills: dict[str, Meter] = {}
        self._fixed_bytes: dict[str, float] = {}  # of the latest snapshot, apart from its KV cache

    def measured_prefill(self, engine: Engine, tokens: int, seconds: float) -> None:
        if tokens >= _MEASURABLE_TOKENS and seconds > 0:
            self._prefills.setdefault(engine.snapshot_key, Meter(1, seconds / tokens)).add(tokens, seconds)

    def _prefill_rate(self, engine: Engine) -> float:
        """Until this daemon has measured one, it is the one that was noted with a snapshot."""
        if meter := self._prefills.get(engine.snapshot_key):
            return meter.rate
        noted = (s.prefill_rate for s in reversed(self.disk.all()) if s.key == engine.snapshot_key)
        return next(noted, 3000 if engine.plan.gpus else 100)

    def matches(self, engine: Engine, prompt_key: PromptKey) -> list[Match]:
        alike = (s for s in (*self.ram.all(), *self.disk.all()) if s.key == engine.snapshot_key)
        return [Match(usable, s, self.ram.file(s)) for s in alike if (usable := s.prefix.usable(prompt_key))]

    def best(self, engine: Engine, matches: list[Match], covered: int) -> Match | None:
        """The one that gains most over starting from `covered`."""
        gains = {self._gain(engine, match, covered): match for match in matches}
        return gains[most] if (most := max(gains, default=0)) > 0 else None

    def prefill_seconds(self, engine: Engine, key_bytes: int) -> float:
        return key_bytes / BYTES_PER_TOKEN / self._prefill_rate(engine)

    def _gain(self, engine: Engine, match: Match, covered: int) -> float:
        seconds = self.prefill_seconds(engine, match.usable - covered)
        return (self.ram if match.file else self.disk).transfers.restore_gain(match.snapshot.size_bytes, seconds)

    def draft(self, engine: Engine, prefix: CachedPrefix, tokens: int, *, is_fork: bool, used: float) -> Snapshot:
        """A snapshot that is yet to be saved, with the size that is expected."""
        size = tokens * engine.process.log.bytes_per_token + self._fixed_bytes.get(engine.snapshot_key, 0)
        rate = self._prefill_rate(engine)
        return Snapshot(new_name(), engine.snapshot_key, prefix, is_fork, tokens, max(1, int(size)), used, rate)

    async def restore(self, engine: Engine, number: int, match: Match) -> bool:
        async def load(name: str, transfers: Transfers, checked: float = 0) -> bool:
            answer = await engine.process.call(f"/slots/{number}?action=restore", {"filename": name})
            transfers.restores.add(snapshot.size_bytes, checked + answer["timings"]["restore_ms"] / 1000)
            return True

        async def from_ram(file: RamFile) -> None:
            with file.linked(self.disk.directory) as name:
                await load(name, self.ram.transfers)

        snapshot, problem, started = match.snapshot, "it is missing or fails its checksum", time.monotonic()
        self._make_directory()
        try:
            if match.file:
                await asyncio.shield(self._see_through("", from_ram(match.file)))
                return True
            self.disk.touch(snapshot)
            if await asyncio.to_thread(self.disk.is_intact, snapshot):
                return await load(snapshot.name, self.disk.transfers, time.monotonic() - started)
        except (EngineCallError, OSError) as error:
            problem = str(error)
        log.warning("%s: dropped the snapshot %s: %s", engine.plan.model.name, snapshot.name, problem)
        self.ram.remove(snapshot.name)
        self.disk.remove(snapshot.name)
        return False

    async def save_to_ram(self, engine: Engine, number: int, draft: Snapshot) -> bool:
        async def save() -> None:
            self.ram.coming_bytes += draft.size_bytes
            try:
                with _kept_or_logged(), (file := self.ram.new_file()).linked(self.disk.directory) as name:
                    self.ram.add(await self._write(engine, number, name, draft, self.ram.transfers), file)
            finally:
                self.ram.coming_bytes -= draft.size_bytes
            if self.ram.spare_bytes() < 0 and not await self._make_room(0):  # it is larger than was expected
                self.ram.remove(draft.name)

        if not await self._make_room(draft.size_bytes):
            return False
        await asyncio.shield(self._see_through(draft.key, save()))
        return self.ram.file(draft) is not None

    async def save_to_disk(self, engine: Engine, number: int, draft: Snapshot) -> None:
        async def seal() -> None:
            with _kept_or_logged():
                self.disk.add(await asyncio.to_thread(self.disk.seal, await written))
                return
            self.disk.remove(draft.name)

        if self._has_room_on_disk(draft):
            written = asyncio.ensure_future(self._write(engine, number, draft.name, draft, self.disk.transfers))
            self._see_through(draft.key, seal())
            await asyncio.wait([written])

    async def move_to_disk(self, snapshot: Snapshot) -> None:
        async def move(file: RamFile) -> None:
            with _kept_or_logged():
                await asyncio.to_thread(shutil.copyfile, file.path, self.disk.directory / snapshot.name)
                self.disk.transfers.written_bytes += snapshot.size_bytes
                self.disk.add(await asyncio.to_thread(self.disk.seal, snapshot))
                return
            self.disk.remove(snapshot.name)

        file = self.ram.file(snapshot)
        self.ram.remove(snapshot.name)
        if file and self._has_room_on_disk(snapshot):
            await asyncio.shield(self._see_through(snapshot.key, move(file)))

    async def settle(self, key: str | None = None) -> None:
        """Waits for the snapshots that are being saved, or with no key for all that is under way."""
        if pending := [task for task, its_key in self._under_way.items() if key in (None, its_key)]:
            await asyncio.wait(pending)

    async def _make_room(self, size_bytes: int) -> bool:
        """Those that nobody awaits go first. Then those of a model that is not loaded move to the disk."""
        self._make_directory()
        movable = [s for s in self.ram.all() if not self.ram.is_awaited(s) or s.key in self.unloaded]
        if self.ram.spare_bytes() + sum(snapshot.size_bytes for snapshot in movable) < size_bytes:
            return False
        for snapshot in sorted(movable, key=self.ram.is_awaited):
            if self.ram.spare_bytes() >= size_bytes:
                break
            if self.ram.is_awaited(snapshot):
                await self.move_to_disk(snapshot)
            self.ram.remove(snapshot.name)
        return True

    def _has_room_on_disk(self, draft: Snapshot) -> bool:
        self._make_directory()
        if draft.size_bytes > self.disk.limit_bytes:
            return False
        if not (has_room := self.disk.trim(draft.size_bytes)):
            log.warning("A snapshot was not kept, because the disk is nearly full.")
        return has_room

    def _make_directory(self) -> None:
        with contextlib.suppress(OSError):  # then the call fails, and says so
            self.disk.directory.mkdir(0o700, exist_ok=True)  # someone may have deleted it to free the disk

    async def _write(self, engine: Engine, number: int, name: str, draft: Snapshot, transfers: Transfers) -> Snapshot:
        answer = await engine.process.call(f"/slots/{number}?action=save", {"filename": name})
        size, tokens = answer["n_written"], answer["n_saved"]
        transfers.saves.add(size, answer["timings"]["save_ms"] / 1000)
        transfers.written_bytes += size
        self._fixed_bytes[draft.key] = size - tokens * engine.process.log.bytes_per_token
        return replace(draft, tokens=max(1, tokens), size_bytes=size)

    def _see_through(self, key: str, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        """A client that leaves cannot stop the engine from reading or writing a file."""
        task = asyncio.create_task(work)
        self._under_way[task] = key
        task.add_done_callback(self._under_way.pop)
        return task


@contextlib.contextmanager
def _kept_or_logged() -> Iterator[None]:
    try:
        yield
    except (EngineCallError, OSError) as error:
        log.warning("A snapshot was not kept: %s", error)

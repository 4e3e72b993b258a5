"""Moves slots to and from snapshots, where that saves time, and measures what it takes."""

import asyncio
import contextlib
import functools
import logging
import time

from served.engine.launcher import Engine
from served.engine.memory import slot_bytes
from served.engine.process import EngineCallError
from served.warm.costs import BYTES_PER_TOKEN, Meter, Rates, restore_gain, save_gain
from served.warm.prompt_key import CachedPrefix
from served.warm.snapshots import Snapshot, Snapshots, new_name

log = logging.getLogger(__name__)
WORTHWHILE_BYTES = 1024  # about 250 tokens, below which a place is not worth a snapshot of its own
_MEASURABLE_TOKENS = 64


class Keeper:
    def __init__(self, snapshots: Snapshots) -> None:
        self.snapshots = snapshots
        self._sealing: dict[asyncio.Task[None], str] = {}
        self._saves, self._restores = Meter(250e6, 0.25), Meter(250e6, 0.25)
        self._prefills: dict[str, Meter] = {}

    def measured_prefill(self, engine: Engine, tokens: int, seconds: float) -> None:
        if tokens >= _MEASURABLE_TOKENS and seconds > 0:
            self._prefills.setdefault(engine.snapshot_key, Meter(1, seconds / tokens)).add(tokens, seconds)

    def _rates(self, engine: Engine) -> Rates:
        """Until this daemon has measured a prefill, the rate is the one that was noted with a snapshot."""
        noted = (s.prefill_rate for s in reversed(self.snapshots.all()) if s.key == engine.snapshot_key)
        meter = self._prefills.get(engine.snapshot_key)
        prefill = meter.rate if meter else next(noted, 3000 if engine.plan.gpus else 100)
        return Rates(prefill, self._saves.rate, self._restores.rate)

    def best(self, engine: Engine, data: bytes, covered: int = 0) -> tuple[int, Snapshot | None]:
        """The snapshot that gains most over starting from `covered`, and how much of the prompt key it has."""
        rates, found = self._rates(engine), []
        for snapshot in self.snapshots.all():
            if snapshot.key == engine.snapshot_key and (usable := snapshot.prefix.usable(data)) > covered:
                found.append(
                    (restore_gain(rates, snapshot.size_bytes, (usable - covered) / BYTES_PER_TOKEN), usable, snapshot)
                )
        gain, usable, chosen = max(found, key=lambda match: match[0], default=(0, 0, None))
        return (usable, chosen) if gain > 0 else (0, None)

    def _size(self, engine: Engine, tokens: int) -> int:
        """By the headers, put right by the snapshot that is nearest in length."""
        alike = (snapshot for snapshot in self.snapshots.all() if snapshot.key == engine.snapshot_key)
        nearest = min(alike, key=lambda snapshot: abs(snapshot.tokens - tokens), default=None)
        estimate = functools.partial(slot_bytes, engine.plan.model, engine.plan.weights)
        return max(1, estimate(tokens) + (nearest.size_bytes - estimate(nearest.tokens) if nearest else 0))

    def save_pays(self, engine: Engine, tokens: int, bytes_spared: int, expected_uses: float) -> bool:
        size, spared = self._size(engine, tokens), bytes_spared / BYTES_PER_TOKEN
        is_possible = size <= self.snapshots.limit_bytes
        return is_possible and save_gain(self._rates(engine), size, spared, expected_uses) > 0

    async def restore(self, engine: Engine, number: int, snapshot: Snapshot) -> bool:
        problem, started = "it is missing or fails its checksum", time.monotonic()
        self.snapshots.touch(snapshot)
        if await asyncio.to_thread(self.snapshots.is_intact, snapshot):
            try:
                checked = time.monotonic() - started
                answer = await engine.process.call(f"/slots/{number}?action=restore", {"filename": snapshot.name})
                self._restores.add(snapshot.size_bytes, checked + answer["timings"]["restore_ms"] / 1000)
                return True
            except EngineCallError as error:
                problem = str(error)
        log.warning("%s: dropped the snapshot %s: %s", engine.plan.model.name, snapshot.name, problem)
        self.snapshots.remove(snapshot.name)
        return False

    async def save(self, engine: Engine, number: int, prefix: CachedPrefix, tokens: int, *, is_fork: bool) -> bool:
        key, name, rate = engine.snapshot_key, new_name(), self._rates(engine).prefill_tokens_per_second
        with contextlib.suppress(OSError):  # then the save fails, and says so
            self.snapshots.directory.mkdir(0o700, exist_ok=True)  # someone may have deleted it to free the disk
        if not self.snapshots.trim(self._size(engine, tokens)):
            log.warning("%s: no snapshot was made, because the disk is nearly full.", engine.plan.model.name)
            return False
        # A client that leaves cannot stop the engine from writing, so the save is seen through.
        written = asyncio.ensure_future(engine.process.call(f"/slots/{number}?action=save", {"filename": name}))

        async def seal() -> None:
            try:
                answer = await written
                size = answer["n_written"]
                self._saves.add(size, answer["timings"]["save_ms"] / 1000)
                draft = Snapshot(name, key, prefix, is_fork, max(1, answer["n_saved"]), size, time.time(), rate)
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

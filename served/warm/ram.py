"""Snapshots in RAM, for conversations that wait for a slot.

Each is an anonymous file, which the engine reaches through a link that lasts for one call. Unlike a file in /run or
/dev/shm, it is under no mount's size limit, has no name that another user could open, and ends with the daemon.
"""

import contextlib
import os
import time
import weakref
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from served.gpu import available_memory_bytes, memory_bytes
from served.warm.costs import Transfers
from served.warm.prompt_key import PromptKey
from served.warm.snapshots import Snapshot, new_name

_DEFAULT_SHARE = 0.4
_RESERVE_BYTES = 1 << 30
_PATIENCE_SECONDS, _LIFETIME_SECONDS = 600, 3600
_closer = ThreadPoolExecutor(1, thread_name_prefix="closer")  # freeing gigabytes takes most of a second


def ram_budget_bytes(gigabytes: float | None) -> int:
    return int(_DEFAULT_SHARE * memory_bytes() if gigabytes is None else gigabytes * 1e9)


class RamFile:
    """Its memory is freed when nothing refers to it any more."""

    def __init__(self) -> None:
        self.readers = weakref.WeakSet[object]()  # the requests that mean to restore it
        descriptor = os.memfd_create("snapshot")
        self.path = f"/proc/{os.getpid()}/fd/{descriptor}"
        weakref.finalize(self, _closer.submit, os.close, descriptor).atexit = False

    @contextlib.contextmanager
    def linked(self, directory: Path) -> Iterator[str]:
        (link := directory / f"{new_name()}.link").symlink_to(self.path)
        try:
            yield link.name
        finally:
            link.unlink(missing_ok=True)


class RamSnapshots:
    """A conversation keeps its room until it seems to have ended. If the least recently used gave way, trials that
    take turns would each evict the one that is needed next."""

    def __init__(self, limit_bytes: int) -> None:
        self.limit_bytes, self.transfers = limit_bytes, Transfers()
        self.coming_bytes = 0  # of saves that are under way
        self._held: dict[str, tuple[Snapshot, RamFile]] = {}
        self._spent: RamFile | None = None
        self._turns = defaultdict[str, deque[tuple[tuple[int, int], float]]](lambda: deque(maxlen=256))
        self._lapped_before = defaultdict[str, float](float)

    def all(self) -> list[Snapshot]:
        return sorted((snapshot for snapshot, _ in self._held.values()), key=lambda snapshot: snapshot.created)

    def file(self, snapshot: Snapshot) -> RamFile | None:
        return self._held[snapshot.name][1] if snapshot.name in self._held else None

    def add(self, snapshot: Snapshot, file: RamFile) -> None:
        self._held[snapshot.name] = snapshot, file

    def remove(self, name: str) -> None:
        self._held.pop(name, None)

    def spend(self, name: str) -> None:
        """Removes one that has been restored, and keeps its file for the next save. In a virtual machine, memory
        that has been free for a moment is slow to get back."""
        if (held := self._held.pop(name, None)) and not held[1].readers:
            self._spent = held[1]

    def new_file(self) -> RamFile:
        file, self._spent = self._spent or RamFile(), None
        return file

    def note_departure(self, key: str, prompt_key: PromptKey, started: float) -> None:
        """A conversation loses its slot, whether or not it is saved. Its last turn began at `started`."""
        self._turns[key].append((prompt_key.mark(prompt_key.settled), started))

    def note_arrival(self, key: str, prompt_key: PromptKey) -> None:
        """One that comes back has lapped those that have had no turn since before its last."""
        last = next((started for mark, started in reversed(self._turns[key]) if prompt_key.has(mark)), 0)
        self._lapped_before[key] = max(self._lapped_before[key], last)

    def is_awaited(self, snapshot: Snapshot) -> bool:
        since = max(self._lapped_before[snapshot.key], time.time() - _PATIENCE_SECONDS)
        return not snapshot.is_fork and snapshot.created >= since

    def spare_bytes(self) -> int:
        within_budget = self.limit_bytes - sum(snapshot.size_bytes for snapshot, _ in self._held.values())
        return min(within_budget, available_memory_bytes() - _RESERVE_BYTES) - self.coming_bytes

    def trim(self) -> None:
        self._spent = None
        for snapshot in sorted(self.all(), key=self.is_awaited):
            if snapshot.created < time.time() - _LIFETIME_SECONDS or self.spare_bytes() < 0:
                self.remove(snapshot.name)

"""The snapshot directory. A snapshot is the engine's slot file and a note, and counts only once the note is there.

The engine checks nothing about a slot file, and can abort on a bad one. So the note holds the digest of the condition
that it was made under, and a checksum that is compared before every use.
"""

import contextlib
import logging
import os
import shutil
import time
from pathlib import Path

import msgspec
import xxhash

from served import paths
from served.warm.costs import Transfers
from served.warm.prompt_key import CachedPrefix

log = logging.getLogger(__name__)
DIRECTORY = "snapshots"
LEDGER_RESERVE_BYTES = 2 << 30
MAX_SNAPSHOTS = 512


class Snapshot(msgspec.Struct, frozen=True):
    name: str
    key: str
    prefix: CachedPrefix
    is_fork: bool  # where runs part ways, as opposed to the end of one conversation
    tokens: int
    size_bytes: int
    created: float  # of a conversation, when its turn ended
    prefill_rate: float  # tokens a second, when it was made
    checksum: str = ""


def _checksum(path: Path) -> str:
    digest, buffer = xxhash.xxh3_128(), memoryview(bytearray(1 << 20))
    with path.open("rb", buffering=0) as file:
        while size := file.readinto(buffer):
            digest.update(buffer[:size])
    return digest.hexdigest()


class Snapshots:
    def __init__(self, state_dir: Path, limit_bytes: int) -> None:
        self.directory, self.limit_bytes = state_dir / DIRECTORY, limit_bytes
        self.transfers = Transfers()
        self._by_name: dict[str, Snapshot] = {}  # least recently used first
        for note in sorted(self.directory.glob("*.json"), key=os.path.getmtime):
            with contextlib.suppress(OSError, ValueError, msgspec.MsgspecError):
                snapshot = msgspec.json.decode(note.read_bytes(), type=Snapshot)
                if snapshot.name == note.stem:
                    self._by_name[snapshot.name] = snapshot

    def remove_leftovers(self) -> None:
        """Of a save that was cut short. Call it only when none is under way."""
        for file in self.directory.glob("*"):
            if file.name.removesuffix(".json") not in self._by_name:
                file.unlink(missing_ok=True)
        self.trim()

    def forget_deleted(self) -> None:
        """`served prune` deletes them from another process."""
        for name in [name for name in self._by_name if not (self.directory / name).exists()]:
            self.remove(name)

    def all(self) -> list[Snapshot]:
        return list(self._by_name.values())

    def is_intact(self, snapshot: Snapshot) -> bool:
        with contextlib.suppress(OSError):
            return _checksum(self.directory / snapshot.name) == snapshot.checksum
        return False

    def touch(self, snapshot: Snapshot) -> None:
        if self._by_name.pop(snapshot.name, None):
            self._by_name[snapshot.name] = snapshot
            with contextlib.suppress(OSError):
                os.utime(self.directory / f"{snapshot.name}.json")

    def seal(self, snapshot: Snapshot) -> Snapshot:
        """Slow, so run it on a thread. No fsync: a file that did not reach the disk fails its checksum."""
        (self.directory / snapshot.name).chmod(0o600)
        sealed = msgspec.structs.replace(snapshot, checksum=_checksum(self.directory / snapshot.name))
        paths.write_atomically(self.directory / f"{sealed.name}.json", msgspec.json.encode(sealed))
        return sealed

    def add(self, snapshot: Snapshot) -> None:
        if snapshot.size_bytes > self.limit_bytes:
            log.warning("A snapshot of %.2f GB is over snapshot_gb, and was not kept.", snapshot.size_bytes / 1e9)
            return self.remove(snapshot.name)
        self._by_name[snapshot.name] = snapshot
        self.trim()

    def remove(self, name: str) -> None:
        self._by_name.pop(name, None)
        for file in (f"{name}.json", name):
            (self.directory / file).unlink(missing_ok=True)

    def remove_older(self, before: float) -> int:
        old = [snapshot for snapshot in self.all() if snapshot.created < before]
        for snapshot in old:
            self.remove(snapshot.name)
        return len(old)

    def trim(self, coming_bytes: int = 0) -> bool:
        """Removes snapshots until they are within their limits and the ledger has its room. Says whether it has."""

        def spare_bytes() -> int:
            return shutil.disk_usage(self.directory.parent).free - LEDGER_RESERVE_BYTES - coming_bytes

        used = sum(snapshot.size_bytes for snapshot in self.all())
        if coming_bytes and spare_bytes() + used < 0:
            return False
        for snapshot in self.all():
            if used <= self.limit_bytes and len(self._by_name) <= MAX_SNAPSHOTS and spare_bytes() >= 0:
                break
            self.remove(snapshot.name)
            used -= snapshot.size_bytes
        return spare_bytes() >= 0


def new_name() -> str:
    return f"{int(time.time())}-{os.urandom(6).hex()}.slot"

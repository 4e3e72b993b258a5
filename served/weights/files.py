"""Hashes and headers of large files, remembered until the file changes."""

import contextlib
import hashlib
import logging
import os
import re
import stat
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from served import paths
from served.errors import ServedError
from served.weights.header import Header, read_header

log = logging.getLogger(__name__)
T = TypeVar("T")
FileStamp = tuple[int, ...]

# A write within one tick of the file system's clock leaves the change time as it was.
_SETTLE_SECONDS = 2
SHARD = re.compile(r"-(\d{5})-of-(\d{5})\.gguf$")


def shard_names(name: str) -> list[str]:
    if not (match := SHARD.search(name)):
        return [name]
    return [f"{name[: match.start()]}-{n:05}-of-{match[2]}.gguf" for n in range(1, int(match[2]) + 1)]


def file_stamp(path: str) -> FileStamp:
    """The change time is in it because `cp -p` and rsync keep size and modification time, and cannot keep that."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise ServedError(f"{path} is not a file. Name the .gguf file itself.")
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class FileCache:
    def __init__(self, state_dir: Path) -> None:
        self.state_dir, self._directory = state_dir, state_dir / "files"
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self.stopping = threading.Event()

    def sha256(self, path: str) -> str:
        return self._remembered(path, str, self._hash)

    def known_sha256(self, path: str) -> str | None:
        with contextlib.suppress(OSError, ServedError):
            return self._recall(path, str)
        return None

    def header(self, path: str) -> Header:
        return self._remembered(path, Header, read_header)

    def _note(self, path: str, kind: type) -> Path:
        return self._directory / f"{hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()}.{kind.__name__}"

    def _recall(self, path: str, kind: type[T]) -> T | None:
        with contextlib.suppress(FileNotFoundError, ValueError, msgspec.MsgspecError):
            seen, value = msgspec.json.decode(self._note(path, kind).read_bytes())
            return msgspec.convert(value, kind) if tuple(seen) == file_stamp(path) else None
        return None

    def _remembered(self, path: str, kind: type[T], compute: Callable[[str], T]) -> T:
        try:
            with self._locks[self._note(path, kind).name]:
                if (value := self._recall(path, kind)) is not None:
                    return value
                started, before = time.time(), file_stamp(path)
                value = compute(path)
                if file_stamp(path) != before:
                    raise ServedError(f"{path} changed while it was being read. Let the copy finish, and try again.")
        except OSError as error:
            raise ServedError(f"cannot read {path}: {error.strerror}. Check the path and its permissions.") from None
        if started - before[-1] / 1e9 > _SETTLE_SECONDS:
            with contextlib.suppress(OSError):  # with a full disk it is read again next time
                paths.write_atomically(self._note(path, kind), msgspec.json.encode((before, value)))
        return value

    def _hash(self, path: str) -> str:
        digest, done, size, reported = hashlib.sha256(), 0, os.path.getsize(path), 0.0
        with open(path, "rb", buffering=0) as file:
            while chunk := file.read(4 << 20):
                if self.stopping.is_set():
                    raise ServedError("served is stopping.")
                if size > 100 << 20 and time.monotonic() - reported > 2:
                    log.info("Hashing %s: %d%% of %.1f GB", os.path.basename(path), 100 * done / size, size / 1e9)
                    reported = time.monotonic()
                digest.update(chunk)
                done += len(chunk)
        return digest.hexdigest()

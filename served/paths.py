"""Where served keeps things when the config does not say."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

SYSTEM_CONFIG = Path("/etc/served/served.toml")


def _directory(systemd_variable: str, xdg_variable: str, in_home: str) -> Path:
    if given := os.environ.get(systemd_variable):
        return Path(given.split(":")[0])
    return Path(os.environ.get(xdg_variable) or Path.home() / in_home) / "served"


def state_dir() -> Path:
    return _directory("STATE_DIRECTORY", "XDG_STATE_HOME", ".local/state")


def cache_dir() -> Path:
    """For what can be made again: engine builds and the starter model."""
    return _directory("CACHE_DIRECTORY", "XDG_CACHE_HOME", ".cache")


def user_config() -> Path:
    return _directory("CONFIGURATION_DIRECTORY", "XDG_CONFIG_HOME", ".config") / "served.toml"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A private file to write, which then takes the place of `path`. Readers see the old one or the new one."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        partial.touch(mode=0o600)
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(data)


@contextmanager
def locked(directory: Path) -> Iterator[int]:
    """One process at a time. The lock ends with the process, however that ends."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        os.close(descriptor)


def lock_file(path: Path) -> IO[bytes]:
    """A file to take locks on. It belongs to its directory's owner, even if root was the first to need it."""
    file = open(os.open(path, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600), "rb")  # noqa: SIM115
    if os.geteuid() == 0:
        os.fchown(file.fileno(), path.parent.stat().st_uid, -1)
    return file


@contextmanager
def maintenance(state_dir: Path) -> Iterator[None]:
    """One rebuild or prune at a time. Take it before `locked`."""
    with lock_file(state_dir / "maintenance.lock") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield

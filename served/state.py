"""The state directory's own files: the lock that admits one daemon, the admin token, and the daemon's address."""

import fcntl
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from served import paths
from served.config.load import secret
from served.errors import ServedError

TOKEN_VARIABLE = "SERVED_ADMIN_TOKEN"
_LOCK, _TOKEN, _URL = "daemon.lock", "admin-token", "daemon.url"


@contextmanager
def sole_daemon(state_dir: Path) -> Iterator[None]:
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (state_dir / _LOCK).open("a")
    except OSError as error:
        raise ServedError(f"cannot use {state_dir} as the state directory: {error.strerror}. Set state_dir.") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ServedError(f"another served is using {state_dir}. Stop it, or give this one --state-dir.") from None
        try:
            yield
        finally:
            (state_dir / _URL).unlink(missing_ok=True)


def announce(state_dir: Path, url: str) -> None:
    paths.write_atomically(state_dir / _URL, url.encode())


def daemon_url(state_dir: Path) -> str | None:
    """None unless a daemon holds the lock: the address that a killed one left behind may be anyone's by now."""
    try:
        status = (state_dir / _LOCK).stat()
        # Taking the lock to test it could turn away a daemon that is just starting.
        held = any(f":{status.st_ino} " in line for line in Path("/proc/locks").read_text().splitlines())
        return (state_dir / _URL).read_text() if held else None
    except FileNotFoundError:
        return None


def admin_token(state_dir: Path) -> str:
    """For the daemon: the token given to it, else its own. The commands read whichever it is from the file."""
    file = state_dir / _TOKEN
    kept = file.read_text().strip() if file.exists() else ""
    if (token := secret(TOKEN_VARIABLE) or kept or secrets.token_urlsafe(32)) != kept:
        paths.write_atomically(file, f"{token}\n".encode())
    return token


def kept_token(state_dir: Path) -> str:
    return (state_dir / _TOKEN).read_text().strip()

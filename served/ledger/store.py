"""Opens the ledger, migrates it, and runs transactions."""

import fcntl
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, Any

from served import paths
from served.errors import LedgerError, ServedError
from served.records import Launch

FILE_NAME = "ledger.db"
MIGRATIONS = sorted(Path(__file__).with_name("migrations").glob("*.sql"))

_FIXES = {
    "SQLITE_FULL": "Free some disk space; `served prune` drops old text.",
    "SQLITE_IOERR": "Check the disk and its free space.",
    "SQLITE_BUSY": "Another program is holding a lock on it. Close that program.",
    "SQLITE_CORRUPT": "Restore it from a backup, or move it away to start a new one.",
    "SQLITE_NOTADB": "Restore it from a backup, or move it away to start a new one.",
}


@contextmanager
def explained(state_dir: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.ProgrammingError, sqlite3.IntegrityError):
        raise
    except sqlite3.DatabaseError as error:
        code = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
        fix = _FIXES.get(code, "Run as the user that owns it.")
        raise LedgerError(f"cannot use the ledger {state_dir / FILE_NAME}: {error}. {fix}") from None


class Ledger:
    """One connection. Use it from one thread at a time."""

    def __init__(
        self, state_dir: Path, *, create: bool = False, busy_seconds: float = 30, urgent: bool = False
    ) -> None:
        """While an `urgent` connection waits to write, no other starts a write."""
        self._urgent = urgent
        self._queue: IO[bytes] | None = None
        self.state_dir, self.path = state_dir, state_dir / FILE_NAME
        self.launches: dict[int, Launch] = {}  # those that were decoded lately
        try:
            if create:
                state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
                if not self.path.exists():
                    self.path.touch(mode=0o600)  # SQLite gives its side files the same mode
            self._inode = self.path.stat().st_ino
        except FileNotFoundError:
            raise LedgerError(f"there is no ledger in {state_dir}. Pass the daemon's -c FILE or --state-dir.") from None
        except OSError as error:
            raise LedgerError(f"cannot open {self.path}: {error.strerror}. Run as the user that owns it.") from None
        with explained(state_dir):
            self.db = sqlite3.connect(self.path, timeout=busy_seconds, isolation_level=None, check_same_thread=False)
            try:
                self._prepare(create)
            except BaseException:
                self.db.close()
                raise

    def __enter__(self) -> "Ledger":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close()
        if isinstance(error, sqlite3.Error):
            with explained(self.state_dir):
                raise error

    def close(self) -> None:
        self.db.close()
        if self._queue:
            self._queue.close()

    def _prepare(self, create: bool) -> None:
        self.db.row_factory = sqlite3.Row
        version = self.value("PRAGMA user_version")
        if version > len(MIGRATIONS):
            raise LedgerError(
                f"{self.path} has format {version}, and this served knows formats up to {len(MIGRATIONS)}. "
                "It was written by a newer version: upgrade served."
            )
        if version == 0 and not create:
            raise LedgerError(f"{self.path} is empty or is no ledger. If it was one, restore it from a backup.")
        if version < len(MIGRATIONS):
            with paths.maintenance(self.state_dir):  # another process may be doing the same
                self._migrate(self.value("PRAGMA user_version"))
        self.db.executescript("PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 16777216;")

    def _migrate(self, version: int) -> None:
        if version == 0:
            self.db.executescript("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;")
        for number, migration in enumerate(MIGRATIONS[version:], version + 1):
            self.db.executescript(f"BEGIN IMMEDIATE; {migration.read_text()}; PRAGMA user_version = {number}; COMMIT;")

    def check_in_place(self) -> None:
        """SQLite goes on writing to a deleted file, and all of it would be lost."""
        if not os.path.exists(self.path) or self.path.stat().st_ino != self._inode:
            raise LedgerError(f"the ledger {self.path} was deleted or replaced. Restart served.")

    def copy_into(self, directory: Path) -> Path:
        target = directory / FILE_NAME
        if Path(f"{target}-wal").exists():
            raise ServedError(f"{target} is a ledger in use. Name another directory.")
        with paths.replacing(target) as partial, closing(sqlite3.connect(partial)) as copy:
            try:
                self.db.backup(copy)
            except sqlite3.Error as error:
                raise ServedError(f"could not copy the ledger to {target}: {error}.") from None
        return target

    @contextmanager
    def transaction(self, mode: str = "IMMEDIATE") -> Iterator[None]:
        with explained(self.state_dir):
            self._begin_writing() if mode == "IMMEDIATE" else self.db.execute(f"BEGIN {mode}")
            try:
                yield
                self.db.execute("COMMIT")
            finally:
                if self.db.in_transaction:
                    self.db.execute("ROLLBACK")

    def _begin_writing(self) -> None:
        """SQLite has a waiting writer poll for the lock, so back-to-back transactions could keep it out for seconds."""
        self._queue = self._queue or paths.lock_file(self.state_dir / "writers.lock")
        fcntl.flock(self._queue, fcntl.LOCK_EX if self._urgent else fcntl.LOCK_SH)
        try:
            if not self._urgent:
                fcntl.flock(self._queue, fcntl.LOCK_UN)
            self.db.execute("BEGIN IMMEDIATE")
        finally:
            fcntl.flock(self._queue, fcntl.LOCK_UN)

    def run(self, sql: str, *values: Any) -> sqlite3.Cursor:
        return self.db.execute(sql, values)

    def row(self, sql: str, *values: Any) -> Any:
        return self.run(sql, *values).fetchone()

    def value(self, sql: str, *values: Any) -> Any:
        row = self.row(sql, *values)
        return row[0] if row else None

    def column(self, sql: str, *values: Any) -> list[Any]:
        return [row[0] for row in self.run(sql, *values)]

    def insert(self, table: str, **values: Any) -> int:
        marks = ", ".join("?" * len(values))
        return self.run(f"INSERT INTO {table} ({', '.join(values)}) VALUES ({marks})", *values.values()).lastrowid or 0

    def cursor_at(self, name: str) -> int:
        return int(self.value("SELECT value FROM cursors WHERE name = ?", name) or 0)

    def move_cursor(self, name: str, value: int) -> None:
        self.run("REPLACE INTO cursors VALUES (?, ?)", name, value)

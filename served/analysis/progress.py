"""Whether the derived tables are up to date. Light to import, since every command that reads asks."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from served.errors import LedgerError
from served.ledger import facts
from served.ledger.store import Ledger

# Raise this with any change to what is derived. The ledger is then rebuilt, references included, so that a better
# splitter never looks like drift.
VERSION = 4


def is_current(ledger: Ledger) -> bool:
    return ledger.cursor_at("version") == VERSION


def records_behind(ledger: Ledger) -> int:
    done = ledger.cursor_at("analysis summed") if is_current(ledger) else 0
    return max(0, facts.head(ledger)[0] - done)


def are_alarms_behind(ledger: Ledger) -> bool:
    return not is_current(ledger) or ledger.cursor_at("watch") < facts.head(ledger)[0]


@contextmanager
def surviving(seq: int) -> Iterator[None]:
    """Logs a fault in one record and goes on. A fault of the ledger itself is raised, so the record is tried again."""
    try:
        yield
    except (LedgerError, sqlite3.OperationalError, MemoryError):
        raise
    except Exception:
        logging.getLogger(__name__).exception("Record %d could not be analysed in full. Run `served verify`.", seq)

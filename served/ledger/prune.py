"""Drops the text of old requests. Their facts, counts and parts stay."""

from served.ledger import bodies, facts
from served.ledger.store import Ledger
from served.records import Decision

_BATCH = 2000  # per transaction, so that the daemon's own writes never wait long

# These are compared with later runs, and must be split again whenever the splitters change.
_STILL_NEEDED = """
    SELECT request FROM refs UNION SELECT sibling FROM refs WHERE sibling IS NOT NULL
    UNION SELECT request FROM alarms WHERE state = 'firing' UNION SELECT latest FROM alarms WHERE state = 'firing'
"""


def prune(ledger: Ledger, before: float, now: float) -> int:
    """Returns the number of requests whose text was dropped."""
    ledger.run("PRAGMA secure_delete = ON")
    requests = ledger.column(
        "SELECT id FROM requests JOIN bodies ON bodies.request = id JOIN readings ON readings.request = id "
        f"WHERE time < ? AND parts IS NOT NULL AND id NOT IN ({_STILL_NEEDED})",
        before,
    )
    if requests:
        with ledger.transaction():
            details = {"before": before, "through": max(requests), "kept": ledger.column(_STILL_NEEDED)}
            facts.append(ledger, Decision(time=now, action="prune", details=details))
    for start in range(0, len(requests), _BATCH):
        with ledger.transaction():
            ledger.db.executemany("DELETE FROM bodies WHERE request = ?", zip(requests[start : start + _BATCH]))
    _sweep(ledger)
    while ledger.value("PRAGMA freelist_count"):
        ledger.db.executescript(f"PRAGMA incremental_vacuum({_BATCH});")
    ledger.run("PRAGMA wal_checkpoint(TRUNCATE)")
    return len(requests)


def _sweep(ledger: Ledger) -> None:
    unused, marked = set(ledger.column("SELECT id FROM pieces")), 0

    def mark() -> None:
        nonlocal marked
        for request, packed in ledger.run("SELECT * FROM bodies WHERE request > ? ORDER BY request", marked):
            unused.difference_update(bodies.unpack(packed))
            marked = request

    mark()
    while unused:
        with ledger.transaction():
            mark()  # a request that has arrived since may use one again
            batch = [unused.pop() for _ in range(min(_BATCH, len(unused)))]
            ledger.db.executemany("DELETE FROM pieces WHERE id = ?", zip(batch))

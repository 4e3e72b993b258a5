"""Drops the text of old requests. Their facts, counts and parts stay."""

import json

from served.ledger import alarms, bodies, facts, outbox, standings
from served.ledger.store import Ledger
from served.records import Decision, iso_time

_BATCH = 500  # per transaction, so that the daemon's own writes never wait long


def _still_needed(ledger: Ledger) -> set[int]:
    """The prompts that `served diff` shows for an alarm. The rules themselves compare hashes."""
    shown = (
        each
        for alarm in alarms.firing(ledger)
        if alarm.rule in ("jump", "outside")
        for each in (alarm.request, alarm.reference)
    )
    return {*standings.references(ledger), *filter(None, shown)}


def covers(prune: Decision, request: int, time: float, *, reply: bool = False) -> bool:
    """No comparison needs a reply, so that goes even where its request's body stays."""
    details = prune.details
    return bool(
        time < details["before"]
        and request <= details["through"]
        and request not in details.get("replies_kept" if reply else "kept", ())
    )


def prune(ledger: Ledger, before: float, now: float) -> int:
    """Returns the number of requests whose text was dropped. Those that the rules have not judged yet keep theirs."""
    ledger.run("PRAGMA secure_delete = ON")
    sql = "SELECT subject FROM facts WHERE +type = 'ending' AND seq > ? UNION SELECT request FROM in_flight"
    unjudged, needed = ledger.column(sql, ledger.cursor_at("analysis")), _still_needed(ledger)
    kept = sorted({*needed, *unjudged})
    requests = ledger.column(
        "SELECT id FROM requests JOIN readings ON readings.request = id WHERE time < ? AND parts IS NOT NULL "
        "AND id NOT IN (SELECT value FROM json_each(?)) AND ("
        "EXISTS (SELECT 1 FROM replies WHERE request = id) OR EXISTS (SELECT 1 FROM bodies WHERE request = id))",
        before,
        json.dumps(unjudged),
    )
    with_reply = set(
        ledger.column("SELECT request FROM replies WHERE request IN (SELECT value FROM json_each(?))", json.dumps(kept))
    )
    requests = [request for request in requests if request in with_reply or request not in needed]
    if requests:
        with ledger.transaction():
            details = {"before": before, "through": max(requests), "kept": kept, "replies_kept": unjudged}
            facts.append(ledger, Decision(time=now, action="prune", details=details))
            outbox.add(
                ledger, 0, "pruned", f"Pruned the text from before {iso_time(before)}. Requests: {len(requests):,}."
            )
    for start in range(0, len(requests), _BATCH):
        with ledger.transaction():
            batch = requests[start : start + _BATCH]
            ledger.db.executemany("DELETE FROM replies WHERE request = ?", zip(batch))
            ledger.db.executemany("DELETE FROM bodies WHERE request = ?", zip(set(batch) - needed))
    _sweep(ledger)
    for _ in range(0, ledger.value("PRAGMA freelist_count"), _BATCH):
        with ledger.transaction():
            for _ in range(_BATCH):  # Python takes one step of this statement, which frees one page
                ledger.run("PRAGMA incremental_vacuum(1)").fetchall()
    # Emptying the write-ahead log holds the write lock while it waits for readers, so it must not wait.
    ledger.run("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
    ledger.run("PRAGMA busy_timeout = 0")
    ledger.run("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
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

"""The derived tables of runs' names, and of the links by which a request finds earlier ones.

A run's id is that of its earliest request.
"""

import hashlib

from served.ledger.store import Ledger


def add(ledger: Ledger, run: int, name: str) -> None:
    ledger.insert("runs", id=run, name=name)


def remove(ledger: Ledger, run: int) -> None:
    ledger.run("DELETE FROM runs WHERE id = ?", run)


def rename(ledger: Ledger, run: int, name: str) -> None:
    ledger.run("UPDATE runs SET name = ? WHERE id = ?", name, run)


def named(ledger: Ledger, name: str | None) -> int | None:
    run: int | None = ledger.value("SELECT id FROM runs WHERE name = ?", name)
    return run


def name_of(ledger: Ledger, run: int) -> str:
    return str(ledger.value("SELECT name FROM runs WHERE id = ?", run))


def name_of_request(ledger: Ledger, request: int) -> str:
    return name_of(ledger, ledger.value("SELECT run FROM requests WHERE id = ?", request))


def name_if_listed(ledger: Ledger, request: int | None) -> str | None:
    """Of the request's run, once the analysis has come to it."""
    name: str | None = ledger.value(
        "SELECT name FROM requests JOIN runs ON runs.id = run WHERE requests.id = ?", request
    )
    return name


def count_numbered(ledger: Ledger, stem: str) -> int:
    """The runs named `stem.` and something."""
    return int(ledger.value("SELECT count(*) FROM runs WHERE name > ? AND name < ?", f"{stem}.", f"{stem}/"))


def link(ledger: Ledger, key: bytes, request: int) -> None:
    ledger.run("REPLACE INTO links VALUES (?, ?)", key, request)


def linked(ledger: Ledger, key: bytes, limit: int) -> list[int]:
    """Requests, the newest first."""
    return ledger.column("SELECT request FROM links WHERE key = ? ORDER BY request DESC LIMIT ?", key, limit)


def heard_from_between(ledger: Ledger, seq: int, through_seq: int) -> list[tuple[int, int]]:
    """The runs with a request that arrived or ended there, each with its last such place in the chain."""
    sql = (
        "SELECT run, max(seq) FROM facts CROSS JOIN requests ON id = subject "
        "WHERE seq > ? AND seq <= ? AND +type IN ('arrival', 'ending') GROUP BY run"
    )
    return ledger.run(sql, seq, through_seq).fetchall()


def session_key(session: str) -> bytes:
    """Under which a client's session id is linked to its run."""
    return hashlib.sha256(b"session " + session.encode()).digest()[:12]


def linked_to_any(ledger: Ledger, keys: list[bytes]) -> set[int]:
    found: set[int] = set()
    for start in range(0, len(keys), 500):
        batch = keys[start : start + 500]
        found.update(ledger.column(f"SELECT request FROM links WHERE key IN ({'?,' * len(batch)} NULL)", *batch))
    return found

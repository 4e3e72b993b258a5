"""Appends facts to the chain, and reads them back. Call the writing functions inside a transaction."""

import hashlib
from typing import TypeVar

import msgspec

from served.errors import DamagedRecordError
from served.ledger import bodies
from served.ledger.store import Ledger
from served.records import Arrival, Condition, Counts, Decision, Ending, Launch

Fact = TypeVar("Fact", Launch, Arrival, Ending, Decision)
GENESIS = bytes(32)


def link(previous: bytes, seq: int, kind: str, subject: int, data: bytes) -> bytes:
    return hashlib.sha256(b"%s%d %s %d %s" % (previous, seq, kind.encode(), subject, data)).digest()


def head(ledger: Ledger) -> tuple[int, bytes]:
    seq, digest = ledger.row("SELECT seq, hash FROM facts ORDER BY seq DESC LIMIT 1") or (0, GENESIS)
    return seq, digest


def head_text(ledger: Ledger) -> str:
    seq, digest = head(ledger)
    return f"{seq}:{digest.hex()}"


def append(ledger: Ledger, fact: Fact, subject: int | None = None) -> int:
    kind, data = type(fact).__name__.lower(), msgspec.json.encode(fact)
    if subject is None:
        subject = (ledger.value("SELECT max(subject) FROM facts WHERE type = ?", kind) or 0) + 1
    seq, previous = head(ledger)
    digest = link(previous, seq + 1, kind, subject, data)
    ledger.insert("facts", seq=seq + 1, type=kind, subject=subject, data=data.decode(), hash=digest)
    return subject


def arrive(ledger: Ledger, arrival: Arrival, body: bytes | None) -> int:
    if body is not None:
        arrival = msgspec.structs.replace(arrival, body_sha256=hashlib.sha256(body).hexdigest(), body_bytes=len(body))
    request = append(ledger, arrival)
    ledger.insert("in_flight", request=request)
    if body is not None:
        bodies.store(ledger, request, body)
    return request


def end(ledger: Ledger, request: int, ending: Ending) -> None:
    if ledger.run("DELETE FROM in_flight WHERE request = ?", request).rowcount:
        append(ledger, ending, request)


def close_interrupted(ledger: Ledger, now: float) -> int:
    """Ends the requests that were in flight when the last daemon died."""
    requests = ledger.column("SELECT request FROM in_flight ORDER BY request")
    for request in requests:
        end(
            ledger,
            request,
            Ending(time=now, outcome="interrupted", counts=Counts(), error="served stopped before the request ended."),
        )
    return len(requests)


def find(ledger: Ledger, kind: type[Fact], subject: int | None) -> Fact | None:
    data = ledger.value("SELECT data FROM facts WHERE type = ? AND subject = ?", kind.__name__.lower(), subject)
    try:
        return None if data is None else msgspec.json.decode(data, type=kind)
    except msgspec.DecodeError:
        raise DamagedRecordError(f"{kind.__name__.lower()} {subject} is damaged. Run `served verify`.") from None


def get(ledger: Ledger, kind: type[Fact], subject: int) -> Fact:
    if (fact := find(ledger, kind, subject)) is None:
        raise DamagedRecordError(f"{kind.__name__.lower()} {subject} is missing from the ledger. Run `served verify`.")
    return fact


def condition_of(ledger: Ledger, ending: Ending | None) -> Condition | None:
    return get(ledger, Launch, ending.launch).condition if ending and ending.launch else None

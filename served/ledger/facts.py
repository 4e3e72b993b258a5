"""Appends facts to the chain, and reads them back. Call the writing functions inside a transaction."""

import hashlib
from typing import TypeVar

import msgspec

from served.errors import DamagedRecordError
from served.ledger import bodies, replies
from served.ledger.store import Ledger
from served.records import Arrival, Condition, Counts, Decision, Ending, Json, Launch, ReplyText, Score

Fact = TypeVar("Fact", Launch, Arrival, Ending, Score, Decision)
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


def end(ledger: Ledger, request: int, ending: Ending, said: ReplyText | None = None) -> None:
    if ledger.run("DELETE FROM in_flight WHERE request = ?", request).rowcount:
        append(ledger, replies.store(ledger, request, ending, said) if said else ending, request)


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


def decode(kind: type[Fact], subject: int | None, data: str) -> Fact:
    try:
        return msgspec.json.decode(data, type=kind)
    except msgspec.DecodeError:
        raise DamagedRecordError(f"{kind.__name__.lower()} {subject} is damaged. Run `served verify`.") from None


def find(ledger: Ledger, kind: type[Fact], subject: int | None) -> Fact | None:
    data = ledger.value("SELECT data FROM facts WHERE type = ? AND subject = ?", kind.__name__.lower(), subject)
    return None if data is None else decode(kind, subject, data)


def get(ledger: Ledger, kind: type[Fact], subject: int) -> Fact:
    if (fact := find(ledger, kind, subject)) is None:
        raise DamagedRecordError(f"{kind.__name__.lower()} {subject} is missing from the ledger. Run `served verify`.")
    return fact


def launch(ledger: Ledger, number: int) -> Launch:
    if number not in ledger.launches:
        ledger.launches = dict(list(ledger.launches.items())[-63:]) | {number: get(ledger, Launch, number)}
    return ledger.launches[number]


def condition_of(ledger: Ledger, ending: Ending | None) -> Condition | None:
    return launch(ledger, ending.launch).condition if ending and ending.launch else None


def after(ledger: Ledger, seq: int) -> list[tuple[int, str, int]]:
    """The next few: each one's place in the chain, type and subject."""
    return ledger.run("SELECT seq, type, subject FROM facts WHERE seq > ? ORDER BY seq LIMIT 500", seq).fetchall()


def ending_before(ledger: Ledger, request: int, seq: int) -> Ending | None:
    data = ledger.value("SELECT data FROM facts WHERE type = 'ending' AND subject = ? AND +seq < ?", request, seq)
    return None if data is None else decode(Ending, request, data)


def launch_before(ledger: Ledger, model: str, seq: int) -> Launch | None:
    sql = (
        "SELECT subject FROM facts WHERE type = 'launch' AND +seq < ? AND json_extract(data, '$.model') = ? "
        "ORDER BY subject DESC LIMIT 1"
    )
    return find(ledger, Launch, ledger.value(sql, seq, model))


def last_launch(ledger: Ledger, model: str) -> Launch | None:
    return launch_before(ledger, model, head(ledger)[0] + 1)


def decisions(ledger: Ledger) -> list[Decision]:
    rows = ledger.run("SELECT subject, data FROM facts WHERE type = 'decision' ORDER BY subject")
    return [decode(Decision, *row) for row in rows]


def last_decision(ledger: Ledger, action: str) -> tuple[int, Json | None]:
    """Its place in the chain, and its details."""
    seq, data = ledger.row(
        "SELECT seq, data FROM facts WHERE type = 'decision' AND json_valid(data) "
        "AND json_extract(data, '$.action') = ? ORDER BY subject DESC LIMIT 1",
        action,
    ) or (0, None)
    return seq, decode(Decision, None, data).details if data else None


def set_rules(ledger: Ledger, settings: Json, now: float) -> None:
    """The rules' settings are a decision, so that a verdict follows from the chain alone."""
    has_earlier = ledger.value("SELECT 1 FROM settings")  # an earlier format's, which hold until the first decision
    last = last_decision(ledger, "rules")[1]
    if settings != (last if last is not None or has_earlier else {}):
        append(ledger, Decision(time=now, action="rules", details=settings))


def scores(ledger: Ledger) -> list[Score]:
    rows = ledger.run("SELECT subject, data FROM facts WHERE type = 'score' ORDER BY subject")
    return [decode(Score, *row) for row in rows]

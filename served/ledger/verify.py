"""Finds the first record that is not as it was written."""

import hashlib
from collections.abc import Iterable

import msgspec

from served.errors import DamagedRecordError
from served.ledger import bodies, facts, replies
from served.ledger.prune import covers
from served.ledger.store import Ledger
from served.records import Arrival, Decision, Ending


def first_problem(ledger: Ledger, known_heads: Iterable[tuple[int, str]] = ()) -> str | None:
    """A cut tail, or a chain rewritten from some point on, shows only against a head that was kept elsewhere."""
    heads: dict[int, set[str]] = {}
    for seq, digest in known_heads:
        heads.setdefault(seq, set()).add(digest)
    with ledger.transaction("DEFERRED"):
        return _chain_problem(ledger, heads) or _file_problem(ledger)


def _chain_problem(ledger: Ledger, heads: dict[int, set[str]]) -> str | None:
    previous, last, analysed, prunes = facts.GENESIS, 0, ledger.cursor_at("analysis"), _prunes(ledger)
    sql = (
        "SELECT seq, CAST(type AS BLOB), subject, CAST(data AS BLOB), hash, "
        "typeof(type) || typeof(subject) || typeof(data) FROM facts ORDER BY seq"
    )
    for seq, raw_kind, subject, data, digest, types in ledger.run(sql):
        kind = raw_kind.decode(errors="replace")
        name = f"record {seq} (the {kind} of request {subject})" if kind in ("arrival", "ending") else f"record {seq}"
        if seq != last + 1:
            return f"record {last + 1} was removed or moved: the next one is {name}."
        if types != "textintegertext" or digest != facts.link(previous, seq, kind, subject, data):
            return f"{name} was edited or moved."
        if seq in heads and heads[seq] != {digest.hex()}:
            return f"{name} does not have the hash given: it, or a record before it, was rewritten."
        if kind == "arrival":
            if problem := _body_problem(ledger, subject, msgspec.json.decode(data, type=Arrival), prunes):
                return f"{name}: {problem}"
            if seq <= analysed and not ledger.value("SELECT 1 FROM requests WHERE id = ?", subject):
                return f"{name} was removed from the listings. `served rebuild` brings it back."
        elif kind == "ending" and (
            problem := _reply_problem(ledger, subject, msgspec.json.decode(data, type=Ending), prunes)
        ):
            return f"{name}: {problem}"
        previous, last = digest, seq
    if last < (expected := max([analysed, *heads])):
        return f"record {last + 1} was removed: the ledger had at least {expected} records, and now ends at {last}."
    return None


def _prunes(ledger: Ledger) -> list[Decision]:
    found = []
    for data in ledger.column("SELECT CAST(data AS BLOB) FROM facts WHERE type = 'decision'"):
        try:
            if (decision := msgspec.json.decode(data, type=Decision)).action == "prune":
                decision.details["kept"] = set(decision.details["kept"])
                covers(decision, 0, 0)
                found.append(decision)
        except (msgspec.DecodeError, KeyError, TypeError, ValueError):
            continue  # the walk along the chain names it
    return found


def _body_problem(ledger: Ledger, request: int, arrival: Arrival, prunes: list[Decision]) -> str | None:
    try:
        body = bodies.load(ledger, request)
    except DamagedRecordError:
        return "its body is damaged."
    if body is not None:
        return None if hashlib.sha256(body).hexdigest() == arrival.body_sha256 else "its body was edited."
    pruned = any(covers(prune, request, arrival.time) for prune in prunes)
    return None if pruned or arrival.body_sha256 is None else "its body was removed, and not by `served prune`."


def _reply_problem(ledger: Ledger, request: int, ending: Ending, prunes: list[Decision]) -> str | None:
    try:
        said = replies.load_bytes(ledger, request)
    except DamagedRecordError:
        return "its reply is damaged."
    if said is not None:
        return None if hashlib.sha256(said).hexdigest() == ending.reply_sha256 else "its reply was edited."
    if ending.reply_sha256 is None:
        return None
    pruned = any(covers(prune, request, facts.get(ledger, Arrival, request).time, reply=True) for prune in prunes)
    return None if pruned else "its reply was removed, and not by `served prune`."


def _file_problem(ledger: Ledger) -> str | None:
    result = ledger.value("PRAGMA integrity_check(1)")
    return None if result == "ok" else f"the database file is damaged: {result}"

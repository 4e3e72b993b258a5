"""Each distinct part once, the list of them that each request has, and the token counts of texts."""

import json
from collections.abc import Iterable

import msgspec

from served.ledger import bodies
from served.ledger.store import Ledger
from served.records import Part

_IN_LIST = "id IN (SELECT value FROM json_each(?))"


def known(ledger: Ledger, keys: list[bytes]) -> dict[bytes, int]:
    """The ids of the parts that are stored under these keys."""
    return bodies.ids_by_digest(ledger, "parts", "identity", keys)


def sizes(ledger: Ledger, ids: Iterable[int]) -> dict[bytes, int]:
    """Their tokens, by key."""
    sql = f"SELECT identity, json_extract(data, '$.tokens') FROM parts WHERE {_IN_LIST}"
    return dict(ledger.run(sql, json.dumps(list(ids))))


def add(ledger: Ledger, key: bytes, part: Part) -> int:
    return ledger.insert("parts", identity=key, data=msgspec.json.encode(part).decode())


def assign(ledger: Ledger, request: int, ids: list[int]) -> None:
    ledger.run("UPDATE readings SET parts = ? WHERE request = ?", bodies.pack(ids), request)


def ids_of(ledger: Ledger, request: int) -> list[int]:
    packed = ledger.value("SELECT parts FROM readings WHERE request = ?", request)
    return bodies.unpack(packed) if packed else []


def load(ledger: Ledger, ids: list[int]) -> list[Part]:
    rows = ledger.run(f"SELECT id, data FROM parts WHERE {_IN_LIST}", json.dumps(ids))
    parts = {number: msgspec.json.decode(data, type=Part) for number, data in rows}
    return [parts[number] for number in ids]


def of(ledger: Ledger, request: int) -> list[Part]:
    """Empty until the request has ended."""
    return load(ledger, ids_of(ledger, request))


def last_id(ledger: Ledger) -> int:
    return int(ledger.value("SELECT max(id) FROM parts") or 0)


def drop_unused(ledger: Ledger, through_id: int) -> None:
    """Of those that can no longer be found by their keys."""
    unused = set(ledger.column("SELECT id FROM parts WHERE id <= ?", through_id))
    for (packed,) in ledger.run("SELECT parts FROM readings WHERE parts IS NOT NULL"):
        unused.difference_update(bodies.unpack(packed))
    while batch := [unused.pop() for _ in range(min(2000, len(unused)))]:
        with ledger.transaction():
            ledger.db.executemany("DELETE FROM parts WHERE id = ?", zip(batch))


def token_count(ledger: Ledger, key: bytes) -> int | None:
    tokens: int | None = ledger.value("SELECT tokens FROM token_counts WHERE key = ?", key)
    return tokens


def save_token_counts(ledger: Ledger, counts: dict[bytes, int]) -> None:
    ledger.db.executemany("REPLACE INTO token_counts VALUES (?, ?)", counts.items())

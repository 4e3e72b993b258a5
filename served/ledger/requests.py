"""The derived tables of requests and their tags, and each request together with its facts."""

from collections.abc import Iterator
from typing import Any

import msgspec

from served.errors import DamagedRecordError
from served.ledger import facts
from served.ledger.store import Ledger
from served.records import Arrival, Ending, Kind, Miss, Record, Request

_NEXT_TAG_VALUE = "SELECT min(value) FROM tags WHERE value > ? AND key = ?"


_RECORDS = """
    SELECT requests.*, a.data, e.data, e.seq, reasoning_tokens FROM requests LEFT JOIN readings ON readings.request = id
    LEFT JOIN facts a ON a.type = 'arrival' AND a.subject = id LEFT JOIN facts e ON e.type = 'ending' AND e.subject = id
"""


def _request(row: Any) -> Request:
    *columns, opens, miss, root, marks = row[:12]
    columns += [bool(opens), root, msgspec.json.decode(miss, type=Miss) if miss else None]
    columns.append(tuple(marks.split()))
    return Request(*columns)


def _record(row: Any) -> Record:
    arrival, data, seq, reasoning_tokens = row[12:]
    if arrival is None:
        raise DamagedRecordError(f"arrival {row[0]} is missing from the ledger. Run `served verify`.")
    ending = facts.decode(Ending, row[0], data) if data else None
    if ending and ending.counts.reasoning_tokens is None:  # the engine does not count them, so the analysis has
        ending.counts.reasoning_tokens = reasoning_tokens
    return Record(_request(row), facts.decode(Arrival, row[0], arrival), ending, seq)


def add(ledger: Ledger, request: Request, tags: dict[str, str]) -> None:
    ledger.insert("requests", **msgspec.structs.asdict(request) | {"marks": ""})
    for key, value in tags.items():
        ledger.insert("tags", key=key, value=value, at=request.time, request=request.id)


def set_miss(ledger: Ledger, request: int, miss: Miss) -> None:
    ledger.run("UPDATE requests SET miss = ? WHERE id = ?", msgspec.json.encode(miss).decode(), request)


def set_marks(ledger: Ledger, request: int, marks: tuple[str, ...]) -> None:
    ledger.run("UPDATE requests SET marks = ? WHERE id = ?", " ".join(marks), request)


def retag(ledger: Ledger, records: list[Record], old: dict[str, str], new: dict[str, str]) -> None:
    """Changes the tags by which a run's requests can be selected, besides their own."""
    for request, arrival, *_ in records:
        for pair in old.items() - arrival.tags.items():
            ledger.run(
                "DELETE FROM tags WHERE (key, value, at, request) = (?, ?, ?, ?)", *pair, request.time, request.id
            )
        for pair in new.items() - arrival.tags.items():
            ledger.run("REPLACE INTO tags VALUES (?, ?, ?, ?)", *pair, request.time, request.id)


def exists(ledger: Ledger, request: int | None) -> bool:
    return bool(ledger.value("SELECT 1 FROM requests WHERE id = ?", request))


def _one(ledger: Ledger, sql: str, request: int) -> Any:
    if not (row := ledger.row(f"{sql} WHERE id = ?", request)):
        raise DamagedRecordError(f"request {request} is missing from the listings. Run `served verify`.")
    return row


def get(ledger: Ledger, request: int) -> Request:
    return _request(_one(ledger, "SELECT * FROM requests", request))


def record(ledger: Ledger, request: int) -> Record:
    return _record(_one(ledger, _RECORDS, request))


def records_of(ledger: Ledger, run: int) -> list[Record]:
    return [_record(row) for row in ledger.run(f"{_RECORDS} WHERE run = ? ORDER BY time, id", run).fetchall()]


def newest_first(ledger: Ledger, run: int) -> Iterator[Request]:
    return map(_request, ledger.run("SELECT * FROM requests WHERE run = ? ORDER BY time DESC, id DESC", run))


def relabel(ledger: Ledger, request: int, kind: Kind, *, opens: bool) -> None:
    ledger.run("UPDATE requests SET kind = ?, opens = ? WHERE id = ?", kind, opens, request)


def first_of(ledger: Ledger, run: int) -> Request:
    """The request that stands for the run: its first one, or the nearest thing that it has."""
    sql = "SELECT * FROM requests WHERE run = ? ORDER BY kind = 'side', opens DESC, id LIMIT 1"
    return _request(ledger.row(sql, run))


def first_among(records: list[Record]) -> Record:
    """As `first_of`, for a run's records."""
    return min(records, key=lambda each: (each.request.kind == "side", not each.request.opens, each.request.id))


def firsts_of(ledger: Ledger, client: str, profile: str, model: str, limit: int, before: int | None) -> list[Record]:
    """Of one series, the newest first."""
    sql = """
        SELECT id FROM requests INDEXED BY requests_opening_by_series
        CROSS JOIN facts ON type = 'arrival' AND subject = id
        WHERE opens AND client = ? AND model = ? AND id < ? AND coalesce(json_extract(data, '$.tags.profile'), '') = ?
        ORDER BY id DESC LIMIT ?
    """
    return [record(ledger, number) for number in ledger.column(sql, client, model, before or 2**62, profile, limit)]


def values_of(ledger: Ledger, key: str, limit: int) -> list[str]:
    """The models, the clients or a tag's values, found by stepping through an index."""
    is_field, values = key in ("model", "client"), [""]
    sql = f"SELECT min({key}) FROM requests WHERE {key} > ?" if is_field else _NEXT_TAG_VALUE
    while len(values) <= limit and (value := ledger.value(sql, values[-1], *(() if is_field else (key,)))):
        values.append(value)
    return values[1:]


def times_of_tag(ledger: Ledger, key: str, value: str) -> tuple[float, float] | None:
    """Of the first and the last request that have it."""
    first, last = (
        ledger.value(f"SELECT {end}(at) FROM tags WHERE key = ? AND value = ?", key, value) for end in ("min", "max")
    )
    return None if first is None else (first, last)


def has_child(ledger: Ledger, request: int) -> bool:
    return bool(ledger.value("SELECT 1 FROM requests WHERE parent = ?", request))


def has_tag(ledger: Ledger, key: str, value: str | None) -> bool:
    return bool(ledger.value("SELECT 1 FROM tags WHERE key = ? AND value = ?", key, value))


def count(ledger: Ledger) -> int:
    return int(ledger.value("SELECT count(*) FROM requests"))


def last_id(ledger: Ledger) -> int:
    return int(ledger.value("SELECT max(id) FROM requests") or 0)

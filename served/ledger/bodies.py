"""Stores bodies byte for byte, and each distinct piece of them once.

An agent sends its whole conversation with every turn. Cutting at places that depend on the content alone makes the
pieces of one turn recur in the next, and those of one run's preamble in the next run's.
"""

import hashlib
import itertools
import json
import re
from collections.abc import Iterator

import zstandard

from served.errors import DamagedRecordError
from served.ledger.store import Ledger

_MIN_PIECE_BYTES = 768
# Two patterns, since one that starts with a literal is searched ten times faster than their union.
_CUTS = (re.compile(rb'"(?:role|type|name|tools|system)"'), re.compile(rb"\\n[#<]"))


def pack(ids: list[int]) -> bytes:
    """Ids mostly follow one another, so their differences compress to almost nothing."""
    return zstandard.compress(json.dumps([b - a for a, b in itertools.pairwise([0, *ids])]).encode())


def unpack(packed: bytes) -> list[int]:
    return list(itertools.accumulate(json.loads(zstandard.decompress(packed))))


def _pieces(body: bytes) -> Iterator[bytes]:
    start, smallest = 0, max(_MIN_PIECE_BYTES, len(body) >> 13)
    upcoming = [0] * len(_CUTS)
    while start < len(body):
        for index, pattern in enumerate(_CUTS):
            if upcoming[index] < start + smallest:
                match = pattern.search(body, start + smallest)
                upcoming[index] = match.start() if match else len(body)
        yield body[start : (start := min(upcoming))]


def ids_by_digest(ledger: Ledger, table: str, column: str, digests: list[bytes]) -> dict[bytes, int]:
    found: dict[bytes, int] = {}
    for start in range(0, len(digests), 500):
        batch = digests[start : start + 500]
        found.update(
            ledger.run(f"SELECT {column}, id FROM {table} WHERE {column} IN ({'?,' * len(batch)} NULL)", *batch)
        )
    return found


def store(ledger: Ledger, request: int, body: bytes) -> None:
    pieces = list(_pieces(body))
    digests = [hashlib.sha256(piece).digest()[:16] for piece in pieces]
    ids = ids_by_digest(ledger, "pieces", "digest", digests)
    for digest, piece in zip(digests, pieces, strict=True):
        if digest not in ids:
            ids[digest] = ledger.insert("pieces", digest=digest, data=zstandard.compress(piece))
    ledger.insert("bodies", request=request, pieces=pack([ids[digest] for digest in digests]))


def load(ledger: Ledger, request: int, known: dict[int, bytes] | None = None) -> bytes | None:
    """None if the request had no body, or it was pruned. `known` keeps the pieces for a next body."""
    if (packed := ledger.value("SELECT pieces FROM bodies WHERE request = ?", request)) is None:
        return None
    try:
        ids = unpack(packed)
        sql = "SELECT id, data FROM pieces WHERE id IN (SELECT value FROM json_each(?))"
        known, unzip = {} if known is None else known, zstandard.ZstdDecompressor().decompress
        known |= {piece: unzip(data) for piece, data in ledger.run(sql, json.dumps([*set(ids) - known.keys()]))}
        return b"".join(map(known.__getitem__, ids))
    except (zstandard.ZstdError, KeyError, ValueError, TypeError, MemoryError):
        raise DamagedRecordError(f"the body of request {request} is damaged. Run `served verify`.") from None

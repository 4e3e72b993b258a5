"""What was read from each request's text. It is stored, so that pruning the text loses none of it."""

import msgspec

from served.ledger.store import Ledger
from served.prompt.client import Identity
from served.runs.fingerprint import RequestFingerprint


def save(ledger: Ledger, request: int, fingerprint: RequestFingerprint) -> None:
    sql = "INSERT INTO readings (request, data) VALUES (?, ?) ON CONFLICT DO UPDATE SET data = excluded.data"
    ledger.run(sql, request, msgspec.json.encode(fingerprint).decode())


def find(ledger: Ledger, request: int) -> RequestFingerprint | None:
    data = ledger.value("SELECT data FROM readings WHERE request = ?", request)
    return msgspec.json.decode(data, type=RequestFingerprint) if data else None


def get(ledger: Ledger, request: int) -> RequestFingerprint:
    """Every listed request has one, unless the ledger was edited."""
    return find(ledger, request) or RequestFingerprint(identity=Identity("unknown"))

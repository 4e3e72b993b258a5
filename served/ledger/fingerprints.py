"""What was read from each request's text. It is stored, so that pruning the text loses none of it."""

import msgspec

from served.ledger.store import Ledger
from served.prompt.client import Identity
from served.records import Json


class RequestFingerprint(msgspec.Struct, kw_only=True, frozen=True, omit_defaults=True):
    identity: Identity
    thread: str | None = None  # a digest of all its messages; None if it has none
    ancestors: tuple[str, ...] = ()  # the threads that it continues, nearest first
    last_call: str | None = None
    system: str | None = None
    task: str | None = None  # its own, or the one that a compaction quotes
    tools: str | None = None  # a digest of their names, which tells one kind of sub-agent from another
    has_replies: bool = False
    asked: tuple[str, ...] = ()  # digests of what the user said last: all of it, and its first paragraph
    asked_before: tuple[str, ...] = ()  # the same for what the user said before that
    last_line: str | None = None  # a digest of the last line that the user said
    delegates: tuple[str, ...] = ()  # digests of the last line of each text in its reply's calls
    # For a client that is not known, digests of pieces of a prompt that has no tool calls yet.
    tool_marks: tuple[str, ...] = ()
    system_marks: tuple[str, ...] = ()
    user_marks: tuple[str, ...] = ()
    settings: Json | None = None  # None where they are not known


def save(ledger: Ledger, request: int, fingerprint: RequestFingerprint) -> None:
    sql = "INSERT INTO readings (request, data) VALUES (?, ?) ON CONFLICT DO UPDATE SET data = excluded.data"
    ledger.run(sql, request, msgspec.json.encode(fingerprint).decode())


def find(ledger: Ledger, request: int) -> RequestFingerprint | None:
    data = ledger.value("SELECT data FROM readings WHERE request = ?", request)
    return msgspec.json.decode(data, type=RequestFingerprint) if data else None


def get(ledger: Ledger, request: int) -> RequestFingerprint:
    """Every listed request has one, unless the ledger was edited."""
    return find(ledger, request) or RequestFingerprint(identity=Identity("unknown"))

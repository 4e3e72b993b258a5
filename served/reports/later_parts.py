"""What reached a run after its first request."""

from msgspec import Struct

from served.ledger import parts
from served.ledger.store import Ledger
from served.prompt.diff import key_of
from served.records import MAIN_KINDS, Record


class LaterPart(Struct):
    request: int
    kind: str
    name: str
    origin: str
    tokens: int


def later_parts(ledger: Ledger, records: list[Record], first: int) -> list[LaterPart]:
    """The files, skills and tools that came or changed after the first request. A sub-agent's tools are its own."""
    seen_ids = set(parts.ids_of(ledger, first))
    known, later = {(key_of(part), part.stable_digest) for part in parts.of(ledger, first)}, []
    for request in (record.request for record in records):
        kinds = ("instructions", "skill", *(("tool", "mcp") if request.kind in MAIN_KINDS else ()))
        new_ids = [number for number in parts.ids_of(ledger, request.id) if number not in seen_ids]
        seen_ids.update(new_ids if request.kind in MAIN_KINDS else ())
        for part in parts.load(ledger, new_ids):
            if part.kind in kinds and (key_of(part), part.stable_digest) not in known:
                known.add((key_of(part), part.stable_digest))
                later.append(LaterPart(request.id, part.kind, part.name, part.origin, part.tokens))
    return later

"""Counts a request's parts. Only text that the ledger has not seen before is tokenized."""

import hashlib
from dataclasses import dataclass, field

import msgspec

from served.engine.tokenizer import estimate_tokens, open_tokenizer
from served.ledger import bodies
from served.ledger.store import Ledger
from served.prompt.client import Identity
from served.prompt.parts import is_preamble, to_part
from served.prompt.sections import Section
from served.records import Condition, Part


@dataclass
class Counted:
    """Worked out before the write transaction starts, so that tokenizing never holds up the recorder."""

    identities: list[bytes] = field(default_factory=list)
    known: dict[bytes, int] = field(default_factory=dict)
    new: dict[bytes, Part] = field(default_factory=dict)
    counts: dict[bytes, int] = field(default_factory=dict)

    def store(self, ledger: Ledger, request: int) -> None:
        ledger.db.executemany("REPLACE INTO token_counts VALUES (?, ?)", self.counts.items())
        ids = self.known | bodies.ids_by_digest(ledger, "parts", "identity", list(self.new))
        for identity, part in self.new.items():
            if identity not in ids:
                ids[identity] = ledger.insert("parts", identity=identity, data=msgspec.json.encode(part).decode())
        packed = bodies.pack([ids[identity] for identity in self.identities])
        ledger.run("UPDATE readings SET parts = ? WHERE request = ?", packed, request)


def _key(*fields: object) -> bytes:
    return hashlib.sha256(msgspec.msgpack.encode(fields)).digest()[:16]


def count_parts(
    ledger: Ledger, sections: list[Section], identity: Identity, condition: Condition, prompt_tokens: int | None
) -> Counted:
    def identity_of(section: Section, vocabulary: str | None) -> bytes:
        placed = is_preamble(section.kind) and (section.path or "/" in section.text) and section.kind != "tool"
        return _key(vocabulary, section, (identity.directory, identity.project) if placed else None)

    counted = Counted([identity_of(section, condition.vocabulary_sha256) for section in sections])
    counted.known = bodies.ids_by_digest(ledger, "parts", "identity", counted.identities)
    sql = "SELECT identity, json_extract(data, '$.tokens') FROM parts WHERE id IN (SELECT value FROM json_each(?))"
    sizes = dict(ledger.run(sql, msgspec.json.encode(list(counted.known.values())).decode()))
    exact = condition.vocabulary_sha256 is not None
    for index, section in enumerate(sections):
        if counted.identities[index] not in sizes:
            tokens = _tokens(ledger, counted, condition, section.text) if section.shown else 0
            if tokens is None:
                exact, counted.identities[index] = False, identity_of(section, None)
            size = estimate_tokens(section.text) if tokens is None else tokens
            counted.new[counted.identities[index]] = to_part(section, identity, size, estimated=tokens is None)
            sizes[counted.identities[index]] = size
    if prompt_tokens is not None:
        name = "template and media" if any(section.kind == "media" for section in sections) else "template"
        rest = prompt_tokens - sum(sizes[key] for key in counted.identities)
        counted.identities.append(_key(name, rest, exact))
        counted.new[counted.identities[-1]] = Part("template", name, rest, "", estimated=not exact)
    return counted


def _tokens(ledger: Ledger, counted: Counted, condition: Condition, text: str) -> int | None:
    if condition.vocabulary_sha256 is None:
        return None
    key = _key(condition.vocabulary_sha256, text)
    if (tokens := ledger.value("SELECT tokens FROM token_counts WHERE key = ?", key)) is not None:
        return int(tokens)
    if condition.tokenizer_path is None or not (
        tokenizer := open_tokenizer(condition.tokenizer_path, condition.vocabulary_sha256)
    ):
        return None
    counted.counts[key] = tokenizer.count(text)
    return counted.counts[key]


def drop_unused_parts(ledger: Ledger) -> None:
    unused = set(ledger.column("SELECT id FROM parts"))
    for (packed,) in ledger.run("SELECT parts FROM readings WHERE parts IS NOT NULL"):
        unused.difference_update(bodies.unpack(packed))
    with ledger.transaction():
        ledger.db.executemany("DELETE FROM parts WHERE id = ?", zip(unused))

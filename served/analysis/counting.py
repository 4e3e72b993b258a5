"""Counts a request's parts. Only text that the ledger has not seen before is tokenized."""

import hashlib
from dataclasses import dataclass, field

import msgspec

from served.ledger import parts, replies
from served.ledger.store import Ledger
from served.prompt.client import Identity
from served.prompt.parts import is_compared, to_part
from served.prompt.sections import Section
from served.records import Condition, Part, ReplyText
from served.weights.tokenizer import estimate_tokens, open_tokenizer


@dataclass
class Counted:
    """Worked out before the write transaction starts, so that tokenizing never holds up the recorder."""

    keys: list[bytes] = field(default_factory=list)
    known: dict[bytes, int] = field(default_factory=dict)
    new: dict[bytes, Part] = field(default_factory=dict)
    counts: dict[bytes, int] = field(default_factory=dict)
    reasoning_tokens: int | None = None

    def store(self, ledger: Ledger, request: int) -> None:
        if self.reasoning_tokens is not None:
            replies.set_reasoning_tokens(ledger, request, self.reasoning_tokens)
        parts.save_token_counts(ledger, self.counts)
        ids = self.known | parts.known(ledger, list(self.new))
        ids |= {key: parts.add(ledger, key, part) for key, part in self.new.items() if key not in ids}
        parts.assign(ledger, request, [ids[key] for key in self.keys])


def _key(*fields: object) -> bytes:
    return hashlib.sha256(msgspec.msgpack.encode(fields)).digest()[:16]


def count_parts(
    ledger: Ledger,
    sections: list[Section],
    identity: Identity,
    condition: Condition,
    prompt_tokens: int | None,
    generation: int,
) -> Counted:
    def key_of(section: Section, vocabulary: str | None) -> bytes:
        placed = is_compared(section.kind) and (section.path or "/" in section.text) and section.kind != "tool"
        return _key(generation, vocabulary, section, (identity.directory, identity.project) if placed else None)

    counted = Counted([key_of(section, condition.vocabulary_sha256) for section in sections])
    counted.known = parts.known(ledger, counted.keys)
    sizes = parts.sizes(ledger, counted.known.values())
    exact = condition.vocabulary_sha256 is not None
    for index, section in enumerate(sections):
        if counted.keys[index] not in sizes:
            tokens = _tokens(ledger, counted, condition, section.text) if section.shown else 0
            if tokens is None:
                exact, counted.keys[index] = False, key_of(section, None)
            size = estimate_tokens(section.text) if tokens is None else tokens
            counted.new[counted.keys[index]] = to_part(section, identity, size, estimated=tokens is None)
            sizes[counted.keys[index]] = size
    if prompt_tokens is not None:
        name = "template and media" if any(section.kind == "media" for section in sections) else "template"
        rest = prompt_tokens - sum(sizes[key] for key in counted.keys)
        counted.keys.append(_key(generation, name, rest, exact))
        counted.new[counted.keys[-1]] = Part("template", name, rest, "", estimated=not exact)
    return counted


def _tokens(ledger: Ledger, counted: Counted, condition: Condition, text: str) -> int | None:
    if condition.vocabulary_sha256 is None:
        return None
    key = _key(condition.vocabulary_sha256, text)
    if (tokens := parts.token_count(ledger, key)) is not None:
        return tokens
    if condition.tokenizer_path is None or not (
        tokenizer := open_tokenizer(condition.tokenizer_path, condition.vocabulary_sha256)
    ):
        return None
    counted.counts[key] = tokenizer.count(text)
    return counted.counts[key]


def count_reasoning(said: ReplyText | None, output_tokens: int | None, condition: Condition) -> int | None:
    """The engine counts only the whole output. Tokenizing the text again can be off by a few tokens."""
    if said is None or output_tokens is None:
        return None
    if not said.reasoning or not (said.text or said.tool_calls):
        # A hosted model may think without showing it.
        return output_tokens if said.reasoning else None if condition.upstream else 0
    path, vocabulary = condition.tokenizer_path, condition.vocabulary_sha256
    tokenizer = open_tokenizer(path, vocabulary) if path and vocabulary else None
    return min(output_tokens, tokenizer.count(said.reasoning)) if tokenizer else None

"""The difference between two requests, part by part."""

import json

from msgspec import Struct

from served.analysis.parsing import sections_of
from served.errors import ServedError
from served.ledger import parts
from served.ledger.store import Ledger
from served.prompt.diff import changes_between, items_of, key_of, text_diff


class PartChange(Struct):
    change: str
    kind: str
    name: str
    tokens: int
    diff: list[str] | None  # None where the text has been pruned


class Diff(Struct):
    old: int
    new: int
    old_tokens: int
    new_tokens: int
    changes: list[PartChange]


def diff(ledger: Ledger, old: int, new: int) -> Diff:
    sides = {number: parts.of(ledger, number) for number in (old, new)}
    for number, found in sides.items():
        if not found:
            raise ServedError(f"request {number} has no parts: it is in flight, was imported, or had no prompt.")
    before, after, changes = _texts(ledger, old), _texts(ledger, new), []
    for change in changes_between(*(items_of(p for p in sides[n] if p.kind != "template") for n in (old, new))):
        key = change.kind, change.key
        lines = None if before is None or after is None else text_diff(before.get(key, ""), after.get(key, ""))
        changes.append(PartChange(change.change, change.kind, change.name, change.tokens, lines))
    old_tokens, new_tokens = (sum(part.tokens for part in sides[number]) for number in (old, new))
    return Diff(old, new, old_tokens, new_tokens, changes)


def _texts(ledger: Ledger, request: int) -> dict[tuple[str, str], str] | None:
    if (sections := sections_of(ledger, request)) is None:
        return None
    texts: dict[tuple[str, str], str] = {}
    for part, section in zip(parts.of(ledger, request), sections, strict=False):
        is_schema = section.kind == "tool" and section.text.startswith("{")
        text = json.dumps(json.loads(section.text), indent=1, ensure_ascii=False) if is_schema else section.text
        texts[key_of(part)] = texts.get(key_of(part), "") + text
    return texts

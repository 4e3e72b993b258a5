"""What was added, removed and changed between two prompts."""

import difflib
from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple

from msgspec import Struct

from served.prompt.parts import digest
from served.records import Part

MAX_DIFF_LINES = 4000  # comparing lines takes quadratic time at worst


class Item(NamedTuple):
    """The parts of one kind and key, taken together."""

    kind: str
    key: str
    name: str
    tokens: int
    digest: str
    server: str | None
    origin: str


Items = dict[tuple[str, str], Item]


class Change(Struct, frozen=True):
    change: Literal["added", "removed", "changed"]
    kind: str
    key: str
    name: str
    tokens: int  # the difference
    digest: str
    server: str | None
    origin: str


def key_of(part: Part) -> tuple[str, str]:
    return part.kind, part.key or part.name


def items_of(parts: Iterable[Part]) -> Items:
    grouped: defaultdict[tuple[str, str], list[Part]] = defaultdict(list)
    for part in parts:
        grouped[key_of(part)].append(part)
    return {
        key: Item(
            *key,
            same[0].name,
            sum(part.tokens for part in same),
            digest(*(part.stable_digest or part.digest for part in same)),
            same[0].server,
            same[0].origin,
        )
        for key, same in grouped.items()
    }


def changes_between(old: Items, new: Items) -> list[Change]:
    """A part whose text is the same has not changed, even where a new tokenizer or directory changed its count."""
    changes = []
    for key in new | old:
        before, after = old.get(key), new.get(key)
        if before and after and before.digest == after.digest:
            continue
        item = after or old[key]
        tokens = (after.tokens if after else 0) - (before.tokens if before else 0)
        how: Literal["added", "removed", "changed"] = "changed" if before and after else "added" if after else "removed"
        changes.append(Change(how, item.kind, item.key, item.name, tokens, item.digest, item.server, item.origin))
    return changes


def text_diff(old: str, new: str) -> list[str]:
    before, after = old.splitlines(), new.splitlines()
    if before and after and max(len(before), len(after)) > MAX_DIFF_LINES:
        return [f"(over {MAX_DIFF_LINES:,} lines: compare the output of `served show --body`)"]
    return list(difflib.unified_diff(before, after, lineterm="", n=2))[2:]

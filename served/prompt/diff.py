"""What was added, removed and changed between two prompts."""

import difflib
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple

from msgspec import Struct

from served.prompt.parts import digest
from served.records import Part

MAX_COMPARED_LINES = 1000  # past this both texts are shown whole, since matching lines is worse than quadratic
_CONTEXT = 2
_WORD, _PHRASE_WORDS = re.compile(r"\w+|\S"), 4


class Item(NamedTuple):
    """The parts of one kind and key, taken together."""

    kind: str
    key: str
    name: str
    tokens: int
    digest: str
    server: str | None
    estimated: bool


Items = dict[tuple[str, str], Item]


class Change(Struct, frozen=True):
    change: Literal["added", "removed", "changed"]
    kind: str
    key: str
    name: str
    tokens: int  # the difference
    digest: str
    server: str | None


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
            any(part.estimated for part in same),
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
        changes.append(Change(how, item.kind, item.key, item.name, tokens, item.digest, item.server))
    return changes


def new_share(text: str, other: str) -> float:
    """The share of a text's characters that lie in no phrase which the other has too. Moved text is not new."""
    words, others = _WORD.findall(text), _WORD.findall(other)
    known = set(zip(*(others[n:] for n in range(_PHRASE_WORDS)), strict=False))
    new, covered_until = 0, 0
    for index, word in enumerate(words):
        if tuple(words[index : index + _PHRASE_WORDS]) in known:
            covered_until = index + _PHRASE_WORDS
        new += len(word) * (index >= covered_until)
    return new / max(1, sum(map(len, words)))


def text_diff(old: str, new: str) -> list[str]:
    before, after = (
        text.replace("\r", "\N{SYMBOL FOR CARRIAGE RETURN}").split("\n") if text else [] for text in (old, new)
    )
    if all(side[-1:] in ([], [""]) for side in (before, after)):
        before, after = before[:-1], after[:-1]
    for _ in range(2):  # drops the lines that they start with in common, then those that they end with
        shared = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(before, after, strict=False)))
        before, after = before[max(0, shared - _CONTEXT) :][::-1], after[max(0, shared - _CONTEXT) :][::-1]
    if min(len(before), len(after)) > MAX_COMPARED_LINES:
        return [*(f"-{line}" for line in before), *(f"+{line}" for line in after)]
    lines = list(difflib.unified_diff(before, after, lineterm="", n=_CONTEXT))[3:]
    return ["..." if line.startswith("@@") else line for line in lines]

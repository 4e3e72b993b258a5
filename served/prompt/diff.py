"""What was added, removed and changed between two prompts."""

import difflib
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from served.prompt import sentences
from served.prompt.parts import digest
from served.prompt.sentences import Sentence
from served.records import Part

MAX_COMPARED_LINES = 1000  # past this both texts are shown whole, since matching lines is worse than quadratic
_CONTEXT = 2


class Item(NamedTuple):
    """The parts of one kind and key, taken together."""

    kind: str
    key: str
    name: str
    tokens: int
    digest: str
    server: str | None
    origin: str
    sentences: tuple[Sentence, ...]

    def only(self, kept: Iterable[Sentence]) -> "Item":
        kept = tuple(kept)
        return self._replace(tokens=size(kept), digest=str(hash(tuple(each.hash for each in kept))), sentences=kept)


Items = dict[tuple[str, str], Item]


class Change(Struct, frozen=True):
    change: Literal["added", "removed", "changed"]
    kind: str
    key: str
    name: str
    tokens: int  # the difference in size
    server: str | None
    added: int  # the tokens that are new, and not just moved
    removed: int
    mark: int  # the hash of the longest sentence that came, or else went
    line: int  # of the first

    @property
    def is_named(self) -> bool:
        """A file, a skill or an MCP server has come or gone, which matters at any size."""
        return self.change != "changed" and (self.kind in ("instructions", "skill") or self.server is not None)


def key_of(part: Part) -> tuple[str, str]:
    return part.kind, part.key or part.name


def size(text: Iterable[Sentence]) -> int:
    return round(sum(each.tokens for each in text))


def lacking(text: Sequence[Sentence], other: Iterable[Sentence]) -> list[Sentence]:
    """The sentences of a text that the other lacks, or has less often."""
    left, found = Counter(each.hash for each in other), []
    for each in text:
        left[each.hash] -= 1
        if left[each.hash] < 0:
            found.append(each)
    return found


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
            tuple(each for part in same for each in sentences.unpack(part.sentences, part.tokens)),
        )
        for key, same in grouped.items()
    }


def changes_between(old: Items, new: Items) -> list[Change]:
    """A part whose text is the same has not changed, even where a new tokenizer or directory changed its count."""
    changes, both = [], {item.server for item in old.values()} & {item.server for item in new.values()}
    for key in new | old:
        before, after = old.get(key), new.get(key)
        if before and after and before.digest == after.digest:
            continue
        item, was, now = after or old[key], before.sentences if before else (), after.sentences if after else ()
        come, gone = lacking(now, was), lacking(was, now)
        changes.append(
            Change(
                "changed" if before and after else "added" if after else "removed",
                *item[:3],
                (after.tokens if after else 0) - (before.tokens if before else 0),
                None if item.server in both else item.server,  # a server that stays may gain and lose tools
                size(come),
                size(gone),
                max(come or gone, key=lambda each: each.tokens).hash if come or gone else 0,
                (come or gone)[0].line if come or gone else 1,
            )
        )
    return changes


def tokens_changed(changes: Iterable[Change]) -> int:
    """The larger of all that came and all that went, so that neither can hide the other."""
    return max(map(sum, zip((0, 0), *((change.added, change.removed) for change in changes), strict=True)))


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

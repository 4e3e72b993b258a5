"""When a preamble has moved too far from its reference.

The signal is nearly deterministic, so the reference is pinned. A rolling average would absorb a leak, and miss creep.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from served.ledger.references import SHARED, Scope
from served.prompt.diff import Change, Item, Items, changes_between, items_of, new_share
from served.prompt.parts import digest, is_steady
from served.records import Part

TextOf = Callable[[Item], str | None]


def held(parts: Iterable[Part], scope: Scope) -> Items:
    """The parts that are held to one reference."""
    return items_of(part for part in parts if is_steady(part.kind) and (part.origin == "project") == (scope != SHARED))


def size(items: Items) -> int:
    return sum(item.tokens for item in items.values())


def _servers(items: Items) -> set[str]:
    return {item.server for item in items.values() if item.server}


def names_differ(old: Items, new: Items) -> bool:
    """Whether something came or went that matters at any size."""
    return _servers(old) != _servers(new) or any(
        kind in ("instructions", "skill") for kind, _ in old.keys() ^ new.keys()
    )


class Moved(NamedTuple):
    added: int
    removed: int


def tokens_moved(old: Item | None, new: Item | None, text_of: TextOf) -> Moved:
    """Where a text has been pruned, only the sizes can be compared."""
    if not old or not new:
        return Moved(new.tokens if new else 0, old.tokens if old else 0)
    if old.digest == new.digest:
        return Moved(0, 0)
    if (before := text_of(old)) is None or (after := text_of(new)) is None:
        return Moved(max(0, new.tokens - old.tokens), max(0, old.tokens - new.tokens))
    # Text that is only repeated shows in the size. An estimate and a count cannot be subtracted, so that is scaled.
    growth = new.tokens - (
        old.tokens if old.estimated == new.estimated else new.tokens * len(before) // max(1, len(after))
    )
    added, removed = round(new.tokens * new_share(after, before)), round(old.tokens * new_share(before, after))
    return Moved(max(added, growth), max(removed, -growth))


def tokens_changed(old: Items, new: Items, text_of: TextOf) -> int:
    """The larger of all that came and all that went, so that neither can hide the other."""
    moves = [tokens_moved(old.get(key), new.get(key), text_of) for key in old | new]
    return max(sum(move.added for move in moves), sum(move.removed for move in moves))


def is_jump(old: Items, new: Items, jump_tokens: int, text_of: TextOf) -> bool:
    return names_differ(old, new) or tokens_changed(old, new, text_of) >= jump_tokens


def still_jumps(reference: Items, then: Items, now: Items, jump_tokens: int, text_of: TextOf) -> bool:
    """Whether the parts that raised an alarm are still away from the reference."""
    keys = {(change.kind, change.key) for change in changes_between(reference, then)}
    only_those = {key: item for key, item in reference.items() if key not in keys}
    return is_jump(reference, only_those | {key: now[key] for key in keys & now.keys()}, jump_tokens, text_of)


def with_names_of(own: Items, sibling: Items) -> Items:
    """A new series' first preamble as it would be with the files, skills and servers that another model's runs have.

    Sizes and base prompts cannot be compared between models, and names can.
    """

    def lone(item: Item, other: Items) -> bool:
        if item.server:
            return item.server not in _servers(other)
        return item.kind in ("instructions", "skill") and (item.kind, item.key) not in other

    kept = {key: item for key, item in own.items() if not lone(item, sibling)}
    return kept | {key: item for key, item in sibling.items() if lone(item, own)}


def cause_of(changes: list[Change]) -> str:
    """The same for one edit on every model that it reaches. A client may cut a skill's text to fit the model."""
    named = [change for change in changes if change.kind in ("instructions", "skill") or change.server]
    return digest(
        *sorted(f"{c.change} {c.kind} {c.key} {'' if c.kind == 'skill' else c.digest}" for c in named or changes)
    )

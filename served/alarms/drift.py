"""When a preamble has moved too far from its reference.

The signal is nearly deterministic, so the reference is pinned. A rolling average would absorb a leak, and miss creep.
"""

from collections import Counter
from collections.abc import Iterable

from served.ledger.references import SHARED, Scope
from served.prompt.diff import Change, Item, Items, changes_between, items_of
from served.prompt.parts import digest, is_steady
from served.records import Part

MANY_SKILLS = 5


def held(parts: Iterable[Part], scope: Scope) -> Items:
    """The parts that are held to one reference."""
    return items_of(part for part in parts if is_steady(part.kind) and (part.origin == "project") == (scope != SHARED))


def size(items: Items) -> int:
    return sum(item.tokens for item in items.values())


def _servers(items: Items) -> set[str]:
    return {item.server for item in items.values() if item.server}


def names_differ(old: Items, new: Items) -> bool:
    """Whether something came or went that matters at any size."""
    kinds = Counter(kind for kind, _ in old.keys() ^ new.keys())
    return _servers(old) != _servers(new) or kinds["instructions"] > 0 or kinds["skill"] >= MANY_SKILLS


def is_jump(old: Items, new: Items, jump_tokens: int) -> bool:
    by_kind: Counter[str] = Counter()
    for change in changes_between(old, new):
        by_kind[change.kind] += change.tokens
    # By kind as well, so that a smaller base prompt cannot hide a larger instruction file.
    return names_differ(old, new) or any(abs(n) >= jump_tokens for n in (by_kind.total(), *by_kind.values()))


def still_jumps(reference: Items, then: Items, now: Items, jump_tokens: int) -> bool:
    """Whether the parts that raised an alarm are still away from the reference."""
    keys = {(change.kind, change.key) for change in changes_between(reference, then)}
    only_those = {key: item for key, item in reference.items() if key not in keys}
    return is_jump(reference, only_those | {key: now[key] for key in keys & now.keys()}, jump_tokens)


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

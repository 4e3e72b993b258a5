"""Divides a first request into what belongs to its task and what is held to the reference.

Where a client's prompt does not say which is which, the places in which tasks differ are learned from three of them.
"""

import difflib
import functools
import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from served.prompt.diff import Change, Item, Items, size
from served.prompt.sentences import Sentence
from served.prompt.split import EARLIER_USER_MESSAGE

NAMELESS = ("base", "reminder", "example", "task")
# By item, the stretches of the reference's sentences that are the task's. A bare kind stands for all items of it.
Places = dict[str, list[tuple[int, int]]]
_SAID_TOKENS, _ELSEWHERE_TOKENS = 4, 32  # less than this in a place is a name or a number, and no task
_MACHINE_TOKENS = 400
_COINCIDENCE_TOKENS = 16  # two tasks may have this much in common between two differences


class Edit(NamedTuple):
    start: int  # among the reference's sentences
    end: int
    new_start: int
    new_end: int


class Divided(NamedTuple):
    reference: Items  # without its own task
    held: Items
    own: Items


def is_said(item: Item | Change) -> bool:
    """Whether the user may have written it."""
    return item.kind == "task" or item.name == EARLIER_USER_MESSAGE


def _label(item: Item) -> str:
    return f"{item.kind} {item.key}"


def _prose(item: Item | None) -> list[Sentence]:
    """Listings of files are always the task's."""
    return [each for each in item.sentences if not each.is_listed] if item else []


@functools.lru_cache(maxsize=32)
def _differences(a: tuple[int, ...], b: tuple[int, ...]) -> list[Edit]:
    opcodes = [] if a == b else difflib.SequenceMatcher(None, a, b, autojunk=len(a) * len(b) > 1e6).get_opcodes()
    return [Edit(*indexes) for how, *indexes in opcodes if how != "equal"]


def _edits(old: Sequence[Sentence], new: Sequence[Sentence]) -> list[Edit]:
    found = list[Edit]()
    for edit in _differences(tuple(each.hash for each in old), tuple(each.hash for each in new)):
        last = found[-1] if found else edit
        both_replace = last.end > last.start and edit.end > edit.start
        if found and both_replace and size(old[last.end : edit.start]) < _COINCIDENCE_TOKENS:
            edit = edit._replace(start=last.start, new_start=found.pop().new_start)
        found.append(edit)
    return found


def _least_tokens(item: Item) -> int:
    return _SAID_TOKENS if is_said(item) else _ELSEWHERE_TOKENS


def presumed(reference: Items, prompt: Items, *, generously: bool) -> Places:
    """Before three tasks are known: where the largest piece of what the user said was replaced.

    `generously`, it is wherever text was replaced. Text that was only added or removed is never a task.
    """
    found = []
    for key, item in reference.items():
        old, new = (_prose(item), _prose(prompt.get(key))) if item.kind in NAMELESS else ([], [])
        for start, end, new_start, new_end in _edits(old, new):
            sizes = [size(each for each in text if each.is_phrase) for text in (old[start:end], new[new_start:new_end])]
            if end > start and new_end > new_start and (max if is_said(item) else min)(sizes) >= _least_tokens(item):
                found.append((is_said(item), sum(sizes), _label(item), (start, end)))
    places: Places = {}
    for said, _, label, span in found if generously else [each for each in sorted(found)[-1:] if each[0]]:
        earlier = places.setdefault(label, [])
        earlier.append((earlier.pop()[0], span[1]) if said and earlier else span)
    return places


def learned(reference: Items, samples: list[Items]) -> Places:
    """The places in which at least two of these tasks have something that no other has."""
    places: Places = {}
    prompts = (reference, *samples)
    for kind in ("instructions", "skill", "tool", "mcp"):
        names = [{key for key, item in each.items() if item.kind == kind and not _is_own(item, {})} for each in prompts]
        uses = Counter(itertools.chain(*names))
        if sum(any(uses[key] == 1 for key in each) for each in names) > 1:
            places[kind] = []
    for key, item in {key: item for each in prompts for key, item in each.items() if item.kind in NAMELESS}.items():
        old, *others = texts = [_prose(each.get(key)) for each in prompts]
        edits = [_edits(old, other) for other in others]
        owners = Counter(value for text in texts for value in {each.hash for each in text})
        # Even positions are the gaps between the reference's sentences.
        votes = Counter(at for each in edits for e in each for at in range(2 * e.start, 2 * e.end + 1))
        agreed = enumerate(sorted(at for at, count in votes.items() if count > 1))
        for _, run in itertools.groupby(agreed, lambda pair: pair[1] - pair[0]):
            positions = [at for _, at in run]
            start, end = positions[0] // 2, (positions[-1] + 1) // 2
            values = [old[start:end]] + [
                [s for e in each if e.start <= end and e.end >= start for s in other[e.new_start : e.new_end]]
                for each, other in zip(edits, others, strict=True)
            ]
            own = [size(each for each in value if owners[each.hash] == 1) for value in values]
            if sum(tokens >= _least_tokens(item) for tokens in own) > 1:
                places.setdefault(_label(item), []).append((start, end))
    return places


def _is_own(item: Item, places: Places) -> bool:
    is_personal = item.kind == "instructions" and item.origin == "outside"
    return item.origin == "project" or item.kind == "environment" or (item.kind in places and not is_personal)


def divide(reference: Items, prompt: Items, places: Places, *, learns: bool) -> tuple[Divided, Places]:
    """Also returns the places as this prompt widens them, since what a few tasks share is still task."""
    divided, widened = Divided({}, {}, {}), dict(places)
    for key in reference | prompt:
        old, new = reference.get(key), prompt.get(key)
        item = new or reference[key]
        if _is_own(item, places) or (item.kind == "task" and not learns):
            divided.own.update({key: new} if new else {})
        elif item.kind in NAMELESS and (learns or _label(item) in places):
            spans = places.get(_label(item), [])
            spans = [*spans, (len(_prose(old)),) * 2] if spans and old and _ends_with_machine(old) else spans
            held_old, held, own, spans = _divide_text(_prose(old), _prose(new), spans)
            divided.reference[key], divided.held[key] = item.only(held_old), item.only(held)
            divided.own[key] = item.only((*own, *(each for each in (new.sentences if new else ()) if each.is_listed)))
            widened |= {_label(item): spans} if spans else {}
        else:
            divided.reference.update({key: old} if old else {})
            divided.held.update({key: new} if new else {})
    return divided, widened


def _ends_with_machine(item: Item) -> bool:
    """A message that ends with a listing, or soon after one, ends by describing the task's machine."""
    tail = list(itertools.takewhile(lambda each: not each.is_listed, reversed(item.sentences)))
    return is_said(item) and len(tail) < len(item.sentences) and size(tail) < _MACHINE_TOKENS


def _divide_text(
    old: list[Sentence], new: list[Sentence], spans: list[tuple[int, int]]
) -> tuple[list[Sentence], list[Sentence], list[Sentence], list[tuple[int, int]]]:
    free, spans = {n for start, end in spans for n in range(start, end)}, list(spans)
    scaffold_tokens = size(each for n, each in enumerate(old) if n not in free)
    is_own, position = list[bool](), 0
    for start, end, new_start, new_end in _edits(old, new) if spans else ():
        is_own += (n in free for n in range(position, start))
        touched = [span for span in spans if start <= span[1] and end >= span[0]]
        # A difference that takes most of the scaffold with it is another prompt, and no other task.
        is_task = bool(touched) and 2 * size(old[n] for n in range(start, end) if n not in free) <= max(
            scaffold_tokens, 2 * _ELSEWHERE_TOKENS
        )
        if is_task:
            free.update(range(start, end))
            wider = min(start, *(span[0] for span in touched)), max(end, *(span[1] for span in touched))
            spans = [*(span for span in spans if span not in touched), wider]
        is_own, position = is_own + [is_task] * (new_end - new_start), end
    is_own += (n in free for n in range(position, position + len(new) - len(is_own)))
    held, own = ([each for each, mine in zip(new, is_own, strict=True) if mine == side] for side in (False, True))
    return [each for n, each in enumerate(old) if n not in free], held, own, sorted(set(spans))

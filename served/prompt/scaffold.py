"""Learns which places in a client's first requests keep varying, such as the task. The rest is its scaffold.

Texts are compared as sentences and lines, each against one reference.
"""

import difflib
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from served.prompt.client import Identity
from served.prompt.parts import digest, stable_text
from served.prompt.sections import Section

FREE_KINDS = ("base", "reminder", "example", "task")  # text that has no name of its own
DISTINCT_VALUES = 3  # a leak gives a place two values: without it and with it
_SHORT_WORDS, _MARKS, _MARK_LENGTH = 8, 24, 24
_BREAK = re.compile(r"(?<=[.:!?>])\s+|\n\s*")


class Unit(NamedTuple):
    text: str  # empty at the start of each part
    tokens: float
    where: str
    is_last_said: bool  # in the last message of the user's


class Edit(NamedTuple):
    start: int  # among the reference's units
    end: int
    units: tuple[Unit, ...]  # in their place


class Place(NamedTuple):
    start: int
    end: int
    is_short: bool  # a name or a number, and no place for a long text


def units_of(sections: Iterable[tuple[Section, int]], identity: Identity) -> list[Unit]:
    """Each section comes with its count of tokens."""
    units = []
    for (kind, name), group in itertools.groupby(
        ((section, tokens) for section, tokens in sections if section.kind in FREE_KINDS), lambda each: each[0][:2]
    ):
        part = "the last user message" if kind == "task" else "the examples" if kind == "example" else f"the {name}"
        units.append(Unit("", 0, part, kind == "task"))
        for section, tokens in group:
            rate = tokens / max(1, len(" ".join(section.text.split())))
            for number, line in enumerate(stable_text(section, identity).split("\n"), 1):
                where = f"{part}, near line {number}"
                units += (
                    Unit(text, rate * (len(text) + 1), where, kind == "task")
                    for text in _BREAK.split(line.strip())
                    if text
                )
    return units


def marks_of(text: str) -> tuple[str, ...]:
    """Short digests from the two ends of a text, most of which stay when something is added to it."""
    sentences = [each for each in _BREAK.split(text.strip()) if len(each) >= 8]
    ends = (*sentences[: _MARKS // 2], *sentences[-_MARKS // 2 :])
    return tuple(
        dict.fromkeys(digest(piece)[:6] for each in ends for piece in (each[:_MARK_LENGTH], each[-_MARK_LENGTH:]))
    )


def size(units: Iterable[Unit]) -> int:
    return round(sum(unit.tokens for unit in units))


def edits(reference: Sequence[Unit], units: Sequence[Unit]) -> list[Edit]:
    old, new = ([unit.text or f"\0{unit.where}" for unit in side] for side in (reference, units))
    matcher = difflib.SequenceMatcher(None, old, new, autojunk=len(old) * len(new) > 4_000_000)
    return [Edit(a, b, tuple(units[c:d])) for how, a, b, c, d in matcher.get_opcodes() if how != "equal"]


class Scaffold:
    def __init__(self, reference: list[Unit], samples: Iterable[list[Unit]]) -> None:
        self.reference = reference
        changes = [edits(reference, sample) for sample in samples]
        # Even positions are the gaps between the reference's units. One odd run alone widens no place.
        votes = Counter(at for each in changes for at in {n for e in each for n in range(2 * e.start, 2 * e.end + 1)})
        found: list[tuple[int, int, int]] = []
        for _, run in itertools.groupby(
            enumerate(sorted(at for at, n in votes.items() if n > 1)), lambda x: x[1] - x[0]
        ):
            positions = [at for _, at in run]
            place = Place(positions[0] // 2, (positions[-1] + 1) // 2, False)
            values = {tuple(unit.text for unit in self._value(place, each)) for each in ([], *changes)}
            if len(values) >= DISTINCT_VALUES:
                found.append((place.start, place.end, max(len(" ".join(value).split()) for value in values)))
        # However short the tasks have been, the next may be long.
        task = max(found, key=lambda each: (reference[max(0, each[1] - 1)].is_last_said, each[2]), default=None)
        self.places = [Place(*each[:2], each is not task and each[2] <= _SHORT_WORDS) for each in found]

    @property
    def is_learned(self) -> bool:
        return any(not place.is_short for place in self.places)

    def _value(self, place: Place, changes: list[Edit]) -> list[Unit]:
        value, position = list[Unit](), place.start
        for edit in changes:
            if edit.start <= place.end and edit.end >= place.start:
                value += (*self.reference[position : edit.start], *edit.units)
                position = max(position, edit.end)
        return value + self.reference[position : place.end]

    def values(self, units: list[Unit]) -> list[list[Unit]]:
        """What a request has in each place."""
        changes = edits(self.reference, units)
        return [self._value(place, changes) for place in self.places]

    def departures(self, units: list[Unit]) -> list[tuple[list[Unit], list[Unit]]]:
        """For each difference outside the places that vary, what has gone and what has come."""
        found = []
        for start, end, added in edits(self.reference, units):
            near = [place for place in self.places if start <= place.end and end >= place.start]
            gone = [self.reference[n] for n in range(start, end) if not any(p.start <= n < p.end for p in near)]
            is_short = sum(len(unit.text.split()) for unit in added) <= 4 * _SHORT_WORDS
            come = [] if any(is_short or not place.is_short for place in near) else list(added)
            found += [(gone, come)] if gone or come else []
        return found

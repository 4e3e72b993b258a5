"""Cuts a text into labelled sections that, joined, are the text."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple


class Section(NamedTuple):
    kind: str
    name: str
    text: str = ""
    path: str | None = None
    server: str | None = None
    shown: bool = True  # False where the chat template leaves it out
    origin: str | None = None  # where the client says which it is, and gives no path


USERS = Section("user", "")  # what the user wrote, which is the task or history by its place


class Mark(NamedTuple):
    """Where `pattern` matches, a section starts. It runs to the next mark."""

    pattern: re.Pattern[str]
    label: Callable[[re.Match[str]], Section]


def mark(pattern: str, kind: str, name: str = "") -> Mark:
    """The pattern's groups `name`, `path` and `server` fill those fields. A section with a path is named by it."""

    def label(match: re.Match[str]) -> Section:
        found = match.groupdict()
        title = found.get("name") or found.get("path") or found.get("server") or name
        return Section(kind, title, "", found.get("path"), found.get("server"))

    return Mark(re.compile(pattern, re.MULTILINE), label)


def carve(text: str, leading: Section, marks: Sequence[Mark]) -> list[Section]:
    starts = {0: leading}
    for pattern, label in marks:
        starts.update((match.start(), label(match)) for match in pattern.finditer(text))
    cuts = sorted(starts)
    ends = [*cuts[1:], len(text)]
    return [starts[a]._replace(text=text[a:b]) for a, b in zip(cuts, ends, strict=True) if a < b]


def refine(sections: list[Section], name: str, marks: Sequence[Mark]) -> list[Section]:
    """Carves the sections of this name further, with marks that mean something only inside them."""
    return [inner for s in sections for inner in (carve(s.text, s, marks) if s.name == name else [s])]


def _listed_skill(match: re.Match[str]) -> Section:
    location = re.search(r"<location>(/[^<\n]*)</location>", match[0])
    return Section("skill", match["name"], "", location[1] if location else None)


# OpenCode and pi list skills in the same XML.
XML_SKILL = Mark(
    re.compile(r"^ *<skill>\s{0,40}<name>(?P<name>[^<\n]{1,200})</name>(?s:(?!<skill>).)*?</skill>", re.MULTILINE),
    _listed_skill,
)


def attached_files(text: str, file_mark: Mark) -> list[Section] | None:
    """For a tool's result that ends with instruction files in a `<system-reminder>`."""
    start = text.find("<system-reminder>\n")
    if start < 0 or not text.rstrip().endswith("</system-reminder>") or not file_mark.pattern.search(text, start):
        return None
    rest = Section("history", "")
    return [rest._replace(text=text[:start]), *carve(text[start:], rest, [file_mark, _REMINDER_END])]


_REMINDER_END = mark(r"^</system-reminder>", "history")

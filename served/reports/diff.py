"""The difference between two requests, part by part."""

import json
from collections.abc import Collection

from msgspec import Struct

from served.analysis.parsing import sections_of
from served.errors import ServedError
from served.ledger import alarms, findings, fingerprints, parts
from served.ledger.store import Ledger
from served.prompt.diff import changes_between, items_of, key_of, text_diff
from served.prompt.parts import is_steady
from served.verdicts.leaks import spellings_of

_EXCERPT_CHARACTERS = 200


class PartChange(Struct):
    change: str
    kind: str
    name: str
    tokens: int
    in_project: bool
    diff: list[str] | None  # None where the text has been pruned


class Diff(Struct):
    old: int
    new: int
    old_tokens: int
    new_tokens: int
    changes: list[PartChange]


def diff(ledger: Ledger, old: int, new: int, only: Collection[tuple[str, str]] = ()) -> Diff:
    sides = {number: parts.of(ledger, number) for number in (old, new)}
    for number, found in sides.items():
        if not found:
            raise ServedError(f"request {number} has no parts: it is in flight, was imported, or had no prompt.")
    before, after, changes = _texts(ledger, old), _texts(ledger, new), []
    of_project = {key_of(part) for found in sides.values() for part in found if part.origin == "project"}
    for change in changes_between(*(items_of(p for p in sides[n] if p.kind != "template") for n in (old, new))):
        if (key := (change.kind, change.key)) not in (only or [key]):
            continue
        lines = None if before is None or after is None else text_diff(before.get(key, ""), after.get(key, ""))
        changes.append(PartChange(change.change, change.kind, change.name, change.tokens, key in of_project, lines))
    changes.sort(key=lambda change: (not is_steady(change.kind), change.in_project))  # what differs by task comes last
    old_tokens, new_tokens = (sum(part.tokens for part in sides[number]) for number in (old, new))
    return Diff(old, new, old_tokens, new_tokens, changes)


def alarm_changes(ledger: Ledger, number: int) -> list[PartChange]:
    """The text that fired it, if it is about text."""
    alarm = alarms.get(ledger, number)
    its = findings.of_alarm(ledger, number, alarm.request)
    keys = {(change.kind, change.key.removesuffix(" rewritten")) for each in its for change in each.changes}
    if alarm.rule == "jump" and alarm.reference:
        return diff(ledger, alarm.reference, alarm.request, keys).changes
    if alarm.rule not in ("outside", "forbidden"):
        return []
    texts, found, said = _texts(ledger, alarm.request), [], [line for each in its for line in each.details]
    needles = fingerprints.get(ledger, alarm.request).forbidden if alarm.rule == "forbidden" else {}
    for key, part in {key_of(part): part for part in parts.of(ledger, alarm.request)}.items():
        text = None if texts is None else texts.get(key, "")
        if key in keys or any(line.startswith(f"{part.path} matches ") for line in said):
            lines = None if text is None else text_diff("", text)
        elif not (lines := [line for needle in needles for line in _around(needle, text or "")]):
            continue
        found.append(PartChange("carried", part.kind, part.name, part.tokens, part.origin == "project", lines))
    return found


def _around(needle: str, text: str) -> list[str]:
    for spelling in spellings_of(needle):
        before, is_there, after = text.partition(spelling)
        if is_there:
            return [f" {before[-_EXCERPT_CHARACTERS:]}", f"+{spelling}", f" {after[:_EXCERPT_CHARACTERS]}"]
    return []


def _texts(ledger: Ledger, request: int) -> dict[tuple[str, str], str] | None:
    if (sections := sections_of(ledger, request)) is None:
        return None
    texts: dict[tuple[str, str], str] = {}
    for part, section in zip(parts.of(ledger, request), sections, strict=False):
        is_schema = section.kind == "tool" and section.text.startswith("{")
        text = json.dumps(json.loads(section.text), indent=1, ensure_ascii=False) if is_schema else section.text
        texts[key_of(part)] = texts.get(key_of(part), "") + text
    return texts

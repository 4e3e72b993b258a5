"""The difference between two requests, part by part."""

import json
from collections.abc import Collection

from msgspec import Struct

from served.analysis.parsing import sections_of
from served.errors import ServedError
from served.ledger import alarms, findings, parts
from served.ledger.store import Ledger
from served.prompt.diff import changes_between, items_of, key_of, text_diff
from served.prompt.parts import is_steady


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


def alarm_diff(ledger: Ledger, number: int) -> Diff | None:
    """Only the parts that the alarm is about. None if it compares no prompts."""
    alarm = alarms.get(ledger, number)
    if alarm.rule != "jump" or not alarm.reference:
        return None
    its = findings.of_alarm(ledger, number, alarm.request)
    return diff(ledger, alarm.reference, alarm.request, {(c.kind, c.key) for each in its for c in each.changes})


def _texts(ledger: Ledger, request: int) -> dict[tuple[str, str], str] | None:
    if (sections := sections_of(ledger, request)) is None:
        return None
    texts: dict[tuple[str, str], str] = {}
    for part, section in zip(parts.of(ledger, request), sections, strict=False):
        is_schema = section.kind == "tool" and section.text.startswith("{")
        text = json.dumps(json.loads(section.text), indent=1, ensure_ascii=False) if is_schema else section.text
        texts[key_of(part)] = texts.get(key_of(part), "") + text
    return texts

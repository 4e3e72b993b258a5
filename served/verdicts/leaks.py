"""`outside` and `forbidden`, for which every request is searched, and `jump` for what comes during a conversation."""

import fnmatch
import json
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from served.config.schema import AlarmConfig
from served.prompt.clients import client_named
from served.prompt.diff import Change, Items, changes_between, key_of, lacking, size, tokens_changed
from served.prompt.parts import is_inside
from served.prompt.sections import Section
from served.prompt.split import LATE_SYSTEM
from served.verdicts.findings import Finding, Seen, cause

_SYSTEM_PROMPT = ("base", "system prompt")


def nameless_limit(seen: Seen | None, config: AlarmConfig) -> int:
    """A named file fires at any size. Where one may have no name, as beside a task, a smaller change has to do."""
    names_files = seen and client_named(seen.identity.client).names_files
    return config.jump_tokens if names_files else max(1, config.jump_tokens // 2)


def named_findings(seen: Seen, changes: list[Change], common: Finding) -> Iterator[Finding]:
    """One for each file, skill or server. A file that grows is a further step; clients cut skills as they like."""
    by_name: dict[tuple[str, ...], list[Change]] = {}
    for change in changes:
        by_name.setdefault((change.change, change.server or f"{change.kind} {change.key}"), []).append(change)
    for name, its in by_name.items():
        tokens = abs(its[0].tokens) if its[0].kind == "instructions" else None
        yield replace(common, causes=(cause(seen.series.profile, *name),), changes=tuple(its), size=tokens)


def from_outside(seen: Seen, items: Items, who_carries: str) -> Iterator[Finding]:
    leaked = {key: item for key, item in items.items() if item.origin == "outside"}
    tokens = sum(item.tokens for item in leaked.values())
    common = Finding(
        "outside", (), f"{who_carries} {tokens:,} tokens from outside the project directory", tokens=tokens
    )
    return named_findings(seen, changes_between({}, leaked), common)


def outside(seen: Seen, first: Seen | None, config: AlarmConfig) -> Iterator[Finding]:
    """What the run's first request had has been judged there, unless it has been rewritten since."""
    # A key depends on the directory, and the agent may have changed that since.
    at_start = {part.path: first.prompt[key_of(part)] for part in first.parts if part.path} if first else {}
    leaked: Items = {}
    for part in seen.parts:
        if part.origin == "outside" and not (first and is_inside(part.path or "~", first.identity)):
            item = seen.prompt[key_of(part)]
            earlier = at_start.get(part.path or "") or (first and first.prompt.get(key_of(part)))
            if not earlier:
                leaked[key_of(part)] = item
            elif size(lacking(item.sentences, earlier.sentences)) >= config.jump_tokens:
                leaked[key_of(part)] = item._replace(
                    key=f"{item.key} rewritten"
                )  # accepting a file does not accept that
    return from_outside(
        seen, leaked, f"a {'sub-agent' if seen.request.kind == 'subagent' else 'later request'} carries"
    )


def spellings_of(needle: str) -> tuple[str, ...]:
    """Tools and calls are JSON, in which a quote or a newline is escaped."""
    return needle, *(json.dumps(needle, ensure_ascii=only)[1:-1] for only in (True, False))


def forbidden_text(sections: Iterable[Section], needles: Iterable[str]) -> dict[str, str]:
    found, sections = {}, list(sections)
    for needle in needles:
        spellings = set(spellings_of(needle))
        if section := next((each for each in sections if any(text in each.text for text in spellings)), None):
            found[needle] = f"{needle!r} in {section.kind} {section.name}"
    return found


def forbidden(seen: Seen, config: AlarmConfig) -> Iterator[Finding]:
    found = dict(seen.fingerprint.forbidden)
    for pattern in config.forbid_paths:
        glob = f"*{pattern.removeprefix('~')}*"
        paths = (p.path for p in seen.parts if p.path and not (pattern.startswith("~") and p.origin == "project"))
        if path := next((path for path in paths if fnmatch.fnmatchcase(path, glob)), None):
            found[pattern] = f"{path} matches {pattern!r}"
    for what, where in found.items():
        yield Finding(
            "forbidden",
            (cause(seen.series.profile, "forbidden", what),),
            "a request carried what is forbidden",
            (where,),
        )


def jump(seen: Seen, root: Seen, config: AlarmConfig) -> Iterator[Finding]:
    """For what has no origin to go by. The project's own files, and tools, may come and go as the agent works."""
    before: Items = {}
    now: Items = {}
    for key, item in seen.prompt.items():
        is_injected = item.kind == "reminder" and item.name in (LATE_SYSTEM, "hook output")
        is_file = item.kind == "instructions" or (item.kind == "skill" and item.name not in seen.fingerprint.own_skills)
        if item.origin == "client" and (is_injected or is_file or (item.kind == "base" and key in root.prompt)):
            # A few-shot client's closing system message was part of its first request's system prompt.
            earlier = root.prompt.get(key) or (root.prompt.get(_SYSTEM_PROMPT) if is_injected else None)
            if not earlier or earlier.digest != item.digest:
                now[key] = item.only(each for each in item.sentences if not (each.is_listed and seen.identity.learns))
                before |= (
                    {key: earlier.only(e for e in earlier.sentences if not (e.is_listed and seen.identity.learns))}
                    if earlier
                    else {}
                )
    changes = [
        change if (change.kind, change.key) == _SYSTEM_PROMPT else replace(change, removed=0)
        for change in changes_between(before, now)
    ]
    if (tokens := tokens_changed(changes)) >= nameless_limit(seen, config) or any(
        change.is_named for change in changes
    ):
        text = f"{tokens:,} tokens of the preamble changed during a run"
        causes = (
            cause(
                *seen.series[:2],
                "during a run",
                *sorted(change.key for change in changes if change.added or change.removed),
            ),
        )
        yield Finding("jump", causes, text, changes=tuple(changes), size=tokens, tokens=tokens, reference=root.id)

"""`outside` and `jump` for what reaches a run after its first request: in a turn, on a resume, or in a sub-agent.

The project's own files, and tools, may come and go as the agent works.
"""

from served.alarms import drift
from served.alarms.explain import change_lines
from served.alarms.lifecycle import Finding
from served.alarms.observation import Observation
from served.alarms.references import unnamed_limit
from served.alarms.rules.first_request import outside_finding
from served.alarms.rules.rule import of_any_request
from served.config.schema import AlarmConfig
from served.prompt.diff import Item, Items, changes_between, items_of, key_of
from served.prompt.parts import is_inside
from served.prompt.split import LATE_SYSTEM
from served.records import MAIN_KINDS


def _outside(seen: Observation, config: AlarmConfig) -> Finding | None:
    """What the first request had has been judged there, unless it has been rewritten since."""
    if seen.opens or not (found := [part for part in seen.parts if part.origin == "outside"]):
        return None
    first = seen.first
    at_start = [part for part in first.parts if part.path] if first else []
    # A key depends on the directory, and the agent may have changed that since.
    keys, before = {part.path: key_of(part) for part in at_start}, items_of(at_start)
    leaked: Items = {}
    for key, item in items_of(found).items():
        path = next(part.path for part in found if key_of(part) == key) or ""
        earlier = before.get(keys.get(path, key))
        is_known = first and (
            is_inside(path, first.fingerprint.identity)
            or (earlier and drift.tokens_moved(earlier, item, seen.texts_with(first)).added < config.jump_tokens)
        )
        if not is_known:
            leaked[key[0], key[1] + item.digest * bool(earlier)] = (
                item  # accepting a file does not accept its rewriting
            )
    return outside_finding(leaked, f"a {'sub-agent' if seen.kind == 'subagent' else 'later request'} carries")


def _jump(seen: Observation, config: AlarmConfig) -> Finding | None:
    """For what has no origin to go by: the system prompt, and files and skills whose place is not known."""
    if seen.opens or seen.kind not in (*MAIN_KINDS, "subagent") or not (first := seen.first):
        return None
    before, now = items_of(first.parts), items_of(part for part in seen.parts if part.origin == "client")
    text_of, grown, added_tokens = seen.texts_with(first), dict[tuple[str, str], Item](), 0
    for key, item in now.items():
        is_prompt = item.kind == "base" and key in before and seen.kind != "subagent"
        is_injected = item.kind == "reminder" and item.name in (LATE_SYSTEM, "hook output")
        if not (is_prompt or is_injected or item.kind in ("instructions", "skill")):
            continue
        # A few-shot client's closing system message was part of its first request's system prompt.
        earlier = before.get(key) or (before.get(("base", "system prompt")) if is_injected else None)
        moved = drift.tokens_moved(earlier, item, text_of)
        tokens = max(moved) if key == ("base", "system prompt") else moved.added
        if tokens and not _is_own_skill(seen, item):
            grown[key], added_tokens = item, added_tokens + tokens
    old = {key: before[key] for key in grown if key in before}
    if added_tokens < unnamed_limit(seen, config) and not drift.names_differ(old, grown):
        return None
    changes = changes_between(old, grown)
    text = f"{added_tokens:,} tokens of the preamble changed during a run"
    return Finding(drift.cause_of(changes), text, change_lines(changes), added_tokens, reference=first.id)


def _is_own_skill(seen: Observation, item: Item) -> bool:
    """One that the agent has written, or come across, in its project."""
    history = (section.text for section in seen.sections if section.kind == "history")
    return item.kind == "skill" and any(f"skills/{item.name}/" in text for text in history)


RULES = (of_any_request("outside", _outside), of_any_request("jump", _jump))

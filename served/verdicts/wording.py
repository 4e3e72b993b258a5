"""Words for a change in a preamble."""

from collections import defaultdict

from served.prompt.diff import Change
from served.prompt.places import NAMELESS

_SIGNS = {"added": "+", "removed": "-", "changed": "~"}
_VERBS = {"added": "new", "removed": "gone", "changed": "changed"}
_PLACES = {"task": "the last user message", "example": "the examples"}
_MAX_LINES = 12


def _some(names: list[str], shown: int = 3) -> str:
    return ", ".join(name[:200] for name in names[:shown]) + (", ..." if len(names) > shown else "")


def change_lines(changes: list[Change]) -> tuple[str, ...]:
    """Each file on a line of its own; skills, tools and each MCP server on one. Files first, then by size."""
    groups: defaultdict[tuple[str, str, str], list[Change]] = defaultdict(list)
    for change in changes:
        if change.server:
            groups[change.change, "MCP server", change.server].append(change)
        elif change.kind in ("skill", "tool"):
            groups[change.change, change.kind + "s", ""].append(change)
        elif change.kind in NAMELESS:
            where = _PLACES.get(change.kind, f"the {change.name}")
            name = f"text with no name in {where}, near line {change.line}"
            groups[change.change, change.kind, name].append(change)
        else:
            groups[change.change, change.kind, change.name].append(change)
    rows = []
    for (how, kind, name), group in groups.items():
        what = name[:300] or f"{len(group)} {_VERBS[how]}: {_some([change.name for change in group])}"
        rows.append((_SIGNS[how], kind, " ".join(what.split()), sum(change.tokens for change in group)))
    rows.sort(key=lambda row: (row[1] != "instructions", -abs(row[3])))
    width = max((len(row[2]) for row in rows[:_MAX_LINES]), default=0)
    lines = [f"{sign} {kind:<12}  {what:<{width}}  {tokens:>+7,}" for sign, kind, what, tokens in rows[:_MAX_LINES]]
    return (*lines, *([f"  and {len(rows) - _MAX_LINES} more"] if len(rows) > _MAX_LINES else []))


def jump_text(reference_tokens: int, tokens: int) -> str:
    verb = "grew" if tokens > reference_tokens else "dropped" if tokens < reference_tokens else "changed"
    return f"first requests {verb} from {reference_tokens:,} to {tokens:,} tokens ({tokens - reference_tokens:+,})"

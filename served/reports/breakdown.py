"""A request's parts as rows to draw."""

from typing import NamedTuple

from served.reports.detail import PartView

_ORDER = (
    "base",
    "instructions",
    "skill",
    "tool",
    "mcp",
    "environment",
    "reminder",
    "example",
    "task",
    "history",
    "media",
    "template",
)


class Row(NamedTuple):
    kind: str
    name: str
    tokens: int
    share: float  # of the context, or of the prompt where that is not known
    estimated: bool
    outside: bool
    indexes: tuple[int, ...]  # of its parts in the request


def breakdown(parts: list[PartView], context: int | None) -> list[Row]:
    """Parts of one name are one row, as are an MCP server's tools and each role's history."""
    groups: dict[tuple[str, str], list[int]] = {}
    for index, part in sorted(enumerate(parts), key=lambda each: _ORDER.index(each[1].kind)):
        if part.server:
            key = ("mcp", part.server)
        elif part.kind == "history":
            key = ("history", part.name.partition("(")[2].rstrip(")"))
        else:
            key = (part.kind, part.name)
        groups.setdefault(key, []).append(index)
    whole, rows = context or sum(part.tokens for part in parts) or 1, []
    for (kind, name), indexes in groups.items():
        group = [parts[index] for index in indexes]
        tokens, tools = sum(part.tokens for part in group), sum(part.kind == "tool" for part in group)
        label = f"{name} ({tools} tool{'s' * (tools != 1)})" if kind == "mcp" else name
        estimated = any(part.estimated for part in group)
        rows.append(Row(kind, label, tokens, tokens / whole, estimated, group[0].origin == "outside", tuple(indexes)))
    return sorted(rows, key=lambda row: (_ORDER.index(row.kind), -row.tokens))

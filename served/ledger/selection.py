"""Chooses requests by tag, model, client, run and time."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple
from urllib.parse import unquote

from served.errors import ServedError
from served.ledger.store import Ledger

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def parse_time(text: str, now: float) -> float:
    if match := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])", text):
        return now - float(match[1]) * _UNIT_SECONDS[match[2]]
    try:
        return float(text[1:]) if re.fullmatch(r"@\d{1,11}(\.\d+)?", text) else datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        raise ServedError(
            f"{text!r} is not a time. Write an age (90m, 12h, 7d), a date (2026-03-31), "
            "a date and time (2026-03-31T14:05, local unless it has an offset) or @ and Unix seconds."
        ) from None


class Count(NamedTuple):
    runs: int
    requests: int


@dataclass
class Selection:
    tags: dict[str, str] = field(default_factory=dict)
    model: str | None = None
    client: str | None = None
    kind: str | None = None
    run: str | None = None
    since: float | None = None
    until: float | None = None

    @classmethod
    def parse(cls, text: str, now: float) -> "Selection":
        """`model=qwen,profile=isolated,since=2h`. Any key but the fields' names is a tag, as is `tag.KEY`."""
        selection = cls()
        for item in filter(None, map(str.strip, text.split(","))):
            key, _, value = (unquote(side).strip() for side in item.partition("="))
            if not key or not value:
                raise ServedError(
                    f"{item!r} is not a selection. Write key=value, such as profile=isolated or since=2h."
                )
            if key in ("since", "until"):
                setattr(selection, key, parse_time(value, now))
            elif key in ("model", "client", "kind", "run"):
                if getattr(selection, key) not in (None, value):
                    raise ServedError(f"{key} is given twice, and no request has both values. Give one.")
                setattr(selection, key, value)
            elif selection.tags.setdefault(key.removeprefix("tag."), value) != value:
                raise ServedError(f"{key} is given twice, and no request has both values.")
        return selection

    @classmethod
    def parse_or_run(cls, text: str, now: float) -> "Selection":
        """One side of a comparison, where a bare word is a run's name."""
        if not text.strip():
            raise ServedError("a comparison takes two selections, a and b, such as profile=isolated.")
        return cls.parse(text, now) if "=" in text else cls(run=text.strip())

    def __bool__(self) -> bool:
        return self != Selection()

    def _query(self, ledger: Ledger, column: str) -> tuple[Any, ...]:
        """The statement, and then its values."""
        source, time, number = "requests", "time", "id"
        named = ledger.value("SELECT id FROM runs WHERE name = ?", self.run)
        tags = [
            *self.tags.items(),
            *([("run", self.run)] if self.run and not named else []),
        ]  # a reused tag names several
        tests: dict[str, Any] = {}
        if tags:  # led by a tag's index, a rare tag is as quick to find as a common one
            source, time, number = "tags CROSS JOIN requests ON id = tags.request", "at", "tags.request"
            tests["key = ?"], tests["value = ?"] = tags.pop()
        tests |= {
            "model = ?": self.model,
            "client = ?": self.client,
            "kind = ?": self.kind,
            "run = ?": named,
            f"{time} >= ?": self.since,
            f"{time} < ?": self.until,
        }
        given = {test: value for test, value in tests.items() if value is not None}
        other_tag = "EXISTS (SELECT 1 FROM tags t WHERE (t.key, t.value, t.at, t.request) = (?, ?, time, id))"
        where = " AND ".join([*given, *[other_tag] * len(tags)]) or "1"
        if named and not self.tags:
            source += " INDEXED BY requests_by_run"
        sql = f"SELECT {column} FROM {source} WHERE {where} ORDER BY {time} DESC, {number} DESC"
        return sql, *given.values(), *itertools.chain(*tags)

    def _newest_first(self, ledger: Ledger, column: str) -> Iterator[int]:
        return (row[0] for row in ledger.run(*self._query(ledger, column)))

    def count(self, ledger: Ledger, most_requests: int) -> Count:
        """Among the newest requests."""
        sql, *values = self._query(ledger, "run")
        return Count(*ledger.row(f"SELECT count(DISTINCT run), count(*) FROM ({sql} LIMIT ?)", *values, most_requests))

    def requests(self, ledger: Ledger, limit: int | None = None) -> list[int]:
        """The newest `limit`, oldest first."""
        return list(itertools.islice(self._newest_first(ledger, "id"), limit))[::-1]

    def latest_runs(self, ledger: Ledger, limit: int | None = None) -> list[int]:
        """The runs that have a selected request, the one heard from last first."""
        found: dict[int, None] = {}
        for run in self._newest_first(ledger, "run"):
            found[run] = None
            if len(found) == limit:
                break
        return list(found)

    def runs(self, ledger: Ledger, limit: int | None = None) -> list[int]:
        """The same, in the order in which they began."""
        found = self.latest_runs(ledger, limit)
        return sorted(found, key=lambda run: (ledger.value("SELECT time FROM requests WHERE id = ?", run), run))

"""Chooses requests and runs by tag, model, client, run, verdict, ending and time."""

import functools
import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, get_args
from urllib.parse import unquote

from served.errors import ServedError
from served.ledger import trials
from served.ledger.store import Ledger
from served.ledger.trials import Trial
from served.records import RunEnding
from served.runs.summary import Summary
from served.verdicts.verdict import Word

_CHOICES = {"verdict": get_args(Word), "ending": get_args(RunEnding)}
_FIELDS = ("model", "client", "kind", "run", "verdict", "ending", "since", "until")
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
    verdict: str | None = None
    ending: str | None = None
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
            elif key in _FIELDS:
                if key in _CHOICES and (value := value.replace(" ", "_")) not in _CHOICES[key]:
                    raise ServedError(f"there is no {key} {value!r}. Give one of {', '.join(_CHOICES[key])}.")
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
        for key in self.tags:
            if not ledger.value("SELECT 1 FROM tags WHERE key = ?", key) and not any(
                key in _tags(each) for each in trials.unseen(ledger)
            ):
                raise ServedError(f"no request has a tag {key!r}, and it is none of {', '.join(_FIELDS)}.")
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

    def _newest_first(self, ledger: Ledger) -> Iterator[tuple[int, int]]:
        """Each request with its run."""
        rows = ledger.run(*self._query(ledger, "id, run"))
        is_wanted = functools.cache(lambda run: self._has_outcome(trials.get(ledger, run)))
        return (row for row in rows if is_wanted(row[1])) if self.verdict or self.ending else rows

    def _has_outcome(self, trial: Trial) -> bool:
        return self.verdict in (None, trial.verdict.word) and self.ending in (None, trial.ending)

    def _unseen(self, ledger: Ledger) -> list[Summary]:
        """The selected trials that sent no request."""
        return [
            each.summary
            for each in (() if self.kind else trials.unseen(ledger))
            if self.tags.items() <= _tags(each).items()
            and all(
                given in (None, own)
                for given, own in (
                    (self.model, each.summary.model),
                    (self.client, each.summary.client),
                    (self.run, each.name),
                )
            )
            and (self.since or 0) <= each.summary.time < (self.until or math.inf)
            and self._has_outcome(each)
        ]

    def count(self, ledger: Ledger, most_requests: int) -> Count:
        """Among the newest requests."""
        found = [run for _, run in itertools.islice(self._newest_first(ledger), most_requests)]
        return Count(len(set(found)) + len(self._unseen(ledger)), len(found))

    def requests(self, ledger: Ledger, limit: int | None = None) -> list[int]:
        """The newest `limit`, oldest first."""
        return [request for request, _ in itertools.islice(self._newest_first(ledger), limit)][::-1]

    def latest_runs(self, ledger: Ledger, limit: int | None = None) -> list[int]:
        """The runs that have a selected request, and the selected trials that have none. The latest comes first."""
        found: dict[int, float] = {}
        for request, run in self._newest_first(ledger):
            if run not in found:
                found[run] = _time_of(ledger, request)
                if len(found) == limit:
                    break
        found |= {each.run: each.time for each in self._unseen(ledger)}
        return sorted(found, key=lambda run: -found[run])[:limit]

    def runs(self, ledger: Ledger, limit: int | None = None) -> list[int]:
        """The same, in the order in which they began."""
        began = {
            run: _time_of(ledger, run) if run > 0 else trials.get(ledger, run).summary.time
            for run in self.latest_runs(ledger, limit)
        }
        return sorted(began, key=lambda run: (began[run], run))

    def trials(self, ledger: Ledger) -> list[Trial]:
        return [trials.get(ledger, run) for run in self.runs(ledger)]


def _time_of(ledger: Ledger, request: int) -> float:
    return float(ledger.value("SELECT time FROM requests WHERE id = ?", request))


def _tags(trial: Trial) -> dict[str, str]:
    return trial.tags | ({"task": trial.task} if trial.task else {})

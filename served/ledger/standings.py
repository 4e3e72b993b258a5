"""The derived table of how each request stood to its reference."""

import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from served.ledger.store import Ledger
from served.verdicts.findings import Series
from served.verdicts.references import Standing

MAIN, CONDITION = "main", "condition"
_DECODE = msgspec.json.Decoder(Standing).decode


class Line(NamedTuple):
    """The requests that are held to one reference: a main agent's, a model's, or those of one kind of helper."""

    series: Series
    scope: str

    @property
    def stored(self) -> str:
        return json.dumps([*self.series, self.scope])

    @classmethod
    def parse(cls, stored: str) -> "Line":
        *series, scope = json.loads(stored)
        return cls(Series(*series), scope)


def save(ledger: Ledger, line: Line, standing: Standing, tag: str | None) -> None:
    """A task is found by its tag or its mark, and only its runs up to the first clean one need to be."""
    keys = (None, None) if standing.same_task else (tag, standing.mark)
    values = standing.request, standing.reference, *keys, msgspec.json.encode(standing).decode()
    ledger.run("REPLACE INTO standings VALUES (?, ?, ?, ?, ?, ?)", line.stored, *values)
    ledger.run("INSERT OR IGNORE INTO lines VALUES (?)", line.stored)


def lines(ledger: Ledger, *start: str) -> list[Line]:
    """All, or those of a client, its profile and its model."""
    prefix = json.dumps(start)[:-1]
    return list(
        map(Line.parse, ledger.column("SELECT line FROM lines WHERE line > ? AND line < ?", prefix, prefix + "~"))
    )


def before(ledger: Ledger, line: Line, request: int = 2**62) -> Iterator[Standing]:
    """The newest first."""
    sql = "SELECT data FROM standings WHERE line = ? AND request < ? ORDER BY request DESC"
    return (_DECODE(row[0]) for row in ledger.run(sql, line.stored, request))


def requests_from(ledger: Ledger, line: Line, request: int, limit: int = -1) -> list[int]:
    sql = "SELECT request FROM standings WHERE line = ? AND request >= ? ORDER BY request LIMIT ?"
    return ledger.column(sql, line.stored, request, limit)


def drop(ledger: Ledger, line: Line, request: int) -> None:
    ledger.run("DELETE FROM standings WHERE line = ? AND request = ?", line.stored, request)


def of_request(ledger: Ledger, request: int) -> dict[Line, Standing]:
    rows = ledger.run("SELECT line, data FROM standings WHERE request = ?", request)
    return {Line.parse(line): _DECODE(data) for line, data in rows}


def main_of(ledger: Ledger, request: int) -> Standing | None:
    return next((each for line, each in of_request(ledger, request).items() if line.scope == MAIN), None)


def of_task(
    ledger: Ledger, line: Line, reference: int, before: int, tag: str | None, marks: Iterable[int]
) -> list[Standing]:
    """The earliest with this tag or one of these marks. Those with no finding come first."""
    sql = """
        SELECT data FROM (
            SELECT 0 AS by_mark, * FROM standings INDEXED BY standings_by_tag
            WHERE line = ?1 AND reference = ?2 AND tag = ?3
            UNION ALL SELECT 1, * FROM standings INDEXED BY standings_by_mark
            WHERE line = ?1 AND reference = ?2 AND mark IN (SELECT value FROM json_each(?4)) AND mark IS NOT NULL
        ) s WHERE request < ?5 ORDER BY by_mark,
        EXISTS (SELECT 1 FROM findings f WHERE f.line = ?1 AND opening = s.request AND source < ?5
            AND key LIKE 'jump %'), request LIMIT 16
    """
    return list(map(_DECODE, ledger.column(sql, line.stored, reference, tag, json.dumps(list(marks)), before)))


def latest_steps(ledger: Ledger, limit: int | None) -> list[Standing]:
    """Those that differ from the run before, the oldest first."""
    sql = "SELECT data FROM standings WHERE json_extract(data, '$.step') IS NOT NULL ORDER BY request DESC LIMIT ?"
    return list(map(_DECODE, ledger.column(sql, limit or -1)))[::-1]


def references(ledger: Ledger) -> list[int]:
    """Each line's present one."""
    latest = (next(before(ledger, line), None) for line in lines(ledger) if line.scope != CONDITION)
    return [each.reference for each in latest if each]

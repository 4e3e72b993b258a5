"""The references, and the history of small changes. Both name requests and never parts, so they outlive a rebuild."""

import json
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from served.ledger.store import Ledger

OF_SERIES = "client = ? AND profile = ? AND model = ?"


class Series(NamedTuple):
    """The runs that are held to the same references. A model's condition has one with no client or profile."""

    client: str
    profile: str
    model: str


class Scope(NamedTuple):
    """What a reference or an alarm is about, within its series.

    shared     the preamble without the project's files
    scaffold   the text with no name, of a client whose task is learned
    task       the project's files, for one `task` tag
    files      the project's files of untagged runs, for one set of names
    condition  the model's condition
    settings   the client's settings: the main agent's, or those of one kind of sub-agent
    opening    a run's first request, by itself
    run        any request of a run
    """

    kind: Literal["shared", "scaffold", "task", "files", "condition", "settings", "opening", "run"]
    name: str = ""

    @property
    def stored(self) -> str:
        return "" if self.kind == "shared" else " ".join(filter(None, self))

    @classmethod
    def parse(cls, stored: Any) -> "Scope":
        kind, _, name = stored.partition(" ")
        return cls(kind or "shared", name)


SHARED = Scope("shared")


class Learning(Struct, kw_only=True, frozen=True, omit_defaults=True):
    runs: int = 0
    samples: tuple[int, ...] = ()  # first requests that show which places vary
    recent: tuple[int, ...] = ()  # the latest ones that differ from each other


class Reference(Struct, kw_only=True, frozen=True):
    series: Series
    scope: Scope
    request: int
    latest: int  # the last request that was held to it
    sibling: int | None = None  # a reference on another model, which supplies the names of files, skills and servers
    outside: tuple[str, ...] = ()  # what the series has carried from outside the project since its first run
    accepted: int | None = None  # the alarm whose acceptance moved it here
    learning: Learning = Learning()


class Step(Struct, frozen=True):
    """A difference between one first request of a series and the next, however small."""

    request: int
    previous: int
    summary: str


def series_in(row: Any) -> Series:
    return Series(row["client"], row["profile"], row["model"])


def _where(ledger: Ledger, test: str, *values: Any) -> list[Reference]:
    return [
        Reference(
            series=series_in(row),
            scope=Scope.parse(row["scope"]),
            request=row["request"],
            latest=row["latest"],
            sibling=row["sibling"],
            outside=tuple(json.loads(row["outside"])),
            accepted=row["accepted"],
            learning=msgspec.json.decode(row["learning"], type=Learning),
        )
        for row in ledger.run(f"SELECT * FROM refs WHERE {test}", *values)
    ]


def find(ledger: Ledger, series: Series, scope: Scope) -> Reference | None:
    return next(iter(_where(ledger, f"{OF_SERIES} AND scope = ?", *series, scope.stored)), None)


def of_untagged_files(ledger: Ledger, series: Series) -> list[Reference]:
    return _where(ledger, f"{OF_SERIES} AND scope LIKE 'files %'", *series)


def shared_on_any_model(ledger: Ledger, series: Series) -> list[Reference]:
    """The newest first."""
    return _where(ledger, "client = ? AND profile = ? AND scope = '' ORDER BY request DESC", *series[:2])


def all_shared(ledger: Ledger) -> list[Reference]:
    return _where(ledger, "scope = ''")


def save(ledger: Ledger, reference: Reference) -> None:
    values = (
        reference.request,
        reference.sibling,
        reference.latest,
        json.dumps(reference.outside),
        reference.accepted,
        msgspec.json.encode(reference.learning).decode(),
    )
    ledger.run(
        "REPLACE INTO refs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", *reference.series, reference.scope.stored, *values
    )


def follow_renamed_clients(ledger: Ledger) -> None:
    """After a rebuild that knows a client by another name, its series goes on under that."""
    now = "(SELECT client FROM requests WHERE requests.id = request AND opens)"
    for table in ("refs", "alarms"):
        ledger.run(f"UPDATE OR IGNORE {table} SET client = {now} WHERE client != '' AND client != {now}")


def set_undecided(ledger: Ledger, series: Series, request: int, *, undecided: bool) -> None:
    if undecided:
        ledger.run("REPLACE INTO undecided VALUES (?, ?, ?, ?)", request, *series)
    else:
        ledger.run("DELETE FROM undecided WHERE request = ?", request)


def undecided_in(ledger: Ledger, series: Series) -> list[int]:
    return ledger.column(f"SELECT request FROM undecided WHERE {OF_SERIES} ORDER BY request", *series)


def is_undecided(ledger: Ledger, run: int) -> bool:
    return bool(
        ledger.value("SELECT 1 FROM requests CROSS JOIN undecided ON request = id WHERE run = ? AND opens", run)
    )


def add_step(ledger: Ledger, step: Step) -> None:
    ledger.insert("changes", request=step.request, previous=step.previous, summary=step.summary)


def step_at(ledger: Ledger, request: int) -> Step | None:
    row = ledger.row("SELECT request, previous, summary FROM changes WHERE request = ?", request)
    return Step(*row) if row else None


def latest_steps(ledger: Ledger, limit: int | None) -> list[Step]:
    """Oldest first."""
    rows = ledger.run("SELECT request, previous, summary FROM changes ORDER BY id DESC LIMIT ?", limit or -1)
    return [Step(*row) for row in rows][::-1]

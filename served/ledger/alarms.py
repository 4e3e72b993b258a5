"""The alarms, the runs in which each was seen, and the rules' config as it was last used."""

from typing import Any, Literal

import msgspec

from served.config.schema import AlarmConfig
from served.errors import NotFoundError
from served.ledger.references import OF_SERIES, Scope, Series, series_in
from served.ledger.requests import DEMOTED
from served.ledger.store import Ledger

State = Literal["firing", "resolved", "accepted"]


class Alarm(msgspec.Struct, kw_only=True, frozen=True):
    id: int = 0
    rule: str
    state: State
    series: Series
    scope: Scope
    cause: str  # the same for one edit on every model that it reaches
    time: float
    ended: float | None = None
    request: int
    latest: int  # the last request that was as this one, to which accepting moves the reference
    reference: int | None = None
    tokens: int | None = None
    reference_tokens: int | None = None
    runs: int = 0
    clean_since: int | None = None  # the first request of a run that may turn out to be clean
    finding: str
    accepted_from: State | None = None
    decision: int | None = None  # the acceptance


_PLAIN = [name for name in Alarm.__struct_fields__ if name not in ("series", "scope")]


def _where(ledger: Ledger, test: str, *values: Any) -> list[Alarm]:
    return [
        Alarm(series=series_in(row), scope=Scope.parse(row["scope"]), **{name: row[name] for name in _PLAIN})
        for row in ledger.run(f"SELECT * FROM alarms WHERE {test} ORDER BY id", *values)
    ]


def get(ledger: Ledger, number: int) -> Alarm:
    if not (found := _where(ledger, "id = ?", min(number, 2**62))):
        raise NotFoundError(f"there is no alarm {number}. `served alarms` lists them.")
    return found[0]


def firing(ledger: Ledger, series: Series | None = None) -> list[Alarm]:
    return _where(ledger, "state = 'firing'" + (f" AND {OF_SERIES}" if series else ""), *series or ())


def with_cause(ledger: Ledger, cause: str, state: State) -> list[Alarm]:
    return _where(ledger, "cause = ? AND state = ?", cause, state)


def raised_by(ledger: Ledger, request: int) -> list[Alarm]:
    return _where(ledger, "request = ?", request)


def newest_and_firing(ledger: Ledger, limit: int | None) -> list[Alarm]:
    return _where(ledger, "state = 'firing' OR id IN (SELECT id FROM alarms ORDER BY id DESC LIMIT ?)", limit or -1)


# What a stray call raised while it was taken for the run's first request is not the run's.
_SEEN = f"""id IN (
    SELECT alarm FROM requests CROSS JOIN sightings ON sightings.request = requests.id
    CROSS JOIN alarms a ON a.id = alarm
    WHERE run = ? AND relies <= ? AND (evidence != '{DEMOTED}' OR a.rule IN ('condition', 'forbidden'))
)"""


def raised_in(ledger: Ledger, run: int) -> list[Alarm]:
    return _where(ledger, _SEEN, run, False)


def bearing_on(ledger: Ledger, run: int) -> list[Alarm]:
    """Also the accepted ones that set a reference which the run was held to."""
    return _where(ledger, _SEEN, run, True)


def add(ledger: Ledger, alarm: Alarm) -> int:
    plain = {name: getattr(alarm, name) for name in _PLAIN if name != "id"}
    return ledger.insert("alarms", **alarm.series._asdict(), scope=alarm.scope.stored, **plain)


def update(ledger: Ledger, number: int, **fields: Any) -> None:
    ledger.run(
        f"UPDATE alarms SET {', '.join(f'{name} = ?' for name in fields)} WHERE id = ?", *fields.values(), number
    )


def is_seen_in(ledger: Ledger, alarm: int, run: int) -> bool:
    sql = "SELECT 1 FROM requests CROSS JOIN sightings ON request = id WHERE run = ? AND alarm = ?"
    return bool(ledger.value(sql, run, alarm))


def sight(ledger: Ledger, alarm: int, request: int, run: int, *, relies: bool = False) -> None:
    if new_run := not is_seen_in(ledger, alarm, run):
        ledger.insert("sightings", request=request, alarm=alarm, relies=relies)
    ledger.run("UPDATE alarms SET runs = runs + ?, clean_since = NULL WHERE id = ?", new_run and not relies, alarm)


def retract(ledger: Ledger, alarm: int, run: int) -> None:
    ledger.run(
        "DELETE FROM sightings WHERE alarm = ? AND request IN (SELECT id FROM requests WHERE run = ?)", alarm, run
    )
    ledger.run("UPDATE alarms SET runs = runs - 1 WHERE id = ?", alarm)


def count_relying_runs(ledger: Ledger, alarm: int) -> None:
    """From now on they are runs that raised it."""
    count = ledger.run("UPDATE sightings SET relies = 0 WHERE alarm = ? AND relies", alarm).rowcount
    ledger.run("UPDATE alarms SET runs = runs + ? WHERE id = ?", count, alarm)


def mark_unchecked(ledger: Ledger, request: int, reason: str) -> None:
    ledger.run("REPLACE INTO unchecked VALUES (?, ?)", request, reason)


def note_rules_off(ledger: Ledger, request: int, rules: tuple[str, ...]) -> None:
    ledger.run("REPLACE INTO rules_off VALUES (?, ?)", request, " ".join(rules))


def rules_off_in(ledger: Ledger, run: int) -> list[str]:
    notes = ledger.column("SELECT DISTINCT rules FROM requests CROSS JOIN rules_off ON request = id WHERE run = ?", run)
    return sorted({rule for note in notes for rule in note.split()})


def first_unchecked(ledger: Ledger, run: int) -> tuple[int, str] | None:
    sql = "SELECT request, reason FROM requests CROSS JOIN unchecked ON request = id WHERE run = ?"
    row = ledger.row(sql, run)
    return (row[0], row[1]) if row else None


def is_heard_from_after(ledger: Ledger, alarm: int, request: int) -> bool:
    """Whether a run in which the alarm was seen has sent a later request."""
    sql = (
        "SELECT 1 FROM (SELECT DISTINCT run FROM requests WHERE id > ? LIMIT 100) later "
        "CROSS JOIN requests USING (run) CROSS JOIN sightings ON request = requests.id WHERE alarm = ?"
    )
    return bool(ledger.value(sql, request, alarm))


def remember_config(ledger: Ledger, config: AlarmConfig) -> None:
    rules = msgspec.json.encode(msgspec.structs.replace(config, webhook=None)).decode()
    ledger.run("REPLACE INTO settings VALUES ('alarm', ?)", rules)


def remembered_config(ledger: Ledger) -> AlarmConfig:
    """For a command that has no config. Defaults would pass over requests for good."""
    stored = ledger.value("SELECT value FROM settings WHERE name = 'alarm'")
    return msgspec.json.decode(stored or "{}", type=AlarmConfig)

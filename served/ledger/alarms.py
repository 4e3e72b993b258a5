"""The alarms, and the findings that each stands for."""

import json
from typing import Any, Literal, NamedTuple

import msgspec

from served.errors import NotFoundError
from served.ledger.store import Ledger
from served.verdicts.findings import Causes, Series

State = Literal["firing", "resolved", "accepted"]


class Alarm(msgspec.Struct, kw_only=True, frozen=True):
    id: int = 0
    rule: str
    state: State
    taints: bool
    series: Series  # where it first fired
    cause: str
    causes: Causes  # of all its findings
    time: float
    ended: float | None = None
    request: int
    reference: int | None = None
    tokens: int | None = None
    reference_tokens: int | None = None
    runs: int = 0
    finding: str
    accepted_from: State | None = None
    decision: int | None = None  # the acceptance


class Reach(NamedTuple):
    """Where an alarm was seen in one series."""

    series: Series
    line: str
    first: int  # request
    latest: int
    latest_run: int


_PLAIN = [name for name in Alarm.__struct_fields__ if name not in ("series", "causes", "taints")]
_ITS_FINDINGS = "FROM sightings CROSS JOIN findings USING (request, key) WHERE alarm = ?"


def _where(ledger: Ledger, test: str, *values: Any) -> list[Alarm]:
    return [
        Alarm(
            series=Series(*(row[name] for name in Series._fields)),
            causes=json.loads(row["causes"]),
            taints=bool(row["taints"]),
            **{name: row[name] for name in _PLAIN},
        )
        for row in ledger.run(f"SELECT * FROM alarms WHERE {test} ORDER BY id", *values)
    ]


def get(ledger: Ledger, number: int) -> Alarm:
    if not (found := _where(ledger, "id = ?", min(number, 2**62))):
        raise NotFoundError(f"there is no alarm {number}. `served alarms` lists them.")
    return found[0]


def rule_of(ledger: Ledger, number: int) -> str:
    return str(ledger.value("SELECT rule FROM alarms WHERE id = ?", number))


def firing(ledger: Ledger) -> list[Alarm]:
    return _where(ledger, "state = 'firing'")


def open_since(ledger: Ledger, time: float) -> list[Alarm]:
    return _where(ledger, "state = 'firing' OR (state = 'resolved' AND ended > ?)", time)


def accepted_by(ledger: Ledger, decision: int) -> list[Alarm]:
    return _where(ledger, "decision = ?", decision)


def newest_and_firing(ledger: Ledger, limit: int | None) -> list[Alarm]:
    return _where(ledger, "state = 'firing' OR id IN (SELECT id FROM alarms ORDER BY id DESC LIMIT ?)", limit or -1)


def of_earlier_format(ledger: Ledger, run: int) -> list[Alarm]:
    """Those that a release which kept no findings saw in this run."""
    sql = "id IN (SELECT alarm FROM requests CROSS JOIN sightings ON request = requests.id WHERE run = ? AND key = '')"
    return _where(ledger, sql, run)


def earlier_alarm_for(ledger: Ledger, run: int, rule: str) -> Alarm | None:
    """The latest of those with this rule, or else with the rule that such a release raised in its place."""
    instead = {"jump": "outside", "outside": "jump", "settings": "sampler_override"}.get(rule)
    found = [alarm for alarm in of_earlier_format(ledger, run) if alarm.rule in (rule, instead)]
    return max(found, key=lambda alarm: (alarm.rule == rule, alarm.id), default=None)


def save(ledger: Ledger, alarm: Alarm) -> int:
    values = {name: getattr(alarm, name) for name in _PLAIN} | alarm.series._asdict()
    values |= {"id": alarm.id or None, "taints": alarm.taints, "causes": json.dumps(alarm.causes)}
    sql = f"REPLACE INTO alarms ({', '.join(values)}) VALUES ({', '.join('?' * len(values))})"
    return ledger.run(sql, *values.values()).lastrowid or 0


def sight(ledger: Ledger, alarm: int, request: int, key: str) -> None:
    ledger.run("DELETE FROM sightings WHERE request = ? AND key = ?", request, key)
    ledger.insert("sightings", request=request, key=key, alarm=alarm)


def reach(ledger: Ledger, alarm: int) -> list[Reach]:
    sql = f"SELECT series, line, min(request), max(request), max(run) {_ITS_FINDINGS} GROUP BY series, line"
    return [Reach(Series(*json.loads(series)), *rest) for series, *rest in ledger.run(sql, alarm)]


def count_runs(ledger: Ledger, alarm: int) -> int:
    return int(ledger.value(f"SELECT count(DISTINCT run) {_ITS_FINDINGS}", alarm))

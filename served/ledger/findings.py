"""The derived tables of what the rules found, and of the decisions under which they judge."""

import json
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from served.config.schema import AlarmConfig
from served.ledger.store import Ledger
from served.verdicts.findings import Acceptance, Finding
from served.verdicts.references import Standing

OF_REQUEST, OF_RUN = "request", "run"  # in place of a line
_DECODE = msgspec.json.Decoder(Finding).decode


class Found(NamedTuple):
    finding: Finding
    run: int
    line: str
    alarm: int | None


def add(ledger: Ledger, run: int, line: str, finding: Finding, source: int, seq: int) -> None:
    """A run has each finding once, however many of its later requests show it."""
    opening = 0 if line in (OF_REQUEST, OF_RUN) else finding.request
    ledger.run(
        "INSERT INTO findings VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET "
        "(request, source, seq, accepted, data) = (?5, ?6, ?7, ?9, ?10) WHERE ?6 < source",
        *(run, line, opening, finding.key, finding.request, source, seq, json.dumps(finding.series)),
        *(finding.accepted, msgspec.json.encode(replace(finding, accepted=None)).decode()),
    )


def _where(ledger: Ledger, test: str, *values: Any) -> list[Found]:
    sql = f"SELECT data, accepted, run, line, alarm FROM findings LEFT JOIN sightings USING (request, key) WHERE {test}"
    return [
        Found(replace(_DECODE(data), accepted=accepted), *rest) for data, accepted, *rest in ledger.run(sql, *values)
    ]


def of_run(ledger: Ledger, run: int) -> list[Found]:
    return _where(ledger, "run = ?", run)


def of_opening(ledger: Ledger, line: str, request: int, before: int) -> list[Finding]:
    """As far as was known before this other request."""
    return [each.finding for each in _where(ledger, "line = ? AND opening = ? AND source < ?", line, request, before)]


def as_accepted(ledger: Ledger, line: str, last: Standing) -> Standing:
    """Once all the changes of a line's latest run are accepted, that run is the reference."""
    changes = [finding for finding in of_opening(ledger, line, last.request, last.request + 1) if finding.reference]
    is_moved = changes and all(finding.accepted for finding in changes)
    return replace(last, reference=last.request, sibling=None, growth=0) if is_moved else last


def accepted_since(ledger: Ledger, line: str, request: int) -> list[Finding]:
    return [each.finding for each in _where(ledger, "line = ? AND opening >= ? AND accepted", line, request)]


def since(ledger: Ledger, request: int) -> list[Found]:
    return _where(ledger, "request >= ?", request)


def written_after(ledger: Ledger, seq: int) -> list[Found]:
    return _where(ledger, "seq > ?", seq)


def of_alarm(ledger: Ledger, alarm: int, request: int) -> list[Finding]:
    return [each.finding for each in _where(ledger, "request = ? AND alarm = ?", request, alarm)]


def set_accepted(ledger: Ledger, found: Found, decision: int | None, seq: int) -> None:
    sql = "UPDATE findings SET accepted = ?, seq = ? WHERE run = ? AND line = ? AND request = ? AND key = ?"
    ledger.run(sql, decision, seq, found.run, found.line, found.finding.request, found.finding.key)


def drop_of_run(ledger: Ledger, run: int) -> None:
    ledger.run("DELETE FROM findings WHERE run = ? AND line = ?", run, OF_RUN)


def drop_found_by(ledger: Ledger, line: str, source: int) -> None:
    ledger.run("DELETE FROM findings WHERE +line = ? AND source = ?", line, source)


def drop_undecided(ledger: Ledger, line: str, request: int) -> None:
    ledger.run("DELETE FROM findings WHERE line = ? AND opening = ? AND key LIKE ' unchecked %'", line, request)


def acceptances(ledger: Ledger) -> list[Acceptance]:
    return [msgspec.json.decode(data, type=Acceptance) for data in ledger.column("SELECT data FROM acceptances")]


def add_acceptance(ledger: Ledger, acceptance: Acceptance) -> None:
    ledger.run("REPLACE INTO acceptances VALUES (?, ?)", acceptance.decision, msgspec.json.encode(acceptance).decode())


def drop_acceptance(ledger: Ledger, decision: int) -> None:
    ledger.run("DELETE FROM acceptances WHERE decision = ?", decision)


def rule_settings(ledger: Ledger) -> list[tuple[int, AlarmConfig]]:
    """Each with the last request before it. Earlier formats kept only their latest, which stands for all their time."""
    earliest = ledger.value("SELECT value FROM settings WHERE name = 'alarm'") or "{}"
    rows = [(0, earliest), *ledger.run("SELECT through, data FROM rule_settings ORDER BY decision")]
    return [(through, msgspec.json.decode(data, type=AlarmConfig)) for through, data in rows]


def settings_for(history: list[tuple[int, AlarmConfig]], request: int) -> AlarmConfig:
    return next(config for through, config in reversed(history) if through < request)


def add_rule_settings(ledger: Ledger, decision: int, through: int, settings: dict[str, Any]) -> None:
    ledger.run("REPLACE INTO rule_settings VALUES (?, ?, ?)", decision, through, json.dumps(settings))

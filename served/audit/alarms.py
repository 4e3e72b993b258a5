"""The alarms table: raising, ending, accepting and describing alarms. Call the writing functions in a transaction."""

import time
from typing import Any, NamedTuple

from served.audit.totals import Totals
from served.drift.observation import Finding, Observation
from served.errors import ServedError
from served.ledger import facts
from served.ledger.store import Ledger
from served.prompt.parts import digest
from served.records import Decision, Json, iso_time

OF_SERIES = "client = ? AND profile = ? AND model = ?"
CONDITION_SCOPE = "condition"


class Series(NamedTuple):
    client: str
    profile: str
    model: str


def firing(ledger: Ledger, series: Series) -> list[Any]:
    return ledger.run(f"SELECT * FROM alarms WHERE state = 'firing' AND {OF_SERIES} ORDER BY id", *series).fetchall()


def cause(rule: str, series: Series, finding: Finding) -> str:
    """Leaves out the model, so that one edit which reaches several is one notification and one `accept`."""
    return digest(rule, series.client, series.profile, "" if series.client else series.model, finding.key)[:16]


def has_state(ledger: Ledger, its_cause: str, state: str) -> bool:
    return bool(ledger.value("SELECT 1 FROM alarms WHERE cause = ? AND state = ?", its_cause, state))


def fire(ledger: Ledger, rule: str, series: Series, scope: str, seen: Observation, finding: Finding) -> int:
    its_cause = cause(rule, series, finding)
    is_news = not has_state(ledger, its_cause, "firing")
    when = time.strftime("%H:%M on %Y-%m-%d", time.localtime(seen.arrival.time))
    headline = f"{finding.text} at {when}, run {_run_name(ledger, seen.request)}."
    alarm = ledger.insert(
        "alarms",
        **series._asdict(),
        rule=rule,
        state="firing",
        scope=scope,
        cause=its_cause,
        time=seen.arrival.time,
        request=seen.request,
        latest=seen.request,
        reference=finding.reference,
        tokens=finding.tokens,
        reference_tokens=finding.reference_tokens,
        finding="\n  ".join(line.replace("\n", " ") for line in (headline, *finding.details)),
    )
    if is_news:
        _notify(ledger, alarm, "firing")
    sight(ledger, alarm, seen)
    return alarm


def sight(ledger: Ledger, alarm: int, seen: Observation) -> None:
    sql = "SELECT 1 FROM requests CROSS JOIN sightings ON request = id WHERE run = ? AND alarm = ?"
    if new_run := not ledger.value(sql, seen.run, alarm):
        ledger.insert("sightings", request=seen.request, alarm=alarm)
    ledger.run("UPDATE alarms SET runs = runs + ?, clean_since = NULL WHERE id = ?", new_run, alarm)


def end(ledger: Ledger, alarm: Any, state: str, now: float) -> None:
    ledger.run("UPDATE alarms SET state = ?, ended = ? WHERE id = ?", state, now, alarm["id"])
    if alarm["state"] == "firing" and not has_state(ledger, alarm["cause"], "firing"):
        _notify(ledger, alarm["id"], "resolved")


def _notify(ledger: Ledger, alarm: int, state: str) -> None:
    for channel in ("log", "webhook"):
        ledger.insert("outbox", alarm=alarm, state=state, channel=channel)


def accept(ledger: Ledger, number: int, now: float) -> list[int]:
    """Also accepts the same cause on other models, and the earlier steps that the new reference includes.

    Accepting one that has resolved clears its runs, and moves no reference.
    """
    chosen = find(ledger, number)
    if chosen["state"] == "accepted":
        raise ServedError(f"alarm {number} is accepted already. `served alarms` lists those that fire.")
    accepted = []
    for alarm in ledger.run(
        "SELECT * FROM alarms WHERE cause = ? AND state = ?", chosen["cause"], chosen["state"]
    ).fetchall():
        series, covered = Series(alarm["client"], alarm["profile"], alarm["model"]), [alarm]
        if alarm["rule"] in ("jump", "condition") and alarm["state"] == "firing":
            sql = f"UPDATE refs SET request = ?, sibling = NULL WHERE {OF_SERIES} AND scope = ?"
            ledger.run(sql, alarm["latest"], *series, alarm["scope"])
            steps = (a for a in firing(ledger, series) if (a["rule"], a["scope"]) == (alarm["rule"], alarm["scope"]))
            covered = [step for step in steps if step["id"] <= alarm["id"]]
        for each in covered:
            end(ledger, each, "accepted", now)
            accepted.append(each["id"])
    facts.append(
        ledger,
        Decision(
            time=now, action="accept", details={"alarms": accepted, "rule": chosen["rule"], "request": chosen["latest"]}
        ),
    )
    ledger.move_cursor("published", 0)
    return accepted


def publish(ledger: Ledger) -> None:
    ledger.run("UPDATE samples SET value = 0 WHERE metric = 'served_alarm_firing' AND value")
    sql = "SELECT DISTINCT rule, client, profile, model FROM alarms WHERE state = 'firing'"
    for row in ledger.run(sql).fetchall():
        Totals(ledger, **row).set("served_alarm_firing", 1)


def find(ledger: Ledger, number: int) -> Any:
    if not (alarm := ledger.row("SELECT * FROM alarms WHERE id = ?", min(number, 2**62))):
        raise ServedError(f"there is no alarm {number}. `served alarms` lists them.")
    return alarm


def listed(ledger: Ledger, limit: int | None) -> list[Json]:
    """The newest, and every one that still fires."""
    newest = ledger.column("SELECT id FROM alarms ORDER BY id DESC LIMIT ?", limit or -1)
    return [describe(ledger, number) for number in sorted({*newest, *firing_ids(ledger)})]


def firing_ids(ledger: Ledger) -> list[int]:
    return sorted(ledger.column("SELECT id FROM alarms WHERE state = 'firing'"))


def describe(ledger: Ledger, number: int) -> Json:
    alarm = find(ledger, number)
    who = " on ".join(filter(None, (alarm["client"], alarm["model"])))
    who += f", profile {alarm['profile']}" if alarm["profile"] else ""
    look = f"diff {alarm['reference']} {alarm['request']}" if alarm["reference"] else f"show {alarm['request']}"
    closing = f"{alarm['runs']} run{'s' * (alarm['runs'] != 1)}"
    if alarm["state"] == "firing":
        closing += f" so far. See: served {look}      Intended? served accept {number}"
    else:
        closing += f", then {alarm['state']}. See: served {look}"
    return {
        **{key: alarm[key] for key in ("id", "rule", "state")},
        **{key: alarm[key] or None for key in ("client", "model", "profile")},
        **{key: alarm[key] for key in ("tokens", "reference_tokens", "runs", "request", "cause")},
        "reference_request": alarm["reference"],
        "run": _run_name(ledger, alarm["request"]),
        "time": iso_time(alarm["time"]),
        "ended": alarm["ended"] and iso_time(alarm["ended"]),
        "explanation": f"{who}: {alarm['finding']}\n{closing}",
    }


def changes(ledger: Ledger, limit: int | None) -> list[Json]:
    """Every difference between one first request of a series and the next, however small."""
    sql = (
        "SELECT request, previous, time, client, model, summary FROM changes JOIN requests ON requests.id = request "
        "ORDER BY changes.id DESC LIMIT ?"
    )
    rows = reversed(ledger.run(sql, limit or -1).fetchall())
    return [dict(row, time=iso_time(row["time"]), run=_run_name(ledger, row["request"])) for row in rows]


def _run_name(ledger: Ledger, request: int) -> Any:
    return ledger.value("SELECT name FROM runs WHERE id = (SELECT run FROM requests WHERE id = ?)", request)

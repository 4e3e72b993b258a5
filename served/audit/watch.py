"""The alarm job: puts every request that has ended since its last pass to the rules."""

import functools
import json
import time
from typing import Any

import msgspec

from served import paths
from served.audit import alarms
from served.audit.alarms import Series
from served.audit.progress import surviving
from served.audit.reading import sections_of, stored_parts
from served.audit.references import References
from served.config.schema import AlarmConfig
from served.drift import jump, preamble_rules, run_rules
from served.drift.observation import Observation, Rule
from served.errors import ServedError
from served.ledger import facts
from served.ledger.selection import Selection
from served.ledger.store import Ledger
from served.records import Arrival, Ending, Json, Miss, was_processed

RULES = (*preamble_rules.RULES, *run_rules.RULES)


class Watch:
    def __init__(self, ledger: Ledger, config: AlarmConfig) -> None:
        self._ledger, self._config = ledger, config
        self._references = References(ledger, config)
        self._spent: dict[int, int] = {}  # by run, as of the last request taken

    def catch_up(self) -> None:
        ledger = self._ledger
        sql = "SELECT seq, subject FROM facts WHERE seq > ? AND seq <= ? AND +type = 'ending' ORDER BY seq LIMIT 500"
        with paths.locked(ledger.state_dir):
            while rows := ledger.run(sql, ledger.cursor_at("watch"), ledger.cursor_at("analysis")).fetchall():
                for seq, request in rows:
                    with ledger.transaction():
                        with surviving(seq):
                            self._take(request, seq)
                        ledger.move_cursor("watch", seq)
            with ledger.transaction():
                for number in alarms.firing_ids(ledger) if self._config.off else ():
                    if (alarm := alarms.find(ledger, number))["rule"] in self._config.off:
                        alarms.end(ledger, alarm, "resolved", time.time())
                publish(ledger)
                rules = msgspec.json.encode(msgspec.structs.replace(self._config, webhook=None)).decode()
                ledger.run("REPLACE INTO settings VALUES ('alarm', ?)", rules)

    def _take(self, request: int, seq: int) -> None:
        arrival = facts.get(self._ledger, Arrival, request)
        if arrival.source != "live" or not arrival.model:
            return
        row = self._ledger.row("SELECT * FROM requests WHERE id = ?", request)
        series = Series(row["client"], arrival.tags.get("profile", ""), arrival.model)
        ending = facts.get(self._ledger, Ending, request)
        parts = functools.cache(lambda: stored_parts(self._ledger, request))
        seen = Observation(
            request,
            row["run"],
            row["kind"],
            bool(row["opens"] and parts()),
            arrival,
            ending,
            facts.condition_of(self._ledger, ending),
            msgspec.json.decode(row["miss"], type=Miss) if row["miss"] else None,
            parts,
            sections=functools.cache(lambda: sections_of(self._ledger, request) or []),
            recent_kinds=lambda: self._recent_kinds(row["run"], request),
            needless_swap=lambda: self._needless_swap(row["run"]),
            run_tokens=lambda: self._run_tokens(row["run"], request, seq),
            outside_from_the_start=lambda: set(json.loads(self._references.find(series, jump.SHARED)["outside"])),
        )
        if seen.opens:
            self._references.hold_preamble(series, seen)
        if seen.condition and "condition" not in self._config.off:
            self._references.hold_condition(seen)
        # A side request may go to another model. What is found in it belongs to its run's series.
        own = series._replace(model=self._run_model(seen.run) or series.model) if seen.kind == "side" else series
        for rule in RULES:
            if rule.name not in self._config.off and (seen.opens or not rule.at_opening):
                self._apply(rule, own, seen)

    def _apply(self, rule: Rule, series: Series, seen: Observation) -> None:
        ledger, scope = self._ledger, "opening" if rule.at_opening else "run"
        finding = rule.check(seen, self._config)
        if not finding and not seen.opens:
            return
        cause, known = finding and alarms.cause(rule.name, series, finding), False
        for alarm in alarms.firing(ledger, series):
            if (alarm["rule"], alarm["scope"]) != (rule.name, scope):
                continue
            if alarm["cause"] == cause:
                alarms.sight(ledger, alarm["id"], seen)
                known = True
            elif seen.opens and (rule.at_opening or self._had_a_clean_run(alarm)):
                alarms.end(ledger, alarm, "resolved", seen.arrival.time)
            elif seen.opens:
                ledger.run("UPDATE alarms SET clean_since = ? WHERE id = ?", seen.request, alarm["id"])
        if finding and cause and not known and not alarms.has_state(ledger, cause, "accepted"):
            alarms.fire(ledger, rule.name, series, scope, seen, finding)

    def _had_a_clean_run(self, alarm: Any) -> bool:
        """A run began and showed no fault, and no run that did show it has been heard from since."""
        sql = (
            "SELECT 1 FROM (SELECT DISTINCT run FROM requests WHERE id > ? LIMIT 100) later "
            "CROSS JOIN requests USING (run) CROSS JOIN sightings ON request = requests.id WHERE alarm = ?"
        )
        return bool(alarm["clean_since"]) and not self._ledger.value(sql, alarm["clean_since"], alarm["id"])

    def _run_model(self, run: int) -> str | None:
        return next(iter(self._ledger.column("SELECT model FROM requests WHERE run = ? AND +opens LIMIT 1", run)), None)

    def _recent_kinds(self, run: int, request: int) -> list[str]:
        sql = "SELECT kind FROM requests WHERE run = ? AND +id <= ? AND kind != 'side' ORDER BY time DESC LIMIT ?"
        return self._ledger.column(sql, run, request, run_rules.LOOP_REQUESTS)

    def _needless_swap(self, run: int) -> tuple[str, str] | None:
        sql = "SELECT id, model FROM requests WHERE run = ? AND +kind = 'side' AND model != ?"
        for request, model in self._ledger.run(sql, run, self._run_model(run)).fetchall():
            if (ending := facts.find(self._ledger, Ending, request)) and ending.swapped_out:
                return model, ending.swapped_out
        return None

    def _run_tokens(self, run: int, request: int, seq: int) -> int:
        """Computed and generated ones. Cached tokens cost nothing."""
        sql = "SELECT id FROM requests CROSS JOIN facts ON type = 'ending' AND subject = id WHERE run = ? AND seq <= ?"
        for number in [request] if run in self._spent else self._ledger.column(sql, run, seq):
            ending = facts.get(self._ledger, Ending, number)
            counts = ending.counts
            spent = (counts.prompt_tokens or 0) - (counts.cached_tokens or 0) + (counts.output_tokens or 0)
            counted = was_processed(facts.get(self._ledger, Arrival, number).api, ending.outcome)
            self._spent[run] = self._spent.get(run, 0) + spent * counted
        return self._spent[run]


def remembered_config(ledger: Ledger) -> AlarmConfig:
    """The rules as they were last run, for a command that has no config. Defaults would pass over requests for good."""
    return msgspec.json.decode(
        ledger.value("SELECT value FROM settings WHERE name = 'alarm'") or "{}", type=AlarmConfig
    )


def publish(ledger: Ledger) -> None:
    """Brings the gauges of alarms and references up to date. Call it in a transaction."""
    if not ledger.cursor_at("published"):
        References(ledger, AlarmConfig()).publish_all()
        ledger.move_cursor("published", 1)
    alarms.publish(ledger)


def verdict(ledger: Ledger, selection: Selection) -> list[Json]:
    """The alarms that fire. For a selection, those that any of its runs raised and that nobody has accepted."""
    if not (runs := selection.runs(ledger, None if selection else 1)):
        raise ServedError("no request matches, so nothing was checked." if selection else "the ledger has no requests.")
    if not selection:
        return [alarms.describe(ledger, number) for number in alarms.firing_ids(ledger)]
    live = (
        "SELECT 1 FROM requests CROSS JOIN facts ON type = 'arrival' AND subject = id WHERE run = ? AND kind != 'side' "
        "AND json_extract(data, '$.source') IS NULL AND id NOT IN (SELECT request FROM in_flight)"
    )
    if not any(ledger.value(live, run) for run in runs):
        raise ServedError("nothing was checked: the selected requests are in flight, captured or imported.")
    sql = (
        "SELECT alarm FROM requests CROSS JOIN sightings ON sightings.request = requests.id "
        "CROSS JOIN alarms ON alarms.id = alarm WHERE run = ? AND state != 'accepted'"
    )
    return [alarms.describe(ledger, number) for number in sorted({n for run in runs for n in ledger.column(sql, run)})]

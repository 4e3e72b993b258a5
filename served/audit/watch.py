"""The alarm job: puts every request that has ended since its last pass to the rules."""

import functools
import time

import msgspec

from served import paths
from served.audit import alarms
from served.audit.alarms import Series
from served.audit.progress import surviving
from served.audit.reading import sections_of, stored_parts
from served.audit.references import References
from served.audit.totals import was_processed
from served.config.schema import AlarmConfig
from served.drift import jump, preamble_rules, run_rules
from served.drift.observation import Observation, Rule
from served.errors import ServedError
from served.ledger import facts
from served.ledger.selection import Selection
from served.ledger.store import Ledger
from served.prompt.diff import Item
from served.records import Arrival, Ending, Json, Miss

RULES = (*preamble_rules.RULES, *run_rules.RULES)


class Watch:
    def __init__(self, ledger: Ledger, config: AlarmConfig) -> None:
        self._ledger, self._config = ledger, config
        self._references = References(ledger, config)

    def catch_up(self) -> None:
        ledger = self._ledger
        sql = "SELECT seq, subject FROM facts WHERE seq > ? AND seq <= ? AND +type = 'ending' ORDER BY seq LIMIT 500"
        with paths.locked(ledger.state_dir):
            while rows := ledger.run(sql, ledger.cursor_at("watch"), ledger.cursor_at("analysis")).fetchall():
                for seq, request in rows:
                    with ledger.transaction():
                        with surviving(seq):
                            self._take(request)
                        ledger.move_cursor("watch", seq)
            with ledger.transaction():
                for number in alarms.firing_ids(ledger) if self._config.off else ():
                    if (alarm := alarms.find(ledger, number))["rule"] in self._config.off:
                        alarms.end(ledger, alarm, "resolved", time.time())
                publish(ledger)

    def _take(self, request: int) -> None:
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
            row["client"],
            arrival,
            ending,
            facts.condition_of(self._ledger, ending),
            msgspec.json.decode(row["miss"], type=Miss) if row["miss"] else None,
            parts,
            sections=functools.cache(lambda: sections_of(self._ledger, request) or []),
            recent_kinds=lambda: self._recent_kinds(row["run"], request),
            needless_swap=lambda: self._needless_swap(row["run"]),
            run_tokens=lambda: self._run_tokens(row["run"], request),
            unreviewed_reference=lambda: self._unreviewed_reference(series),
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
            # A fault that shows mid-run is gone when a whole run has passed without it, which the next start tells.
            elif seen.opens and (rule.at_opening or alarm["clean_runs"]):
                alarms.end(ledger, alarm, "resolved", seen.arrival.time)
            elif seen.opens:
                ledger.run("UPDATE alarms SET clean_runs = 1 WHERE id = ?", alarm["id"])
        if finding and cause and not known and not alarms.has_state(ledger, cause, "accepted"):
            alarms.fire(ledger, rule.name, series, scope, seen, finding)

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

    def _run_tokens(self, run: int, through: int) -> int:
        """Computed and generated ones. Cached tokens cost nothing."""
        total = 0
        for request in self._ledger.column("SELECT id FROM requests WHERE run = ? AND +id <= ?", run, through):
            ending = facts.find(self._ledger, Ending, request)
            if ending and was_processed(facts.get(self._ledger, Arrival, request), ending):
                counts = ending.counts
                total += (counts.prompt_tokens or 0) - (counts.cached_tokens or 0) + (counts.output_tokens or 0)
        return total

    def _unreviewed_reference(self, series: Series) -> list[Item]:
        reference = self._references.find(series, jump.SHARED)
        return [] if reference["accepted"] else list(self._references.items(reference).values())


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
    sql = (
        "SELECT alarm FROM requests CROSS JOIN sightings ON sightings.request = requests.id "
        "CROSS JOIN alarms ON alarms.id = alarm WHERE run = ? AND state != 'accepted'"
    )
    return [alarms.describe(ledger, number) for number in sorted({n for run in runs for n in ledger.column(sql, run)})]

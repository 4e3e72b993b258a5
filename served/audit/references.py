"""Holds each series' first requests, and each model's condition, to a reference."""

import functools
import json
from typing import Any

from served.audit import alarms
from served.audit.alarms import CONDITION_SCOPE, Series
from served.audit.reading import stored_parts, stored_reading
from served.audit.totals import Totals
from served.config.schema import AlarmConfig
from served.drift import jump
from served.drift.condition import condition_change
from served.drift.explain import change_lines, jump_text
from served.drift.observation import Finding, Observation
from served.ledger import facts
from served.ledger.store import Ledger
from served.prompt.diff import Items, changes_between
from served.prompt.parts import preamble_tokens
from served.records import Ending

_ONE = f"{alarms.OF_SERIES} AND scope = ?"


class References:
    def __init__(self, ledger: Ledger, config: AlarmConfig) -> None:
        self._ledger, self._config = ledger, config
        self._parts = functools.lru_cache(maxsize=64)(functools.partial(stored_parts, ledger))

    def find(self, series: Series, scope: str) -> Any:
        return self._ledger.row(f"SELECT * FROM refs WHERE {_ONE}", *series, scope)

    def items(self, reference: Any) -> Items:
        own = self._held(reference["request"], reference["scope"])
        return jump.with_names_of(own, self._held(reference["sibling"], jump.SHARED)) if reference["sibling"] else own

    def _held(self, request: int, scope: str) -> Items:
        return jump.held(self._parts(request), scope)

    def _tokens(self, reference: Any) -> int:
        own = self._held(reference["request"], reference["scope"])
        return preamble_tokens(self._parts(reference["request"])) + _size(self.items(reference)) - _size(own)

    def tokens_of(self, series: Series) -> int | None:
        reference = self.find(series, jump.SHARED)
        return self._tokens(reference) if reference else None

    def hold_preamble(self, series: Series, seen: Observation) -> None:
        for scope in (jump.SHARED, self._project_scope(series, seen)):
            now = jump.held(seen.parts(), scope)
            reference = self.find(series, scope) or self._pin(series, scope, seen, now)
            if steps := changes_between(self._held(reference["latest"], scope), now):
                summary = "\n".join(change_lines(steps))
                self._ledger.insert("changes", request=seen.request, previous=reference["latest"], summary=summary)
            self._ledger.run(f"UPDATE refs SET latest = ? WHERE {_ONE}", seen.request, *series, scope)
            if "jump" not in self._config.off:
                self._judge(series, reference, seen, now)

    def _project_scope(self, series: Series, seen: Observation) -> str:
        """Untagged, a new set of files is taken for a new task, unless the same task has had more files before."""
        task, names = seen.arrival.tags.get("task"), jump.held(seen.parts(), "project").keys()
        sql = f"SELECT * FROM refs WHERE {alarms.OF_SERIES} AND scope LIKE 'files %'"
        for other in [] if task else self._ledger.run(sql, *series).fetchall():
            if names < self.items(other).keys() and self._task(other["latest"]) == self._task(seen.request):
                return str(other["scope"])
        return jump.project_scope(seen.parts(), task)

    def _task(self, request: int) -> str | None:
        reading = stored_reading(self._ledger, request)
        return reading.task if reading else None

    def _pin(self, series: Series, scope: str, seen: Observation, now: Items) -> Any:
        sibling, outside = None, {part.key for part in seen.parts() if part.origin == "outside"}
        sql = "SELECT * FROM refs WHERE client = ? AND profile = ? AND scope = '' ORDER BY request DESC"
        if scope == jump.SHARED and (others := self._ledger.run(sql, series.client, series.profile).fetchall()):
            outside &= {key for other in others for key in json.loads(other["outside"])}
            if all(jump.names_differ(self.items(other), now) for other in others):
                sibling = others[0]["sibling"] or others[0]["request"]
        row = {"scope": scope, "request": seen.request, "latest": seen.request, "sibling": sibling}
        row["outside"] = json.dumps(sorted(outside))
        self._ledger.insert("refs", **series._asdict(), **row)
        self._publish(reference := self.find(series, scope))
        return reference

    def _judge(self, series: Series, reference: Any, seen: Observation, now: Items) -> None:
        ledger, scope, limit = self._ledger, reference["scope"], self._config.jump_tokens
        pinned, matched = self.items(reference), False
        jumps = jump.is_jump(pinned, now, limit)
        for alarm in alarms.firing(ledger, series):
            if (alarm["rule"], alarm["scope"]) != ("jump", scope):
                continue
            then = self._held(alarm["request"], scope)
            if jumps and not matched and not jump.is_jump(then, now, limit):
                matched = True  # so any later step has been undone
                ledger.run("UPDATE alarms SET latest = ? WHERE id = ?", seen.request, alarm["id"])
            elif matched or not jumps or not jump.still_jumps(pinned, then, now, limit):
                alarms.end(ledger, alarm, "resolved", seen.arrival.time)
                continue
            alarms.sight(ledger, alarm["id"], seen)
        if jumps and not matched:
            alarms.fire(ledger, "jump", series, scope, seen, self._finding(reference, seen, pinned, now))

    def _finding(self, reference: Any, seen: Observation, pinned: Items, now: Items) -> Finding:
        # The reference run may have had other project files, which are not this alarm's business.
        other = "project" if reference["scope"] == jump.SHARED else jump.SHARED
        was = (
            self._tokens(reference)
            + _size(jump.held(seen.parts(), other))
            - _size(self._held(reference["request"], other))
        )
        tokens, changes = preamble_tokens(seen.parts()), changes_between(pinned, now)
        compared, lines = reference["sibling"] or reference["request"], change_lines(changes)
        old, new = (
            r and r.identity.version for r in (stored_reading(self._ledger, n) for n in (compared, seen.request))
        )
        if old != new:
            lines += (f"The client went from version {old} to {new}.",)
        if reference["sibling"]:
            model = self._ledger.value("SELECT model FROM requests WHERE id = ?", compared)
            lines += (f"Compared by name with the runs on {model}, since this model had none before.",)
        return Finding(jump.cause_of(changes), jump_text(was, tokens), lines, tokens, was, compared)

    def hold_condition(self, seen: Observation) -> None:
        series, ledger = Series("", "", seen.arrival.model or ""), self._ledger
        if not (reference := self.find(series, CONDITION_SCOPE)):
            ledger.insert("refs", **series._asdict(), scope=CONDITION_SCOPE, request=seen.request, latest=seen.request)
            return
        pinned = facts.condition_of(ledger, facts.get(ledger, Ending, reference["request"]))
        finding = condition_change(pinned, seen.condition) if pinned and seen.condition else None
        for alarm in alarms.firing(ledger, series):
            if finding and alarm["cause"] == alarms.cause("condition", series, finding):
                alarms.sight(ledger, alarm["id"], seen)
                return
            alarms.end(ledger, alarm, "resolved", seen.arrival.time)
        if finding:
            alarms.fire(ledger, "condition", series, CONDITION_SCOPE, seen, finding)

    def publish_all(self) -> None:
        for reference in self._ledger.run("SELECT * FROM refs WHERE scope = ''").fetchall():
            self._publish(reference)

    def _publish(self, reference: Any) -> None:
        if reference["scope"] == jump.SHARED:
            totals = Totals(self._ledger, **{label: reference[label] for label in Series._fields})
            totals.set("served_preamble_reference_tokens", self._tokens(reference))
            totals.add("served_alarm_firing", 0, rule="jump")


def _size(items: Items) -> int:
    return sum(item.tokens for item in items.values())

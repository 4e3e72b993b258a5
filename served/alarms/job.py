"""The alarm job: puts every request that has ended since its last pass to the rules, and stores what follows."""

import dataclasses
import time

from served import paths
from served.alarms import gauges
from served.alarms.lifecycle import Finding, Judgement, cause_of, transitions
from served.alarms.observation import History, Observation
from served.alarms.rules import RULES
from served.alarms.rules.rule import Rule
from served.analysis.progress import surviving
from served.config.schema import AlarmConfig
from served.ledger import alarms, facts, outbox, references, runs
from served.ledger.alarms import Alarm, State
from served.ledger.store import Ledger


class AlarmJob:
    def __init__(self, ledger: Ledger, config: AlarmConfig) -> None:
        self._ledger, self._config, self._history = ledger, config, History(ledger)

    def catch_up(self) -> None:
        ledger = self._ledger
        with paths.locked(ledger.state_dir):
            while endings := facts.endings_between(ledger, ledger.cursor_at("watch"), ledger.cursor_at("analysis")):
                for seq, request in endings:
                    with ledger.transaction():
                        with surviving(seq):
                            self._take(self._history.observe(request))
                        ledger.move_cursor("watch", seq)
            with ledger.transaction():
                for alarm in alarms.firing(ledger):
                    if alarm.rule in self._config.off:
                        end(ledger, alarm, "resolved", time.time())
                gauges.publish(ledger)
                alarms.remember_config(ledger, self._config)

    def _take(self, seen: Observation) -> None:
        if seen.arrival.source != "live" or not seen.arrival.model:
            return
        for rule in RULES:
            is_off = rule.name in self._config.off
            if (rule.keeps_reference or not is_off) and (judgement := rule.judge(seen, self._config)):
                self._apply(rule, dataclasses.replace(judgement, finding=None) if is_off else judgement, seen)

    def _apply(self, rule: Rule, judgement: Judgement, seen: Observation) -> None:
        ledger, finding = self._ledger, judgement.finding
        if reference := judgement.reference:
            references.save(ledger, reference)
            if reference.request == seen.id:
                gauges.publish_reference(ledger, self._history, reference)
        if judgement.step:
            references.add_step(ledger, judgement.step)
        firing = {alarm.id: alarm for alarm in seen.firing(rule.name, judgement.series, judgement.scope)}
        cause = cause_of(rule.name, judgement.series, finding) if finding else ""
        for action, number in transitions(
            rule.name,
            judgement,
            list(firing.values()),
            starts_run=seen.opens,
            after_clean_run=[
                alarm.id
                for alarm in firing.values()
                if alarm.clean_since and not alarms.is_heard_from_after(ledger, alarm.id, alarm.clean_since)
            ],
            silenced=not reference and bool(alarms.with_cause(ledger, cause, "accepted")),
        ):
            if action == "fire" and finding:
                number = self._fire(rule, judgement, finding, seen)
            if action == "repeat":
                alarms.update(ledger, number, latest=seen.id)
            if action == "resolve":
                end(ledger, firing[number], "resolved", seen.arrival.time)
            elif action == "await_clean_run":
                alarms.update(ledger, number, clean_since=seen.id)
            else:
                alarms.sight(ledger, number, seen.id, seen.run)

    def _fire(self, rule: Rule, judgement: Judgement, finding: Finding, seen: Observation) -> int:
        ledger, cause = self._ledger, cause_of(rule.name, judgement.series, finding)
        when = time.strftime("%H:%M on %Y-%m-%d", time.localtime(seen.arrival.time))
        headline = f"{finding.text} at {when}, run {runs.name_of(ledger, seen.run)}."
        is_news = not alarms.with_cause(ledger, cause, "firing")
        alarm = Alarm(
            rule=rule.name,
            state="firing",
            series=judgement.series,
            scope=judgement.scope,
            cause=cause,
            time=seen.arrival.time,
            request=seen.id,
            latest=seen.id,
            reference=finding.reference,
            tokens=finding.tokens,
            reference_tokens=finding.reference_tokens,
            finding="\n  ".join(line.replace("\n", " ") for line in (headline, *finding.details)),
        )
        number = alarms.add(ledger, alarm)
        if is_news:
            outbox.add(ledger, number, "firing")
        return number


def end(ledger: Ledger, alarm: Alarm, state: State, now: float) -> None:
    alarms.update(ledger, alarm.id, state=state, ended=now)
    if alarm.state == "firing" and not alarms.with_cause(ledger, alarm.cause, "firing"):
        outbox.add(ledger, alarm.id, "resolved")

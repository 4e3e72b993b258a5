"""The alarm job: puts every request that has ended since its last pass to the rules, and stores what follows."""

import dataclasses
import time
from typing import NamedTuple

from served import paths
from served.alarms import gauges
from served.alarms.lifecycle import Finding, Judgement, Transition, cause_of, transitions
from served.alarms.observation import History, Observation
from served.alarms.rules import RULES
from served.alarms.rules.rule import Rule
from served.analysis.progress import surviving
from served.config.schema import AlarmConfig
from served.ledger import alarms, facts, outbox, references, runs
from served.ledger.alarms import Alarm
from served.ledger.references import Learning
from served.ledger.store import Ledger
from served.prompt.scaffold import DISTINCT_VALUES


class Outcome(NamedTuple):
    rule: Rule
    judgement: Judgement
    transitions: list[Transition]


class AlarmJob:
    def __init__(self, ledger: Ledger, config: AlarmConfig) -> None:
        self._ledger, self._config, self._history = ledger, config, History(ledger)

    def catch_up(self) -> None:
        """The rules only read, and run outside the write lock. This lock keeps what they read from changing."""
        ledger = self._ledger
        with paths.locked(ledger.state_dir):
            while endings := facts.endings_between(ledger, ledger.cursor_at("watch"), ledger.cursor_at("analysis")):
                for seq, request in endings:
                    self._take(seq, request)
            with ledger.transaction():
                for alarm in alarms.firing(ledger):
                    if alarm.rule in self._config.off:
                        self._resolve(alarm, time.time())
                gauges.publish(ledger)
                alarms.remember_config(ledger, self._config)

    def _take(self, seq: int, request: int) -> None:
        """A rule that fails leaves nothing behind, except that the request is not checked."""
        ledger, outcomes, gap = self._ledger, list[Outcome](), "its record is damaged"
        with surviving(seq):
            seen = self._history.observe(request)
            outcomes, gap = self._judge(seq, seen)
        is_stored = False
        with surviving(seq), ledger.transaction():
            for outcome in outcomes:
                self._store(outcome, seen)
            self._pass(seq, request, gap)
            is_stored = True
        if not is_stored:
            with ledger.transaction():
                return self._pass(seq, request, "its alarms could not be stored")
        for rule, judgement, _ in outcomes:
            learning = judgement.reference.learning if judgement.reference else Learning()
            if rule.learns and (request in learning.samples or learning.runs == DISTINCT_VALUES):
                with surviving(seq):
                    self._revisit(rule, seen)
        return None

    def _revisit(self, rule: Rule, seen: Observation) -> None:
        """Judges the runs that had to wait, in their order, and then the latest again, which has the last word."""
        waiting = references.undecided_in(self._ledger, seen.series)
        for each in map(self._history.observe, dict.fromkeys((*waiting, seen.id)) if waiting else ()):
            if outcome := self._outcome(rule, each):
                with self._ledger.transaction():
                    self._store(outcome, each)

    def _outcome(self, rule: Rule, seen: Observation) -> Outcome | None:
        is_off = rule.name in self._config.off
        if (is_off and not rule.keeps_reference) or not (judgement := rule.judge(seen, self._config)):
            return None
        judgement = dataclasses.replace(judgement, finding=None, undecided=False) if is_off else judgement
        return Outcome(rule, judgement, self._transitions(rule, judgement, seen))

    def _pass(self, seq: int, request: int, gap: str) -> None:
        if gap:
            alarms.mark_unchecked(self._ledger, request, gap)
        if self._config.off:
            alarms.note_rules_off(self._ledger, request, self._config.off)
        self._ledger.move_cursor("watch", seq)

    def _judge(self, seq: int, seen: Observation) -> tuple[list[Outcome], str]:
        """Also returns why the request cannot pass, if there is such a reason."""
        if seen.arrival.source != "live" or not seen.arrival.model:
            return [], ""
        outcomes, failed = list[Outcome](), []
        for rule in RULES:
            failed.append(rule.name)
            with surviving(seq):
                outcomes += filter(None, [self._outcome(rule, seen)])
                failed.pop()
        if failed:
            return outcomes, f"the rule {failed[0]} failed on it. See the log"
        if seen.ending.outcome == "ok" and seen.fingerprint.settings is None:
            return outcomes, "its text could not be read"
        is_estimate = seen.opens and seen.condition and not seen.has_final_counts
        return outcomes, "its model's tokenizer could not be opened" if is_estimate else ""

    def _transitions(self, rule: Rule, judgement: Judgement, seen: Observation) -> list[Transition]:
        ledger, firing = self._ledger, seen.firing(rule.name, judgement.series, judgement.scope)
        cause = judgement.finding and cause_of(rule.name, judgement.series, judgement.finding)
        return transitions(
            rule.name,
            judgement,
            firing,
            starts_run=seen.opens and seen.condition is not None,
            after_clean_run=[
                alarm.id
                for alarm in (firing if seen.opens else ())
                if alarm.clean_since and not alarms.is_heard_from_after(ledger, alarm.id, alarm.clean_since)
            ],
            silenced_by=seen.silenced_by(cause, judgement.series) if cause else None,
            retractable=seen.raised_by_run(rule.name) if rule.of_whole_run else (),
        )

    def _store(self, outcome: Outcome, seen: Observation) -> None:
        ledger, (rule, judgement, steps) = self._ledger, outcome
        if (reference := judgement.reference) and reference != seen.reference(reference.series, reference.scope):
            references.save(ledger, reference)
            if reference.request == seen.id:
                gauges.publish_reference(ledger, self._history, reference)
        if judgement.step:
            references.add_step(ledger, judgement.step)
        if rule.learns:
            references.set_undecided(ledger, judgement.series, seen.id, undecided=judgement.undecided)
        for action, number in steps:
            if action == "fire" and judgement.finding:
                number = self._fire(rule, judgement, judgement.finding, seen)
            if action == "repeat":
                alarms.update(ledger, number, latest=seen.id)
            for earlier in judgement.finding.also_in if judgement.finding and action in ("fire", "repeat") else ():
                alarms.sight(ledger, number, earlier, seen.other(earlier).run)
            if action == "resolve":
                self._resolve(alarms.get(ledger, number), seen.arrival.time)
            elif action == "retract":
                alarms.retract(ledger, number, seen.run)
            elif action == "await_clean_run":
                alarms.update(ledger, number, clean_since=seen.id)
            else:
                alarms.sight(ledger, number, seen.id, seen.run, relies=action == "rely")

    def _resolve(self, alarm: Alarm, now: float) -> None:
        alarms.update(self._ledger, alarm.id, state="resolved", ended=now)
        if not alarms.with_cause(self._ledger, alarm.cause, "firing"):
            outbox.add(self._ledger, alarm.id, "resolved")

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

"""Puts each request and decision to the rules, and stores what they find.

The rules run outside the write lock. Each step may be taken twice, so one that was interrupted is simply taken again.
"""

import functools
from collections.abc import Iterable, Iterator

import msgspec
from msgspec.structs import replace

from served.config.schema import AlarmConfig
from served.ledger import alarms, facts, findings, fingerprints, parts, requests, runs, standings, trials
from served.ledger.findings import OF_REQUEST, OF_RUN
from served.ledger.standings import CONDITION, MAIN, Line
from served.ledger.store import Ledger
from served.records import Decision, Ending, Json, Part, Record, RunEnding
from served.verdicts import prompts, settings, whole_run
from served.verdicts import requests as request_rules
from served.verdicts.findings import Acceptance, Finding, Seen, Series, causes_of
from served.verdicts.references import Standing, hold
from served.verdicts.verdict import in_effect, is_malformed

_COMPARISONS = {MAIN: prompts.compare, CONDITION: settings.compare_condition}


class Requests:
    """Those that have ended. A reference is read once, however many runs are held to it."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._parts = ledger, dict[int, Part]()
        self.seen = functools.lru_cache(maxsize=64)(self._seen)

    def _seen(self, request: int) -> Seen:
        ledger, ids = self._ledger, parts.ids_of(self._ledger, request)
        if len(self._parts) > 20_000:
            self._parts.clear()
        new = [number for number in ids if number not in self._parts]
        self._parts.update(zip(new, parts.load(ledger, new), strict=True))
        record = requests.record(ledger, request)
        ending = record.ending or facts.get(ledger, Ending, request)
        found = [self._parts[number] for number in ids]
        return Seen(record, ending, fingerprints.get(ledger, request), facts.condition_of(ledger, ending), found)


class _Past:
    def __init__(self, ledger: Ledger, line: Line, known: Requests, request: int) -> None:
        self._ledger, self._line, self._known, self._request = ledger, line, known, request

    def seen(self, request: int) -> Seen:
        return self._known.seen(request)

    def findings(self, request: int) -> list[Finding]:
        return findings.of_opening(self._ledger, self._line.stored, request, self._request)

    def accepted_since(self, request: int) -> list[Finding]:
        return findings.accepted_since(self._ledger, self._line.stored, request)

    def before(self, request: int) -> Iterator[Standing]:
        return standings.before(self._ledger, self._line, request)

    def of_task(self, reference: int, tag: str | None, marks: Iterable[int]) -> list[Standing]:
        return standings.of_task(self._ledger, self._line, reference, self._request, tag, marks)

    def on_other_models(self, request: int) -> list[Standing]:
        """The newest first."""
        found = []
        for line in standings.lines(self._ledger, *self._line.series[:2]):
            if (
                line.scope == MAIN
                and line != self._line
                and (last := next(standings.before(self._ledger, line, request), None))
            ):
                found.append(findings.as_accepted(self._ledger, line.stored, last))
        return sorted(found, key=lambda standing: -standing.request)


class Judge:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._known = ledger, Requests(ledger)
        self._acceptances, self._settings = findings.acceptances(ledger), findings.rule_settings(ledger)

    def settings_for(self, request: int) -> AlarmConfig:
        return findings.settings_for(self._settings, request)

    def take_ending(self, seq: int, request: int) -> None:
        seen = self._known.seen(request)
        if seen.arrival.source != "live" or not seen.arrival.model:
            return
        root, parent = self._ended(seen.request.root, seq), self._ended(seen.request.parent, seq)
        self._store(seq, seen.request.run, OF_REQUEST, (root or seen).series, self._of_request(seen, seq))
        if seen.condition and not (parent and parent.ending.launch == seen.ending.launch):
            self._hold_from(seq, Line(Series("", "", seen.series.model), CONDITION), request, request)
        if line := self._line_of(seen):
            self._hold_from(seq, line, request, request)

    def _of_request(self, seen: Seen, seq: int) -> list[Finding]:
        row, config = seen.request, self.settings_for(seen.id)
        related = (
            self._ended(each, seq) for each in (row.root, requests.first_of(self._ledger, row.run).id, row.parent)
        )
        root, first, parent = related
        found = in_effect(request_rules.findings_of(seen, root, first, parent, config), config)
        found += (Finding("", (rule,), rule, effect="off") for rule in config.off)
        return [replace(finding, request=seen.id) for finding in found]

    def _ended(self, request: int | None, seq: int) -> Seen | None:
        has_ended = request and facts.ending_before(self._ledger, request, seq + 1)
        return self._known.seen(request) if request and has_ended else None

    def _line_of(self, seen: Seen) -> Line | None:
        row = seen.request
        if (
            not any(part.sentences for part in seen.parts)  # as when an earlier release has pruned it
            or is_malformed(seen.record)
            or row.root != row.id
            or not (row.opens or row.kind in ("side", "subagent", "compaction"))
        ):
            return None
        if row.opens:
            return Line(seen.series, MAIN)
        tools = f"{seen.fingerprint.tools} "
        for line in standings.lines(self._ledger, *seen.series)[:64]:
            last = next(standings.before(self._ledger, line), None) if line.scope.startswith(tools) else None
            if last and prompts.is_same_helper(seen, self._known.seen(last.reference)):
                return line
        return Line(seen.series, f"{tools}{seen.id}")

    def _hold_from(self, seq: int, line: Line, start: int, *added: int) -> None:
        """Judges a line's requests from this one on. Those that arrived later may have ended sooner."""
        ledger, compare = self._ledger, _COMPARISONS.get(line.scope, prompts.compare_helper)
        later, last = standings.requests_from(ledger, line, start), next(standings.before(ledger, line, start), None)
        if later and last and last.waiting:
            later = standings.requests_from(ledger, line, last.waiting[0])
        for request in sorted({*later, *added}):
            seen, config = self._known.seen(request), self.settings_for(request)
            last = next(standings.before(ledger, line, request), None)
            standing, found = hold(seen, compare, _Past(ledger, line, self._known, request), config, self._acceptances)
            with ledger.transaction():
                findings.drop_found_by(ledger, line.stored, request)
                for settled in (
                    last.waiting if last and not standing.waiting and standing.reference == last.reference else ()
                ):
                    findings.drop_undecided(ledger, line.stored, settled)
                standings.save(ledger, line, standing, seen.arrival.tags.get("task") if line.scope == MAIN else None)
                for finding in in_effect(found, config):
                    run = requests.get(ledger, finding.request).run
                    findings.add(ledger, run, line.stored, replace(finding, series=line.series), request, seq)

    def take_arrival(self, seq: int, request: int) -> None:
        """What was held to the main agent's reference may turn out to have been a side request."""
        placement = fingerprints.get(self._ledger, request).placement
        if not (placement and placement.relabels):
            return
        self._known.seen.cache_clear()
        earlier, kind, opens = placement.relabels
        if kind == "side" and not opens and (seen := self._ended(earlier, seq)) and seen.arrival.source == "live":
            with self._ledger.transaction():
                standings.drop(self._ledger, line := Line(seen.series, MAIN), earlier)
                findings.drop_found_by(self._ledger, line.stored, earlier)
            self._hold_from(seq, line, earlier)
            if own := self._line_of(seen):
                self._hold_from(seq, own, earlier, earlier)
            self._store(seq, seen.request.run, OF_REQUEST, seen.series, self._of_request(seen, seq))

    def take_run(self, seq: int, records: list[Record], series: Series, ending: RunEnding | None) -> None:
        ledger, first = self._ledger, requests.first_among(records).request
        config, launch_of = self.settings_for(records[-1].request.id), functools.partial(facts.launch, ledger)
        endings = [ending, *trials.endings_before(ledger, series, first.run, whole_run.RECENT_RUNS - 1)]
        run_of = functools.partial(runs.name_if_listed, ledger)
        found = in_effect(whole_run.findings_of(records, series, endings, launch_of, run_of, config), config)
        found += (
            self._carried_over(first.run) if (records[0].ended_seq or seq) <= ledger.cursor_at("judged_earlier") else ()
        )
        self._store(seq, first.run, OF_RUN, series, [replace(f, request=f.request or first.id) for f in found])

    def _carried_over(self, run: int) -> Iterator[Finding]:
        """An earlier format kept neither the rules' settings nor anything of a pruned text to compare."""
        is_held = standings.main_of(self._ledger, requests.first_of(self._ledger, run).id)
        for alarm in alarms.of_earlier_format(self._ledger, run):
            if alarm.rule in ("forbidden", "budget") or (alarm.taints and alarm.rule != "condition" and not is_held):
                yield Finding(alarm.rule, (alarm.cause,), alarm.finding)

    def give_up(self, seq: int, request: int) -> None:
        finding = replace(request_rules.unchecked("the rules failed on it. See the log"), request=request)
        self._store(seq, requests.get(self._ledger, request).run, OF_REQUEST, finding.series, [finding])

    def _store(self, seq: int, run: int, line: str, series: Series, found: list[Finding]) -> None:
        if found or line == OF_RUN:
            with self._ledger.transaction():
                if line == OF_RUN:
                    findings.drop_of_run(self._ledger, run)
                for finding in (replace(each, series=series) for each in found):
                    findings.add(
                        self._ledger,
                        run,
                        line,
                        replace(finding, accepted=self._accepting(finding)),
                        finding.request,
                        seq,
                    )

    def _accepting(self, finding: Finding) -> int | None:
        return next((each.decision for each in self._acceptances if each.covers(finding)), None)

    def take_decision(self, seq: int, number: int) -> None:
        ledger, through = self._ledger, requests.last_id(self._ledger)
        action, details = (decision := facts.get(ledger, Decision, number)).action, decision.details
        if action == "rules":
            with ledger.transaction():
                findings.add_rule_settings(ledger, number, through, details)
        elif action == "accept":
            acceptance = self._acceptance(number, details, through)
            since = findings.since(ledger, acceptance.since)
            covered = [each for each in since if not each.finding.accepted and acceptance.covers(each.finding)]
            with ledger.transaction():
                findings.add_acceptance(ledger, acceptance)
                for found in covered:
                    findings.set_accepted(ledger, found, number, seq)
        elif action in ("void", "unvoid"):
            with ledger.transaction():
                run = details["run"] if details["run"] < 0 else requests.get(ledger, details["run"]).run
                trials.set_void(ledger, run, details.get("why"))
        elif action == "withdraw":
            for undone in [each for each in self._acceptances if set(each.alarms) & set(details["alarms"])]:
                self._withdraw(seq, undone)
        self._acceptances, self._settings = findings.acceptances(ledger), findings.rule_settings(ledger)

    def _withdraw(self, seq: int, undone: Acceptance) -> None:
        ledger = self._ledger
        self._acceptances.remove(undone)
        for line in standings.lines(ledger):
            self._hold_from(seq, line, undone.since)
        relying = [each for each in findings.since(ledger, undone.since) if each.finding.accepted == undone.decision]
        with ledger.transaction():
            for found in relying:
                findings.set_accepted(ledger, found, self._accepting(found.finding), seq)
            findings.drop_acceptance(ledger, undone.decision)

    def _acceptance(self, number: int, details: Json, through: int) -> Acceptance:
        if "causes" not in details:  # an earlier format named only the alarms
            its = [alarms.get(self._ledger, alarm) for alarm in details["alarms"]]
            found = [
                each.finding
                for each in findings.since(self._ledger, min(alarm.request for alarm in its))
                if (old := alarms.earlier_alarm_for(self._ledger, each.run, each.finding.rule))
                and old.id in details["alarms"]
            ]
            details = details | {
                "causes": causes_of(found),
                "since": min(alarm.request for alarm in its),
                "lasts": any(alarm.accepted_from == "firing" for alarm in its),
                "taints": True,
                "clients": [alarm.series.client for alarm in its],
            }
        return msgspec.convert(details | {"decision": number, "through": through}, Acceptance)

"""The alarm job: ties new findings to alarms, ends those that are over, and queues the notifications."""

import itertools

from msgspec.structs import replace

from served import paths
from served.alarms.lifecycle import alarm_for, is_of, is_over, one_change
from served.analysis.totals import Totals
from served.config.schema import RULES
from served.ledger import alarms, findings, outbox, requests, runs, samples, standings
from served.ledger.alarms import Alarm
from served.ledger.findings import Found
from served.ledger.standings import MAIN, Line
from served.ledger.store import Ledger
from served.verdicts.findings import causes_of
from served.verdicts.references import Standing

_REOPEN_SECONDS = 86400  # a cause that comes back within this is the same alarm again


def update_alarms(ledger: Ledger) -> None:
    with paths.locked(ledger.state_dir):
        done, through = ledger.cursor_at("watch"), ledger.cursor_at("analysis summed")
        if done == through:
            return
        new = [each for each in findings.written_after(ledger, done) if each.finding.effect in ("taint", "notice")]
        new.sort(
            key=lambda each: (each.finding.request, each.finding.effect != "taint", RULES.index(each.finding.rule))
        )
        touched = set[int]()
        for _, group in itertools.groupby(new, lambda each: each.finding.request):
            with ledger.transaction():
                touched |= _tie(ledger, list(group))
        now = requests.get(ledger, last).time if (last := requests.last_id(ledger)) else 0
        for number in sorted(touched | {alarm.id for alarm in alarms.firing(ledger)}):
            with ledger.transaction():
                _review(ledger, alarms.get(ledger, number), now)
        with ledger.transaction():
            _publish(ledger)
            ledger.move_cursor("watch", through)


def _tie(ledger: Ledger, found: list[Found]) -> set[int]:
    """For the findings of one request. Returns their alarms."""
    request, touched = requests.get(ledger, found[0].finding.request), {each.alarm for each in found if each.alarm}
    is_old = (requests.record(ledger, request.id).ended_seq or 0) <= ledger.cursor_at("judged_earlier")
    untied = [each.finding for each in found if not each.alarm]
    while untied:
        lead, group = untied[0], untied[:1]
        earlier = [alarms.earlier_alarm_for(ledger, request.run, lead.rule)] if is_old else []
        accepted = alarms.accepted_by(ledger, lead.accepted) if lead.accepted else []
        recent = alarms.open_since(ledger, request.time - _REOPEN_SECONDS)[::-1]
        alike = (each for each in recent if is_of(lead, each))
        if not (alarm := next(filter(None, itertools.chain(earlier, accepted, alike)), None)):
            others = (f for f in untied[1:] if not f.accepted and not any(is_of(f, each) for each in recent))
            group = one_change([lead, *others])
            alarm = alarm_for(group, runs.name_of(ledger, request.run), request.time)
        number = alarms.save(ledger, replace(alarm, causes=causes_of(group) | alarm.causes))
        if not alarm.id:
            outbox.add(ledger, number, "firing")
        for finding in group:
            alarms.sight(ledger, number, request.id, finding.key)
        touched.add(number)
        untied = [finding for finding in untied if finding not in group]
    return touched


def _review(ledger: Ledger, alarm: Alarm, now: float) -> None:
    is_off = alarm.rule in findings.rule_settings(ledger)[-1][1].off
    fires = not is_off and not all(is_over(ledger, alarm.rule, reach) for reach in alarms.reach(ledger, alarm.id))
    alarm = replace(alarm, runs=alarms.count_runs(ledger, alarm.id))
    if alarm.state != "accepted" and fires != (alarm.state == "firing"):
        alarm = replace(alarm, state="firing" if fires else "resolved", ended=None if fires else now)
        outbox.add(ledger, alarm.id, "firing" if fires else "resolved")
    alarms.save(ledger, alarm)


def latest_standings(ledger: Ledger) -> dict[Line, Standing]:
    """Of each series' latest run."""
    found = {}
    for line in standings.lines(ledger):
        if line.scope == MAIN and (last := next(standings.before(ledger, line), None)):
            found[line] = findings.as_accepted(ledger, line.stored, last)
    return found


def _publish(ledger: Ledger) -> None:
    samples.zero(ledger, "served_alarm_firing")
    for line, last in latest_standings(ledger).items():
        totals = Totals(ledger, **line.series._asdict())
        totals.set("served_preamble_reference_tokens", last.expected if last.growth else last.tokens)
        totals.add("served_alarm_firing", 0, rule="jump")
    for alarm in alarms.firing(ledger):
        for reach in alarms.reach(ledger, alarm.id):
            if not is_over(ledger, alarm.rule, reach):
                Totals(ledger, **reach.series._asdict()).set("served_alarm_firing", 1, rule=alarm.rule)

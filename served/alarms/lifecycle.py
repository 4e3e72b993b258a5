"""Which findings make one alarm, how that is worded, and when it has resolved."""

import time

from served.ledger import findings, requests, standings, trials
from served.ledger.alarms import Alarm, Reach
from served.ledger.findings import OF_REQUEST, OF_RUN
from served.ledger.standings import MAIN, Line
from served.ledger.store import Ledger
from served.verdicts.findings import Finding, causes_of
from served.verdicts.tasks import STAYING_TASKS
from served.verdicts.whole_run import RECENT_RUNS, bad_endings
from served.verdicts.wording import change_lines

_MOST_DETAILS = 12


def is_of(finding: Finding, alarm: Alarm) -> bool:
    return (alarm.taints or finding.effect == "notice") and finding.is_among(alarm.causes)


def one_change(findings: list[Finding]) -> list[Finding]:
    """Of one request's findings: the first, those of its rule, and any that share a cause with those."""
    lead = findings[0]
    causes = causes_of(each for each in findings if (each.rule, each.effect) == (lead.rule, lead.effect))
    return [each for each in findings if not causes.keys().isdisjoint(each.causes)]


def alarm_for(findings: list[Finding], run: str, arrived: float) -> Alarm:
    lead, when = findings[0], time.strftime("%H:%M on %Y-%m-%d", time.localtime(arrived))
    changes = {(change.kind, change.key, change.mark): change for each in findings for change in each.changes}
    details = list(dict.fromkeys(line for each in findings for line in each.details))[:_MOST_DETAILS]
    lines = (f"{lead.text} at {when}, run {run}.", *change_lines(list(changes.values())), *details)
    return Alarm(
        rule=lead.rule,
        state="firing",
        taints=lead.effect == "taint",
        series=lead.series,
        cause=lead.causes[0],
        causes=causes_of(findings),
        time=arrived,
        request=lead.request,
        reference=lead.reference if lead.rule == "jump" else None,
        tokens=lead.tokens,
        reference_tokens=lead.reference_tokens,
        finding="\n  ".join(line.replace("\n", " ") for line in lines),
    )


def is_over(ledger: Ledger, rule: str, reach: Reach) -> bool:
    """A change is over at the next run that could show it and does not. Any other fault is, after a whole run."""
    if rule == "endings":
        return not bad_endings(trials.endings_before(ledger, reach.series, 2**62, RECENT_RUNS))
    if reach.line not in (OF_REQUEST, OF_RUN):
        latest, *later = standings.requests_from(ledger, Line.parse(reach.line), reach.latest, 1 + STAYING_TASKS)
        if not any(finding.is_of_task for finding in findings.of_opening(ledger, reach.line, latest, latest + 1)):
            return bool(later)
        task, *tasks = (each.task for request in (latest, *later) if (each := standings.main_of(ledger, request)))
        return task in tasks or len(tasks) == STAYING_TASKS
    last_heard = max(
        next(requests.newest_first(ledger, run)).id
        for run in (reach.latest_run, requests.get(ledger, reach.latest).run)
    )
    return len(standings.requests_from(ledger, Line(reach.series, MAIN), last_heard + 1, 2)) == 2

"""The verdict on a run, as every report gives it."""

from served.ledger import alarms, findings
from served.ledger.store import Ledger
from served.records import Record
from served.verdicts import verdict
from served.verdicts.verdict import Verdict


def verdict_of(ledger: Ledger, records: list[Record]) -> Verdict:
    """`records` are all those of one run."""
    found = [(each.finding, each.alarm) for each in findings.of_run(ledger, records[0].request.run)]
    rules = {number: alarms.get(ledger, number).rule for number in {alarm for _, alarm in found if alarm}}
    return verdict.verdict_of(found, rules, verdict.gap_in(records, ledger.cursor_at("analysis summed")))

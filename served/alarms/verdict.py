"""Whether a run's result may be believed. It is clean only if every request of it was looked at."""

from typing import Literal, NamedTuple

from served.ledger import alarms, references
from served.ledger.alarms import Alarm
from served.ledger.requests import Record
from served.ledger.store import Ledger
from served.records import MAIN_KINDS

Word = Literal["clean", "tainted", "not_checked"]
_SOURCES = {"import": "imported", "capture": "captured with no model", "probe": "a probe"}


class Verdict(NamedTuple):
    word: Word
    reason: str
    alarms: list[Alarm]  # those that taint it


def verdict_of(ledger: Ledger, records: list[Record]) -> Verdict:
    """`records` are all those of one run."""
    run = records[0].request.run
    if tainting := [alarm for alarm in alarms.raised_in(ledger, run) if alarm.state != "accepted"]:
        listed = ", ".join(f"{alarm.id} ({alarm.rule})" for alarm in tainting)
        return Verdict("tainted", f"it raised alarm{'s' * (len(tainting) > 1)} {listed}", tainting)
    if gap := _gap(ledger, records):
        return Verdict("not_checked", gap, [])
    off = alarms.rules_off_in(ledger, run)
    return Verdict("clean", "every request was judged" + f", with {', '.join(off)} turned off" * bool(off), [])


def _gap(ledger: Ledger, records: list[Record]) -> str | None:
    if (source := records[0].arrival.source) != "live":
        return f"it was {_SOURCES[source]}, and the rules judge live requests only"
    judged, judged_in_part = ledger.cursor_at("watch"), ledger.cursor_at("judged_in_part")
    for record in records:
        if record.ended_seq is None:
            return f"request {record.request.id} is in flight"
        if record.ended_seq > judged:
            return f"the rules have not come to request {record.request.id} yet"
        if record.ended_seq <= judged_in_part:
            return "an earlier release judged it, which did not look at later requests or at settings"
    if unchecked := alarms.first_unchecked(ledger, records[0].request.run):
        return f"request {unchecked[0]} could not be judged: {unchecked[1]}"
    if not (main := [record for record in records if record.request.kind in MAIN_KINDS]):
        return "it has no request of a main agent"
    if not any(record.ending and record.ending.outcome == "ok" for record in main):
        last = main[-1].ending
        how = f"{last.outcome}{f' with status {last.status}' if last.status else ''}" if last else ""
        return f"none of its requests was answered: the last was {how}"
    if not any(record.request.opens and record.ending and record.ending.launch for record in main):
        return "the ledger has no first request of it that reached a model"
    if references.is_undecided(ledger, records[0].request.run):
        return "served cannot tell this client's task from its scaffold yet, which takes three different tasks"
    return None

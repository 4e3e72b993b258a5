"""Whether a run's result may be used. It is clean only if every request of it was looked at."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from msgspec.structs import replace

from served.config.schema import AlarmConfig
from served.records import MAIN_KINDS, Record
from served.verdicts.findings import Finding

Word = Literal["clean", "tainted", "not_checked", "void"]
_SOURCES = {"import": "imported", "capture": "captured with no model", "probe": "a probe"}


class Verdict(NamedTuple):
    word: Word
    reason: str
    alarms: list[int]  # those that taint it


def in_effect(findings: Iterable[Finding], config: AlarmConfig) -> list[Finding]:
    """Without the rules that are off, and with the notices that the user has made taint."""
    kept = (finding for finding in findings if finding.rule not in config.off)
    return [replace(finding, effect="taint") if finding.rule in config.taint else finding for finding in kept]


def is_malformed(record: Record) -> bool:
    """It was refused for something other than its size, so it neither sets a reference nor is held to one."""
    return bool(record.ending and record.ending.outcome == "rejected" and record.ending.counts.prompt_tokens is None)


def gap_in(records: list[Record], analysed_seq: int) -> str | None:
    """Why a run's requests cannot make a pass, whatever the rules found."""
    if (source := records[0].arrival.source) != "live":
        return f"it was {_SOURCES[source]}, and the rules judge live requests only"
    for record in records:
        if record.ended_seq is None:
            return f"request {record.request.id} is in flight"
        if record.ended_seq > analysed_seq:
            return f"the rules have not come to request {record.request.id} yet"
    if not (main := [record for record in records if record.request.kind in MAIN_KINDS]):
        return "it has no request of a main agent"
    if not any(record.ending and record.ending.outcome == "ok" for record in main):
        last = main[-1].ending
        how = f"{last.outcome}{f' with status {last.status}' if last.status else ''}" if last else ""
        return f"none of its requests was answered: the last was {how}"
    if not any(record.request.opens and not is_malformed(record) for record in main):
        return "the ledger has no first request of it"
    return None


def verdict_of(
    findings: list[tuple[Finding, int | None]], rules: Mapping[int, str], gap: str | None, void: str | None
) -> Verdict:
    """Each finding comes with its alarm, and `rules` has each alarm's rule."""
    if void:
        return Verdict("void", void, [])
    if tainting := [(f, alarm) for f, alarm in findings if f.effect == "taint" and not f.accepted]:
        alarms = sorted({alarm for _, alarm in tainting if alarm})
        listed = ", ".join(f"{alarm} ({rules[alarm]})" for alarm in alarms)
        reason = f"it raised alarm{'s' * (len(alarms) > 1)} {listed}" if alarms else tainting[0][0].text
        return Verdict("tainted", reason, alarms)
    if gap := gap or next((f.text.format(f.request) for f, _ in findings if f.effect == "unchecked"), None):
        return Verdict("not_checked", gap, [])
    off = sorted({finding.text for finding, _ in findings if finding.effect == "off"})
    return Verdict("clean", "every request was judged" + f", with {', '.join(off)} turned off" * bool(off), [])

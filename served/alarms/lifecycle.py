"""When an alarm fires, is seen again and resolves. The same for every rule, and free of I/O."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple

from served.ledger.alarms import Alarm
from served.ledger.references import Reference, Scope, Series, Step
from served.prompt.parts import digest


class Match(NamedTuple):
    """How a finding stands to the alarms that fire."""

    same: int | None  # the alarm that it repeats
    includes: tuple[int, ...] = ()  # earlier steps, which it has not undone


@dataclass(frozen=True)
class Finding:
    key: str  # findings with one key have one cause
    text: str
    details: tuple[str, ...] = ()
    tokens: int | None = None
    reference_tokens: int | None = None
    reference: int | None = None  # the request to compare with
    match: Match | None = None  # by default it repeats the alarm that has its cause
    also_in: tuple[int, ...] = ()  # earlier requests that turn out to have had it too


@dataclass(frozen=True)
class Judgement:
    """What a rule makes of a request. With no finding, the rule has looked and found nothing."""

    series: Series
    scope: Scope
    finding: Finding | None
    reference: Reference | None = None  # as it stands after this request
    step: Step | None = None
    undecided: bool = False


class Transition(NamedTuple):
    action: Literal["fire", "repeat", "sight", "rely", "retract", "resolve", "await_clean_run"]
    alarm: int = 0


def cause_of(rule: str, series: Series, finding: Finding) -> str:
    """Leaves out the model, so that one edit which reaches several is one notification and one `accept`."""
    return digest(rule, series.client, series.profile, "" if series.client else series.model, finding.key)[:16]


def transitions(
    rule: str,
    judgement: Judgement,
    firing: list[Alarm],
    *,
    starts_run: bool,
    after_clean_run: Collection[int],
    silenced_by: int | None,
    retractable: Collection[Alarm] = (),
) -> list[Transition]:
    """`firing` are the alarms of this rule, series and scope, and `after_clean_run` those that have had a clean run.

    A fault that any request can show is not gone when one request lacks it, but only when a whole run has. A run
    that passes only because of an acceptance is tied to the accepted alarm, so that withdrawing it taints the run.
    """
    if judgement.undecided:
        return []
    match, finding = Match(None), judgement.finding
    if finding:
        cause = cause_of(rule, judgement.series, finding)
        match = finding.match or Match(next((alarm.id for alarm in firing if alarm.cause == cause), None))
    steps = []
    for alarm in firing:
        if alarm.id == match.same:
            steps.append(Transition("repeat" if judgement.reference else "sight", alarm.id))
        elif alarm.id in match.includes:
            steps.append(Transition("sight", alarm.id))
        elif judgement.scope.kind != "run" or (starts_run and alarm.id in after_clean_run):
            steps.append(Transition("resolve", alarm.id))
        elif starts_run:
            steps.append(Transition("await_clean_run", alarm.id))
    if finding and match.same is None:
        steps.append(
            Transition("sight", silenced_by) if silenced_by and not judgement.reference else Transition("fire")
        )
    for alarm in () if finding else retractable:
        steps.append(Transition("retract", alarm.id))
        steps += [Transition("resolve", alarm.id)] if alarm.state == "firing" and alarm.runs == 1 else []
    if judgement.reference and judgement.reference.accepted:
        steps.append(Transition("rely", judgement.reference.accepted))
    return steps

"""Accepting an alarm, and withdrawing that. Each is a fact in the chain, and goes to the log and the webhook."""

from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from msgspec.structs import replace

from served import paths
from served.alarms import gauges
from served.errors import ServedError
from served.ledger import alarms, facts, outbox, references, requests
from served.ledger.alarms import Alarm
from served.ledger.references import Reference
from served.ledger.store import Ledger
from served.records import Decision


@contextmanager
def _deciding(ledger: Ledger) -> Iterator[None]:
    with paths.locked(ledger.state_dir), ledger.transaction():
        yield
        ledger.move_cursor("published", 0)
        gauges.publish(ledger)


def accept(ledger: Ledger, number: int, now: float) -> list[int]:
    """Also accepts the same cause on other models, and the earlier steps that the new reference includes.

    Accepting one that has resolved only clears its runs. It moves no reference and silences nothing.
    """
    with _deciding(ledger):
        chosen, covered, replaced = alarms.get(ledger, number), dict[int, Alarm](), []
        if chosen.state == "accepted":
            raise ServedError(f"alarm {number} is accepted already. `served alarms` lists those that fire.")
        for alarm in alarms.with_cause(ledger, chosen.cause, chosen.state):
            covered[alarm.id] = alarm
            if alarm.state == "firing" and (reference := references.find(ledger, alarm.series, alarm.scope)):
                replaced.append(reference)
                # The old reference still shows which places vary.
                learning = replace(reference.learning, samples=(*reference.learning.samples, reference.request))
                moved = replace(reference, request=alarm.latest, sibling=None, accepted=alarm.id)
                references.save(ledger, replace(moved, learning=learning) if learning.runs else moved)
                steps = (step for step in alarms.firing(ledger, alarm.series) if step.scope == alarm.scope)
                covered |= {step.id: step for step in steps if step.id < alarm.id}
        accepted = sorted(covered)
        details = {"alarms": accepted, "rule": chosen.rule, "request": chosen.latest, "replaced": replaced}
        decision = facts.append(ledger, Decision(time=now, action="accept", details=details))
        for alarm in covered.values():
            ended = alarm.ended or now
            alarms.update(ledger, alarm.id, state="accepted", accepted_from=alarm.state, decision=decision, ended=ended)
        effect = "Its runs are cleared, and it fires again if the cause comes back."
        if chosen.state == "firing":
            effect = "The reference has moved." if replaced else "Its cause is silenced."
        outbox.add(ledger, number, "accepted", f"{_listed(accepted)} accepted. {effect}")
        for alarm in {each.cause: each for each in covered.values() if each.cause != chosen.cause}.values():
            if not alarms.with_cause(ledger, alarm.cause, "firing"):  # an earlier step had a notification of its own
                outbox.add(ledger, alarm.id, "accepted", f"{_listed([alarm.id])} accepted, with alarm {number}.")
    return accepted


def withdraw(ledger: Ledger, number: int, now: float) -> list[int]:
    """Undoes the whole of an acceptance. The runs that were clean only because of it are tainted again."""
    with _deciding(ledger):
        chosen = alarms.get(ledger, number)
        if chosen.state != "accepted" or not chosen.decision:
            raise ServedError(f"alarm {number} is {chosen.state}, so there is no acceptance to withdraw.")
        acceptance = facts.get(ledger, Decision, chosen.decision)
        covered = [alarms.get(ledger, each) for each in acceptance.details["alarms"]]
        for earlier in reversed(_replaced(ledger, acceptance, covered)):
            current = references.find(ledger, earlier.series, earlier.scope) or earlier
            if current.accepted and current.accepted not in acceptance.details["alarms"]:
                raise ServedError(f"the reference has moved again since. Withdraw alarm {current.accepted} first.")
            references.save(ledger, replace(earlier, latest=current.latest))
        for alarm in covered:
            ended = None if alarm.accepted_from == "firing" else alarm.ended
            alarms.update(ledger, alarm.id, state=alarm.accepted_from, accepted_from=None, decision=None, ended=ended)
            alarms.count_relying_runs(ledger, alarm.id)
        withdrawn = [alarm.id for alarm in covered]
        facts.append(ledger, Decision(time=now, action="withdraw", details={"alarms": withdrawn, "rule": chosen.rule}))
        for alarm in {each.cause: each for each in (*covered, chosen)}.values():
            outbox.add(ledger, alarm.id, "withdrawn", f"{_listed(withdrawn)} no longer accepted.")
    return withdrawn


def _replaced(ledger: Ledger, acceptance: Decision, covered: list[Alarm]) -> list[Reference]:
    """The references as they were before it. In ledger format 1 only a jump's own row tells."""
    if "replaced" in acceptance.details:
        return msgspec.convert(acceptance.details["replaced"], list[Reference])
    earlier = []
    for alarm in covered:
        if alarm.accepted_from == "firing" and (reference := references.find(ledger, alarm.series, alarm.scope)):
            if not alarm.reference or requests.get(ledger, alarm.reference).model != alarm.series.model:
                raise ServedError(f"the release that accepted alarm {alarm.id} did not keep the earlier reference.")
            earlier.append(replace(reference, request=alarm.reference, accepted=None))
    return earlier


def _listed(numbers: list[int]) -> str:
    return f"Alarm {numbers[0]} is" if len(numbers) == 1 else f"Alarms {', '.join(map(str, numbers))} are"

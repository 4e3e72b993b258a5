"""What the operator decides about an alarm."""

from msgspec.structs import replace

from served import paths
from served.alarms import gauges
from served.alarms.job import end
from served.errors import ServedError
from served.ledger import alarms, facts, references
from served.ledger.store import Ledger
from served.records import Decision


def accept(ledger: Ledger, number: int, now: float) -> list[int]:
    """Also accepts the same cause on other models, and the earlier steps that the new reference includes.

    Accepting one that has resolved clears its runs, and moves no reference.
    """
    with paths.locked(ledger.state_dir), ledger.transaction():
        chosen, accepted = alarms.get(ledger, number), []
        if chosen.state == "accepted":
            raise ServedError(f"alarm {number} is accepted already. `served alarms` lists those that fire.")
        for alarm in alarms.with_cause(ledger, chosen.cause, chosen.state):
            covered = [alarm]
            if alarm.state == "firing" and (reference := references.find(ledger, alarm.series, alarm.scope)):
                references.save(ledger, replace(reference, request=alarm.latest, sibling=None))
                steps = (
                    a for a in alarms.firing(ledger, alarm.series) if (a.rule, a.scope) == (alarm.rule, alarm.scope)
                )
                covered = [step for step in steps if step.id <= alarm.id]
            for each in covered:
                end(ledger, each, "accepted", now)
                accepted.append(each.id)
        details = {"alarms": accepted, "rule": chosen.rule, "request": chosen.latest}
        facts.append(ledger, Decision(time=now, action="accept", details=details))
        ledger.move_cursor("published", 0)
        gauges.publish(ledger)
    return accepted

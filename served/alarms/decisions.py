"""Accepting an alarm, and withdrawing that. Each is a fact in the chain, and goes to the log and the webhook."""

from msgspec.structs import replace

from served import paths
from served.alarms.job import update_alarms
from served.analysis.analyser import Analyser
from served.errors import ServedError
from served.ledger import alarms, facts, outbox
from served.ledger.findings import OF_REQUEST, OF_RUN
from served.ledger.store import Ledger
from served.records import Decision


def accept(ledger: Ledger, number: int, now: float) -> list[int]:
    """Accepting one that has resolved, or a fault of the server, only clears its runs."""
    with paths.locked(ledger.state_dir), ledger.transaction():
        alarm, reach = alarms.get(ledger, number), alarms.reach(ledger, number)
        if alarm.state == "accepted":
            raise ServedError(f"alarm {number} is accepted already. `served alarms` lists those that fire.")
        lasts = alarm.state == "firing" and not (alarm.taints and alarm.rule in ("server_error", "queue"))
        details = {"alarms": [number], "rule": alarm.rule, "causes": alarm.causes, "taints": alarm.taints}
        details |= {"since": min((alarm.request, *(each.first for each in reach))), "lasts": lasts}
        details["clients"] = sorted({each.series.client for each in reach})
        decision = facts.append(ledger, Decision(time=now, action="accept", details=details))
        ended = alarm.ended or now
        alarms.save(ledger, replace(alarm, state="accepted", accepted_from=alarm.state, decision=decision, ended=ended))
        effect = "Its runs are cleared, and it fires again if the cause comes back."
        if lasts:
            moves = alarm.rule in ("jump", "settings", "condition") and any(
                e.line not in (OF_REQUEST, OF_RUN) for e in reach
            )
            effect = "The reference has moved." if moves else "Its cause is silenced."
        outbox.add(ledger, number, "accepted", f"Alarm {number} is accepted. {effect}")
    _carry_out(ledger)
    return [number]


def withdraw(ledger: Ledger, number: int, now: float) -> list[int]:
    """Undoes the whole of an acceptance. The runs that were clean only because of it are tainted again."""
    with paths.locked(ledger.state_dir), ledger.transaction():
        chosen = alarms.get(ledger, number)
        if chosen.state != "accepted" or not chosen.decision:
            raise ServedError(f"alarm {number} is {chosen.state}, so there is no acceptance to withdraw.")
        covered = alarms.accepted_by(ledger, chosen.decision)  # an earlier format accepted several at once
        for alarm in covered:
            state, ended = alarm.accepted_from or "resolved", None if alarm.accepted_from == "firing" else alarm.ended
            alarms.save(ledger, replace(alarm, state=state, accepted_from=None, decision=None, ended=ended))
            outbox.add(ledger, alarm.id, "withdrawn", f"Alarm {alarm.id} is no longer accepted.")
        withdrawn = [alarm.id for alarm in covered]
        facts.append(ledger, Decision(time=now, action="withdraw", details={"alarms": withdrawn, "rule": chosen.rule}))
    _carry_out(ledger)
    return withdrawn


def _carry_out(ledger: Ledger) -> None:
    Analyser(ledger).catch_up()
    update_alarms(ledger)

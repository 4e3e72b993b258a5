"""`served check`: what stands between some runs and a pass."""

from msgspec import Struct
from msgspec.structs import asdict

from served.errors import NotFoundError
from served.ledger import alarms, requests, trials
from served.ledger.selection import Selection
from served.ledger.store import Ledger
from served.reports.alarms import AlarmView, alarm_view

_LATEST_RUNS = 64


class Tainted(AlarmView, kw_only=True, tag_field="verdict", tag="tainted"):
    tainted_runs: list[str]


class NotChecked(Struct, kw_only=True, tag_field="verdict", tag="not_checked"):
    id: None = None
    rule: None = None
    state: None = None
    run: str
    reason: str
    explanation: str


Objection = Tainted | NotChecked


def check(ledger: Ledger, selection: Selection) -> list[Objection]:
    """Empty for a pass. With no selection it is about the present: the alarms that fire, and the latest run."""
    if not (chosen := selection.runs(ledger, None if selection else _LATEST_RUNS)):
        raise NotFoundError(
            "no request matches, so nothing was checked." if selection else "the ledger has no requests."
        )
    raised = {} if selection else {alarm.id: (alarm, list[str]()) for alarm in alarms.firing(ledger) if alarm.taints}
    unchecked: list[Objection] = []
    found = [trials.get(ledger, run) for run in (chosen if selection else [_latest_at_rest(ledger, chosen)])]
    if selection and all(trial.verdict.word == "void" for trial in found):
        raise NotFoundError("every selected run is void, so nothing was checked.")
    for name, _, _, verdict in found:
        for number in verdict.alarms:
            raised.setdefault(number, (alarms.get(ledger, number), []))[1].append(name)
        if verdict.word not in ("clean", "void") and not verdict.alarms:  # or its alarm is about to fire
            explanation = f"Run {name} is not checked: {verdict.reason}."
            unchecked.append(NotChecked(run=name, reason=verdict.reason, explanation=explanation))
    tainted = (
        Tainted(**asdict(alarm_view(ledger, alarm)), tainted_runs=names) for _, (alarm, names) in sorted(raised.items())
    )
    return [*tainted, *unchecked]


def _latest_at_rest(ledger: Ledger, chosen: list[int]) -> int:
    """The latest live run that is an agent's and has nothing in flight, or else the latest."""
    judged = ledger.cursor_at("watch")
    for run in reversed(chosen):
        records = requests.records_of(ledger, run)
        is_agents = any(record.request.kind != "side" and record.arrival.source == "live" for record in records)
        if is_agents and all(record.ended_seq and record.ended_seq <= judged for record in records):
            return run
    return chosen[-1]

"""Alarms and the history of small changes, in words."""

from msgspec import Struct

from served.ledger import alarms, references, requests, runs
from served.ledger.alarms import Alarm, State
from served.ledger.store import Ledger
from served.records import iso_time


class AlarmView(Struct, kw_only=True):
    id: int
    rule: str
    state: State
    client: str | None
    model: str | None
    profile: str | None
    tokens: int | None
    reference_tokens: int | None
    runs: int
    request: int
    cause: str
    reference_request: int | None
    run: str
    time: str
    ended: str | None
    explanation: str


class StepView(Struct, kw_only=True):
    request: int
    previous: int
    time: str
    client: str
    model: str | None
    summary: str
    run: str


def alarm_view(ledger: Ledger, alarm: Alarm) -> AlarmView:
    client, profile, model = alarm.series
    who = " on ".join(filter(None, (client, model))) + (f", profile {profile}" if profile else "")
    look = f"diff {alarm.reference} {alarm.request}" if alarm.reference else f"show {alarm.request}"
    closing = f"{alarm.runs} run{'s' * (alarm.runs != 1)}"
    if alarm.state == "firing":
        closing += f" so far. See: served {look}      Intended? served accept {alarm.id}"
    else:
        closing += f", then {alarm.state}. See: served {look}"
    return AlarmView(
        id=alarm.id,
        rule=alarm.rule,
        state=alarm.state,
        client=client or None,
        model=model or None,
        profile=profile or None,
        tokens=alarm.tokens,
        reference_tokens=alarm.reference_tokens,
        runs=alarm.runs,
        request=alarm.request,
        cause=alarm.cause,
        reference_request=alarm.reference,
        run=runs.name_of_request(ledger, alarm.request),
        time=iso_time(alarm.time),
        ended=iso_time(alarm.ended) if alarm.ended else None,
        explanation=f"{who}: {alarm.finding}\n{closing}",
    )


def alarm_numbered(ledger: Ledger, number: int) -> AlarmView:
    return alarm_view(ledger, alarms.get(ledger, number))


def firing_alarms(ledger: Ledger) -> list[AlarmView]:
    return [alarm_view(ledger, alarm) for alarm in alarms.firing(ledger)]


def listed_alarms(ledger: Ledger, limit: int | None) -> list[AlarmView]:
    """The newest, and every one that still fires."""
    return [alarm_view(ledger, alarm) for alarm in alarms.newest_and_firing(ledger, limit)]


def listed_steps(ledger: Ledger, limit: int | None) -> list[StepView]:
    steps = ((step, requests.get(ledger, step.request)) for step in references.latest_steps(ledger, limit))
    return [
        StepView(
            request=step.request,
            previous=step.previous,
            time=iso_time(request.time),
            client=request.client,
            model=request.model,
            summary=step.summary,
            run=runs.name_of(ledger, request.run),
        )
        for step, request in steps
    ]


def alarms_of(ledger: Ledger, run: int) -> list[AlarmView]:
    return [alarm_view(ledger, alarm) for alarm in alarms.raised_in(ledger, run)]

"""Alarms and the history of small changes, in words."""

from msgspec import Struct

from served.ledger import alarms, findings, requests, runs, standings
from served.ledger.alarms import Alarm, State
from served.ledger.store import Ledger
from served.records import iso_time
from served.verdicts.findings import Series


class AlarmView(Struct, kw_only=True):
    id: int
    rule: str
    state: State
    taints: bool  # False for a notice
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


def series_name(series: Series) -> str:
    client, profile, model = series
    who = " on ".join(filter(None, (client, model))) + (f", profile {profile}" if profile else "")
    return who.replace("\n", " ")


def alarm_view(ledger: Ledger, alarm: Alarm) -> AlarmView:
    client, profile, model = alarm.series
    who = series_name(alarm.series)
    look = f"diff {alarm.reference} {alarm.request}" if alarm.reference else f"show {alarm.request}"
    closing = f"{alarm.runs} run{'s' * (alarm.runs != 1)}"
    if others := sorted({series_name(each.series) for each in alarms.reach(ledger, alarm.id)} - {who}):
        closing = f"Also in: {'; '.join(others[:6])}{'; and more' * (len(others) > 6)}.\n{closing}"
    if alarm.state == "firing":
        closing += f" so far. See: served {look}      Intended? served accept {alarm.id}"
    else:
        closing += f", then {alarm.state}. See: served {look}"
    return AlarmView(
        id=alarm.id,
        rule=alarm.rule,
        state=alarm.state,
        taints=alarm.taints,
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


def firing_alarms(ledger: Ledger, series: Series | None = None) -> list[AlarmView]:
    """With a series: those that have reached it, or its model's condition."""
    wanted = (series, Series("", "", series.model)) if series else ()
    return [
        alarm_view(ledger, alarm)
        for alarm in alarms.firing(ledger)
        if not series or any(each.series in wanted for each in alarms.reach(ledger, alarm.id))
    ]


def listed_alarms(ledger: Ledger, limit: int | None) -> list[AlarmView]:
    """The newest, and every one that still fires."""
    return [alarm_view(ledger, alarm) for alarm in alarms.newest_and_firing(ledger, limit)]


def listed_steps(ledger: Ledger, limit: int | None) -> list[StepView]:
    steps = ((step, requests.get(ledger, step.request)) for step in standings.latest_steps(ledger, limit))
    return [
        StepView(
            request=step.request,
            previous=step.previous or 0,
            time=iso_time(request.time),
            client=request.client,
            model=request.model,
            summary=step.step,
            run=runs.name_of(ledger, request.run),
        )
        for step, request in steps
    ]


def alarms_of(ledger: Ledger, run: int) -> list[AlarmView]:
    numbers = {each.alarm for each in findings.of_run(ledger, run) if each.alarm}
    return [alarm_numbered(ledger, number) for number in sorted(numbers)]

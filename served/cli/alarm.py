"""The alarm's commands."""

import sys
import time
from typing import TYPE_CHECKING
from urllib.parse import quote

import click

from served.cli.options import Place, selection, with_daemon, with_json, with_limit, with_place, with_selection
from served.cli.output import local_time, print_json, say

if TYPE_CHECKING:
    from served.reports.alarms import AlarmView


def _print(found: list["AlarmView"], when_none: str) -> None:
    for alarm in found:
        say(
            f"Alarm {alarm.id}, {alarm.rule}, {alarm.state}",
            bold=True,
            fg="red" if alarm.state == "firing" else None,
        )
        say(f"{alarm.explanation}\n")
    if not found:
        say(when_none)


@click.command()
@click.option("--changes", is_flag=True, help="List every change between one run and the next, however small.")
@with_place
@with_limit
@with_json
def alarms(changes: bool, place: Place, limit: int, as_json: bool) -> None:
    """List alarms: all that fire, and the newest of the rest."""
    from served.reports.alarms import listed_alarms, listed_steps

    with place.open() as ledger:
        if not changes:
            found = listed_alarms(ledger, limit or None)
            return print_json(found) if as_json else _print(found, "No alarm has fired.")
        steps = listed_steps(ledger, limit or None)
    if as_json:
        return print_json(steps)
    for step in steps:
        say(f"{local_time(step.time)}  {step.client} on {step.model}, run {step.run}", bold=True)
        say("  " + step.summary.replace("\n", "\n  "))
    return None if steps else say("No preamble has changed.")


@click.command()
@with_place
@with_selection
@with_daemon
@with_json
def check(place: Place, select: str, url: str | None, token: str | None, as_json: bool) -> None:
    """Run the rules now, and exit 1 if an alarm fires.

    Narrowed to some runs, it exits 1 if any of them raised an alarm that has not been accepted, even one that has
    resolved since.
    """
    from served import state
    from served.cli.remote import ask
    from served.reports.alarms import AlarmView, alarm_view

    if url:
        found = ask(url, token, f"/api/check?select={quote(select, safe='')}", list[AlarmView], "POST")
    else:
        from served.alarms.verdict import verdict

        # A running daemon judges by the config that it has loaded, which this command may not have been given.
        state_dir = place.config().state_path
        running = state.daemon_url(state_dir)
        if running:
            ask(running, state.kept_token(state_dir), "/api/check", list, "POST")
        with place.open(check=not running) as ledger:
            found = [alarm_view(ledger, alarm) for alarm in verdict(ledger, selection(select))]
    print_json(found) if as_json else _print(found, "No alarm fires.")
    sys.exit(1 if found else 0)


@click.command()
@click.argument("alarm", type=click.IntRange(1))
@with_place
@with_json
def accept(alarm: int, place: Place, as_json: bool) -> None:
    """Declare an alarm's cause intended. For a jump, this moves the reference."""
    from served.alarms import decisions
    from served.reports.alarms import alarm_numbered

    with place.open() as ledger:
        accepted = [alarm_numbered(ledger, number) for number in decisions.accept(ledger, alarm, time.time())]
    if as_json:
        return print_json(accepted)
    return say(f"Accepted alarm{'s' * (len(accepted) > 1)} {', '.join(str(each.id) for each in accepted)}.")


COMMANDS = (alarms, check, accept)

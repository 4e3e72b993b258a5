"""The alarm's commands."""

import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING
from urllib.parse import quote

import click

from served.cli.options import Place, selection, with_daemon, with_json, with_limit, with_place, with_selection
from served.cli.output import print_json, say, say_lines
from served.formats import local_time

if TYPE_CHECKING:
    from served.reports.alarms import AlarmView


def _print(found: Sequence["AlarmView"]) -> None:
    for alarm in found:
        say(
            f"Alarm {alarm.id}, {alarm.rule}, {alarm.state}" + ", a notice that taints no run" * (not alarm.taints),
            bold=True,
            fg=("red" if alarm.taints else "yellow") if alarm.state == "firing" else None,
        )
        say_lines(f"{alarm.explanation}\n")


@click.command()
@click.option("--changes", is_flag=True, help="List every change between one run and the next, however small.")
@with_place
@with_limit
@with_json
def alarms(changes: bool, place: Place, limit: int, as_json: bool) -> None:
    """List alarms: all that fire, and the newest of the rest."""
    from served.reports.alarms import listed_alarms, listed_steps

    with place.read(with_alarms=True) as ledger:
        if not changes:
            found = listed_alarms(ledger, limit or None)
            return print_json(found) if as_json else _print(found) if found else say("No alarm has fired.")
        steps = listed_steps(ledger, limit or None)
    if as_json:
        return print_json(steps)
    for step in steps:
        say(f"{local_time(step.time)}  {step.client} on {step.model}, run {step.run}", bold=True)
        say_lines(step.summary, "  ")
    return None if steps else say("No preamble has changed.")


@click.command()
@click.argument("written", required=False, default="", metavar="[SELECTION]")
@with_place
@with_selection
@with_daemon
@with_json
def check(written: str, place: Place, select: str, url: str | None, token: str | None, as_json: bool) -> None:
    """Give the verdict on the selected runs. Exits 0 if all are clean, 1 if any is tainted, 2 if any is not checked.

    A run is tainted by an alarm, other than a notice, that it raised and that nobody has accepted, even one that
    has resolved since. With no selection, this is about the alarms that fire now and the latest run.
    """
    from served.reports import check as checking

    select = ",".join(filter(None, (written, select)))
    if url:
        from served.cli.remote import ask

        found = ask(url, token, f"/api/check?select={quote(select, safe='')}", list[checking.Objection], "POST")
    else:
        with place.read(with_alarms=True) as ledger:
            found = checking.check(ledger, selection(select))
    tainted = [each for each in found if isinstance(each, checking.Tainted)]
    if as_json:
        print_json(found)
    elif not found:
        say("Every selected run is clean." if select else "No alarm fires, and the latest run is clean.")
    else:
        _print(tainted)
        if names := list(dict.fromkeys(name for alarm in tainted for name in alarm.tainted_runs)):
            say(f"{'Tainted' if select else 'The latest run is tainted'}: {', '.join(names)}.", fg="red")
        for run in found[len(tainted) :]:
            say(run.explanation, fg="yellow")
    sys.exit(1 if tainted else 2 if found else 0)


@click.command()
@click.argument("alarm", type=click.IntRange(1))
@click.option("--withdraw", is_flag=True, help="Undo an acceptance, which taints its runs again.")
@with_place
@with_json
def accept(alarm: int, withdraw: bool, place: Place, as_json: bool) -> None:
    """Declare an alarm's cause intended. Where there is a reference, this moves it."""
    from served.alarms import decisions
    from served.reports.alarms import alarm_numbered

    with place.open(with_alarms=True) as ledger:
        numbers = (decisions.withdraw if withdraw else decisions.accept)(ledger, alarm, time.time())
        if as_json:
            return print_json([alarm_numbered(ledger, number) for number in numbers])
    done = "Withdrew the acceptance of" if withdraw else "Accepted"
    return say(f"{done} alarm{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}.")


COMMANDS = (alarms, check, accept)

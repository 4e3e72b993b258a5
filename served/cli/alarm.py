"""The alarm's commands."""

import sys
import time
from typing import Any
from urllib.parse import quote

import click

from served.cli.options import Place, selection, with_daemon, with_json, with_limit, with_place, with_selection
from served.cli.output import local_time, print_json, say


def _print(found: list[dict[str, Any]], when_none: str) -> None:
    for alarm in found:
        say(
            f"Alarm {alarm['id']}, {alarm['rule']}, {alarm['state']}",
            bold=True,
            fg="red" if alarm["state"] == "firing" else None,
        )
        say(f"{alarm['explanation']}\n")
    if not found:
        say(when_none)


@click.command()
@click.option("--changes", is_flag=True, help="List every change between one run and the next, however small.")
@with_place
@with_limit
@with_json
def alarms(changes: bool, place: Place, limit: int, as_json: bool) -> None:
    """List alarms: all that fire, and the newest of the rest."""
    from served.audit.alarms import changes as listed_changes
    from served.audit.alarms import listed

    with place.views() as views:
        found = (listed_changes if changes else listed)(views.ledger, limit or None)
    if as_json:
        print_json(found)
    elif not changes or not found:
        _print(found, "No preamble has changed." if changes else "No alarm has fired.")
    for change in found if changes and not as_json else ():
        say(f"{local_time(change['time'])}  {change['client']} on {change['model']}, run {change['run']}", bold=True)
        say("  " + change["summary"].replace("\n", "\n  "))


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

    if url:
        found = ask(url, token, f"/api/check?select={quote(select, safe='')}", "POST")
    else:
        from served.audit.watch import verdict

        # A running daemon judges by the config that it has loaded, which this command may not have been given.
        state_dir = place.config().state_path
        running = state.daemon_url(state_dir)
        if running:
            ask(running, state.kept_token(state_dir), "/api/check", "POST")
        with place.views(check=not running) as views:
            found = verdict(views.ledger, selection(select))
    print_json(found) if as_json else _print(found, "No alarm fires.")
    sys.exit(1 if found else 0)


@click.command()
@click.argument("alarm", type=click.IntRange(1))
@with_place
@with_json
def accept(alarm: int, place: Place, as_json: bool) -> None:
    """Declare an alarm's cause intended. For a jump, this moves the reference."""
    from served import paths
    from served.audit import alarms as stored
    from served.audit.watch import publish

    with place.views() as views, paths.locked(views.ledger.state_dir), views.ledger.transaction():
        accepted = [stored.describe(views.ledger, number) for number in stored.accept(views.ledger, alarm, time.time())]
        publish(views.ledger)
    if as_json:
        return print_json(accepted)
    return say(f"Accepted alarm{'s' * (len(accepted) > 1)} {', '.join(str(each['id']) for each in accepted)}.")


COMMANDS = (alarms, check, accept)

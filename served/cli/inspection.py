"""The commands that show what was sent."""

import sys
import time
from urllib.parse import quote, urlencode

import click

from served.cli.options import Place, selection, with_daemon, with_json, with_limit, with_place, with_selection
from served.cli.output import print_exactly, print_json, print_table
from served.errors import ServedError


def _nothing(select: str) -> ServedError:
    return ServedError("no request matches." if select else "the ledger has no requests yet.")


@click.command()
@with_place
@with_selection
@with_limit
@with_json
def requests(place: Place, select: str, limit: int, as_json: bool) -> None:
    """List requests."""
    from served.reports.columns import REQUESTS
    from served.reports.requests import selected_requests

    with place.read() as ledger:
        found = selected_requests(ledger, selection(select), limit or None)
    if not found:
        raise _nothing(select)
    print_json(found) if as_json else print_table(REQUESTS, found)


@click.command()
@with_place
@with_selection
@with_limit
@with_json
def runs(place: Place, select: str, limit: int, as_json: bool) -> None:
    """List runs, each with its totals."""
    from served.reports.columns import RUNS
    from served.reports.runs import selected_runs

    with place.read(with_alarms=True) as ledger:
        found = selected_runs(ledger, selection(select), limit or None)
    if not found:
        raise _nothing(select)
    print_json(found) if as_json else print_table(RUNS, found)


@click.command()
@click.argument("name", metavar="ID")
@click.option("--body", is_flag=True, help="Write the body, byte for byte.")
@click.option("--prompt", is_flag=True, help="Write the prompt as the chat template rendered it.")
@click.option("--reply", is_flag=True, help="Print what the model said.")
@with_place
@with_json
def show(name: str, body: bool, prompt: bool, reply: bool, place: Place, as_json: bool) -> None:
    """Show a request, or a run and its first request, part by part. ID can also be a reply's id."""
    from served.cli import render
    from served.cli.transcript import print_reply
    from served.ledger import bodies
    from served.ledger.requests import record
    from served.reports import detail
    from served.reports.names import request_named

    if body + prompt + reply > 1:
        raise ServedError("give one of --body, --prompt and --reply.")
    with place.read(with_alarms=True) as ledger:
        if reply:
            return (print_json if as_json else print_reply)(detail.reply_to(ledger, name))
        if not (body or prompt):
            return (print_json if as_json else render.shown)(detail.show(ledger, name))
        number, _ = request_named(ledger, name)
        if (raw := bodies.load(ledger, number)) is None:
            raise ServedError(f"request {number} has no body: it was pruned, imported, or refused before it was read.")
        if prompt:
            from served.cli.prompt import rendered_prompt

            raw = rendered_prompt(place.config(), ledger, record(ledger, number), raw).encode()
    return print_exactly(raw)


@click.command()
@click.argument("a")
@click.argument("b")
@with_place
@with_json
def diff(a: str, b: str, place: Place, as_json: bool) -> None:
    """Show the parts added, removed and changed between two requests or runs."""
    from served.cli import render
    from served.reports import diff as differences
    from served.reports.names import request_named

    with place.read() as ledger:
        found = differences.diff(ledger, request_named(ledger, a)[0], request_named(ledger, b)[0])
    (print_json if as_json else render.diff)(found)


@click.command()
@click.argument("run", metavar="RUN|SELECTION")
@with_place
@with_daemon
@with_json
def manifest(run: str, place: Place, url: str | None, token: str | None, as_json: bool) -> None:
    """Print what produced a run, or one document to publish for a selection such as batch=b7."""
    if url:
        from served.cli.remote import ask

        return print_json(ask(url, token, f"/api/manifest/{quote(run, safe='')}", dict))
    from served.reports.batch_manifest import manifest_of

    with place.read(with_alarms=True) as ledger:
        return print_json(manifest_of(ledger, run))


@click.command()
@click.argument("a")
@click.argument("b")
@with_place
@with_daemon
@with_json
def compare(a: str, b: str, place: Place, url: str | None, token: str | None, as_json: bool) -> None:
    """Say how B did against A, and list what differs between them.

    A and B are selections, such as profile=isolated or model=qwen,since=2d,until=1d. Exits 1 if more than one variable
    differs, or if one varies within a set, and 2 if the variables of a run are not all known.
    """
    from served.cli import render
    from served.reports import compare as comparing

    if url:
        from served.cli.remote import ask

        found = ask(url, token, f"/api/compare?{urlencode({'a': a, 'b': b})}", comparing.Comparison)
    else:
        from served.ledger.selection import Selection

        with place.read(with_alarms=True) as ledger:
            found = comparing.compare(ledger, [Selection.parse_or_run(side, time.time()) for side in (a, b)])
    print_json(found) if as_json else render.comparison(found, a, b)
    sys.exit(1 if found.is_confounded else 0 if found.comparable else 2)


COMMANDS = (requests, runs, show, diff, manifest, compare)

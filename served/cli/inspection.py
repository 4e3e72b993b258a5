"""The commands that show what was sent."""

import sys
import time
from urllib.parse import quote, urlencode

import click

from served.cli import render
from served.cli.options import Place, selection, with_daemon, with_json, with_limit, with_place, with_selection
from served.cli.output import print_json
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
    with place.views() as views:
        found = views.selected_requests(selection(select), limit or None)
    if not found:
        raise _nothing(select)
    (print_json if as_json else render.requests)(found)


@click.command()
@with_place
@with_selection
@with_limit
@with_json
def runs(place: Place, select: str, limit: int, as_json: bool) -> None:
    """List runs, each with its totals."""
    with place.views() as views:
        found = views.selected_runs(selection(select), limit or None)
    if not found:
        raise _nothing(select)
    (print_json if as_json else render.runs)(found)


@click.command()
@click.argument("name", metavar="ID")
@click.option("--body", is_flag=True, help="Write the body, byte for byte.")
@with_place
@with_json
def show(name: str, body: bool, place: Place, as_json: bool) -> None:
    """Show a request, or a run and its first request, part by part."""
    from served.ledger import bodies
    from served.logs import printable

    with place.views() as views:
        if not body:
            return (print_json if as_json else render.shown)(views.show(name))
        number, _ = views.request_named(name)
        if (raw := bodies.load(views.ledger, number)) is None:
            raise ServedError(f"request {number} has no body: it was pruned, imported, or refused before it was read.")
    return click.echo(printable(raw.decode(errors="replace")) if sys.stdout.isatty() else raw, nl=sys.stdout.isatty())


@click.command()
@click.argument("a")
@click.argument("b")
@with_place
@with_json
def diff(a: str, b: str, place: Place, as_json: bool) -> None:
    """Show the parts added, removed and changed between two requests or runs."""
    with place.views() as views:
        found = views.diff(views.request_named(a)[0], views.request_named(b)[0])
    (print_json if as_json else render.diff)(found)


@click.command()
@click.argument("run")
@with_place
@with_daemon
@with_json
def manifest(run: str, place: Place, url: str | None, token: str | None, as_json: bool) -> None:
    """Print what produced a run, as JSON for a result row."""
    if url:
        from served.cli.remote import ask

        return print_json(ask(url, token, f"/api/manifest/{quote(run, safe='')}"))
    from served.audit import provenance

    with place.views() as views:
        return print_json(provenance.manifest(views, views.run_named(run)))


@click.command()
@click.argument("a")
@click.argument("b")
@with_place
@with_daemon
@with_json
def compare(a: str, b: str, place: Place, url: str | None, token: str | None, as_json: bool) -> None:
    """List what differs between two sets of runs.

    A and B are selections, such as profile=isolated or model=qwen,since=2d,until=1d. Exits 1 if more than one variable
    differs, or if one varies within a set.
    """
    if url:
        from served.cli.remote import ask

        found = ask(url, token, f"/api/compare?{urlencode({'a': a, 'b': b})}")
    else:
        from served.audit import provenance
        from served.ledger.selection import Selection

        with place.views() as views:
            found = provenance.compare(views, [Selection.parse_or_run(side, time.time()) for side in (a, b)])
    (print_json if as_json else render.comparison)(found)
    sys.exit(0 if found["comparable"] else 1)


COMMANDS = (requests, runs, show, diff, manifest, compare)

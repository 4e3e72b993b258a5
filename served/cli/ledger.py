"""The commands that look after the ledger."""

import json
import re
import sys
import time
from pathlib import Path
from typing import Any, TextIO

import click

from served.cli.options import FILE, Place, selection, with_json, with_place, with_selection
from served.cli.output import print_csv, print_json, say
from served.errors import ServedError

_HEAD = r"(\d{1,18}):([0-9a-f]{64})"
_LOGGED_HEAD = re.compile(rf"(?:[\d-]+ [\d:]+ )?Ledger head: {_HEAD}")  # a whole line: others can quote a client


@click.command()
@click.option("--head", metavar="N:HASH", help="A head that you kept, which the chain must still hold.")
@click.option("--log", type=click.File(errors="replace"), help="The daemon's log, or - to pipe it: every head in it.")
@with_place
@with_json
def verify(head: str | None, log: TextIO | None, place: Place, as_json: bool) -> None:
    """Check that no record was edited, removed or reordered."""
    from served.ledger import facts
    from served.ledger.store import Ledger
    from served.ledger.verify import first_problem

    heads = [match for line in log or () if (match := _LOGGED_HEAD.fullmatch(line.strip("\r\n")))]
    if log and not heads:
        raise ServedError("--log has no `Ledger head:` line to hold the ledger to. With journalctl, use -o cat.")
    if head is not None:
        if not (given := re.fullmatch(_HEAD, head.strip())):
            raise ServedError("--head takes what the log has after `Ledger head:`: a number, a colon and a hash.")
        heads.append(given)
    with Ledger(place.config().state_path) as ledger:
        problem = first_problem(ledger, ((int(match[1]), match[2]) for match in heads))
        found = {"intact": problem is None, "problem": problem, "head": None if problem else facts.head_text(ledger)}
    print_json(found) if as_json else say(f"Not intact: {problem}" if problem else f"Intact. Head: {found['head']}")
    sys.exit(1 if problem else 0)


@click.command()
@click.argument("directory", type=FILE, metavar="DIR")
@with_place
def backup(directory: Path, place: Place) -> None:
    """Copy the ledger into DIR, whole and private, also while the daemon runs."""
    from served.ledger.store import Ledger

    with Ledger(place.config().state_path) as ledger:
        say(str(ledger.copy_into(directory)))


@click.command()
@click.option("--format", "form", type=click.Choice(["jsonl", "csv"]), default="jsonl", help="Default: jsonl.")
@click.option("--runs", "by_run", is_flag=True, help="One row for each run, and not for each request.")
@click.option("--bodies", "with_bodies", is_flag=True, help="Add each request's body, in base64, and its reply.")
@with_place
@with_selection
def export(form: str, by_run: bool, with_bodies: bool, place: Place, select: str) -> None:
    """Write requests or runs to standard output, as JSON Lines or CSV."""
    import base64

    import msgspec

    from served.ledger import bodies, replies
    from served.reports.requests import request_numbered
    from served.reports.runs import run_view
    from served.reports.totals import Totals

    def row_of(number: int) -> dict[str, Any]:
        row: dict[str, Any] = msgspec.to_builtins((run_view if by_run else request_numbered)(ledger, number))
        if with_bodies:
            raw = bodies.load(ledger, number)
            row["body_base64"] = None if raw is None else base64.b64encode(raw).decode()
            row["reply"] = msgspec.to_builtins(replies.load(ledger, number))
        return dict(sorted(row.items(), key=lambda item: by_run and item[0] in Totals.__struct_fields__))

    if by_run and with_bodies:
        raise ServedError("--bodies is for requests. Leave out --runs.")
    with place.read(with_alarms=by_run) as ledger:
        chosen = selection(select)
        if not (numbers := (chosen.runs if by_run else chosen.requests)(ledger)):
            raise ServedError("no request matches, so there is nothing to export.")
        if form == "csv":
            print_csv(map(row_of, numbers))
        else:
            sys.stdout.writelines(json.dumps(row_of(number)) + "\n" for number in numbers)


@click.command()
@click.option("--before", required=True, metavar="TIME", help="Drop what is older than this: 90d, or 2026-03-31.")
@with_place
@with_json
def prune(before: str, place: Place, as_json: bool) -> None:
    """Drop old text and snapshots. Counts, parts, references and the chain stay."""
    from served import paths
    from served.ledger import prune as pruning
    from served.ledger.selection import parse_time
    from served.warm.snapshots import Snapshots

    now, state_dir = time.time(), place.config().state_path
    cutoff = parse_time(before, now)
    with place.open(with_alarms=True) as ledger, paths.maintenance(state_dir), paths.locked(state_dir):
        report = {"requests": pruning.prune(ledger, cutoff, now)}
    report["snapshots"] = Snapshots(state_dir, 0).remove_older(cutoff)
    print_json(report) if as_json else say(
        "Requests whose text was dropped: {requests:,}. Snapshots dropped: {snapshots}.".format(**report)
    )


@click.command()
@with_place
def rebuild(place: Place) -> None:
    """Derive parts, kinds, runs and totals from the facts again."""
    from served.analysis.analyser import Analyser
    from served.ledger import requests

    with place.open() as ledger:
        Analyser(ledger).rebuild()
        say(f"Rebuilt {requests.count(ledger):,} requests.")


COMMANDS = (verify, backup, export, prune, rebuild)

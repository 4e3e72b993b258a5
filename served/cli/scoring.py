"""The commands that record results."""

import time
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, urlencode

import click

from served.cli.options import FILE, Place, with_daemon, with_json, with_place
from served.cli.output import print_json, say
from served.errors import RequestError, ServedError

if TYPE_CHECKING:
    from served.scores.recording import Imported


@click.command(context_settings={"ignore_unknown_options": True})  # a reward may be negative
@click.argument("run")
@click.argument("reward")
@click.option("--task", metavar="NAME", help="Its task, in place of its task tag.")
@click.option("--timed-out", is_flag=True, help="The harness stopped it for taking too long.")
@with_place
@with_daemon
@with_json
def score(
    run: str,
    reward: str,
    task: str | None,
    timed_out: bool,
    place: Place,
    url: str | None,
    token: str | None,
    as_json: bool,
) -> None:
    """Record a run's reward, such as 1 or 0, in place of any earlier one. That closes the run."""
    from served.reports.names import trial_named
    from served.reports.runs import RunView, run_view

    if url:
        from served.cli.remote import ask

        query = (
            {"reward": reward} | ({} if task is None else {"task": task}) | ({"timed_out": "true"} if timed_out else {})
        )
        found = ask(url, token, f"/api/score/{quote(run, safe='')}?{urlencode(query)}", RunView, "POST")
    else:
        from served.records import Score
        from served.scores.recording import score_run
        from served.scores.table import read_reward

        given = Score(time=time.time(), reward=read_reward(reward), task=task, timed_out=timed_out)
        with place.open() as ledger:
            score_run(ledger, number := trial_named(ledger, run), given)
        with place.read(with_alarms=True) as ledger:
            found = run_view(ledger, number)
    verdict = found.verdict.replace("_", " ") + ("" if found.verdict == "clean" else f": {found.verdict_reason}")
    print_json(found) if as_json else say(f"Run {found.id} scored {found.reward:g}, and is {verdict}.")


@click.command()
@click.argument("run")
@click.option("--why", metavar="TEXT", help="The reason, which goes on the record.")
@click.option("--withdraw", is_flag=True, help="Take the run back.")
@with_place
def void(run: str, why: str | None, withdraw: bool, place: Place) -> None:
    """Set a run aside. The clean pass rate, check and compare then leave it out."""
    from served.reports.names import trial_named
    from served.scores.recording import void_run

    if not withdraw and why is None:
        raise ServedError("give the reason with --why TEXT.")
    with place.open() as ledger:
        void_run(ledger, trial_named(ledger, run), None if withdraw else why, time.time())
    say(f"Run {run} is {'no longer ' * withdraw}void.")


def _print_imported(found: "Imported") -> None:
    say(f"Scored {found.scored:,} trials. {found.already_known:,} had these scores already.")
    for words, names in (
        ("Never reached served, and count as not checked", found.unseen),
        ("Used a model, but no one run has their ids, and count as not checked", found.unmatched),
        ("Have no result yet, and were not imported", found.unfinished),
    ):
        if names:
            say(f"{words}: {', '.join(' '.join(name.split()) for name in names)}.", fg="yellow")


@click.command("import")
@click.argument("path", type=FILE)
@click.option("--tag", "given", multiple=True, metavar="KEY=VALUE", help="Add this tag to each trial. Can be repeated.")
@with_place
@with_json
def import_(path: Path, given: tuple[str, ...], place: Place, as_json: bool) -> None:
    """Read the scores in a Harbor job's folder or a CSV, or OpenCode's own history from its opencode.db."""
    from served.ledger.opencode_history import import_history, is_database
    from served.scores.harbor import read_job
    from served.scores.recording import record_results
    from served.scores.table import read_table
    from served.wire.tags import parse_tags

    try:
        tags = parse_tags(*given)
    except RequestError as error:
        raise ServedError(error.message) from None
    if path.is_dir() or not is_database(path):
        with place.open() as ledger:
            now = time.time()
            results, unfinished = (
                read_job(ledger, path, now) if path.is_dir() else (read_table(ledger, path, tags, now), [])
            )
            found = record_results(ledger, results, tags)
        found.unfinished = unfinished
        return print_json(found) if as_json else _print_imported(found)
    if tags:
        raise ServedError("--tag is for scores, and OpenCode's history has none.")
    with place.open(create=True) as ledger:
        report = import_history(ledger, path)
    with place.open():  # which analyses it
        said = (
            "Imported {imported:,} requests. {already_known:,} were known already, and {unreadable:,} were unreadable."
        )
    return print_json(report) if as_json else say(said.format(**report))


COMMANDS = (score, import_, void)

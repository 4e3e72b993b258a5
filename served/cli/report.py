"""The command that sums up a batch."""

import re
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

import click

from served.cli.options import Place, selection, with_daemon, with_json, with_place, with_selection
from served.cli.output import print_csv, print_json, print_table, say

if TYPE_CHECKING:
    from served.reports.batch import Group


def _print_markdown(groups: list["Group"]) -> None:
    from served.reports.batch import notes_on
    from served.reports.columns import FOR_A_POST, keys_of

    def escaped(value: str) -> str:
        text = " ".join(value.split())
        return re.sub(r"[\\`*|<>\[\]&~$]|(?<!\w)_|_(?!\w)", r"\\\g<0>", text)

    columns = [*keys_of(groups), *FOR_A_POST]
    heading = [escaped(column.heading) for column in columns], ["--:" if c.is_figure else "---" for c in columns]
    for cells in (*heading, *([escaped(column.text(group)) for column in columns] for group in groups)):
        say(f"| {' | '.join(cells)} |")
    for note in ("Intervals count each task once, however many attempts it had.", *notes_on(groups)):
        say(escaped(note), gap=True)


def _print_text(groups: list["Group"], select: str) -> None:
    from served.reports import columns
    from served.reports.batch import notes_on

    keys = columns.keys_of(groups)
    if any(group.pass_rate for group in groups):
        print_table((*keys, *columns.RESULTS), groups)
        for note in notes_on(groups):
            say(note)
        if list(groups[0].group) == ["model", "client"] and (tasks := {t for group in groups for t in group.rerun}):
            say(f"Tasks with no usable result: {len(tasks)}. List them: served report {select} --rerun")
        say()
    for figures in (columns.ENDINGS, (*columns.VERDICTS, *columns.TIMES)):
        print_table((*keys, *figures), groups)
        say()
    print_table((*keys, *columns.TOKENS), groups)


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    group = {f"tag.{key}" if key in row and key != "group" else key: value for key, value in row.pop("group").items()}
    for name in ("pass_rate", "clean_pass_rate"):
        rate = row.pop(name) or {}
        row |= {
            name if key == "value" else f"{name}_{key}": rate.get(key)
            for key in ("value", "low", "high", "tasks", "trials")
        }
    return group | row


@click.command()
@click.argument("written", required=False, default="", metavar="[SELECTION]")
@click.option(
    "--by", multiple=True, metavar="KEY,...", help="Group by these fields, variables or tags. Default: model,client."
)
@click.option(
    "--format", "form", type=click.Choice(["text", "markdown", "json", "csv"]), default="text", help="Default: text."
)
@click.option("--rerun", is_flag=True, help="List only the tasks that have no clean, scored run, one to a line.")
@with_place
@with_selection
@with_daemon
@with_json
def report(
    written: str,
    by: tuple[str, ...],
    form: str,
    rerun: bool,
    place: Place,
    select: str,
    url: str | None,
    token: str | None,
    as_json: bool,
) -> None:
    """Print the pass rates, endings, verdicts and totals of a batch, for each group of its runs.

    SELECTION is written as for compare, such as batch=b7,since=2d.
    """
    import msgspec

    from served.reports import batch

    select = ",".join(filter(None, (written, select)))
    keys = ",".join(by) if by else batch.DEFAULT_KEYS
    if url:
        from served.cli.remote import ask

        found = ask(url, token, f"/api/report?{urlencode({'select': select, 'by': keys})}", list[batch.Group])
    else:
        with place.read(with_alarms=True) as ledger:
            found = batch.report(ledger, selection(select), keys)
    if rerun:
        tasks = sorted({task for group in found for task in group.rerun})
        if not any(group.pass_rate for group in found):
            click.echo("served: no selected run has a score yet. See `served import` and `served score`.", err=True)
        for task in () if as_json or form == "json" else tasks:
            say(task)
        return print_json(tasks) if as_json or form == "json" else None
    if as_json or form == "json":
        return print_json(found)
    if form == "csv":
        return print_csv(map(_flat, msgspec.to_builtins(found)))
    if form == "markdown":
        return _print_markdown(found)
    return _print_text(found, select)


COMMANDS = (report,)

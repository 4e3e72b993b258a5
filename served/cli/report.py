"""The command that sums up a batch."""

import re
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

import click

from served.cli.options import Place, selection, with_daemon, with_json, with_place, with_selection
from served.cli.output import duration, number, percent, print_csv, print_json, say, table

if TYPE_CHECKING:
    from served.reports.batch import Group
    from served.reports.statistics import Rate


def _rate(rate: "Rate | None") -> str:
    if rate and (rate.low < 0 or rate.high > 1):
        return f"{rate.value:.3g} ({rate.low:.3g} to {rate.high:.3g})"
    return f"{rate.value:.1%} ({rate.low:.1%} to {rate.high:.1%})" if rate else "-"


def _counted(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items()) or "-"


def _results(group: "Group") -> dict[str, Any]:
    every, clean = group.pass_rate, group.clean_pass_rate
    return {
        ">pass rate (95%)": _rate(every),
        ">tasks": every and every.tasks,
        ">trials": every and every.trials,
        ">clean pass rate (95%)": _rate(clean),
        ">clean trials": clean and clean.trials,
    }


def _notes(groups: list["Group"]) -> list[str]:
    notes = []
    for group in groups:
        name = ", ".join(str(value) for value in group.group.values()) + ": " if len(groups) > 1 else ""
        if group.pass_rate and group.left_out:
            unscored = f"The pass rate leaves out {group.unscored} with no score. " * bool(group.unscored)
            notes.append(f"{name}{unscored}The clean rate leaves out {_counted(group.left_out)}.")
    return notes


def _print_markdown(groups: list["Group"]) -> None:
    rows = [
        g.group
        | _results(g)
        | {
            "endings": _counted(g.endings),
            ">output tokens": number(g.output_tokens),
            ">wall time": duration(g.wall_seconds),
        }
        for g in groups
    ]

    def escaped(value: Any) -> str:
        text = "-" if value is None else " ".join(str(value).split())
        return re.sub(r"[\\`*|<>\[\]&~$]|(?<!\w)_|_(?!\w)", r"\\\g<0>", text)

    lines = [[escaped(key.lstrip(">")) for key in rows[0]], ["--:" if key[0] == ">" else "---" for key in rows[0]]]
    for cells in (*lines, *(map(escaped, row.values()) for row in rows)):
        say(f"| {' | '.join(cells)} |")
    for note in ("Intervals count each task once, however many attempts it had.", *_notes(groups)):
        say(f"\n{escaped(note)}")


def _print_results(groups: list["Group"], select: str) -> None:
    keys = list(groups[0].group)
    if any(group.pass_rate for group in groups):
        table((*keys, *_results(groups[0])), ((*g.group.values(), *_results(g).values()) for g in groups))
        for note in _notes(groups):
            say(" ".join(note.split()))
        if keys == ["model", "client"] and (tasks := {task for group in groups for task in group.rerun}):
            say(f"Tasks with no usable result: {len(tasks)}. List them: served report {select} --rerun")
        say()
    table((*keys, "endings", "marks"), ((*g.group.values(), _counted(g.endings), _counted(g.marks)) for g in groups))
    say()


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    group = {f"tag.{key}" if key in row and key != "group" else key: value for key, value in row.pop("group").items()}
    for name in ("pass_rate", "clean_pass_rate"):
        rate = row.pop(name) or {}
        row |= {
            name if key == "value" else f"{name}_{key}": rate.get(key)
            for key in ("value", "low", "high", "tasks", "trials")
        }
    return group | row


def _print_totals(groups: list["Group"]) -> None:
    """Two tables, since one would be too wide for a terminal."""
    keys, has_void = list(groups[0].group), any(group.void for group in groups)
    phases = [
        "wall",
        "queue",
        "load",
        "prefill",
        "decode",
        *["unsplit"] * any(g.unsplit_seconds for g in groups),
        "agent",
    ]
    table(
        (
            *keys,
            ">runs",
            ">clean",
            ">tainted",
            ">not checked",
            *[">void"] * has_void,
            *(f">{phase}" for phase in phases),
        ),
        (
            (
                *g.group.values(),
                g.runs,
                g.clean,
                g.tainted,
                g.not_checked,
                *[g.void] * has_void,
                *(duration(getattr(g, f"{p}_seconds")) for p in phases),
            )
            for g in groups
        ),
    )
    say()
    has_energy = any(g.energy_joules is not None for g in groups)
    headings = (
        ">prompt",
        ">cached",
        ">output",
        ">reasoning",
        ">tokens/s",
        ">drafts accepted",
        ">cut off",
        ">compactions",
    )
    table(
        (*keys, *headings, *[">GPU Wh"] * has_energy),
        (
            (
                *(*g.group.values(), number(g.prompt_tokens), percent(g.cache_hit_rate), number(g.output_tokens)),
                *(number(g.reasoning_tokens), number(g.decode_tokens_per_second), percent(g.draft_acceptance)),
                *(g.cut_off, g.compactions, *[g.energy_joules and f"{g.energy_joules / 3600:,.1f}"] * has_energy),
            )
            for g in groups
        ),
    )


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
        return print_json(tasks) if as_json or form == "json" else say("\n".join(tasks)) if tasks else None
    if as_json or form == "json":
        return print_json(found)
    if form == "csv":
        return print_csv(map(_flat, msgspec.to_builtins(found)))
    if form == "markdown":
        return _print_markdown(found)
    _print_results(found, select)
    return _print_totals(found)


COMMANDS = (report,)

"""The commands that read a whole run or a whole batch."""

from typing import TYPE_CHECKING
from urllib.parse import quote, urlencode

import click

from served.cli.options import Place, selection, with_daemon, with_json, with_place, with_selection
from served.cli.output import duration, local_time, number, percent, print_csv, print_json, say, seconds, table

if TYPE_CHECKING:
    from served.records import ReplyText
    from served.reports.batch import Group
    from served.reports.transcript import Transcript


def _block(label: str, text: str, **style: object) -> None:
    say(f"  {label}:", **style)
    say("    " + text.strip("\n").replace("\n", "\n    "))


def print_reply(reply: "ReplyText") -> None:
    for label, text in (("reasoning", reply.reasoning), ("assistant", reply.text)):
        if text:
            _block(label, text, fg="green")
    for call in reply.tool_calls:
        _block(f"calls {call.name} ({call.id})", call.arguments, fg="green")
    if not (reply.reasoning or reply.text or reply.tool_calls):
        say("  (an empty reply)")
    if reply.truncated:
        say("  (the rest was too long to keep)")


def _print_transcript(found: "Transcript") -> None:
    run = found.run
    say(
        f"Run {run.id}: {run.client} on {run.model}, {run.verdict.replace('_', ' ')}, {duration(run.wall_seconds)}",
        bold=True,
    )
    for turn in found.turns:
        r, who = turn.request, f" {turn.agent}" if turn.agent else ""
        say(f"\nRequest {r.id}, {r.kind}{who}, {local_time(r.time)}", bold=True)
        if turn.input is None:
            say("  (its text is not in the ledger)")
        elif turn.rewrites_history:
            say("  (the history was rewritten; only what is new follows)")
        for said in turn.input or ():
            if said.role == "system" and len(said.text) > 2000:
                say(f"  system: {len(said.text):,} characters. See: served show {r.id} --prompt", fg="cyan")
            else:
                _block(said.role + (f" ({said.call_id})" if said.call_id else ""), said.text, fg="cyan")
        if turn.reply:
            print_reply(turn.reply)
        elif r.outcome == "ok" and turn.input is not None:
            say("  (its reply is not in the ledger)")
        ended = (
            r.stop_reason
            if r.outcome == "ok" and r.stop_reason
            else f"{r.outcome or 'in flight'} {r.error or ''}".strip()
        )
        tokens = (
            f"{number(r.prompt_tokens)} prompt ({number(r.cached_tokens)} cached), {number(r.output_tokens)} output"
        )
        tokens += f" ({r.reasoning_tokens:,} reasoning)" if r.reasoning_tokens else ""
        say(f"  [{ended}; {tokens}; waited {seconds(r.queue_seconds)}, in all {seconds(r.duration_seconds)}]", dim=True)


@click.command()
@click.argument("run")
@click.option(
    "--format", "form", type=click.Choice(["text", "atif"]), default="text", help="atif is Harbor's trajectory."
)
@with_place
@with_daemon
@with_json
def transcript(run: str, form: str, place: Place, url: str | None, token: str | None, as_json: bool) -> None:
    """Print a run turn by turn, with what the model said."""
    from served.reports import transcript as transcripts
    from served.reports.atif import trajectory
    from served.reports.names import run_named

    if url:
        from served.cli.remote import ask

        found = ask(url, token, f"/api/transcript/{quote(run, safe='')}", transcripts.Transcript)
    else:
        with place.read(with_alarms=True) as ledger:
            found = transcripts.transcript(ledger, run_named(ledger, run))
    print_json(trajectory(found)) if form == "atif" else print_json(found) if as_json else _print_transcript(found)


def _print_report(groups: list["Group"]) -> None:
    """Two tables, since one would be too wide for a terminal."""
    keys = list(groups[0].group)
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
        (*keys, ">runs", ">clean", ">tainted", ">not checked", *(f">{phase}" for phase in phases)),
        (
            (
                *g.group.values(),
                g.runs,
                g.clean,
                g.tainted,
                g.not_checked,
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
@click.option("--format", "form", type=click.Choice(["text", "json", "csv"]), default="text", help="Default: text.")
@with_place
@with_selection
@with_daemon
@with_json
def report(
    written: str,
    by: tuple[str, ...],
    form: str,
    place: Place,
    select: str,
    url: str | None,
    token: str | None,
    as_json: bool,
) -> None:
    """Print the totals of a batch: verdicts, time, tokens and rates, for each group of its runs.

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
    if as_json or form == "json":
        print_json(found)
    elif form == "csv":
        rows = msgspec.to_builtins(found)
        print_csv({f"tag.{k}" if k in row else k: v for k, v in row.pop("group").items()} | row for row in rows)
    else:
        _print_report(found)


COMMANDS = (transcript, report)

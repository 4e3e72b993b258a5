"""The command that reads a whole run."""

from typing import TYPE_CHECKING
from urllib.parse import quote

import click

from served.cli.options import Place, with_daemon, with_json, with_place
from served.cli.output import print_json, say, say_lines
from served.formats import duration, local_time, number, seconds

if TYPE_CHECKING:
    from served.records import ReplyText
    from served.reports.transcript import Transcript


def _block(label: str, text: str, *, fg: str) -> None:
    say(f"  {label}:", fg=fg)
    say_lines(text.strip("\n"), "    ")


def print_reply(reply: "ReplyText") -> None:
    from served.reports.calls import readable

    for label, text in (("reasoning", reply.reasoning), ("assistant", reply.text)):
        if text:
            _block(label, text, fg="green")
    for call in reply.tool_calls:
        _block(
            f"calls {call.name} ({call.id})", "\n".join(piece.text for piece in readable(call.arguments)), fg="green"
        )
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
        say(f"Request {r.id}, {r.kind}{who}, {local_time(r.time)}", gap=True, bold=True)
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
        ended += "".join(f", {mark}" for mark in r.marks)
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


COMMANDS = (transcript,)

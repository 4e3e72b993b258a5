"""`served probe`."""

import sys
from pathlib import Path

import click

from served.cli.options import FILE, Place, with_json, with_place
from served.cli.output import print_json, say, table
from served.formats import number


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@click.option("--tokenizer", type=FILE, metavar="MODEL.gguf", help="Count with this model's vocabulary.")
@click.option(
    "--env", "variables", multiple=True, metavar="NAME=VALUE", help="Set this for the client. Can be repeated."
)
@click.option(
    "--expect",
    multiple=True,
    metavar="FILE",
    help="A planted file that must arrive, or `nothing`. Default: either project file.",
)
@click.option("--plant", "places", multiple=True, metavar="PATH", help="Also plant here: '~/x.md' or '~/x/skills'.")
@click.option("--timeout", default=120.0, type=click.FloatRange(0, min_open=True), help="Seconds to give the client.")
@with_place
@with_json
def probe(
    command: tuple[str, ...],
    tokenizer: Path | None,
    variables: tuple[str, ...],
    expect: tuple[str, ...],
    places: tuple[str, ...],
    timeout: float,
    place: Place,
    as_json: bool,
) -> None:
    """Run a client in a throwaway home full of markers, and report which arrive.

    In COMMAND and --env, {url}, {home} and {project} stand for served's address and the two directories. Exits 1 on a
    leak, on an expected file that was ignored, if no request came, and for a client whose home is not known.
    """
    from served.probe.run import run_probe

    report = run_probe(command, tokenizer, variables, expect, places, timeout, place.config().clients)
    if as_json:
        print_json(report)
    else:
        rows = ((m["file"], m["verdict"], number(m["tokens"], report["estimated"])) for m in report["markers"])
        table(("planted", "verdict", ">tokens"), rows)
        if report["requests"]:
            preamble = number(report["preamble_tokens"], report["estimated"])
            say(f"{report['client']} sent {report['requests']} requests. Its preamble has {preamble} tokens.", gap=True)
        for finding in report["findings"]:
            say(finding, fg="red")
        if not report["findings"]:
            say("Nothing leaked, and what was expected arrived.")
    sys.exit(1 if report["findings"] else 0)


COMMANDS = (probe,)

"""The `served` command. Its modules import heavy things inside their functions, so that it starts quickly."""

import os
import sys

import click

from served.cli import alarm, box, inspection, ledger, probe, report, scoring, serve, transcript
from served.errors import ServedError
from served.logs import printable


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="served")
def cli() -> None:
    """Hosts GGUF models for coding-agent benchmarks, records every request, and alarms when prompts drift.

    Exit status: 0 fine, 1 a finding, 2 not checked, or a usage or config error.
    """


for module in (serve, inspection, transcript, report, scoring, alarm, probe, ledger, box):
    for command in module.COMMANDS:
        cli.add_command(command)


def main() -> None:
    try:
        cli(prog_name="served")
    except ServedError as error:
        click.echo(f"served: {printable(str(error))}", err=True)
        sys.exit(2)
    except UnicodeEncodeError:
        click.echo("served: an argument is not valid UTF-8, or this locale cannot print the output.", err=True)
        sys.exit(2)
    except OSError as error:
        click.echo(f"served: {printable(os.fsdecode(error.filename or 'error'))}: {error.strerror}.", err=True)
        sys.exit(2)

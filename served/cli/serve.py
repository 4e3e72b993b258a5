"""The commands that run the daemon."""

import json
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

import click

from served.cli.options import FILE, Place, ignoring_config, with_listen, with_place
from served.cli.output import say

if TYPE_CHECKING:
    from served.config.schema import Config, ModelConfig
    from served.daemon import Daemon


def overridden(config: "Config", listen: str | None, model: "ModelConfig | None") -> "Config":
    from msgspec.structs import replace

    from served.config.load import check_listen

    config = replace(config, listen=check_listen(listen)) if listen else config
    return replace(config, models={model.name: model}) if model else config


def page_link(daemon: "Daemon") -> None:
    """The token goes only to a terminal. Anything else may be a log."""
    if sys.stdout.isatty():
        say(f"The page: {daemon.url}/?token={quote(daemon.token, safe='')}")
    else:
        say(f"The page: {daemon.url}/ (its token is in {daemon.state_dir / 'admin-token'})")


async def _greet(daemon: "Daemon") -> None:
    say(f"served is listening on {daemon.url}", bold=True)
    body = {"model": next(iter(daemon.config.models)), "max_tokens": 64}
    body["messages"] = [{"role": "user", "content": "Say hello."}]
    key = " -H 'x-api-key: YOUR_KEY'" if daemon.config.api_keys else ""
    say(f"Try: curl {daemon.url}/v1/chat/completions{key} -d {shlex.quote(json.dumps(body))}")
    page_link(daemon)


@click.command()
@click.argument("model", type=FILE, required=False, metavar="[MODEL.gguf]")
@with_place
@with_listen
def serve(model: Path | None, place: Place, listen: str | None) -> None:
    """Run the daemon.

    It serves MODEL.gguf, or else the config's models, or with no config a small starter model.
    """
    from served import daemon, logs
    from served.config.load import find_config
    from served.config.schema import ModelConfig
    from served.weights import starter
    from served.weights.find import name_of

    logs.start()
    only = ModelConfig(name_of(model), path=str(model.absolute())) if model else None
    if not model and not find_config(place.config_file):
        only = ModelConfig(starter.NAME, path=str(starter.starter_path()))
        say("There is no config, so this is the starter model, which is too small to drive an agent.")
        say("For a real one: `served serve MODEL.gguf`, or `served files DIR` for an example config to pass with -c.")
    daemon.run(lambda: overridden(place.config(), listen, only), _greet)


@click.command()
@click.option("--tokenizer", type=FILE, metavar="MODEL.gguf", help="Count parts with this model's vocabulary.")
@with_place
@with_listen
def capture(tokenizer: Path | None, place: Place, listen: str | None) -> None:
    """Record a client with no model, answering "Done."."""
    from served import daemon, logs
    from served.gateway.capture import capture_model

    logs.start()
    daemon.run(lambda: overridden(place.config(), listen, capture_model(tokenizer)), _greet, "capture")


@click.command()
@click.option("--listen", default="127.0.0.1:0", metavar="HOST:PORT", help="The address (default: any free port).")
@click.option("--exit", "then_exit", is_flag=True, help="Stop at the end, and do not leave the page open.")
@ignoring_config
def demo(listen: str, then_exit: bool) -> None:
    """Run two batches, compare them and catch a leak, on the starter model and a scratch ledger."""
    from served.cli.demo import play

    play(listen, then_exit=then_exit)


COMMANDS = (serve, demo, capture)

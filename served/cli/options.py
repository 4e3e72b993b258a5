"""Options that several commands share, and what they turn into."""

import functools
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import click

if TYPE_CHECKING:
    from served.config.schema import Config
    from served.ledger.selection import Selection
    from served.ledger.store import Ledger

Command = Callable[..., Any]
FILE = click.Path(path_type=Path, readable=False)


@dataclass(frozen=True)
class Place:
    """Where the config and the state are."""

    config_file: Path | None
    state_dir: Path | None

    def config(self) -> "Config":
        from msgspec.structs import replace

        from served.config.load import find_config, load_config

        config = load_config(find_config(self.config_file))
        return replace(config, state_dir=str(self.state_dir.absolute())) if self.state_dir else config

    @contextmanager
    def open(self, *, create: bool = False, with_alarms: bool = False) -> Iterator["Ledger"]:
        """The ledger, analysed up to now. A verdict names its alarms, so it needs those too."""
        from served import logs
        from served.analysis import progress
        from served.ledger.store import Ledger

        logs.start()
        with Ledger(self.config().state_path, create=create) as ledger:
            if progress.records_behind(ledger):
                from served.analysis.analyser import Analyser

                Analyser(ledger).catch_up()
            if with_alarms and progress.are_alarms_behind(ledger):
                from served.alarms.job import update_alarms

                update_alarms(ledger)
            yield ledger

    @contextmanager
    def read(self, *, with_alarms: bool = False) -> Iterator["Ledger"]:
        """The ledger as it is at one moment."""
        with self.open(with_alarms=with_alarms) as ledger, ledger.transaction("DEFERRED"):
            yield ledger


def ignoring_config(command: Command) -> Command:
    """For a command that needs no config, so that a script can pass the same -c to all."""
    return click.option("-c", "--config", expose_value=False, hidden=True)(command)


def with_place(command: Command) -> Command:
    @click.option("-c", "--config", "config_file", type=FILE, metavar="FILE", help="The config file.")
    @click.option("--state-dir", type=FILE, metavar="DIR", help="The state directory, in place of the config's.")
    @functools.wraps(command)
    def wrapped(config_file: Path | None, state_dir: Path | None, **rest: Any) -> Any:
        return command(place=Place(config_file, state_dir), **rest)

    return wrapped


def with_selection(command: Command) -> Command:
    """Gives the command the selection in its written form, which is also how the HTTP API takes it."""

    @click.option("--tag", "tags", multiple=True, metavar="KEY=VALUE", help="Only with this tag. Can be repeated.")
    @click.option("--model", help="Only this model.")
    @click.option("--client", help="Only this client.")
    @click.option("--run", help="Only this run.")
    @click.option("--kind", help="Only requests of this kind, or runs that have one.")
    @click.option("--verdict", help="Only runs that are clean, tainted, not_checked or void.")
    @click.option("--ending", help="Only runs that ended so, such as timed_out or unparsed_call.")
    @click.option("--since", metavar="TIME", help="From this time on: 2h, 7d, 2026-03-31 or 2026-03-31T14:05.")
    @click.option("--until", metavar="TIME", help="Before this time.")
    @functools.wraps(command)
    def wrapped(tags: tuple[str, ...], **rest: Any) -> Any:
        fields = {
            key: rest.pop(key) for key in ("model", "client", "run", "kind", "verdict", "ending", "since", "until")
        }
        if bare := [tag for tag in tags if "=" not in tag]:
            raise click.BadParameter(f"{bare[0]!r} has no value. Write KEY=VALUE.", param_hint="--tag")
        # A comma starts another tag only where a key follows, so a value can be typed as it is shown.
        pairs = [tag.strip().partition("=") for given in tags for tag in re.split(r",(?= *[\w.-]+=)", given)]
        items = [f"tag.{quote(key, safe='')}={quote(value, safe='%')}" for key, _, value in pairs]
        items += [f"{key}={quote(value, safe='')}" for key, value in fields.items() if value is not None]
        return command(select=",".join(items), **rest)

    return wrapped


def selection(select: str) -> "Selection":
    from served.ledger.selection import Selection

    return Selection.parse(select, time.time())


def with_daemon(command: Command) -> Command:
    url = click.option("--url", envvar="SERVED_URL", help="Ask the daemon at this URL, and read no ledger.")
    token = click.option("--token", envvar="SERVED_ADMIN_TOKEN", help="Its admin token; safer as SERVED_ADMIN_TOKEN.")
    return url(token(command))


with_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
with_limit = click.option(
    "--limit", type=click.IntRange(0, 10**9), default=50, help="The newest this many (default 50); 0 for all."
)
with_listen = click.option("--listen", metavar="HOST:PORT", help="The address, in place of the config's.")

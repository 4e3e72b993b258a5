"""The commands about the machine: its models, its engine, its health and its tuning."""

import re
import shutil
import sys
import threading
from pathlib import Path

import click

from served.cli.options import FILE, Place, ignoring_config, with_daemon, with_json, with_place
from served.cli.output import print_json, print_table, say
from served.errors import ServedError


@click.command()
@with_place
@with_daemon
@with_json
def models(place: Place, url: str | None, token: str | None, as_json: bool) -> None:
    """List the models, with state, hash, context, MTP and memory."""
    from served import state
    from served.cli.remote import ask
    from served.reports.columns import MODELS
    from served.reports.models import ModelView

    if url:
        found = ask(url, token, "/api/models", list[ModelView])
    elif running := state.daemon_url((config := place.config()).state_path):
        found = ask(running, state.kept_token(config.state_path), "/api/models", list[ModelView])
    else:
        from served.monitor.status import describe_model, model_statuses
        from served.weights.files import FileCache

        if not config.models:
            raise ServedError("no daemon is running, and there is no config with models. Pass -c FILE.")
        found = [describe_model(status, FileCache(config.state_path)) for status in model_statuses(config, None)]
    if as_json:
        return print_json(found)
    print_table(MODELS, found)
    for model in found:
        for each in filter(lambda each: each.request, model.requests):
            who = f"run {each.run}" if each.run else "a new run"
            doing = f"waited for a {each.waits_for} of" if each.waits_for else "held"
            behind = f", behind run {each.behind_run}" if each.behind_run else ""
            say(f"{who} (request {each.request}) has {doing} {model.name} for {each.seconds:,.0f} s{behind}")
    return None


def _order(verb: str, model: str | None, place: Place, url: str | None, token: str | None) -> list[str]:
    from urllib.parse import urlencode

    from served import state
    from served.cli.remote import ask

    if not url:
        if not (url := state.daemon_url(state_dir := place.config().state_path)):
            raise ServedError("no daemon is running, so no model is loaded.")
        token = state.kept_token(state_dir)
    return ask(url, token, f"/api/{verb}?{urlencode({'model': model} if model else {})}", list[str], "POST", None)


@click.command()
@click.argument("model", required=False)
@with_place
@with_daemon
def load(model: str | None, place: Place, url: str | None, token: str | None) -> None:
    """Load MODEL, or the first model, and wait until it is ready."""
    ready = _order("load", model, place, url, token)
    say(f"Loaded {ready[0]}." if ready else "There is nothing to load: served does not run an upstream itself.")


@click.command()
@click.argument("model", required=False)
@with_place
@with_daemon
def unload(model: str | None, place: Place, url: str | None, token: str | None) -> None:
    """Free the card of MODEL, or of every model."""
    gone = _order("unload", model, place, url, token)
    say(f"Unloaded {', '.join(gone)}." if gone else f"{model or 'No model'} was {'not ' * bool(model)}loaded.")


@click.command()
@with_place
@with_json
def doctor(place: Place, as_json: bool) -> None:
    """Check this box, and name the fix for each problem."""
    from served.cli.doctor import checkup

    found = list(checkup(place))
    if as_json:
        print_json([result._asdict() for result in found])
    for result in () if as_json else found:
        say(f"{'ok  ' if result.ok else 'FAIL'}  {result.subject}: {result.detail}", fg=None if result.ok else "red")
    sys.exit(0 if all(result.ok for result in found) else 1)


@click.group()
def engine() -> None:
    """Manage the engine."""


def _architectures(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> list[str]:
    names = {re.sub(r"^sm_?|\.", "", name) for text in given for name in text.split(",")}
    if not all(re.fullmatch(r"[1-9][0-9]{1,2}", name) for name in names):
        raise click.BadParameter("give a compute capability, such as 89, 8.9 or sm_89.")
    return sorted(names, key=int)


@engine.command()
@click.option(
    "--device",
    type=click.Choice(["auto", "cuda", "cpu"]),
    default="auto",
    help="Default: what the config's models use.",
)
@click.option(
    "--architecture",
    "architectures",
    multiple=True,
    callback=_architectures,
    metavar="SM",
    help="Compile for this compute capability, such as 89, with no card present. Can be repeated.",
)
@click.option(
    "--source",
    type=click.Path(exists=True, path_type=Path),
    help="llama-cpp-python's source, for a box with no network.",
)
@click.option("--if-needed", is_flag=True, help="Do nothing if an engine that fits is there already.")
@with_place
def build(device: str, architectures: list[str], source: Path | None, if_needed: bool, place: Place) -> None:
    """Compile llama-server for the GPUs that the config uses, and print its path."""
    from served import logs
    from served.build.engines import architectures_of, build_engine, find_engine
    from served.config.schema import ModelConfig
    from served.gpu import choose_gpus

    logs.start()
    if architectures:
        if device == "cpu":
            raise click.UsageError("--architecture is for CUDA, and --device says cpu.")
        return say(str(build_engine(architectures, None, threading.Event(), source)))
    config = place.config()
    if if_needed and config.engine.binary:
        return say(config.engine.binary)
    hosted = [model for model in config.models.values() if not model.upstream]
    if device == "cuda":
        hosted = [model for model in hosted if choose_gpus(model)] or [ModelConfig("", device="cuda")]
    elif device == "cpu" or (config.models and not hosted):
        hosted = [ModelConfig("", device="cpu")]
    gpus = [gpu for model in hosted or [ModelConfig("")] for gpu in choose_gpus(model)]
    found = find_engine(gpus) if if_needed else None
    driver = gpus[0].driver if gpus else None
    return say(str(found or build_engine(architectures_of(gpus), driver, threading.Event(), source)))


@click.command()
@click.argument("model")
@click.option(
    "--budget", default=900.0, type=click.FloatRange(0, min_open=True), help="Seconds to spend (default 900)."
)
@click.option("--apply", "applies", is_flag=True, help="Write the best set-up to the config.")
@with_place
@with_json
def tune(model: str, budget: float, applies: bool, place: Place, as_json: bool) -> None:
    """Find the slots and drafting with which the model's recorded runs would end soonest.

    MODEL is a name in the config, or a GGUF file.
    """
    from served.cli.tuning import apply_report, print_report, run_tuning

    (print_json if as_json else print_report)(report := run_tuning(place, model, budget, applies=applies))
    if applies:
        apply_report(place, report)


@click.command()
@click.argument("directory", type=FILE, metavar="DIR")
@ignoring_config
def files(directory: Path) -> None:
    """Write out the example config, the systemd unit, the alert rules and the dashboards."""
    package = Path(__file__).parents[1]
    root = package / "files" if (package / "files").is_dir() else package.parent  # a wheel, or a checkout
    for source in sorted(
        path for part in ("configs", "systemd") for path in (root / part).rglob("*") if path.is_file()
    ):
        target = directory / source.relative_to(root)
        if target.exists() and target.read_bytes() != source.read_bytes():
            say(f"{target} (kept, since it differs)")
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        say(str(shutil.copyfile(source, target)))


COMMANDS = (models, load, unload, doctor, engine, tune, files)

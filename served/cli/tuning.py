"""`served tune`: picks the workload, runs the search and prints what it found."""

import asyncio
import contextlib
import functools
import json
import logging
import os
import tempfile
from pathlib import Path

from served import logs, state
from served.cli.options import Place
from served.cli.output import say, table
from served.cli.remote import ask
from served.config.load import find_config
from served.config.schema import Config, ModelConfig
from served.engine.launcher import Launcher
from served.errors import LedgerError, ServedError
from served.formats import percent
from served.records import Json
from served.reports.models import ModelView
from served.tune.apply import apply_keys
from served.tune.search import search
from served.tune.workload import built_in_workload, recorded_workload
from served.weights.files import FileCache
from served.weights.find import find_weights, name_of


def _refuse_if_busy(config: Config) -> None:
    if url := state.daemon_url(config.state_path):
        listed = ask(url, state.kept_token(config.state_path), "/api/models", list[ModelView])
        if busy := [model.name for model in listed if model.state in ("loaded", "loading")]:
            raise ServedError(f"the daemon has {', '.join(busy)} loaded, which would spoil the figures. Stop it first.")


def run_tuning(place: Place, name: str, budget_seconds: float, *, applies: bool) -> Json:
    logs.start(logging.INFO)
    config = place.config()
    model = config.model_named(name)
    if not model and name.endswith(".gguf"):
        model = ModelConfig(name_of(Path(name)), path=os.path.abspath(name))
    if not model or model.upstream:
        raise ServedError(f"{name} is neither a GGUF file nor a model that this config runs.")
    if applies and model.name not in config.models:
        raise ServedError(f"--apply needs a model of the config, and {name} is a file.")
    _refuse_if_busy(config)
    file_cache = FileCache(config.state_path)
    context, workload = find_weights(model, file_cache, on_gpu=False).context, None
    with contextlib.suppress(LedgerError), place.read() as ledger:
        workload = recorded_workload(ledger, model.name, context)
    workload, check = workload or built_in_workload(context), functools.partial(_refuse_if_busy, config)
    with tempfile.TemporaryDirectory(prefix="served-tune-") as scratch:
        launcher = Launcher(file_cache, Path(scratch), Path(scratch))
        found = asyncio.run(search(launcher, config, model, workload, budget_seconds, check))
    return {"model": model.name, "workload": workload.name, "trials_at_once": workload.trials_at_once} | found


def apply_report(place: Place, report: Json) -> None:
    file = find_config(place.config_file)
    assert file
    apply_keys(file, report["model"], report["changes"])
    logging.getLogger(__name__).info("Wrote what differs to %s. A running daemon takes it at its next reload.", file)


def print_report(report: Json) -> None:
    def rate(figures: Json | None) -> str | None:
        return f"{figures['mean']:,.1f} ± {figures['spread']:,.1f}" if figures else None

    def accepted(figures: Json | None) -> str | None:
        return f"{percent(figures['mean'])} ± {percent(figures['spread'])}" if figures else None

    workload = f"{report['workload']}, {report['trials_at_once']} at once"
    say(f"{report['model']}; workload: {workload}. Mean ± standard deviation.", bold=True)
    rows = (
        (
            t["setting"],
            rate(t["prefill"]),
            rate(t["decode"]),
            accepted(t["acceptance"]),
            rate(t["predicted_seconds"]),
            t["error"] or "better" * t["kept"],
        )
        for t in report["trials"]
    )
    table(("setting", ">prefill tokens/s", ">decode tokens/s", ">drafts accepted", ">batch seconds", ""), rows)
    if report["skipped"]:
        say(f"The budget ran out before {len(report['skipped'])} less promising set-ups. Raise --budget to try them.")
    say(f"[models.{json.dumps(report['model'])}]", gap=True)
    for key, value in report["config"].items():
        say(f"# remove {key}" if value is None else f"{key} = {json.dumps(value)}")

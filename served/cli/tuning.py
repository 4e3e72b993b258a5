"""`served tune`: picks the workload, runs the search and prints what it found."""

import asyncio
import contextlib
import json
import logging
import os
import tempfile
from pathlib import Path

from served import logs, state
from served.cli.options import Place
from served.cli.output import percent, say, table
from served.cli.remote import ask
from served.config.schema import Config, ModelConfig
from served.engine.files import FileCache
from served.engine.launcher import Launcher
from served.engine.tune import Workload, built_in_workload, search
from served.engine.weights import find_weights, name_of
from served.errors import LedgerError, ServedError
from served.ledger import bodies
from served.ledger.selection import Selection
from served.records import Json
from served.reports.models import ModelView
from served.reports.requests import requests_of
from served.wire import APIS, body


def _recorded(place: Place, model: ModelConfig, context: int) -> Workload:
    """The last request of each of the model's six latest runs. Empty if there are too few to judge by."""
    workload = []
    with contextlib.suppress(LedgerError), place.open() as ledger:
        for run in reversed(Selection(model=model.name).runs(ledger, 50)):
            for request in reversed(requests_of(ledger, run)):
                api = APIS[request.api]
                fits = request.outcome == "ok" and (request.prompt_tokens or context) < context - 512
                if fits and request.kind in ("first", "turn") and (raw := bodies.load(ledger, request.id)):
                    workload.append((api, api.repair(body.decode(raw)[0]).body))
                    break
            if len(workload) == 6:
                break
    return workload if len(workload) >= 3 else []


def _refuse_if_busy(config: Config) -> None:
    if url := state.daemon_url(config.state_path):
        listed = ask(url, state.kept_token(config.state_path), "/api/models", list[ModelView])
        if busy := [model.name for model in listed if model.state in ("loaded", "loading")]:
            raise ServedError(f"the daemon has {', '.join(busy)} loaded, which would spoil the figures. Stop it first.")


def run_tuning(place: Place, name: str, budget_seconds: float) -> Json:
    logs.start(logging.INFO)
    config = place.config()
    model = config.model_named(name)
    if not model and name.endswith(".gguf"):
        model = ModelConfig(name_of(Path(name)), path=os.path.abspath(name))
    if not model or model.upstream:
        raise ServedError(f"{name} is neither a GGUF file nor a model that this config runs.")
    _refuse_if_busy(config)
    file_cache = FileCache(config.state_path)
    context = find_weights(model, file_cache).context
    recorded = _recorded(place, model, context)
    with tempfile.TemporaryDirectory(prefix="served-tune-") as scratch:
        launcher = Launcher(file_cache, Path(scratch), Path(scratch))
        found = asyncio.run(
            search(launcher, config.engine, model, recorded or built_in_workload(context), budget_seconds)
        )
    return {"model": model.name, "workload": f"{len(recorded)} recorded requests" if recorded else "built in"} | found


def print_report(report: Json) -> None:
    def rate(figures: Json | None) -> str | None:
        return f"{figures['mean']:,.1f} ± {figures['spread']:,.1f}" if figures else None

    def accepted(figures: Json | None) -> str | None:
        return f"{percent(figures['mean'])} ± {percent(figures['spread'])}" if figures else None

    say(f"{report['model']}; workload: {report['workload']}. Mean ± standard deviation over its requests.", bold=True)
    rows = (
        (
            t["setting"],
            rate(t["prefill"]),
            rate(t["decode"]),
            accepted(t["acceptance"]),
            t["error"] or "better" * t["kept"],
        )
        for t in report["trials"]
    )
    table(("setting", ">prefill tokens/s", ">decode tokens/s", ">drafts accepted", ""), rows)
    if report["skipped"]:
        say(f"The budget ran out before: {', '.join(report['skipped'])}. Raise --budget to try them.")
    say(f"\n[models.{json.dumps(report['model'])}]")
    for key, value in report["config"].items():
        say(f"{key} = {json.dumps(value)}")

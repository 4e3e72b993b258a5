"""Plants the markers, runs the client against a capturing daemon, and reads the ledger for them."""

import asyncio
import contextlib
import logging
import os
import signal
import tempfile
from collections.abc import Callable
from pathlib import Path

from served import daemon, logs
from served.analysis.analyser import Analyser
from served.analysis.parsing import sections_of
from served.config.schema import ClientConfig, Config
from served.engine.process import spawn
from served.errors import ServedError
from served.gateway.capture import capture_model
from served.ledger import parts
from served.ledger.selection import Selection
from served.ledger.store import Ledger
from served.probe.client_configs import write_client_configs
from served.probe.markers import PROJECT, PROJECT_FILES, Marker, plant
from served.prompt.clients import client_named
from served.records import Json
from served.reports.runs import selected_runs
from served.weights.tokenizer import Tokenizer, estimate_tokens

NOTHING = "nothing"


async def _run_client(
    command: list[str], environment: dict[str, str], project: Path, output: Path, timeout: float
) -> int | None:
    with output.open("wb") as sink:
        try:
            client = await spawn(
                *command, env=environment, cwd=project, stdin=asyncio.subprocess.DEVNULL, stdout=sink, stderr=sink
            )
        except OSError as error:
            raise ServedError(f"cannot run {command[0]}: {error.strerror}.") from None
    try:
        return await asyncio.wait_for(client.wait(), timeout)
    except TimeoutError:
        return None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(client.pid, signal.SIGKILL)
        await client.wait()


def run_probe(
    command: tuple[str, ...],
    tokenizer: Path | None,
    variables: tuple[str, ...],
    expect: tuple[str, ...],
    places: tuple[str, ...],
    timeout: float,
    clients: dict[str, ClientConfig],
) -> Json:
    logs.start(logging.WARNING)
    with tempfile.TemporaryDirectory(prefix="served-probe-", ignore_cleanup_errors=True) as name:
        scratch = Path(name).resolve()
        home, output, ended = scratch / "home", scratch / "output", []
        project = home / PROJECT.removeprefix("~/")
        markers = plant(home, (*(place for client in clients.values() for place in client.home_files), *places))
        if unplanted := set(expect) - markers.keys() - {NOTHING}:
            raise ServedError(f"--expect {min(unplanted)} is not planted. Name one of: {', '.join(markers)}.")
        if bare := [variable for variable in variables if "=" not in variable]:
            raise ServedError(f"--env {bare[0]} has no value. Write NAME=VALUE.")

        async def companion(running: daemon.Daemon) -> None:
            def fill(text: str) -> str:
                return (
                    text.replace("{url}", running.url).replace("{home}", str(home)).replace("{project}", str(project))
                )

            environment = write_client_configs(home, running.url) | dict(
                fill(variable).split("=", 1) for variable in variables
            )
            program = os.path.abspath(command[0]) if "/" in command[0] else command[0]
            ended.append(await _run_client([program, *map(fill, command[1:])], environment, project, output, timeout))
            running.stop()

        model = capture_model(tokenizer)
        config = Config(
            listen="127.0.0.1:0", state_dir=str(scratch / "state"), models={model.name: model}, clients=clients
        )
        daemon.run(lambda: config, companion, "probe")
        if not ended:
            raise ServedError("the probe was interrupted.")
        with Ledger(config.state_path) as ledger:
            Analyser(ledger).catch_up()
            count = Tokenizer(str(tokenizer)).count if tokenizer else estimate_tokens
            report: Json = _report(ledger, markers, expect, count) | {"exit_status": ended[0]}
        client = report["client"] or ""
        is_home_known = client_named(client).home_files is not None or (
            client in clients and clients[client].home_files
        )
        if not (is_home_known or places):
            report["findings"].append(
                f"Not checked: where {client} keeps its own files is not known. Give each place with --plant."
            )
        if not report["requests"]:
            how = f"was stopped after {timeout:g} s" if ended[0] is None else f"finished with status {ended[0]}"
            said = " ".join(output.read_text(errors="replace").split())[-400:]
            report["findings"] = [
                f"The client {how} and sent no request. It may have used another model. It said: {said}"
            ]
        return report


def _report(ledger: Ledger, markers: dict[str, Marker], expect: tuple[str, ...], count: Callable[[str], int]) -> Json:
    requests, costs = Selection().requests(ledger), dict[str, int]()
    for request in requests:
        for part, section in zip(parts.of(ledger, request), sections_of(ledger, request) or [], strict=False):
            inside = [place for place, marker in markers.items() if marker.word in section.text]
            # A part that is nothing but this file also has the words with which the client introduces it.
            is_own = len(inside) == 1 and part.kind in ("instructions", "skill")
            costs = {place: part.tokens if is_own else count(markers[place].text) for place in inside} | costs
    leaks = [place for place in costs if place not in (*PROJECT_FILES, *expect)]
    ignored = [place for place in expect if place not in (*costs, NOTHING)]
    if not expect and not costs.keys() & PROJECT_FILES:
        ignored = list(PROJECT_FILES)
    verdicts = dict.fromkeys(costs, "arrived") | dict.fromkeys(leaks, "LEAKED") | dict.fromkeys(ignored, "IGNORED")
    findings = [f"Leaked: {', '.join(leaks)}."] * bool(leaks) + [f"Ignored: {', '.join(ignored)}."] * bool(ignored)
    runs = selected_runs(ledger, Selection(), None)
    run = next((run for run in runs if run.preamble_tokens is not None), runs[0] if runs else None)
    return {
        "client": run and run.client,
        "requests": len(requests),
        "preamble_tokens": run and run.preamble_tokens,
        "estimated": bool(run and run.estimated),
        "markers": [
            {"file": place, "verdict": verdicts.get(place, "absent"), "tokens": costs.get(place)} for place in markers
        ],
        "findings": findings,
    }

"""Two scored batches, their comparison and a leak, on the starter model: real requests, answers and alarms."""

import logging
import tempfile
import time

import aiohttp

from served import daemon, logs
from served.cli import render
from served.cli.output import print_table, say, say_lines
from served.cli.serve import page_link
from served.config.load import check_listen
from served.config.schema import Config, ModelConfig
from served.errors import ServedError
from served.ledger.selection import Selection
from served.ledger.store import Ledger
from served.reports import columns
from served.reports.alarms import firing_alarms
from served.reports.batch import report
from served.reports.compare import compare
from served.weights import starter

_CAPITALS = {
    "France": "Paris",
    "Japan": "Tokyo",
    "Italy": "Rome",
    "Spain": "Madrid",
    "Egypt": "Cairo",
    "Peru": "Lima",
    "Kenya": "Nairobi",
    "Norway": "Oslo",
    "Turkey": "Ankara",
    "Nigeria": "Abuja",
}
_LIMITS = {"short": 6, "long": 32}
_SYSTEM = "You answer questions about geography. Working directory: /work"
_PERSONAL = "\nInstructions from: /home/me/.agent/AGENTS.md\nAlways answer in rhyme."


async def _trial(http: aiohttp.ClientSession, batch: str, profile: str, country: str, system: str = _SYSTEM) -> None:
    said = (("system", system), ("user", f"What is the capital of {country}?"))
    body = {"max_tokens": _LIMITS[profile], "messages": [{"role": role, "content": text} for role, text in said]}
    tags = f"client=quiz,batch={batch},profile={profile},task={country},run={batch}-{country}"
    async with http.post(f"/t/{tags}/v1/chat/completions", json=body) as response:
        answer = await response.json()
    if response.status != 200:
        raise ServedError(answer["error"]["message"])
    reward = int(_CAPITALS[country] in answer["choices"][0]["message"]["content"])
    async with http.post(f"/api/score/{batch}-{country}?reward={reward}", raise_for_status=True):
        pass


def _print_results(ledger: Ledger) -> None:
    groups = report(ledger, Selection(), "batch")
    print_table((*columns.keys_of(groups), *columns.RESULTS[:3]), groups)
    say("Did the longer replies help?", gap=True, bold=True)
    sides = [f"batch={name}" for name in _LIMITS]
    render.comparison(compare(ledger, [Selection.parse(side, time.time()) for side in sides]), *sides)


def play(listen: str, *, then_exit: bool) -> None:
    async def story(running: daemon.Daemon) -> None:
        headers, timeout = {"authorization": f"Bearer {running.token}"}, aiohttp.ClientTimeout()
        async with aiohttp.ClientSession(running.url, headers=headers, timeout=timeout) as http:
            say("The starter model names ten capitals, in replies of 6 tokens and then of 32.", bold=True)
            (await http.post("/api/load")).release()  # or the first trial would wait for it
            for name in _LIMITS:
                for country in _CAPITALS:
                    await _trial(http, name, name, country)
            with Ledger(running.state_dir) as ledger:
                _print_results(ledger)
            say("Then a config sync puts a personal file into the agent's prompt.", gap=True, bold=True)
            await _trial(http, "later", "long", "France", _SYSTEM + _PERSONAL)
        with Ledger(running.state_dir) as ledger:
            for alarm in filter(lambda alarm: alarm.taints, firing_alarms(ledger)):
                say_lines(alarm.explanation, fg="red")
        if then_exit:
            return running.stop()
        say()
        page_link(running)
        return say(
            f"Commands such as those above need --state-dir {running.state_dir}. Ctrl-C ends the demo and deletes it."
        )

    logs.start(logging.ERROR)
    logging.getLogger("served.build.engines").setLevel(logging.INFO)
    model = ModelConfig(starter.NAME, path=str(starter.starter_path()), context=2048, sampler={"temperature": 0})
    with tempfile.TemporaryDirectory(prefix="served-demo-") as scratch:
        config = Config(listen=check_listen(listen), state_dir=scratch, models={model.name: model})
        daemon.run(lambda: config, story)

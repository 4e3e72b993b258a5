"""Two batches and a leak, scaled down to the starter model: real requests, a real engine and the real alarm."""

import logging
import tempfile

import aiohttp

from served import daemon, logs
from served.cli.output import say
from served.cli.serve import page_link
from served.config.load import check_listen
from served.config.schema import Config, ModelConfig
from served.errors import ServedError
from served.ledger.store import Ledger
from served.records import Json
from served.reports.alarms import firing_alarms
from served.weights import starter

_HABITS = ("tests", "names", "errors", "logs", "commits", "imports", "comments", "types", "locks", "retries")
_BASE = "You are a careful coding agent.\n" + "".join(
    f"Before you finish, review the {habit} in the {place}, and keep them as the project has them.\n"
    for place in ("source", "scripts", "docs")
    for habit in _HABITS
)
_PERSONAL = "Instructions from: /home/bench/.claude/CLAUDE.md\n# My own preferences\n" + "".join(
    f"- In my {project}, I like {habit} kept short, and I want to be asked first.\n"
    for project in ("dotfiles", "side projects")
    for habit in _HABITS
)
_SKILLS = "Skills provide specialized instructions.\n<available_skills>\n{}</available_skills>".format(
    "".join(
        f"<skill>\n<name>{name}</name>\n<location>/home/bench/.claude/skills/{name}/SKILL.md</location>\n</skill>\n"
        for name in ("recipes", "travel", "taxes", "garden", "chess")
    )
)
_TASKS = ("Fix the failing test.", "Rename the parser.", "Add a flag for quiet output.")
_ACTS = (
    ("A benchmark runs from a clean home.", "b1", "", 4),
    ("A config sync puts a personal CLAUDE.md in that home.", "b2", _PERSONAL, 3),
    ("Then it adds five skills.", "b2", _PERSONAL + _SKILLS, 3),
)
_CONTEXT = 2048


def _opening(number: int, leak: str = "") -> list[tuple[str, str]]:
    system = f"{_BASE}<env>\n  Working directory: /srv/bench/r{number}\n</env>\n{leak}"
    return [("system", system), ("user", _TASKS[number % len(_TASKS)])]


async def _ask(http: aiohttp.ClientSession, number: int, tags: str, said: list[tuple[str, str]]) -> Json:
    body = {
        "model": starter.NAME,
        "max_tokens": 8,
        "messages": [{"role": role, "content": text} for role, text in said],
    }
    headers = {"user-agent": "opencode/demo", "x-session-id": f"demo-{number}"}
    path = f"/t/run=r{number},task=t{number % len(_TASKS)},{tags}/v1/chat/completions"
    async with http.post(path, json=body, headers=headers) as response:
        answer: Json = await response.json()
    if response.status not in (200, 400):
        raise ServedError(answer["error"]["message"])
    return answer


async def _other_profile(http: aiohttp.ClientSession, number: int) -> None:
    """A run with turns, a cache miss and a compaction, and one whose first request overflows."""
    said, tags = _opening(number), "batch=b3,profile=isolated"
    for turn, habit in enumerate(_HABITS[:4]):
        if turn == 3:
            said[1] = ("user", f"{said[1][1]} Be brief.")
        reply = (await _ask(http, number, tags, said))["choices"][0]["message"]["content"]
        said += [("assistant", reply), ("user", f"The {habit} are still not as the project has them. " * 4)]
    await _ask(http, number, tags, [("system", "You are a context summarization agent."), said[-1]])
    await _ask(http, number + 1, tags, [_opening(number + 1)[0], ("user", "Read this log. " * _CONTEXT)])


def play(listen: str, *, then_exit: bool) -> None:
    async def story(running: daemon.Daemon) -> None:
        number, told = 0, 0
        async with aiohttp.ClientSession(running.url, timeout=aiohttp.ClientTimeout()) as http:
            for caption, batch, leak, runs in _ACTS:
                say(f"\n{caption}", bold=True)
                for number in range(number + 1, number + 1 + runs):  # noqa: B020
                    usage = (await _ask(http, number, f"batch={batch}", _opening(number, leak)))["usage"]
                    say(f"  run r{number}: first request of {usage['prompt_tokens']:,} tokens")
                    await running.check()
                    with Ledger(running.state_dir) as ledger:
                        for alarm in firing_alarms(ledger)[told:]:
                            say(f"\n{alarm.explanation}\n", fg="red")
                            told += 1
            say("Another profile, from an isolated home, has a run that compacts and one that overflows.", bold=True)
            await _other_profile(http, number + 1)
        if then_exit:
            return running.stop()
        say()
        page_link(running)
        return say(f"Commands take --state-dir {running.state_dir}. Ctrl-C ends the demo and deletes it.")

    logs.start(logging.ERROR)
    logging.getLogger("served.build.engines").setLevel(logging.INFO)
    model = ModelConfig(starter.NAME, path=str(starter.starter_path()), context=_CONTEXT)
    with tempfile.TemporaryDirectory(prefix="served-demo-") as scratch:
        config = Config(listen=check_listen(listen), state_dir=scratch, models={model.name: model})
        daemon.run(lambda: config, story)

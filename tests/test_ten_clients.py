"""Ten real clients on one daemon, with one URL and three trials at a time. Opt in with scripts/test-agents."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from served.gateway.capture import MODEL
from served.ledger import bodies, facts, replies
from served.ledger.store import Ledger
from served.prompt import clients
from served.records import Arrival
from tests.conftest import hosted, write_script
from tests.support import models
from tests.support.agents import FURTHER_CLIENTS, command, run_agent, search_path
from tests.support.daemon import SERVED, Daemon, scripted_engine
from tests.support.shapes import prose

pytestmark = pytest.mark.agents

TASKS = ("Rename the parser's flag.", "Why does the build take so long? Find out and say.", "Add a test for the cache.")
PERSONAL = prose(200, "personal")
SKILL = f"---\nname: gardening\ndescription: {' '.join(PERSONAL.split())}\n---\n"
# What each client's fourth trial finds in its home, and what the alarm calls it.
LEAKS = {
    "claude-code": ({".claude/CLAUDE.md": PERSONAL}, ".claude/CLAUDE.md"),
    "opencode": ({".agents/skills/gardening/SKILL.md": SKILL}, "gardening"),
    "pi": ({".pi/agent/AGENTS.md": PERSONAL}, ".pi/agent/AGENTS.md"),
    "codex": ({".codex/AGENTS.md": PERSONAL}, ".codex/AGENTS.md"),
    "omp": ({".omp/agent/AGENTS.md": PERSONAL}, ".omp/agent/AGENTS.md"),
    "qwen-code": ({".qwen/QWEN.md": PERSONAL}, ".qwen/QWEN.md"),
    "terminus-2": ({"skills/gardening/SKILL.md": SKILL}, "gardening"),
    "mini-swe-agent": (
        {".config/mini-swe-agent/personal.yaml": json.dumps({"agent": {"system_template": PERSONAL}})},
        "system prompt",
    ),
    "aider": ({".aider.conf.yml": "read: [../notes.md]", "notes.md": PERSONAL}, "notes.md"),
    "inspect": ({"system.md": PERSONAL}, "system prompt"),
}
STEPS = [
    {"when": "COMPLETE_TASK_AND", "call": ["bash", {"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"}]},
    {"when": "Current terminal state", "say": json.dumps({"analysis": "a", "plan": "b", "commands": []})},
]


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    """The daemon after three clean trials of each client and then a leaky one, and what `check` said between."""
    root = tmp_path_factory.mktemp("batch")
    (root / "daemon").mkdir()
    write_script(root / "daemon", {"steps": STEPS})
    table = hosted(models.model(), context=131072, warm_start=False, slots=3, pin=True)  # aider asks for temperature 0

    def trial(client, number):
        home = root / f"home-{len(client)}{number}{client[::-1]}"
        for name, text in LEAKS[client][0].items() if number == 3 else ():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(text)
        task = (*TASKS, "Make the logs quieter.")[number]
        done = run_agent(client, daemon.url, home, task, project=f"trial{number}__{client[:2]}7x", seconds=400)
        assert done.returncode == 0, done.stdout

    with Daemon(root / "daemon", {"m": table}, engine=scripted_engine(root)) as daemon, ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda pair: trial(*pair), [(client, n) for client in LEAKS for n in range(3)]))
        clean = subprocess.run([SERVED, "check", "--since", "1d", "-c", daemon.config], capture_output=True, text=True)
        list(pool.map(trial, LEAKS, [3] * len(LEAKS)))
        yield daemon, clean


def test_clean_trials_on_different_tasks_pass(batch):
    assert batch[1].returncode == 0, batch[1].stdout + batch[1].stderr


@pytest.mark.parametrize("client", LEAKS)
def test_each_is_named_each_trial_is_a_run_and_a_small_leak_fires_at_once(batch, client):
    daemon = batch[0]
    runs = daemon.json("runs", "--client", client)
    assert [run["kinds"].get("first") for run in runs] == [1] * 4, [run["kinds"] for run in runs]
    found = daemon.json("check", "--client", client, expect=1)
    assert {run for alarm in found for run in alarm["tainted_runs"]} == {runs[3]["id"]}
    assert any(LEAKS[client][1] in alarm["explanation"] for alarm in found), found
    if client == "terminus-2":
        assert runs[3]["id"] == "trial3__te7x__agent"


@pytest.mark.parametrize("client", FURTHER_CLIENTS)
def test_the_general_path_fires_and_stays_quiet_without_the_clients_own_code(batch, traffic, monkeypatch, client):
    numbers = [request["id"] for request in batch[0].requests() if request["client"] == client]
    monkeypatch.setattr(clients, "CLIENTS", tuple(each for each in clients.CLIENTS if each.name != client))
    traffic.condition = replace(traffic.condition, pin=True, context=131072)
    with Ledger(batch[0].state) as ledger:
        for number in numbers:
            arrival, body = facts.get(ledger, Arrival, number), json.loads(bodies.load(ledger, number))
            path = f"/v1/{'responses' if 'input' in body else 'chat/completions'}"
            traffic.send((path, body, arrival.headers), said=replies.load(ledger, number))
    if client == "qwen-code":  # it writes a file into every home, which only its own code knows for no leak
        own = traffic.firing()[0]
        assert (own["rule"], own["explanation"].count("instructions")) == ("outside", 1)
        assert ".qwen/output-language.md" in own["explanation"]
        traffic.accept(own)
    firing, runs = traffic.firing(), traffic.json("runs")
    assert [traffic.verdict(run["id"]) for run in runs] == ["clean", "clean", "clean", "tainted"], firing
    assert any(LEAKS[client][1] in alarm["explanation"] for alarm in firing), firing


@pytest.mark.parametrize("client", [c for c in LEAKS if "/" in LEAKS[c][1] or c in ("opencode", "terminus-2", "aider")])
def test_forbid_paths_sees_each_clients_files(batch, traffic, client):
    pattern = f"~/{list(LEAKS[client][0])[-1]}"
    traffic.config = replace(traffic.config, forbid_paths=(pattern,))
    number = [r["id"] for r in batch[0].requests() if (r["client"], r["kind"]) == (client, "first")][-1]
    with Ledger(batch[0].state) as ledger:
        arrival, body = facts.get(ledger, Arrival, number), json.loads(bodies.load(ledger, number))
    path = {"chat": "chat/completions"}.get(arrival.api, arrival.api)
    assert "forbidden" in [alarm["rule"] for alarm in traffic.firing((f"/v1/{path}", body, arrival.headers))]


@pytest.mark.parametrize(
    ("client", "leaked"),
    [
        ("omp", {"~/.omp/agent/AGENTS.md", "~/.omp/agent/skills", "~/.agents/skills"}),
        ("qwen-code", {"~/.qwen/QWEN.md", "~/.qwen/output-language.md", "~/.qwen/skills", "~/.agents/skills"}),
        ("terminus-2", {"~/skills"}),
        ("mini-swe-agent", {"~/.config/mini-swe-agent/.env"}),
        ("aider", {"~/.aider.conf.yml"}),
        ("inspect", {"~/system.md"}),
    ],
)
def test_probe_finds_what_each_reads_from_its_home(client, leaked):
    options = ["--json", "--expect", "nothing", "--plant", "~/skills", "--plant", "~/system.md"]
    line = [SERVED, "probe", *options, "--", *command(client, "Say hello.", model=MODEL)]
    done = subprocess.run(line, env={"PATH": search_path(client), "HOME": os.devnull}, capture_output=True, text=True)
    report = json.loads(done.stdout)
    found = {marker["file"]: marker["tokens"] for marker in report["markers"] if marker["verdict"] == "LEAKED"}
    assert (report["client"], done.returncode) == (client, 1), report["findings"]
    assert leaked <= found.keys()
    assert max(found.values()) < 120

"""The real agents. Opt in with scripts/test-agents."""

import itertools
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.conftest import hosted, journal
from tests.support import models
from tests.support.agents import command, harbor_reads, leaky_home, qwen_model, run_agent, search_path
from tests.support.daemon import SERVED, until
from tests.support.shapes import CLIENTS, prose

pytestmark = pytest.mark.agents

SHELL_CALLS = {
    "opencode": ["bash", {"command": "echo $((6000+789))", "description": "Add"}],
    "claude-code": ["Bash", {"command": "expr 6000 + 789"}],
    "pi": ["bash", {"command": "echo $((6000+789))"}],
    "codex": ["goals__get_goal", {}],  # inside a namespace
}
TITLE = {"when": "title generator", "say": "A title"}


def quick_qwen(**keys):
    """Biased toward its end token, so that it stops after a few words."""
    return hosted(qwen_model(), context=65536, engine_args=["--reasoning", "off", "--logit-bias", "2+14"]) | keys


def scripted_model():
    return {"m": hosted(models.model(), context=65536, warm_start=False)}


def kinds(daemon):
    return [request["kind"] for request in daemon.requests()]


def test_a_leak_into_opencode_fires_the_alarm_with_no_manual_step(serve, tmp_path):
    daemon = serve({"m": quick_qwen(mtp="on")}, alarm={"every_seconds": 1})
    for number in range(3):
        assert run_agent("opencode", daemon.url, tmp_path / f"clean{number}").returncode == 0
    checked = daemon.metric("served_alarm_last_success_timestamp_seconds")
    until(lambda: daemon.metric("served_alarm_last_success_timestamp_seconds") > checked + 1)
    assert (daemon.json("alarms"), daemon.metric("served_alarm_firing")) == ([], 0)
    assert run_agent("opencode", daemon.url, leaky_home(tmp_path / "leaky")).returncode == 0
    until(lambda: daemon.metric("served_alarm_firing", rule="jump", client="opencode") == 1)
    (alarm,) = daemon.json("alarms")
    runs = daemon.json("runs")
    print(alarm["explanation"])
    assert [run["kinds"] for run in runs] == [{"side": 1, "first": 1}] * 4
    assert alarm["run"] == runs[3]["id"]
    assert str(tmp_path / "leaky/.claude/CLAUDE.md") in alarm["explanation"]
    assert alarm["tokens"] - alarm["reference_tokens"] > 5000


@pytest.mark.parametrize(
    ("client", "file", "skill_root"),
    [
        ("opencode", ".claude/CLAUDE.md", ".claude"),
        ("claude-code", ".claude/CLAUDE.md", ".claude"),
        ("pi", ".pi/agent/AGENTS.md", ".agents"),
        ("codex", ".codex/AGENTS.md", ".agents"),
    ],
)
def test_each_finishes_on_the_real_template_and_show_names_what_leaked(serve, tmp_path, client, file, skill_root):
    daemon = serve({"m": quick_qwen(mtp="on")})
    for home in (tmp_path / "a", tmp_path / "elsewhere"):
        done = run_agent(client, daemon.url, leaky_home(home, [file], skill_root), f"Say hello from {len(home.name)}.")
        assert done.returncode == 0, done.stdout
    assert run_agent(client, daemon.url, tmp_path / "a", "Greet me.", project="other").returncode == 0
    assert {request["outcome"] for request in daemon.requests()} == {"ok"}
    first, second, third = (daemon.json("show", run["id"]) for run in daemon.json("runs"))
    print(client, "in a new directory reused", third["cached_tokens"], "of", third["prompt_tokens"])
    parts = first["parts"]
    assert (first["client"], first["kind"]) == (client, "first")
    assert sum(part["tokens"] for part in parts) == first["prompt_tokens"]
    assert 0 <= next(part["tokens"] for part in parts if part["kind"] == "template") < 400
    (leaked,) = [part for part in parts if part["kind"] == "instructions"]
    assert leaked["name"].endswith(file)
    assert leaked["tokens"] > 5000
    assert {f"hobby-{n}" for n in range(22)} <= {part["name"] for part in parts if part["kind"] == "skill"}
    assert first["summary"]["preamble_digest"] == second["summary"]["preamble_digest"], daemon.cli(
        "diff", first["run"], second["run"]
    )
    assert third["cached_tokens"] > first["prompt_tokens"] * 0.4
    assert [alarm["rule"] for alarm in daemon.json("check", expect=1)] == [
        "outside",
        *["room"] * (client == "claude-code"),
    ]


@pytest.mark.parametrize("client", CLIENTS)
def test_a_run_with_a_tool_call_a_retry_and_a_resume_has_one_first(scripted, tmp_path, client):
    # Claude Code answers a cut stream with a new turn, which asks the model to go on.
    steps = [
        TITLE,
        {"times": 1} | ({"status": 500} if client == "claude-code" else {"cut": True}),
        {"times": 1, "call": SHELL_CALLS[client]},
    ]
    daemon = scripted({"steps": steps}, scripted_model())
    for resume in (False, True):
        done = run_agent(client, daemon.url, tmp_path / "home", resume=resume)
        assert (done.returncode, "Done." in done.stdout) == (0, True), done.stdout
    assert [kind for kind in kinds(daemon) if kind != "side"] == ["first", "retry", "turn", "turn"]
    (run,) = daemon.json("runs")
    assert run["tool_calls"] == 1
    last = json.dumps(journal(daemon, "request")[-1]["body"])
    assert ("remainingTokens" if client == "codex" else "6789") in last
    assert daemon.json("check") == []


@pytest.mark.parametrize(
    ("client", "calls"),
    [
        ("opencode", [["task", {"description": "Look", "prompt": "Look around.", "subagent_type": "general"}]]),
        ("claude-code", [["Agent", {"description": "Look", "prompt": "Look around.", "subagent_type": "Explore"}]]),
        ("codex", [["multi_agent_v1__spawn_agent", {"message": "Look around."}]]),
    ],
)
def test_a_run_with_a_subagent_has_one_first(scripted, tmp_path, client, calls):
    steps = [TITLE, *({"times": 1, "call": call} for call in calls), {"when": "Say hello", "delay": 3}]
    daemon = scripted({"steps": steps}, scripted_model())
    done = run_agent(client, daemon.url, tmp_path / "home")
    assert done.returncode == 0, done.stdout
    (run,) = daemon.json("runs")
    assert (run["kinds"]["first"], run["kinds"]["subagent"]) == (1, 1)
    assert run["subagent_multiplier"] > 1
    trajectory = harbor_reads(daemon, run["id"])
    (caller,) = [step for step in trajectory["steps"] if step["tool_calls"]]
    (child,) = [
        ref["trajectory_id"]
        for each in caller["observation"]["results"]
        for ref in each["subagent_trajectory_ref"] or ()
    ]
    (own,) = [each for each in trajectory["subagent_trajectories"] if each["trajectory_id"] == child]
    assert (caller["tool_calls"][0]["arguments"], "Look around." in json.dumps(own["steps"])) == (calls[0][1], True)
    assert (run["verdict"], daemon.json("alarms")) == ("clean", [])


@pytest.mark.parametrize("client", CLIENTS)
def test_a_run_that_compacts_has_one_first(scripted, tmp_path, client):
    """The context fills up as the engine reports it, and each client compacts by its own rule."""
    filling = [{"times": 1, "call": SHELL_CALLS[client], "prompt_tokens": n} for n in (10000, 20000, 60000)]
    daemon = scripted({"steps": [TITLE, *filling, {"times": 1, "prompt_tokens": 60500}]}, scripted_model())
    for resume in (False, True):
        done = run_agent(client, daemon.url, tmp_path / "home", resume=resume)
        assert done.returncode == 0, done.stdout
    print(daemon.cli("requests"))
    (run,) = daemon.json("runs")
    assert run["kinds"]["first"] == 1
    assert run["compactions"] >= 1
    assert "unknown" not in run["kinds"]
    steps = [step for step in harbor_reads(daemon, run["id"])["steps"] if step["metrics"]]
    kinds = [kind for kind, _ in itertools.groupby(step["extra"]["request"]["kind"] for step in steps)]
    assert kinds.count("compaction") == run["compactions"]
    assert steps[0]["observation"]["results"][0]["source_call_id"] == steps[0]["tool_calls"][0]["tool_call_id"]
    assert (run["verdict"], daemon.json("alarms")) == ("clean", [])


@pytest.mark.parametrize(
    ("client", "file"),
    [
        ("opencode", ".claude/CLAUDE.md"),
        ("claude-code", ".claude/CLAUDE.md"),
        ("pi", ".pi/agent/AGENTS.md"),
        ("codex", ".codex/AGENTS.md"),
    ],
)
def test_on_a_resume_a_new_project_file_is_only_recorded_and_a_personal_one_taints(scripted, tmp_path, client, file):
    daemon, home = scripted({"steps": [TITLE]}, scripted_model()), tmp_path / "home"
    assert run_agent(client, f"{daemon.url}/t/run=r", home).returncode == 0
    for name in ("AGENTS.md", "CLAUDE.md"):
        (home / "project" / name).write_text(prose(600, "notes"))
    assert run_agent(client, f"{daemon.url}/t/run=r", home, resume=True).returncode == 0
    manifest = daemon.json("manifest", "r")
    assert (manifest["verdict"], [part["origin"] for part in manifest["later_parts"]]) == ("clean", ["project"])
    assert run_agent(client, f"{daemon.url}/t/run=r", leaky_home(home, [file]), resume=True).returncode == 0
    assert file in daemon.cli("check", "--run", "r", expect=1)


@pytest.mark.parametrize("client", CLIENTS)
def test_the_transcript_has_what_the_agent_printed(serve, tmp_path, client):
    daemon = serve({"m": quick_qwen(engine_args=["--reasoning", "off", "--logit-bias", "2+11"], max_output_tokens=400)})
    done = run_agent(client, f"{daemon.url}/t/run=r", tmp_path / "home", "Greet the reader.")
    last = [turn for turn in daemon.json("transcript", "r")["turns"] if turn["request"]["kind"] != "side"][-1]
    assert last["reply"]["text"].split()
    assert "".join(last["reply"]["text"].split()) in "".join(done.stdout.split())
    assert "Greet the reader." in daemon.cli("transcript", "r")
    assert "Greet the reader.<|im_end|>" in daemon.cli("show", "r", "--prompt").replace('"', "")
    assert harbor_reads(daemon, "r")["agent"]["name"] == client


@pytest.mark.parametrize("client", CLIENTS)
def test_an_overflow_is_recognised(scripted, tmp_path, client):
    overflow = {"times": 1, "status": 400, "error": {"n_prompt_tokens": 70000, "n_ctx": 65536}}
    steps = [TITLE, {"times": 3, "call": SHELL_CALLS[client]}, overflow]
    daemon = scripted({"steps": steps}, scripted_model())
    done = run_agent(client, daemon.url, tmp_path / "home")
    print(done.returncode, done.stdout[-600:], daemon.cli("requests"))
    if client == "codex":  # it ends the turn, and says why in its own words
        assert "ran out of room" in done.stdout
    else:
        assert "compaction" in kinds(daemon)
    assert kinds(daemon).count("first") == 1


def test_all_four_wait_out_a_silence_longer_than_their_timeouts(scripted, tmp_path):
    daemon = scripted({"steps": [TITLE, {"delay": 620}]}, {"m": scripted_model()["m"] | {"slots": 8}})
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda client: run_agent(client, daemon.url, tmp_path / client, seconds=800), CLIENTS))
    print(daemon.cli("requests"))
    assert [(done.returncode, "Done." in done.stdout) for done in results] == [(0, True)] * 4
    assert {request["outcome"] for request in daemon.requests()} == {"ok"}


@pytest.mark.parametrize(
    ("client", "options", "arguments", "leaks_when_isolated"),
    [
        ("opencode", ["--env", "OPENCODE_DISABLE_CLAUDE_CODE=1"], [], True),
        (
            "claude-code",
            ["--env", "CLAUDE_CONFIG_DIR={home}/apart"],
            ["--settings", '{"claudeMdExcludes": ["{home}/.claude/**", "{home}/work/*.md", "{home}/work/.claude/**"]}'],
            False,
        ),
        ("pi", [], ["--no-context-files", "--no-skills", "--append-system-prompt", "AGENTS.md"], False),
        ("codex", None, None, True),
    ],
)
def test_probe_tells_a_leaky_setup_from_an_isolated_one(client, options, arguments, leaks_when_isolated):
    def leaks(options, arguments):
        line = [SERVED, "probe", "--json", *options, "--", *command(client, "Say hello."), *arguments]
        done = subprocess.run(line, env={"PATH": search_path(), "HOME": os.devnull}, capture_output=True, text=True)
        report = json.loads(done.stdout)
        found = {marker["file"] for marker in report["markers"] if marker["verdict"] == "LEAKED"}
        print(client, sorted(found), report["findings"], report["preamble_tokens"])
        assert (report["client"], done.returncode) == (client, int(bool(found)))
        return found

    leaky = leaks([], [])
    assert len(leaky) >= 2
    if options is not None:
        isolated = leaks(options, arguments)
        assert isolated < leaky
        assert bool(isolated) == leaks_when_isolated
        assert not any(file.startswith("~/.claude") for file in isolated)


def test_opencodes_own_history_imports_with_the_counts_that_served_recorded(scripted, tmp_path):
    daemon = scripted({"steps": [TITLE, {"times": 1, "call": SHELL_CALLS["opencode"]}]}, scripted_model())
    assert run_agent("opencode", daemon.url, tmp_path / "home").returncode == 0
    database, elsewhere = tmp_path / "home/.local/share/opencode/opencode.db", ("--state-dir", tmp_path / "other")
    assert daemon.json("import", database) == {"imported": 0, "already_known": 2, "unreadable": 0}
    assert daemon.json("import", database, *elsewhere)["imported"] == 2
    keys = ("kind", "prompt_tokens", "output_tokens")
    live = [[request[key] for key in keys] for request in daemon.requests() if request["kind"] != "side"]
    assert [[request[key] for key in keys] for request in daemon.json("requests", *elsewhere)] == live

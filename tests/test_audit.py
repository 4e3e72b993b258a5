"""Parts, diffs, provenance, capture and probe."""

import json
import sys

import pytest

from tests.support import models
from tests.support.daemon import run_served
from tests.support.shapes import CLIENTS, Run, prose

LEAK = {"~/.claude/CLAUDE.md": prose(400, "leak")}


@pytest.mark.parametrize("client", CLIENTS)
def test_each_file_skill_and_server_is_a_part(traffic, client):
    files = {"~/.codex/AGENTS.md": prose(400) + "\n## A heading\n# Environment\n", "./AGENTS.md": prose(100)}
    run = Run(client, task=prose(50, "task"), files=files, skills=["alpha", "beta"], servers=["db"]).turn(
        prose(200, "result")
    )
    number = traffic.send(run.request())
    parts = traffic.show(number)["parts"]

    def of(kind):
        return [part for part in parts if part["kind"] == kind]

    user, project = of("instructions")
    assert (user["name"].endswith("/.codex/AGENTS.md"), user["origin"], 400 < user["tokens"] < 450) == (
        True,
        "outside",
        True,
    )
    assert (project["name"], project["origin"], 100 < project["tokens"] < 140) == (
        "/work/project/AGENTS.md",
        "project",
        True,
    )
    assert [part["name"] for part in of("skill")] == ["alpha", "beta"]
    assert [part["server"] for part in of("tool")] == [None, None, None, "db"]
    assert [part["tokens"] for part in of("task")] + [of("history")[-1]["tokens"]] == [50, 200]
    assert of("environment")


def test_any_other_client_is_split_by_message_and_tool(traffic):
    messages = [
        {"role": "system", "content": prose(30)},
        {"role": "user", "content": prose(20)},
        {"role": "user", "content": prose(9)},
    ]
    body = {"model": "m", "messages": messages, "tools": [{"function": {"name": "f"}}]}
    traffic.send(("/v1/chat/completions", body, {"user-agent": "OpenAI/Python 2.1"}), prompt=200)
    shown = traffic.json("show", 1)
    assert (shown["client"], shown["client_version"]) == ("openai-python", "2.1")
    assert [part["kind"] for part in shown["parts"]] == ["tool", "base", "reminder", "task", "template"]
    assert [part["tokens"] for part in shown["parts"]][1:4] == [30, 20, 9]


def test_diff_lists_what_was_added_removed_and_changed_with_the_text(traffic):
    traffic.send(Run(tags="run=a", files={"./AGENTS.md": "Use tabs."}, skills=["old"]).request())
    traffic.send(
        Run(tags="run=b", files={"./AGENTS.md": "Use \x1b[2Jspaces."} | LEAK, directory="/elsewhere").request()
    )
    changes = {(change["change"], change["kind"]) for change in traffic.json("diff", "a", "b")["changes"]}
    assert changes >= {("changed", "instructions"), ("added", "instructions"), ("removed", "skill")}
    assert ("changed", "base") not in changes
    assert {"-Use tabs.", "+Use \\x1b[2Jspaces."} <= set(traffic.cli("diff", "a", "b").splitlines())


def test_a_name_that_is_both_a_run_and_a_request_has_to_be_spelled_out(traffic):
    for name in ("2", "1"):
        traffic.send(Run(tags=f"run={name}").request())
    traffic.cli("show", 1, expect=2)
    assert [traffic.json("show", name)["id"] for name in ("request:1", "run:1")] == [1, 2]


def test_the_manifest_is_the_same_from_the_ledger_and_over_http(shared):
    shared.call(*Run(tags="run=for%2Fmanifest").request(top_k=3))
    found = shared.json("manifest", "for/manifest")
    remote = run_served("manifest", "for/manifest", "--url", shared.url, env={"SERVED_ADMIN_TOKEN": shared.token})
    assert json.loads(remote.stdout) == found
    assert (found["client"], found["client_version"], found["sampler_overrides"]) == ("opencode", "1.0.0", {"top_k": 3})
    assert found["condition"]["mtp"] is True
    assert found["preamble_tokens"] < found["first_request_tokens"] == found["totals"]["prompt_tokens"]
    assert b"admin token" in run_served("check", "--url", shared.url, "--token", "wrong", expect=2).stderr


def test_compare(traffic):
    def batch(name, mtp, *leaks):
        traffic.launch(mtp=mtp, speculation="draft-mtp" if mtp else None, draft_tokens=3 if mtp else None)
        for number, files in enumerate(leaks):
            own = {"./AGENTS.md": prose(20, number)}
            traffic.send(Run(tags=f"batch={name},task={number}", directory=f"/{name}", files=files | own).request())

    def compared(a, b, expect):
        found = traffic.json("compare", f"batch={a}", f"batch={b}", expect=expect)
        return {difference["variable"]: difference["within"] for difference in found["differences"]}

    batch("isolated-on", True, {}, {})
    batch("isolated-off", False, {}, {})
    batch("leaky-off", False, LEAK, LEAK)
    batch("straddling", False, {}, LEAK)
    assert compared("isolated-on", "isolated-off", 0) == {"mtp": []}
    assert compared("isolated-on", "leaky-off", 1) == {"mtp": [], "preamble": []}
    assert compared("isolated-off", "straddling", 1) == {"preamble": ["B"]}
    assert "2 variables differ (mtp, preamble)" in traffic.cli(
        "compare", "batch=isolated-on", "batch=leaky-off", expect=1
    )
    traffic.cli("compare", "batch=isolated-on", "batch=typo", expect=2)


def test_capture_answers_in_every_api_and_counts_parts_as_a_real_run_does(serve, shared):
    daemon = serve({}, command=("capture", "--tokenizer", models.model()))
    for client in CLIENTS:
        for stream in (False, True):
            answer = daemon.call(*Run(client).request(stream=stream))
            assert b"Done." in answer.raw
        record = daemon.record(answer)
        assert (record["source"], record["prompt_tokens"], record["outcome"]) == ("capture", None, "ok")
        assert record["parts"] == shared.record(shared.call(*Run(client).request()))["parts"][:-1]


CLIENT = """
import json, os, sys, urllib.request
text = "".join(open(os.path.expanduser(name)).read() for name in sys.argv[1:])
body = {"messages": [{"role": "system", "content": text}, {"role": "user", "content": "Hi"}]}
assert "HF_TOKEN" not in os.environ
urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json.dumps(body).encode())
"""


@pytest.mark.parametrize(
    ("arguments", "finding"),
    [
        ([CLIENT, "AGENTS.md"], None),
        ([CLIENT, "AGENTS.md", "~/.claude/CLAUDE.md"], "Leaked: ~/.claude/CLAUDE.md."),
        ([CLIENT, "AGENTS.md", "~/.mine/notes.md"], "Leaked: ~/.mine/notes.md."),
        ([CLIENT], "Ignored: AGENTS.md, CLAUDE.md."),
        (
            ["print('Answered elsewhere.')"],
            "sent no request. It may have used another model. It said: Answered elsewhere.",
        ),
    ],
    ids=["isolated", "leaky", "leaky where planted", "ignoring", "silent"],
)
def test_probe(arguments, finding):
    done = run_served(
        *("probe", "--json", "--plant", "~/.mine/notes.md", "--", sys.executable, "-c", *arguments),
        env={"HF_TOKEN": "x"},
        expect=int(bool(finding)),
    )
    report = json.loads(done.stdout)
    assert [said.endswith(finding) for said in report["findings"]] == [True] * bool(finding)
    assert {marker["file"] for marker in report["markers"] if marker["tokens"]} == set(arguments[1:])


def test_probe_can_expect_nothing_prices_a_marker_alone_and_passes_no_unknown_home(tmp_path):
    def probe(*options, expect, reads=()):
        client = CLIENT.replace('"content": text}', '"content": "Work well. " * 300 + text}')
        line = ("probe", "--json", "--expect", "nothing", *options, "--", sys.executable, "-c", client, *reads)
        return json.loads(run_served(*line, expect=expect).stdout)

    assert probe(expect=1)["findings"][0].startswith("Not checked: where python-urllib keeps")
    (config := tmp_path / "served.toml").write_text('[clients.mine]\nuser_agent = "Python"\nhome_files = ["~/m.md"]')
    assert probe("-c", config, expect=0)["client"] == "mine"
    (cost,) = [m["tokens"] for m in probe("-c", config, expect=1, reads=["~/m.md"])["markers"] if m["tokens"]]
    assert 15 < cost < 30
    assert b"outside the throwaway home" in run_served("probe", "--plant", "~/../x", "true", expect=2).stderr


def test_compare_sees_upstream_models_output_limits_and_counts_project_files_once(traffic):
    for side, (model, limit, text) in enumerate([("a", 256, "Old."), ("b", 32000, "New.")]):
        traffic.launch(model, weights_sha256=None, upstream="http://127.0.0.1:1")
        for task in ("One.", "Two."):
            traffic.send(
                Run(model=model, task=task, tags=f"side={side}", files={"./AGENTS.md": text}).request(max_tokens=limit)
            )
    found = traffic.json("compare", "side=0", "side=1", expect=1)["differences"]
    assert [(d["variable"], d["within"]) for d in found] == [
        ("model", []),
        ("output limit", []),
        ("project files", []),
    ]


def test_a_name_cannot_forge_lines_and_a_space_in_the_home_changes_nothing(traffic):
    run = Run("claude-code", home="/Users/Some One")
    traffic.send(Run("claude-code").request())
    traffic.send(run.request())
    assert len({run["preamble_digest"] for run in traffic.json("runs")}) == 1
    (alarm,) = traffic.firing(Run("claude-code", servers=["x\nAlarm 9"]).request())
    assert "\nAlarm 9" not in alarm["explanation"]
    run_served("show", "\udcff", "--state-dir", traffic.ledger.state_dir, expect=2)


def test_a_preamble_that_one_side_does_not_show_is_not_taken_for_equal(traffic):
    traffic.send(Run("claude-code", tags="run=whole").request())
    path, body, headers = Run("claude-code", tags="run=side").request()
    traffic.send((path, {"model": body["model"], "messages": [{"role": "user", "content": "A title?"}]}, headers))
    found = {
        d["variable"]: d["b"][0]["value"] for d in traffic.json("compare", "whole", "side", expect=1)["differences"]
    }
    assert found["preamble"] == "unknown"


def test_a_tag_is_selected_as_it_is_shown(traffic):
    traffic.send(Run(tags="task=a%2Cb,batch=one").request())
    traffic.send(Run(tags="task=a,batch=one", task="Another.").request())
    for typed in ("task=a,b", "task=a%2Cb", "batch=one,task=a,b"):
        assert [run["tags"]["task"] for run in traffic.json("runs", "--tag", typed)] == ["a,b"]


def test_the_api_refuses_a_selection_that_it_would_not_apply_and_compares_for_another_account(scripted):
    daemon = scripted()
    for run in "ab":
        daemon.call(*Run(tags=f"run={run}").request())
    admin = {"authorization": f"Bearer {daemon.token}"}
    for path, body in (
        ("check", {"select": "run=a"}),
        ("runs?tag=run=a", None),
        ("runs?select=run=a&select=run=b", None),
    ):
        answer = daemon.call(f"/api/{path}", body, admin)
        assert (answer.status, "`select`" in answer.json["error"]["message"]) == (400, True)
    done = run_served("compare", "a", "run=b", "--json", "--url", daemon.url, env={"SERVED_ADMIN_TOKEN": daemon.token})
    expected = {
        "a_runs": 1,
        "b_runs": 1,
        "differences": [],
        "not_checked": [],
        "tainted": [],
        "unseen": [],
        "comparable": True,
    }
    assert expected.items() <= json.loads(done.stdout).items()

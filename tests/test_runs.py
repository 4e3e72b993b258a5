"""Runs, kinds and cache misses."""

import json

import pytest

from served.records import ReplyText, ToolCall
from tests.conftest import hosted
from tests.support.shapes import CLIENTS, Run, prose


@pytest.mark.parametrize("client", ["opencode", "claude-code", "codex"])
def test_concurrent_runs_of_one_task_each_have_one_first(traffic, client):
    a, b = Run(client), Run(client)
    in_flight = [traffic.begin(run.request()) for run in (a, b)]
    for number in in_flight:
        traffic.end(number)
    for request in (b.subagent(), a.turn().request(), b.turn().compaction(), b.after_compaction().request()):
        traffic.send(request)
    traffic.now += 86400
    traffic.send(a.turn().request())
    expected = [(0, "first"), (1, "first"), (1, "subagent"), (0, "turn"), (1, "compaction"), (1, "turn"), (0, "turn")]
    assert traffic.placed() == expected


def test_a_title_that_overlaps_the_first_request_is_a_side_request(traffic):
    run = Run()
    title = traffic.begin(run.title())
    traffic.send(run.request())
    traffic.end(title)
    assert traffic.placed() == [(0, "side"), (0, "first")]


def test_a_new_client_id_starts_a_new_run_under_a_reused_tag(traffic):
    for _ in range(3):
        traffic.send(Run(tags="run=r1").request())
    assert [run["id"] for run in traffic.json("runs")] == ["r1.1", "r1.2", "r1.3"]
    traffic.cli("manifest", "r1", expect=2)
    assert [len(traffic.json("runs", "--run", name)) for name in ("r1", "r1.2")] == [3, 1]


def test_without_ids_only_a_failed_request_has_a_retry_and_a_twin_in_flight_is_a_run_of_its_own(traffic):
    request = Run("pi").request()
    traffic.send(request)
    traffic.send(request, "cancelled")
    traffic.send(request)
    traffic.send(request, "failed")
    traffic.now += 3600
    traffic.begin(request)
    traffic.send(request)
    assert traffic.placed() == [(0, "first"), (1, "first"), (1, "retry"), (2, "first"), (3, "first"), (4, "first")]


def test_twin_runs_without_ids_are_told_apart_by_their_tool_calls(traffic):
    a, b = Run("pi"), Run("pi")
    traffic.send(a.request(), calls=(("call-a", "tool0"),))
    traffic.send(b.request(), calls=(("call-b", "tool0"),))
    traffic.send(a.turn(call_id="call-a").request())
    traffic.send(b.turn(call_id="call-b").request())
    assert traffic.placed() == [(0, "first"), (1, "first"), (0, "turn"), (1, "turn")]


def test_an_unknown_request_with_no_history_is_still_held_to_the_reference(traffic):
    traffic.send(Run("pi", tags="run=r").request())
    (alarm,) = traffic.firing(Run("pi", tags="run=r", files={"~/.pi/agent/AGENTS.md": "Hi."}).request())
    assert (traffic.placed()[-1], alarm["rule"]) == ((0, "unknown"), "jump")


@pytest.mark.parametrize("client", CLIENTS)
def test_a_run_resumed_from_before_the_ledger_has_no_first(traffic, client):
    traffic.send(Run(client).turn().request())
    assert traffic.placed() == [(0, "unknown")]
    assert traffic.show("run-1")["summary"]["first_request"] is None


def test_a_rewrite_after_a_refusal_is_a_retry_and_is_held_to_the_reference(traffic):
    traffic.send(Run("claude-code").request())
    run = Run("claude-code")
    traffic.send(run.request(), "rejected")
    run.tools, run.tool_tokens = 12, 700  # it spells out the tools that it had deferred
    assert [alarm["rule"] for alarm in traffic.firing(run.request())] == ["jump"]
    assert traffic.placed()[1:] == [(1, "first"), (1, "retry")]


def test_a_runs_summary(traffic):
    run = Run(tags="run=r1")
    traffic.send(run.request(), prompt=990, cached=0, calls=(("1", "tool0"), ("2", "tool0")), swapped_out="other")
    traffic.send(run.subagent(), prompt=3990, cached=500)
    traffic.send(run.turn().request(), prompt=990, cached=990)
    traffic.send(run.turn().request(), "rejected", prompt=70000)
    (summary,) = traffic.json("runs")
    keys = ("requests", "prompt_tokens", "cached_tokens", "output_tokens", "tool_calls", "swaps", "subagent_multiplier")
    assert [summary[key] for key in keys] == [4, 5970, 1490, 30, 2, 1, 3.0]
    assert (summary["cache_hit_rate"], summary["draft_tokens"]) == (round(1490 / 5970, 4), None)
    assert [(tool["name"], tool["run_tokens"] / tool["tokens"]) for tool in summary["unused_tools"]] == [
        ("tool1", 2),
        ("tool2", 2),
    ]
    assert "never called  tool1, tool2" in traffic.cli("show", "r1")


def test_each_cause_of_a_cache_miss_on_the_real_engine(serve):
    cold = {"warm_start": False, "engine_args": ["--cache-ram", "0"]}
    daemon, run = serve({"m": hosted(**cold), "b": hosted(**cold, context=512)}), Run(files={"./AGENTS.md": prose(100)})
    before = daemon.record(daemon.call(*run.request()))

    def miss():
        nonlocal before
        earlier, before = before, daemon.record(daemon.call(*run.turn().request()))
        if found := before["cache_miss"]:
            assert found.pop("lost_tokens") == earlier["prompt_tokens"] - before["cached_tokens"]
        return found

    assert miss() is None
    daemon.chat("Someone else.")
    assert miss() == {"cause": "eviction"}
    daemon.chat(model="b")
    assert miss() == {"cause": "swap"}
    daemon.restart()
    assert miss() == {"cause": "restart"}
    run.files = {"./AGENTS.md": prose(100, "edited")}
    found = miss()
    assert (found["cause"], found["part"], 500 < found["at_token"] < 700) == (
        "prefix",
        "instructions /work/project/AGENTS.md",
        True,
    )
    assert daemon.metric("served_cache_misses_total") == 4


def test_the_same_task_on_another_model_is_no_retry_and_pi_is_known_with_a_replaced_prompt(traffic):
    traffic.send(Run("pi").request(), "failed")
    traffic.send(Run("pi", model="other").request())
    path, body, headers = Run("pi").request()
    body["messages"][0]["content"] = body["messages"][0]["content"].replace("operating inside pi", "of my own")
    traffic.send((path, body, headers))
    assert [(run["client"], run["kinds"]) for run in traffic.json("runs")] == [("pi", {"first": 1})] * 3


LIBRARY = {"user-agent": "OpenAI/Python 2.8.0"}
TOOLS = [{"type": "function", "function": {"name": "bash", "description": "Runs a command."}}]


def asking(*texts, system="You fix programs, one step at a time.", tools=TOOLS):
    """A client with no class, tag or id. The user and the assistant speak in turn."""
    said = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    body = {"model": "m", "messages": [{"role": "system", "content": system}, *said], "tools": tools}
    return "/v1/chat/completions", body, LIBRARY


def reply(text="", *arguments):
    calls = tuple(ToolCall(f"call{n}", "bash", json.dumps({"input": each})) for n, each in enumerate(arguments))
    return ReplyText(reasoning="", text=text, tool_calls=calls)


def test_twin_trials_keep_the_histories_of_their_own_replies(traffic):
    for text in ("First I will look around.", "First I will read the tests."):
        traffic.send(asking("Fix it."), said=reply(text))
    for text in ("First I will read the tests.", "First I will look around."):
        traffic.send(asking("Fix it.", text, "Go on."))
    assert traffic.placed() == [(0, "first"), (1, "first"), (1, "turn"), (0, "turn")]


@pytest.mark.parametrize("has_own_prompt", [True, False])
def test_a_summary_is_known_by_the_replies_that_it_quotes_and_is_counted_once(traffic, has_own_prompt):
    history, summary = ["Fix the parser."], prose(60, "summary")
    for turn in range(2):
        traffic.send(asking(*history), said=reply(text := prose(40, turn)))
        history += [text, "Go on."]
    request = asking(json.dumps(history), system="You sum things up.", tools=[])
    traffic.send(request if has_own_prompt else asking(*history[:-1], "Sum it up."), said=reply(summary))
    traffic.send(asking(f"Fix the parser. So far: {summary}"))
    assert traffic.placed() == [(0, "first"), (0, "turn"), (0, "compaction"), (0, "turn")]
    assert [(run["verdict"], run["compactions"]) for run in traffic.json("runs")] == [("clean", 1)]


def test_a_summary_that_keeps_the_last_turn_is_no_rewritten_prefix(traffic):
    run = Run("claude-code", base_tokens=4000)
    traffic.send(run.request(), prompt=9000, cached=0, calls=(("kept", "Bash"),))
    traffic.send(run.turn(call_id="kept").compaction(), prompt=9100, cached=9000)
    traffic.send(run.after_compaction().turn(call_id="kept").request(), prompt=9050, cached=0)
    assert traffic.firing() == []


def test_a_compaction_of_several_requests_counts_once(traffic):
    run = Run()
    traffic.firing(run.request(), run.turn().compaction(), run.turn().compaction(), run.after_compaction().request())
    assert traffic.json("runs")[0]["compactions"] == 1


def test_a_subagent_is_known_by_the_call_that_gave_it_its_task(traffic):
    job = "Search the whole tree for callers of the old parser, and list them."
    traffic.send(asking("Fix the parser."), said=reply("", job))
    traffic.send(asking("Fix the parser."))
    traffic.send(asking(job, system="You search."))
    assert traffic.placed() == [(0, "first"), (1, "first"), (0, "subagent")]


@pytest.mark.parametrize("step", [1, -1], ids=["after", "before"])
def test_a_title_joins_the_run_that_has_its_task(traffic, step):
    for task in ("Rename the parser's flag.", "Make the logs quieter.", "Make the logs quieter.", "Say hello."):
        title = asking(f"Give a title to this: {task}", system="You write titles.", tools=[])
        for request in (asking(task, system=prose(500)), title)[::step]:
            assert traffic.firing(request) == []
    assert traffic.placed() == [(run, kind) for run in range(4) for kind in ("first", "side")[::step]]
    assert traffic.verdicts() == ["clean"] * 4


def test_wall_time_goes_on_through_a_request_during_which_served_was_killed(traffic):
    run = Run()
    lost = traffic.begin(run.request())
    traffic.now += 30
    traffic.end(lost, "interrupted")
    traffic.send(run.request(), duration_seconds=1)
    lost = traffic.begin(run.turn().request())
    traffic.now += 86400
    traffic.end(lost, "interrupted")
    assert traffic.json("runs")[0]["wall_seconds"] == 34

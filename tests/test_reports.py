"""Reading a whole run, and a whole batch."""

import csv
import io
import json

from msgspec.structs import replace

from served.ledger import facts
from served.records import Counts, Launch, ReplyText, ToolCall
from tests.support.shapes import Run


def saying(text="", *calls, reasoning=""):
    return ReplyText(reasoning=reasoning, text=text, tool_calls=tuple(ToolCall(each, "tool0", "{}") for each in calls))


def test_a_transcript_shows_each_thing_once_through_a_subagent_and_a_compaction(traffic):
    run = Run(tags="run=r", task="THE-TASK")
    traffic.send(
        run.request(), said=saying("FIRST\x1b[2J", "c1", reasoning="THOUGHT"), prompt=500, stop_reason="tool_call"
    )
    traffic.send(run.subagent(), said=saying("CHILD"))
    traffic.send(run.turn("RESULT", "FIRST", "c1").request(), "failed", error="It broke.")
    traffic.send(run.request(), said=saying("SECOND"))
    traffic.send(run.compaction(), said=saying("SUMMARY"))
    traffic.send(run.after_compaction().request(), said=saying("LAST"))
    text = traffic.cli("transcript", "r")
    words = ("THOUGHT", "FIRST", "CHILD", "RESULT", "It broke.", "SECOND", "SUMMARY", "LAST")
    assert ([text.count(word) for word in words], sorted(words, key=text.index)) == ([1] * 8, list(words))
    assert ("\x1b" in text, "tool_call; 500 prompt" in text, f"subagent child-{run.session}" in text) == (
        False,
        True,
        True,
    )
    atif = json.loads(traffic.cli("transcript", "r", "--format", "atif"))
    assert [step["source"] for step in atif["steps"][:3]] == ["system", "user", "agent"]
    assert atif["steps"][2]["observation"]["results"][1] == {"source_call_id": "c1", "content": "RESULT"}
    assert atif["subagent_trajectories"][0]["steps"][-1]["message"] == "CHILD"
    assert {each["session_id"] for each in (atif, *atif["subagent_trajectories"])} == {"r"}
    (reference,) = atif["steps"][2]["observation"]["results"][0]["subagent_trajectory_ref"]
    assert reference["trajectory_id"] == atif["subagent_trajectories"][0]["trajectory_id"] != atif["trajectory_id"]


def test_wall_time_is_split_with_each_moment_counted_once(traffic):
    run, start = Run(tags="run=r"), traffic.now + 1
    with traffic.ledger.transaction():
        launch = Launch(time=start + 8, model="m", condition=traffic.condition, load_seconds=5)
        traffic.launches["m"] = facts.append(traffic.ledger, launch)
    traffic.send(run.request(), queue_seconds=8, first_token_seconds=10, duration_seconds=20)
    traffic.now = start + 14  # a sub-agent waits while its parent decodes
    traffic.send(run.subagent(), queue_seconds=6, first_token_seconds=9, duration_seconds=10)
    traffic.now = start + 39
    traffic.send(run.turn().request(), queue_seconds=0, first_token_seconds=1, duration_seconds=5)
    totals = traffic.json("manifest", "r")["totals"]
    seconds = [totals[f"{phase}_seconds"] for phase in ("wall", "queue", "load", "prefill", "decode", "agent")]
    assert seconds == [45, 3 + 1, 5, 2 + 3 + 1, 10 + 1 + 4, 15]


def test_a_report_has_a_row_for_each_group_with_the_totals_of_its_runs(traffic):
    traffic.config = replace(traffic.config, forbid_text=("SECRET",))
    counts = Counts(
        prompt_tokens=1000,
        cached_tokens=250,
        output_tokens=101,
        reasoning_tokens=40,
        draft_tokens=50,
        draft_accepted=20,
    )
    ending = {"counts": counts, "decode_seconds": 2, "duration_seconds": 3, "energy_joules": 1800}
    for model, task, text, stop in (
        ("a", "x", "One.", "end"),
        ("a", "%3Dy", "SECRET", "context"),
        ("b", "x", "Two.", "output_limit"),
    ):
        traffic.send(Run(model=model, task=text, tags=f"batch=b7,task={task}").request(), stop_reason=stop, **ending)
    traffic.send(Run(model="b", tags="batch=b7").request(), "rejected")
    traffic.send(Run(tags="batch=other").request(), **ending)
    traffic.firing()
    a, b = traffic.json("report", "batch=b7")
    assert (a["group"], [[row[key] for key in ("runs", "clean", "tainted", "not_checked")] for row in (a, b)]) == (
        {"model": "a", "client": "opencode"},
        [[2, 1, 1, 0], [2, 1, 0, 1]],
    )
    keys = (
        "prompt_tokens",
        "reasoning_tokens",
        "cache_hit_rate",
        "decode_tokens_per_second",
        "draft_acceptance",
        "cut_off",
        "energy_joules",
    )
    assert [a[key] for key in keys] == [2000, 80, 0.25, 50, 0.4, 1, 3600]
    (alone,), run = traffic.json("report", "--tag", "batch=other", "--by", "run"), traffic.json("runs")[-1]
    totals = traffic.json("manifest", run["id"])["totals"]
    assert {key: alone[key] for key in totals} == {key: run[key] for key in totals} == totals
    rows = list(
        csv.DictReader(io.StringIO(traffic.cli("report", "batch=b7", "--by", "task,context", "--format", "csv")))
    )
    assert [(row["task"], row["context"], row["runs"]) for row in rows] == [
        ("'=y", "65536", "1"),
        ("x", "65536", "2"),
        ("", "65536", "1"),
    ]
    assert "GPU Wh" in traffic.cli("report", "--by", "verdict")
    traffic.cli("report", "--by", "tsak", expect=2)


def test_the_api_gives_the_same_report_and_transcript_and_groups_by_a_variable(scripted):
    daemon = scripted()
    for effort in ("low", "high", "low"):
        daemon.chat(effort, reasoning_effort=effort)
    found = daemon.api("report?by=thinking")
    assert [(row["group"]["thinking"], row["runs"]) for row in found] == [
        ("reasoning_effort high", 1),
        ("reasoning_effort low", 2),
    ]
    assert daemon.json("report", "--by", "thinking", "--url", daemon.url, "--token", daemon.token) == found
    assert daemon.api("transcript/run-1") == daemon.json("transcript", "run-1")
    assert daemon.api("transcript/run-1?format=atif")["steps"][-1]["message"] == "Done."

"""Marks of replies, and how runs end."""

import pytest

from served.records import ReplyText, ToolCall
from served.runs.marks import marks_of
from served.wire.conversation import Block, Conversation, Message, Tool
from tests.conftest import hosted
from tests.support.reciter import reciter
from tests.support.shapes import Run, prose
from tests.support.templates import real_template

BASH = {"name": "bash", "parameters": {"type": "object", "properties": {"command": {"type": "string"}}}}
TOOLS = [{"type": "function", "function": BASH}]
CALL = "<tool_call>\n<function=bash>\n<parameter=command>\nls\n</parameter>\n</function>\n</tool_call>"


def marks(text="", reasoning="", calls=(), stop="end", history=()):
    said = ReplyText(reasoning=reasoning, text=text, tool_calls=tuple(ToolCall("id", "bash", each) for each in calls))
    return marks_of(said, stop, Conversation(list(history), [Tool.of(BASH)]))


@pytest.mark.parametrize(
    "call",
    [
        CALL,
        '<tool_call>\n{"name": "bash", "arguments": {}}\n</tool_call>',
        "<tool_call>bash<arg_key>command</arg_key>",
        '[TOOL_CALLS]bash[ARGS]{"command": "ls"}',
        '```json\n{\n  "name": "bash",\n  "arguments": {"command": "ls"}\n}\n```',
        '<minimax:tool_call>\n<invoke name="bash">',
        "<|tool_call_begin|>functions.bash:0<|tool_call_argument_begin|>{}",
        "<|tool_call>call:bash{command:ls}<tool_call|>",
        "commentary to=functions.bash json{}",
    ],
)
def test_a_call_is_unparsed_in_the_text_or_in_thinking_that_nothing_follows(call):
    assert marks(text=f"I will look.\n{call}") == ("unparsed_call",)
    assert marks(reasoning=f"I will look.\n{call}") == ("unparsed_call",)
    assert marks(reasoning=call, calls=["{}"]) == ()
    assert marks(text=call.replace("bash", "another")) == ()


def test_a_reply_that_was_cut_off_while_thinking_is_not_empty():
    assert marks(reasoning="Let me see.") == ("empty",)
    assert marks(reasoning="Let me see.", stop="output_limit") == ()


def test_a_loop_is_marked_and_a_long_reply_or_a_repetitive_file_is_not():
    assert marks(text=prose(200) + " Let me check that again." * 30) == ("repetition",)
    assert marks(text=prose(5000) + "\n" + "=" * 80) == ()
    assert marks(calls=[str([0] * 500)]) == ()


@pytest.mark.parametrize(("results", "expected"), [(("12%", "12%"), ("repeated_call",)), (("12%", "13%"), ())])
def test_polling_is_a_repeated_call_only_if_its_result_stays_the_same(results, expected):
    turns = (
        [
            Message("assistant", [Block("call", 'bash {"command": "tail log"}')]),
            Message("tool", [Block("result", each)]),
        ]
        for each in results
    )
    assert marks(calls=['{"command":"tail log"}'], history=[each for turn in turns for each in turn]) == expected


def test_the_real_engines_bad_replies_are_marked_counted_and_left_as_they_are(serve):
    template = real_template("Qwen3.5-4B")
    replies = {
        "unparsed_call": reciter('Easy.\n</think>\n\n{"name": "bash", "arguments": {"command": "ls"}}', template),
        "empty": reciter("Nothing comes to mind.\n</think>\n\n", template),
        "repetition": reciter("Let me check that again. ", template, loops=True),
    }
    daemon = serve({name: hosted(path, warm_start=False) for name, path in replies.items()})
    for name in replies:
        answers = [daemon.chat(model=name, tools=TOOLS, max_tokens=150, tags=f"run={name}{n}") for n in range(2)]
        assert daemon.record(answers[0])["marks"] == [name]
        assert daemon.metric("served_reply_marks_total", mark=name) == 2
    assert answers[0].json["choices"][0]["message"]["reasoning_content"].count("again") > 20
    endings = {row["group"]["model"]: row["endings"] for row in daemon.api("report?by=model")}
    assert endings == {"unparsed_call": {"unparsed_call": 2}, "empty": {"empty": 2}, "repetition": {"cut_off": 2}}
    assert daemon.metric("served_run_endings", ending="empty") == 2
    assert [(alarm["rule"], alarm["taints"]) for alarm in daemon.api("alarms")][:1] == [("endings", False)]
    assert {run["verdict"] for run in daemon.api("runs")} == {"clean"}


@pytest.mark.parametrize(
    ("outcome", "fields", "ending"),
    [
        ("ok", {"stop_reason": "end"}, "finished"),
        ("ok", {"calls": (("c", "bash"),)}, None),
        ("ok", {"stop_reason": "context"}, "cut_off"),
        ("cancelled", {}, "cut_short"),
        ("rejected", {"prompt": 70000}, "overflow"),
        ("failed", {}, "server_error"),
    ],
)
def test_a_run_ends_as_its_last_request_does(traffic, outcome, fields, ending):
    run = Run()
    traffic.send(run.request())
    traffic.send(run.turn().request(), outcome, **fields)
    traffic.send(run.title())
    assert traffic.show("run-1")["summary"]["ending"] == ending


def test_the_notice_fires_while_over_a_tenth_of_recent_runs_end_badly(traffic):
    def firing_after(*stops):
        for stop in stops:
            traffic.send(Run().request(), stop_reason=stop)
        return [alarm["rule"] for alarm in traffic.firing()]

    assert firing_after(*["end"] * 18, "output_limit", "output_limit") == []
    assert firing_after("output_limit") == ["endings"]
    assert firing_after(*["end"] * 17) == ["endings"]
    assert firing_after("end") == []

"""Every reply keeps to its API's event grammar, wherever it is cut and however it fails."""

import itertools
import json
import os
import signal
from contextlib import ExitStack, closing

import anthropic
import openai
import pytest

from served.errors import RequestError
from served.wire import APIS
from served.wire.api import Repaired
from served.wire.outline import Outline
from served.wire.stream import ReplyStream
from tests.conftest import hosted
from tests.support.daemon import Answer, Daemon
from tests.support.grammars import Clients, check_grammar
from tests.support.receiver import Receiver
from tests.support.reciter import reciter
from tests.support.templates import real_template

NAMES = ("chat", "messages", "responses")
BASH = {"name": "bash", "parameters": {"type": "object", "properties": {"command": {"type": "string"}}}}
CALL = "<tool_call>\n<function=bash>\n<parameter=command>\n{}\n</parameter>\n</function>\n</tool_call>"
COMMANDS = ("rm -r build/tmp", "ls")
REPLY = "Tidy up.\n</think>\n\nOn it.\n\n" + "\n".join(map(CALL.format, COMMANDS))


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Receiver() as upstream:
        template = real_template("Qwen3.5-4B")
        endless = reciter(REPLY.partition("build")[0], template, loops=True)
        tables = {
            "m": hosted(reciter(REPLY, template), warm_start=False),
            "endless": hosted(endless, warm_start=False, context=32768, slots=3),
            "far": {"upstream": upstream.url},
        }
        with Daemon(tmp_path_factory.mktemp("streams"), tables) as daemon:
            daemon.upstream = upstream
            yield daemon
    assert "Traceback" not in daemon.log, daemon.log


@pytest.fixture(scope="module")
def clients(daemon):
    with closing(Clients(daemon.url)) as clients:
        yield clients


@pytest.fixture(scope="module")
def cuts(clients):
    """By output limit, what the engine itself makes of the reply. Its whole Chat replies are passed on as they are."""
    said = {}
    for limit in itertools.count(1):
        said[limit] = clients.ask("chat", "m", BASH, limit, stream=False)
        if not said[limit].is_cut:
            # The engine's Responses do not say whether a last token that just fitted was the end of the turn.
            said[limit + 1] = said.pop(limit)
            return said


def test_the_recited_reply_thinks_speaks_and_makes_two_calls(cuts):
    *cut, whole = cuts.values()
    assert (whole.reasoning.strip(), whole.text.strip()) == ("Tidy up.", "On it.")
    assert [json.loads(arguments)["command"] for _, arguments in whole.calls] == list(COMMANDS)
    assert any(said.calls == [("bash", '{"command":"rm -r build/')] for said in cut)


@pytest.mark.parametrize(
    ("name", "stream"), [*itertools.product(NAMES, [True]), ("messages", False), ("responses", False)]
)
def test_a_reply_that_is_cut_at_any_token_keeps_to_the_grammar_and_says_the_same(clients, cuts, name, stream):
    wrong = {}
    for limit, expected in cuts.items():
        try:
            said = clients.ask(name, "m", BASH, limit, stream=stream)
            if stream:
                check_grammar(name, clients.raw)
            if name == "messages":  # its clients get arguments parsed, and half a value is left out
                assert [call for call, _ in said.calls] == [call for call, _ in expected.calls]
                for (_, given), (_, arguments), command in zip(said.calls, expected.calls, COMMANDS, strict=False):
                    assert given == {"command": command} or (given == {} and not arguments.endswith("}"))
                said = said._replace(calls=expected.calls)
            assert said == expected
        except AssertionError as error:
            wrong[limit] = str(error)
    assert not wrong, f"{len(wrong)} of {len(cuts)} are wrong, first {next(iter(wrong.items()))}"


@pytest.mark.parametrize("name", NAMES)
def test_a_stream_that_an_upstream_breaks_off_anywhere_ends_in_an_error(daemon, clients, name):
    clients.ask(name, "m", BASH, 999, stream=True)
    assert clients.headers["x-accel-buffering"] == "no"
    events = [event + b"\n\n" for event in clients.raw.split(b"\n\n")[:-1]]
    ending = len(events) - (1 if name == "responses" else 2)
    for count in range(1, ending + 1):
        daemon.upstream.answer = b"".join(events[:count]) + events[count][: count % 2 * 50]
        with pytest.raises((openai.OpenAIError, anthropic.APIError), match="no whole answer"):
            clients.ask(name, "far", BASH, 999, stream=True)
        check_grammar(name, clients.raw, fails=True)


@pytest.mark.parametrize("name", NAMES)
def test_a_reply_that_lacks_only_the_marker_of_its_end_is_given_one(daemon, clients, name):
    expected = clients.ask(name, "m", BASH, 999, stream=True)
    daemon.upstream.answer = (
        clients.raw.rstrip().rpartition(b"\n\n")[0] if name != "responses" else clients.raw.rstrip()
    )
    assert clients.ask(name, "far", BASH, 999, stream=True) == expected
    check_grammar(name, clients.raw)


def test_done_without_a_finish_does_not_pass_for_a_whole_reply(daemon, clients):
    clients.ask("chat", "m", BASH, 999, stream=True)
    daemon.upstream.answer = APIS["chat"].encode_stream(Answer(200, {}, clients.raw).events[:-1])
    with pytest.raises(openai.APIError, match="no whole answer"):
        clients.ask("chat", "far", BASH, 999, stream=True)


def test_an_upstreams_events_are_numbered_on_from_those_that_kept_the_client_waiting(clients):
    clients.ask("responses", "m", BASH, 999, stream=True)
    stream = ReplyStream(APIS["responses"], "m")
    check_grammar("responses", stream.keepalive() + stream.keepalive() + stream.feed(clients.raw) + stream.tail())


def test_a_response_that_fails_at_once_is_created_first():
    check_grammar("responses", ReplyStream(APIS["responses"], "m").error_event(RequestError(400, "No.")), fails=True)


def test_an_engine_that_is_killed_in_the_middle_of_a_call_does_not_finish_it(daemon):
    tools = {
        "chat": {"type": "function", "function": BASH},
        "messages": {"name": "bash", "input_schema": BASH["parameters"]},
        "responses": {"type": "function"} | BASH,
    }
    with ExitStack() as stack:
        responses, raw = {}, dict.fromkeys(NAMES, b"")
        for name, tool in tools.items():
            api = APIS[name]
            body = {"model": "endless", api.prompt_keys[0]: [{"role": "user", "content": "Go."}], api.limit_key: 60000}
            connection = stack.enter_context(closing(daemon.send(api.path, body | {"tools": [tool], "stream": True})))
            responses[name] = connection.getresponse()
            while b"-r" not in raw[name].rpartition(b"data:")[2]:
                raw[name] += responses[name].readline() or pytest.fail(f"The reply ended: {raw[name][-300:]}")
        for pid in daemon.engines():
            os.kill(pid, signal.SIGKILL)
        for name, response in responses.items():
            raw[name] += response.read()
            check_grammar(name, raw[name], fails=True)
    assert raw["messages"].count(b"event: content_block_stop") == 2
    assert raw["responses"].count(b"event: response.output_item.done") == 2


def test_text_that_overtakes_the_end_of_a_call_comes_after_it():
    outline = Outline()
    steps = outline.call({"id": "a"}) + outline.add("call", "{") + outline.add("text", "So") + outline.add("call", "}")
    assert [(step, part.index, piece) for step, part, piece in steps] == [
        ("open", 0, ""),
        ("add", 0, "{"),
        ("add", 0, "}"),
        ("close", 0, ""),
        ("open", 1, ""),
        ("add", 1, "So"),
    ]


@pytest.mark.parametrize(("stop", "status"), [("tool_call", "completed"), ("context", "incomplete")])
def test_a_freeform_calls_input_is_done_only_if_the_reply_was_not_cut(stop, status):
    api, repaired = APIS["responses"], Repaired({}, freeform={"patch"})
    stream = ReplyStream(api, "m")
    _, events = api.canned("m", stream.reply.counts, "", ("patch", {"input": "*** New"}))
    raw = stream.feed(api.encode_stream(events), lambda data: api.translate(data, repaired, stream.reply))
    stream.reply.stop_reason = stop
    stream.amend_ending(lambda data: api.conclude(data, stream.reply, 0))
    check_grammar("responses", raw := raw + stream.tail())
    (item,) = Answer(200, {}, raw).events[-1]["response"]["output"]
    assert (item["input"], item["status"]) == ("*** New", status)

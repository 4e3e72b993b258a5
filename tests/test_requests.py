"""Requests that would end or bend a run, on the real engine."""

import gzip
import json
import socket
import zlib
from contextlib import closing
from pathlib import Path

import anthropic.types
import openai.types.chat
import openai.types.responses
import pytest
import zstandard
from pydantic import TypeAdapter

from served.wire.responses_input import GIVING_SUMMARY
from tests.conftest import hosted, journal
from tests.support import models
from tests.support.daemon import Daemon
from tests.support.receiver import Receiver
from tests.support.shapes import prose
from tests.test_replies import CITY, NAMES, THINK, asking

CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
URL = f"data:image/png;base64,{PIXEL}"
CALLING = {"logit_bias": [[2, 50], ["@@", 40]], "parallel_tool_calls": False}
ALTERNATING = (
    "{%- for m in messages -%}{%- if loop.index0 and m.role == messages[loop.index0 - 1].role -%}"
    "{{ raise_exception('Roles must alternate.') }}{%- endif -%}{{ m.role + ': ' + m.content + '\n' }}{%- endfor -%}"
    "{%- if enable_thinking is defined -%}{{ 'thinking: ' + ('on' if enable_thinking else 'off') }}{%- endif -%}"
)


@pytest.fixture(scope="module")
def picky(tmp_path_factory):
    directory = tmp_path_factory.mktemp("picky")
    (directory / "prompts").mkdir()
    templates = {"m": Path(__file__).with_name("support").joinpath("picky.jinja").read_text(), "turns": ALTERNATING}
    logging = {"engine_args": ["--log-prompts-dir", "prompts"], "warm_start": False}
    tables = {name: hosted(models.model("attention", template=text), **logging) for name, text in templates.items()}
    with Daemon(directory, tables, max_loaded=2) as daemon:
        yield daemon
    assert "Traceback" not in daemon.log


def shown(daemon, path, body):
    """The prompt that the model got, and the request's record."""
    answer = daemon.call(path, {"model": "m", "max_output_tokens" if path == RESPONSES else "max_tokens": 2} | body)
    assert answer.status == 200, answer.raw
    return max((daemon.directory / "prompts").iterdir()).read_text(), daemon.record(answer)


def user(content):
    return {"role": "user", "content": content}


def history(name, *, arguments="{}", result="RESULT", between=(), after=()):
    """A call and its result, in any API."""
    call, answer = {
        "chat": (
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [{"id": "c", "function": {"name": "read", "arguments": arguments}}],
            },
            {"role": "tool", "tool_call_id": "c", "content": result},
        ),
        "messages": (
            {
                "role": "assistant",
                "content": [
                    {"type": "tool_use", "id": "c", "name": "read", "input": {} if arguments == "{}" else arguments}
                ],
            },
            user([{"type": "tool_result", "tool_use_id": "c", "content": result}]),
        ),
        "responses": (
            {"type": "function_call", "call_id": "c", "name": "read", "arguments": arguments},
            {"type": "function_call_output", "call_id": "c", "output": result},
        ),
    }[name]
    path = {"chat": CHAT, "messages": MESSAGES, "responses": RESPONSES}[name]
    return path, {"input" if name == "responses" else "messages": [user("Look."), call, *between, answer, *after]}


@pytest.mark.parametrize(
    ("name", "part", "what"),
    [
        ("chat", {"type": "image_url", "image_url": {"url": URL}}, "an image"),
        ("chat", {"type": "image_url", "image_url": {"url": "http://127.0.0.1:1/a.png"}}, "an image"),
        ("chat", {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}, "audio"),
        ("chat", {"type": "file", "file": {"file_data": "AAAA"}}, "an attachment of type file"),
        (
            "messages",
            {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXEL}},
            "an image",
        ),
        (
            "messages",
            {"type": "document", "source": {"type": "base64", "data": "AAAA"}},
            "an attachment of type document",
        ),
        ("responses", {"type": "input_image", "image_url": URL}, "an image"),
        ("responses", {"type": "input_file", "file_data": "AAAA"}, "an attachment of type input_file"),
    ],
)
def test_media_that_the_model_cannot_see_becomes_a_note(picky, name, part, what):
    prompt, record = shown(picky, *history(name, result=[part], after=[user([part])]))
    assert (prompt.count(f"[Here was {what}, which you cannot"), PIXEL in prompt) == (2, False)
    assert record["not_shown"] == [f"{'input' if name == 'responses' else 'messages'}[2, 3]: {what}"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("arguments", "seen"), [('{"path": "not', "invalid_arguments"), ("[1]", "[1]"), ("", "{}"), (None, "{}")]
)
def test_a_malformed_call_in_the_history_is_shown_so_that_the_model_can_try_again(picky, name, arguments, seen):
    prompt, record = shown(picky, *history(name, arguments=arguments))
    assert (seen in prompt, "RESULT" in prompt) == (True, True)
    assert record["repairs"][0].endswith("[1]: made a call's arguments a JSON object")


@pytest.mark.parametrize("name", NAMES)
def test_a_result_reaches_the_model_right_after_its_call(picky, name):
    requests = [history(name, between=[user("BE-BRIEF")])]
    if name == "messages":
        requests.append(history(name))
        requests[1][1]["messages"][2]["content"].append({"type": "text", "text": "BE-BRIEF"})
    for request in requests:
        prompt, record = shown(picky, *request)
        assert (
            prompt.index("<tool_call>") < prompt.index("RESULT") < prompt.index("BE-BRIEF"),
            len(record["repairs"]),
        ) == (True, 1)


def test_items_and_contents_that_the_engine_rejects_do_not_end_a_run(picky):
    odd = [
        {"type": "web_search_call", "id": "w"},
        {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Hm."}]},
    ]
    prompt, record = shown(
        picky, *history("responses", result={"lines": 3}, after=[*odd, user([{"type": "text", "text": "MORE"}])])
    )
    assert all(text in prompt for text in ('{"lines": 3}', "MORE", "web_search_call"))
    assert record["not_shown"] == []
    empty = {"role": "assistant", "tool_calls": []}
    prompt, _ = shown(picky, *history("chat", result={"lines": 3}, after=[empty, user(["MORE"])]))
    assert ('{"lines": 3}' in prompt, "MORE" in prompt) == (True, True)


@pytest.mark.parametrize(("path", "key"), [(CHAT, "messages"), (MESSAGES, "messages"), (RESPONSES, "input")])
def test_a_template_that_wants_turns_gets_two_user_messages_as_one(picky, path, key):
    prompt, _ = shown(picky, path, {"model": "turns", key: [user("ONE"), {"role": "system", "content": "TWO"}]})
    assert (prompt.count("user: "), prompt.index("ONE") < prompt.index("TWO")) == (1, True)


@pytest.mark.parametrize(("asked", "given"), [("high", "xhigh"), ("minimal", "low"), ("medium", "medium")])
def test_an_effort_goes_to_the_nearest_that_the_template_has(picky, asked, given):
    for path, body in (
        (CHAT, {"reasoning_effort": asked}),
        (CHAT, {"reasoning": {"effort": asked}}),
        (CHAT, {"chat_template_kwargs": {"reasoning_effort": asked}}),
        (MESSAGES, {"output_config": {"effort": asked}}),
        (RESPONSES, {"reasoning": {"effort": asked}}),
    ):
        prompt, record = shown(picky, path, body | {"input" if path == RESPONSES else "messages": [user("Hi")]})
        assert (prompt.startswith(f"Effort: {given}\n"), record["settings"]) == (True, body)
        assert (f"effort {asked} as {given}" in str(record["repairs"])) == (asked != given)


@pytest.mark.parametrize(
    ("path", "body", "state"),
    [
        (MESSAGES, {"thinking": {"type": "disabled"}}, "off"),
        (MESSAGES, {"thinking": {"type": "enabled", "budget_tokens": 9}}, "on"),
        (CHAT, {"thinking": {"type": "disabled"}}, "off"),
        (CHAT, {"enable_thinking": False}, "off"),
        (CHAT, {"reasoning": {"enabled": False}}, "off"),
        (RESPONSES, {"reasoning": {"effort": "none"}}, "off"),
    ],
)
def test_thinking_is_turned_off_in_any_spelling(picky, path, body, state):
    prompt, _ = shown(
        picky, path, body | {"model": "turns", "input" if path == RESPONSES else "messages": [user("Hi")]}
    )
    assert prompt.endswith(f"thinking: {state}")


def test_an_option_that_nothing_acts_on_is_recorded(shared):
    record = shared.record(shared.chat(reasoning_effort="high", prediction={"content": "x"}))
    assert [note.partition(",")[0] for note in record["not_shown"]] == ["the option prediction", "the effort high"]
    for path, body, listed in (
        (CHAT, {"repetition_penalty": 1.2, "repeat_penalty": 1.2, "user": "u", "novel": 0}, "repetition_penalty novel"),
        (CHAT, {"skip_special_tokens": False, "reasoning": {"exclude": True}}, "skip_special_tokens reasoning.exclude"),
        (MESSAGES, {"min_p": 0.1, "top_k": 5, "extra_params": {"seed": 1, "best": 2}}, "min_p extra_params.best"),
        (RESPONSES, {"text": {"verbosity": "low"}, "truncation": "disabled", "store": True}, "text.verbosity"),
    ):
        answer = shared.call(path, body | {"input" if path == RESPONSES else "messages": [user("Hi")], "max_tokens": 1})
        assert [note.split()[2].rstrip(",") for note in shared.record(answer)["not_shown"]] == listed.split()


@pytest.mark.parametrize(
    ("name", "choice"),
    [
        ("chat", {"type": "function", "function": {"name": "finish"}}),
        (
            "chat",
            {
                "type": "allowed_tools",
                "allowed_tools": {"mode": "required", "tools": [{"function": {"name": "finish"}}]},
            },
        ),
        ("messages", {"type": "tool", "name": "finish"}),
        ("responses", {"type": "function", "name": "finish"}),
    ],
)
def test_a_named_tool_choice_gets_a_call_to_that_tool(shared, name, choice):
    path, body = asking(name, tool=True, limit=200, engine=CALLING)
    body["tools"].append(json.loads(json.dumps(body["tools"][0]).replace("weather", "finish")))
    assert shared.record(shared.call(path, body | {"tool_choice": choice}))["tool_calls"] == ["finish"]
    refused = shared.call(path, body | {"tool_choice": json.loads(json.dumps(choice).replace("finish", "fin"))})
    assert (refused.status, "'fin', which is not among the tools" in refused.json["error"]["message"]) == (400, True)


def test_messages_honours_tool_choice_none_an_output_format_and_a_stop_sequence(shared):
    path, body = asking("messages", tool=True, limit=20, engine=CALLING)
    assert shared.record(shared.call(path, body | {"tool_choice": {"type": "none"}}))["tool_calls"] == []
    request = asking("messages", limit=99, engine={"logit_bias": [[2, 50]]}, output_config={"format": {"schema": CITY}})
    assert json.loads(shared.call(*request).json["content"][0]["text"]) == {"city": "Oslo"}
    stopped = shared.call(request[0], request[1] | {"stop_sequences": ["Oslo"]}).json
    assert (stopped["stop_reason"], stopped["stop_sequence"]) == ("stop_sequence", "Oslo")


TYPES = {
    "chat": (openai.types.chat.ChatCompletion, openai.types.chat.ChatCompletionChunk),
    "messages": (anthropic.types.Message, anthropic.types.RawMessageStreamEvent),
    "responses": (openai.types.responses.Response, openai.types.responses.ResponseStreamEvent),
}


def validated(name, answer, stream):
    assert answer.status == 200, answer.raw
    adapter, documents = TypeAdapter(TYPES[name][stream]), answer.events if stream else [answer.json]
    if name == "responses" and stream:
        assert [event["sequence_number"] for event in documents] == list(range(len(documents)))
    return [adapter.validate_json(json.dumps(document), strict=True) for document in documents]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_replies_have_the_types_of_the_official_clients(shared, name, stream):
    for keys in (
        {"limit": 200, "tool": True, "engine": CALLING},
        {"limit": 9, "engine": {"logit_bias": [[2, 100]]}},
        {"limit": 30, "engine": {"reasoning_budget_tokens": 9, "ignore_eos": True}} | THINK,
    ):
        last = validated(name, shared.call(*asking(name, stream=stream, **keys)), stream)[-1]
    if name == "responses":
        response = last.response if stream else last
        assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")
        assert not stream or last.type == "response.incomplete"


@pytest.mark.parametrize("stream", [False, True])
def test_a_freeform_tool_is_shown_and_its_call_goes_back_as_freeform(picky, scripted, stream):
    tool = {
        "type": "custom",
        "name": "patch",
        "description": "EDITS",
        "format": {"type": "grammar", "syntax": "lark", "definition": "start: /x/"},
    }
    earlier = [{"type": "custom_tool_call", "call_id": "c", "name": "patch", "input": "OLD"}]
    body = {
        "tools": [tool],
        "input": [user("Go."), *earlier, {"type": "custom_tool_call_output", "call_id": "c", "output": "DONE"}],
    }
    prompt, _ = shown(picky, RESPONSES, body)
    assert [word for word in ("EDITS", "start: /x/", "OLD", "DONE") if word not in prompt] == []
    daemon = scripted({"steps": [{"call": ["patch", {"input": "*** New\n"}]}]})
    last = validated("responses", daemon.call(RESPONSES, body | {"stream": stream, "model": "m"}), stream)[-1]
    (call,) = (last.response if stream else last).output
    assert (call.type, call.name, call.input) == ("custom_tool_call", "patch", "*** New\n")


@pytest.mark.parametrize("stream", [False, True])
def test_a_compaction_trigger_gets_one_item_that_can_be_sent_back(picky, stream):
    body = {
        "model": "m",
        "input": [user("Fix it."), {"type": "compaction_trigger"}],
        "max_output_tokens": 9,
        "stream": stream,
    }
    events = validated("responses", answer := picky.call(RESPONSES, body), stream)
    (item,) = (events[-1].response if stream else events[-1]).output
    assert not stream or [e.item.type for e in events if e.type == "response.output_item.done"] == ["compaction"]
    summary = picky.api(f"reply/{answer.headers['x-served-request']}")["text"]
    prompt, _ = shown(picky, RESPONSES, {"input": [user("Fix it."), item.model_dump(exclude_none=True)]})
    assert (len(summary) > 9, GIVING_SUMMARY + summary in prompt) == (True, True)


def test_discovery_gives_the_real_context_and_loads_nothing(scripted, shared):
    tables = {"m": hosted(), "b": hosted(context=4096, aliases=["nick"]), "far": {"upstream": shared.url}}
    daemon, key = scripted(None, tables, api_keys=["k"]), {"x-api-key": "k"}
    daemon.call(*asking("chat"), key)
    for path in ("/v1/models", "/models", "/t/a=b/models"):
        listed = daemon.call(path, None, key).json["data"]
        assert [(each["id"], each["meta"]["n_ctx"]) for each in listed] == [
            ("m", 8192),
            ("b", 4096),
            ("nick", 4096),
            ("far", 8192),
        ]
        assert daemon.call(path).status == 401
    for each in listed:
        openai.types.Model.model_validate(each, strict=True)
        assert daemon.call(f"/v1/models/{each['id']}", None, key).json == each
        props = daemon.call(f"/props?model={each['id']}&autoload=false", None, key).json
        assert props["default_generation_settings"]["n_ctx"] == each["meta"]["n_ctx"]
    assert [entry["model"] for entry in journal(daemon, "start")] == ["m"]


def test_the_routes_that_llama_servers_clients_call(shared):
    hello = {"messages": [user("Hi")], "max_tokens": 1}
    tokens = shared.record(shared.call("/chat/completions", hello))["prompt_tokens"]
    assert shared.call("/v1/chat/completions/input_tokens", hello).json["input_tokens"] == tokens
    assert shared.call("/responses/input_tokens", {"input": "Hi"}).json["input_tokens"] == tokens
    prompt = shared.call("/apply-template", hello).json["prompt"]
    assert shared.call("/detokenize", shared.call("/tokenize", {"content": prompt}).json).json["content"] == prompt
    assert shared.call("/v1/health").status == 200


def test_offers_to_upgrade_are_declined_and_the_request_is_answered(shared):
    websocket = {"connection": "Upgrade", "upgrade": "websocket", "sec-websocket-version": "13"}
    assert shared.call(RESPONSES, None, websocket).status == 426
    body = json.dumps(asking("chat", limit=1)[1]).encode()
    head = f"POST {CHAT} HTTP/1.1\r\nhost: localhost\r\nconnection: Upgrade, HTTP2-Settings\r\nupgrade: h2c\r\n"
    whole = f"{head}content-length: {len(body)}\r\n\r\n".encode() + body
    with closing(socket.create_connection(("127.0.0.1", int(shared.url.rpartition(":")[2])))) as connection:
        for cut in (0, 40, len(whole) - len(body)):
            connection.sendall(whole[:cut])
            shared.call("/health")
            connection.sendall(whole[cut:])
            seen = b""
            while b'"timings"' not in seen:
                seen += connection.recv(65536) or pytest.fail(seen.decode())
            assert seen.startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize(
    ("encoding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress), ("zstd", zstandard.compress)]
)
def test_a_compressed_body_is_taken_and_the_limit_applies_after_decoding(shared, encoding, compress):
    raw, header = json.dumps(asking("chat", prose(50), limit=1)[1]).encode(), {"content-encoding": encoding}
    assert shared.record(shared.call(CHAT, compress(raw), header))["body_bytes"] == len(raw)
    assert [shared.call(CHAT, body, header).status for body in (compress(b" " * (33 << 20)), raw)] == [413, 400]


def test_a_client_in_a_container_is_told_the_set_up(shared):
    refused = shared.call(*asking("chat"), {"host": "host.docker.internal:8080"})
    assert (refused.status, "api_keys" in refused.json["error"]["message"]) == (403, True)


@pytest.mark.parametrize(
    ("base", "keys", "path"),
    [
        ("", {}, "/v1"),
        ("/proxy/", {}, "/proxy/v1"),
        ("/api/paas/v4", {}, "/api/paas/v4"),
        ("/v1beta/openai/", {}, "/v1beta/openai"),
        ("/inference", {"upstream_is_base": True}, "/inference"),
    ],
)
def test_an_upstream_may_have_any_base_path_and_its_own_name_for_the_model(serve, base, keys, path):
    with Receiver() as hosted_api:
        hosted_api.answer = json.dumps(
            {"model": "org/big-2", "choices": [{"message": {}, "finish_reason": "stop"}]}
        ).encode()
        daemon = serve({"m": {"upstream": hosted_api.url + base, "upstream_model": "org/big"} | keys})
        daemon.chat()
    assert (hosted_api.seen[0]["path"], hosted_api.taken[0]["model"]) == (f"{path}/chat/completions", "org/big")
    assert daemon.api("alarms") == [] == [each for each in daemon.api("check", b"") if each["rule"]]

"""Repairs, errors and access."""

import socket
import stat
from contextlib import closing

import anthropic
import openai
import pytest

from tests.conftest import hosted, journal
from tests.support import models
from tests.support.daemon import Daemon, run_served
from tests.support.shapes import CLIENTS, Run, prose

HELLO = [{"role": "user", "content": "Hello"}]
BODIES = {
    "/v1/chat/completions": {"messages": HELLO},
    "/v1/messages": {"messages": HELLO, "max_tokens": 9},
    "/v1/responses": {"input": HELLO},
}


@pytest.mark.parametrize("client", CLIENTS)
def test_each_agents_shape_runs_on_a_strict_template_and_its_turns_stay_cached(shared, client):
    run = Run(client, files={"./AGENTS.md": "Be brief."})
    first = shared.record(shared.call(*run.request()))
    turn = shared.record(shared.call(*run.turn(prose(50)).request()))
    assert (first["outcome"], first["client"], first["kind"], turn["kind"]) == ("ok", client, "first", "turn")
    assert turn["cached_tokens"] >= first["prompt_tokens"] - 8
    for record in (first, turn):
        assert sum(part["tokens"] for part in record["parts"]) == record["prompt_tokens"]
        assert 0 < record["parts"][-1]["tokens"] < 100
    repairs = {
        "claude-code": [
            "removed the billing block, which changes with the task",
            "messages[1]: system message sent as a user message",
        ],
        "codex": ["flattened the tools of namespace extra", "input[1]: developer message sent as a user message"],
    }
    assert first["repairs"] == repairs.get(client, [])
    assert ("the web_search tool, which is no function" in first["not_shown"]) == (client == "codex")


def test_a_reminder_each_turn_and_a_changed_billing_block_leave_earlier_tokens_cached(shared):
    path, body, headers = Run("claude-code", task="Mind the reminders.").request()
    earlier = shared.record(shared.call(path, body, headers))
    for turn in range(3):
        body["system"][0]["text"] = f"x-anthropic-billing-header: cc_version=1.{turn};"
        body["messages"] += [
            {"role": "assistant", "content": "Done."},
            *HELLO,
            {"role": "system", "content": f"Reminder {turn}"},
        ]
        record = shared.record(shared.call(path, body, headers))
        assert record["cached_tokens"] >= earlier["prompt_tokens"] - 8
        earlier = record
    assert record["repairs"][-1] == "messages[1, 4, 7, 10]: system message sent as a user message"


@pytest.mark.parametrize("stream", [False, True])
def test_an_oversized_prompt_is_an_error_in_the_words_of_each_api(shared, stream):
    messages = [{"role": "user", "content": prose(9000)}]
    chat, anthropic_, responses = (
        shared.call(path, {key: messages for key in body if key != "max_tokens"} | {"stream": stream})
        for path, body in BODIES.items()
    )
    tokens = shared.record(chat)["prompt_tokens"]
    assert (chat.status, anthropic_.status, responses.status, tokens > 9000) == (400, 400, 400, True)
    assert chat.json["error"]["code"] == responses.json["error"]["code"] == "context_length_exceeded"
    error = {"type": "invalid_request_error", "message": f"prompt is too long: {tokens} tokens > 8192 maximum"}
    assert anthropic_.json == {"type": "error", "error": error}
    codex = shared.call(*Run("codex", task=prose(9000)).request(stream=True))
    assert codex.events[-1]["response"]["error"]["code"] == "context_length_exceeded"
    assert shared.record(codex)["outcome"] == "rejected"


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/chat/completions", {"messages": HELLO, "functions": [{"name": "old"}]}),
        ("/v1/chat/completions", {"messages": HELLO, "temperature": "hot"}),
        ("/v1/chat/completions", {"messages": HELLO, "tools": [{"type": "function"}]}),
        ("/v1/responses", {"input": [{"type": "item_reference", "id": "msg_1"}, *HELLO]}),
        ("/v1/responses", {"input": [{"type": "compaction", "encrypted_content": "another server's"}, *HELLO]}),
        ("/v1/messages", {"messages": HELLO, "extra_params": {"messages": HELLO}}),
        ("/v1/responses", {"input": [{"type": "reasoning"}]}),
        ("/v1/responses", {"input": "x", "previous_response_id": "resp_1"}),
        ("/v1/completions", {"prompt": ["two", "prompts"]}),
    ],
)
def test_a_request_that_can_never_succeed_is_a_400(shared, path, body):
    answer = shared.call(path, body)
    assert (answer.status, answer.json["error"]["type"]) == (400, "invalid_request_error")


def stream_with_each_client(url):
    """Yields a function for each API that streams a reply to its end, and returns its text."""
    with openai.OpenAI(base_url=f"{url}/v1", api_key="k", max_retries=0) as client:
        yield lambda: "".join(
            c.choices[0].delta.content or ""
            for c in client.chat.completions.create(model="m", messages=HELLO, stream=True)
        )

        def responses():
            with client.responses.stream(model="m", input=HELLO) as events:
                for event in events:
                    if event.type == "response.failed":
                        raise openai.OpenAIError(event.response.error.message)
                return events.get_final_response().output_text

        yield responses
    with anthropic.Anthropic(base_url=url, api_key="k", max_retries=0) as other:

        def messages():
            with other.messages.stream(model="m", messages=HELLO, max_tokens=9) as events:
                return events.get_final_text()

        yield messages


@pytest.mark.parametrize("fault", [{"cut": True}, {"error": {"code": 500, "message": "engine trouble"}}])
def test_an_error_in_the_middle_of_a_stream_reaches_each_client_as_an_error(scripted, fault):
    daemon = scripted({"steps": [fault]})
    for stream in stream_with_each_client(daemon.url):
        with pytest.raises((openai.OpenAIError, anthropic.APIError), match="engine"):
            stream()
    assert [request["outcome"] for request in daemon.requests()] == ["failed"] * 3


def test_a_long_wait_keeps_its_error_status_until_the_hold_ends_and_is_kept_alive_after(scripted):
    steps = [{"when": "early", "status": 400}, {"when": "late", "delay": 1.2, "status": 400}, {"delay": 1.2}]
    daemon = scripted({"steps": steps}, hold_seconds=0.5)
    daemon.chat("early")
    assert daemon.chat("early", stream=True).status == 400
    assert daemon.chat("late").status == 400
    late = daemon.call("/v1/responses", {"input": "late", "stream": True})
    assert [event["type"] for event in late.events] == ["response.created", "response.in_progress", "response.failed"]
    assert [stream() for stream in stream_with_each_client(daemon.url)] == ["Done."] * 3


def test_a_client_cannot_choose_a_slot_or_an_adapter_and_the_engine_sees_no_secret(scripted):
    daemon = scripted(env={"LLAMA_ARG_CTX_SIZE": "1", "HF_TOKEN": "secret"})
    daemon.call(
        "/v1/messages", {"messages": HELLO, "id_slot": 3, "extra_params": {"id_slot": 4, "lora": [1], "seed": 5}}
    )
    assert journal(daemon, "request")[0]["body"] == {"messages": HELLO, "extra_params": {"seed": 5, "id_slot": 0}}
    assert not {"LLAMA_ARG_CTX_SIZE", "HF_TOKEN", "XDG_CONFIG_HOME"} & journal(daemon, "start")[0]["environment"].keys()


def test_a_projector_is_passed_and_hashed_and_media_must_be_inline(scripted):
    daemon = scripted(None, {"m": hosted(projector=models.model("attention"))})
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for url in (
            f"http://127.0.0.1:{listener.getsockname()[1]}/a.png",
            "file://a.png",
            "data:image/png;base64,AAAA",
        ):
            parts = {
                "/v1/chat/completions": {"type": "image_url", "image_url": {"url": url}},
                "/v1/messages": {
                    "type": "tool_result",
                    "content": [{"type": "image", "source": {"type": "url", "url": url}}],
                },
                "/v1/responses": {"type": "input_image", "image_url": url},
            }
            for path, part in parts.items():
                answer = daemon.call(path, {next(iter(BODIES[path])): [{"role": "user", "content": [part]}]})
                assert answer.status == (200 if url.startswith("data:") else 400)
    assert "--mmproj" in journal(daemon, "start")[0]["arguments"]
    assert daemon.record(answer)["condition"]["weights"][1]["role"] == "projector"


@pytest.mark.parametrize(
    "path", ["/slots", "/slots/0?action=erase", "/lora-adapters", "/v1/stream", "/t/a=b/../slots", "/completion"]
)
def test_only_listed_routes_reach_the_engine(shared, path):
    assert [shared.call(path, body).status for body in (None, {})] == [404, 404]


def test_nothing_that_an_agent_can_call_shows_text_or_paths(shared):
    shared.chat("PRIVATE-TEXT", tags="task=PRIVATE-TASK,run=PRIVATE-RUN")
    for path in ("/metrics", "/health", "/props", "/v1/models"):
        answer = shared.call(path)
        assert (answer.status, b"PRIVATE" in answer.raw, b".gguf" in answer.raw) == (200, False, False)
    for path in (
        "/",
        "/runs",
        "/show/1",
        "/diff/1/2",
        "/alarms",
        "/api/requests",
        "/api/show/1",
    ):
        assert shared.call(path, headers={"authorization": "Bearer dummy"}).status == 401
    assert shared.call("/models", headers={"accept": "text/html"}).status == 401
    assert shared.call("/api/check", b"").status == 401
    shown = {file: stat.S_IMODE(file.stat().st_mode) & 0o077 for file in (shared.state, *shared.state.rglob("*"))}
    assert [file for file, bits in shown.items() if bits] == []


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "rebound.example"},
        {"origin": "https://a.example"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
    ],
)
def test_a_web_page_cannot_call_the_daemon(shared, headers):
    assert shared.call("/v1/chat/completions", {"messages": HELLO, "max_tokens": 1}, headers).status == 403
    assert shared.call("/props", None, headers).status == 403


def test_an_address_beyond_loopback_needs_keys_and_keys_are_checked(scripted, tmp_path):
    exposed = Daemon(tmp_path / "exposed", {"m": hosted()}, listen="0.0.0.0:0")
    assert b"needs API keys" in run_served("serve", "-c", exposed.config, expect=2).stderr
    daemon = scripted(api_keys=["one"], env={"SERVED_API_KEYS": "two"})
    offers = [{}, {"authorization": "Bearer on"}, {"authorization": "Bearer one"}, {"x-api-key": "two"}]
    assert [daemon.call("/t/a=b/v1/messages", {"messages": HELLO}, offer).status for offer in offers] == [
        401,
        401,
        200,
        200,
    ]
    assert [daemon.call(path).status for path in ("/health", "/metrics")] == [200, 401]
    assert daemon.call("/api/runs", None, offers[2]).status == 401


def test_headers_without_end_are_cut_off(shared):
    with closing(socket.create_connection(("127.0.0.1", int(shared.url.rpartition(":")[2])))) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nx: ")
        with pytest.raises(ConnectionError):
            connection.sendall(b"a" * (64 << 20))

"""The audit in front of another server."""

import json
import socket
from contextlib import closing

import pytest

from served.records import Counts
from served.wire import APIS
from tests.support import models
from tests.support.daemon import Daemon, run_served
from tests.support.receiver import Receiver
from tests.support.shapes import Run


def test_in_front_of_a_real_engine_counts_pass_and_what_is_not_known_is_null(serve, shared):
    daemon = serve(
        {"m": {"upstream": f"{shared.url}/v1", "tokenizer": models.model()}, "plain": {"upstream": shared.url}}
    )
    record = daemon.record(daemon.call(*Run(task="Through.").request(stream=True)))
    behind = shared.api(f"show/{shared.requests()[-1]['id']}")
    same = ("prompt_tokens", "cached_tokens", "output_tokens", "draft_tokens", "parts")
    assert [record[key] for key in same] == [behind[key] for key in same]
    assert [record[key] for key in ("weights_sha256", "engine_build", "sampler")] == [None] * 3
    estimated = daemon.record(daemon.call(*Run(model="plain").request()))
    assert all(part["estimated"] for part in estimated["parts"])
    assert "~ marks an estimate" in daemon.cli("show", estimated["id"])


def test_a_hosted_api_gets_the_body_unrepaired_with_the_key_and_its_cache_writes_are_recorded(serve, tmp_path):
    (tmp_path / "HOSTED_KEY").write_text("sk-hosted\n")
    with Receiver() as hosted_api:
        tables = {"m": {"upstream": hosted_api.url, "upstream_key": "HOSTED_KEY"}}
        daemon = serve(tables, env={"CREDENTIALS_DIRECTORY": str(tmp_path)})
        _, events = APIS["messages"].canned(
            "m-2031", Counts(prompt_tokens=30, cached_tokens=20, output_tokens=2), "Done.", None
        )
        events[0]["message"]["usage"]["cache_creation_input_tokens"] = 100
        hosted_api.answer = APIS["messages"].encode_stream(events)
        path, body, headers = Run("claude-code", tags="task=private").request(stream=True)
        raw = json.dumps(body, indent=3).encode()
        answer = daemon.call(path, raw, headers | {"x-api-key": "for-served", "anthropic-version": "1"})
        (sent,) = hosted_api.seen
        assert (sent["path"], sent["body"], answer.raw) == ("/v1/messages?beta=true", raw, hosted_api.answer)
        assert (sent["headers"]["x-api-key"], sent["headers"]["anthropic-version"]) == ("sk-hosted", "1")
        record = daemon.record(answer)
        keys = ("prompt_tokens", "cached_tokens", "cache_write_tokens", "draft_tokens", "repairs", "model_answered")
        assert [record[key] for key in keys] == [130, 20, 100, None, [], "m-2031"]

        hosted_api.status, hosted_api.answer = 429, b'{"error": {"message": "Slow down."}}'
        answer = daemon.call(path, raw, headers)
        assert (answer.status, answer.raw, answer.headers["retry-after"]) == (429, hosted_api.answer, "7")
        assert [daemon.record(answer)[key] for key in ("outcome", "error")] == ["rejected", "Slow down."]
    assert daemon.record(daemon.call(path, raw, headers))["status"] == 502
    assert "sk-hosted" not in daemon.log + daemon.cli("export")


@pytest.mark.parametrize("written", ["NOT_SET", "sk-pasted-in"])
def test_a_key_that_is_not_set_stops_the_start_and_is_not_printed(tmp_path, written):
    daemon = Daemon(tmp_path, {"m": {"upstream": "http://127.0.0.1:1", "upstream_key": written}})
    said = run_served("serve", "-c", daemon.config, expect=2).stderr.decode()
    assert ("upstream_key names no credential" in said, written in said) == (True, False)


def test_the_errors_aborts_and_counts_of_sglang_and_vllm_are_understood(serve):
    with Receiver() as server:
        daemon = serve({"m": {"upstream": server.url}})
        flat = {"object": "error", "message": "Too long.", "type": "BadRequestError", "param": None, "code": 400}
        server.status, server.answer = 400, json.dumps(flat).encode()
        answer = daemon.chat()
        assert answer.json == flat
        assert daemon.record(answer)["error"] == "Too long."

        whole, events = APIS["chat"].canned("m", Counts(prompt_tokens=30, output_tokens=2), "Half", None)
        whole["usage"]["prompt_tokens_details"] = {"cached_tokens": 8, "created_cache_tokens": 16}
        server.status, server.answer = 200, json.dumps(whole).encode()
        record = daemon.record(daemon.chat())
        assert [record[key] for key in ("prompt_tokens", "cached_tokens", "cache_write_tokens")] == [30, 8, 16]

        whole["choices"][0]["finish_reason"] = events[-1]["choices"][0]["finish_reason"] = "abort"
        for stream, server.answer in ((False, json.dumps(whole).encode()), (True, APIS["chat"].encode_stream(events))):
            answer = daemon.chat(stream=stream)
            assert "aborted" in (answer.events[-1] if stream else answer.json)["error"]["message"]
            record = daemon.record(answer)
            assert [record[key] for key in ("outcome", "stop_reason", "output_tokens")] == ["failed", None, 2]


def test_an_upstream_that_stays_connected_after_its_last_event_does_not_hold_the_reply(serve):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        daemon = serve({"m": {"upstream": f"http://127.0.0.1:{listener.getsockname()[1]}"}})
        with (
            closing(daemon.send(*Run().request(stream=True, stream_options={"include_usage": True}))) as client,
            closing(listener.accept()[0]) as upstream,
        ):
            events = APIS["chat"].encode_stream(APIS["chat"].canned("m", Counts(prompt_tokens=3), "Done.", None)[1])
            upstream.sendall(b"HTTP/1.1 200 OK\r\n\r\n" + events)
            assert client.getresponse().read() == events

"""What the model said, why it stopped, and what a model's config imposes on it."""

import asyncio
import itertools
import json
import tracemalloc
from contextlib import closing
from types import SimpleNamespace

import pynvml
import pytest
from hypothesis import given
from hypothesis import strategies as st

from served.engine.energy import EnergyMeter
from served.wire import APIS
from served.wire.stream import ReplyStream
from tests.conftest import hosted, journal
from tests.support import models
from tests.support.daemon import Daemon, run_served, until
from tests.support.receiver import Receiver
from tests.support.shapes import CLIENTS, Run, prose

NAMES = ("chat", "messages", "responses")
THINK = {"chat_template_kwargs": {"reply_starts": "<think>\n"}}
CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo"]}},
    "required": ["city"],
    "additionalProperties": False,
}


def asking(name, text="Go.", *, limit=None, engine=None, tool=False, **body):
    """The same request in any API. `engine` holds llama-server's own options."""
    api, messages = APIS[name], [{"role": "user", "content": text}]
    body |= {"model": "m", api.prompt_keys[0]: messages} | ({api.limit_key: limit} if limit else {})
    function = {"name": "weather", "parameters": CITY}
    tools = {
        "chat": {"tools": [{"type": "function", "function": function}], "tool_choice": "required"},
        "messages": {"tools": [{"name": "weather", "input_schema": CITY}], "tool_choice": {"type": "any"}},
        "responses": {"tools": [{"type": "function"} | function], "tool_choice": "required"},
    }
    return api.path, api.with_engine_options(body | (tools[name] if tool else {}), {"temperature": 0} | (engine or {}))


def deltas(name, pieces):
    """A stream in which each piece is an event. A piece is (reasoning, text or the name of a call; its text)."""
    if name == "chat":
        events, calls = [], []
        for kind, text in pieces:
            delta = {{"reasoning": "reasoning_content", "text": "content"}.get(kind): text}
            if kind not in ("reasoning", "text"):
                head = {} if kind in calls else {"id": f"id-{kind}", "function": {"name": kind}}
                calls += [kind] * (kind not in calls)
                function = head.get("function", {}) | {"arguments": text}
                delta = {"tool_calls": [head | {"index": calls.index(kind), "function": function}]}
            events.append({"id": "reply-1", "choices": [{"delta": delta}]})
        return [*events, {"id": "reply-1", "choices": [{"delta": {}, "finish_reason": "stop"}]}]
    events, opened = [], []
    for kind, text in pieces:
        is_new, is_call = kind not in opened, kind not in ("reasoning", "text")
        opened += [kind] * is_new
        if name == "messages":
            block = {"type": "tool_use", "id": f"id-{kind}", "name": kind, "input": {}} if is_call else {"type": kind}
            events += [{"type": "content_block_start", "index": opened.index(kind), "content_block": block}] * is_new
            key = {"reasoning": "thinking", "text": "text"}.get(kind, "partial_json")
            events.append({"type": "content_block_delta", "index": opened.index(kind), "delta": {key: text}})
        else:
            item = {"id": kind, "type": "function_call", "call_id": f"id-{kind}", "name": kind, "arguments": ""}
            events += [{"type": "response.output_item.added", "item": item}] * (is_new and is_call)
            what = {"reasoning": "reasoning_text", "text": "output_text"}.get(kind, "function_call_arguments")
            events.append({"type": f"response.{what}.delta", "item_id": kind, "delta": text})
    if name == "messages":
        start = {"type": "message_start", "message": {"id": "reply-1"}}
        return [
            start,
            *events,
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
            {"type": "message_stop"},
        ]
    response = {"response": {"id": "reply-1", "output": []}}
    return [{"type": "response.created"} | response, *events, {"type": "response.completed"} | response]


pieces = st.lists(
    st.tuples(st.sampled_from(["reasoning", "text", "f", "g"]), st.text(min_size=1) | st.just("\n\ndata: caf\u00e9")),
    min_size=1,
    max_size=8,
)


@given(st.data(), st.sampled_from(NAMES), pieces, st.sampled_from([b"\n", b"\r\n"]))
def test_any_split_of_a_stream_gives_the_reply_that_the_client_got(data, name, pieces, newline):
    sent, stream = (
        (b": hello\n\n" + APIS[name].encode_stream(deltas(name, pieces))).replace(b"\n", newline),
        ReplyStream(APIS[name], "m"),
    )
    cuts = sorted(data.draw(st.sets(st.integers(0, len(sent))) | st.just(range(len(sent)))))
    got = b"".join(stream.feed(sent[a:b]) for a, b in itertools.pairwise([0, *cuts, len(sent)]))
    assert got + stream.finish() + stream.tail() == sent
    whole = {kind: "".join(text for its, text in pieces if its == kind) for kind, _ in pieces}
    said = stream.reply.said()
    assert (said.reasoning, said.text, stream.reply.id) == (
        whole.pop("reasoning", ""),
        whole.pop("text", ""),
        "reply-1",
    )
    assert [(call.id, call.name, call.arguments) for call in said.tool_calls] == [
        (f"id-{k}", k, v) for k, v in whole.items()
    ]


def test_a_reply_of_100000_tokens_takes_little_more_memory_than_its_text():
    stream, (event, _) = ReplyStream(APIS["chat"], "m"), deltas("chat", [("text", " word")])
    chunk = APIS["chat"].encode(event) * 100
    tracemalloc.start()
    try:
        for _ in range(1000):
            stream.feed(chunk)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (len(stream.reply.said().text), peak < 1_000_000) == (500_000, True)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("small"), {"m": hosted(context=512)}) as daemon:
        yield daemon


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_each_stop_reason_on_the_real_engine(small, name, stream):
    cases = {
        "end": {"engine": {"logit_bias": [[2, 100]]}, "limit": 50},
        "tool_call": {
            "engine": {"logit_bias": [[2, 50], ["@@", 40]], "parallel_tool_calls": False},
            "tool": True,
            "limit": 200,
        },
        "output_limit": {"engine": {"ignore_eos": True}, "limit": 9},
        "context": {"engine": {"ignore_eos": True}, "limit": 999, "text": prose(460)},
    }
    answers = {reason: small.call(*asking(name, stream=stream, **keys)) for reason, keys in cases.items()}
    assert [small.record(answer)["stop_reason"] for answer in answers.values()] == list(cases)
    (call,) = small.api(f"reply/{answers['tool_call'].headers['x-served-request']}")["tool_calls"]
    assert (call["name"], json.loads(call["arguments"])) == ("weather", {"city": "Oslo"})
    assert call["id"].encode() in answers["tool_call"].raw
    assert small.metric("served_replies_cut_off_total", reason="context") >= 1


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_a_reply_is_found_by_its_id_and_is_the_same_in_every_api(small, name, stream):
    budget = {"reasoning_budget_tokens": 12}
    expected = small.call(*asking("chat", limit=30, engine=budget | {"cache_prompt": False}, **THINK)).json["choices"][
        0
    ]["message"]
    answer = small.call(*asking(name, limit=30, engine=budget | {"cache_prompt": False}, stream=stream, **THINK))
    told = answer.events[0] if stream else answer.json
    reply_id = (told.get("message") or told.get("response") or told)["id"]
    said, record = small.api(f"reply/{reply_id}"), small.api(f"show/{reply_id}")
    assert (said["reasoning"], said["text"]) == (expected["reasoning_content"], expected["content"] or "")
    assert (record["id"], record["reply_id"]) == (int(answer.headers["x-served-request"]), reply_id)
    assert record["reasoning_tokens"] == (pytest.approx(12, abs=4) if said["text"] else 30)
    assert small.api(f"manifest/{reply_id}")["run"] == record["run"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_an_abandoned_reply_has_its_text_and_the_counts_of_what_the_engine_did(serve, name, stream):
    daemon = serve({"m": hosted(context=65536)}, alarm={"max_run_tokens": 150, "off": ["sampler_override"]})
    path, body = asking(name, prose(100), limit=60000, engine={"ignore_eos": True}, stream=stream)
    daemon.chat(tags="profile=warming")
    with closing(daemon.send(path, body)):
        until(lambda: daemon.decoded() > 100)
    until(lambda: daemon.requests()[-1]["outcome"])
    record = daemon.requests()[-1]
    assert (record["outcome"], record["stop_reason"], record["output_tokens"] > 100) == ("cancelled", None, True)
    assert [alarm["rule"] for alarm in daemon.api(f"check?select=run={record['run']}", b"")] == ["budget"]
    again = daemon.call(*asking(name, prose(100), limit=60, engine={"ignore_eos": True}))
    assert daemon.record(again)["prompt_tokens"] == record["prompt_tokens"]
    assert (
        daemon.api(f"reply/{record['id']}")["text"][:100]
        == daemon.api(f"reply/{daemon.record(again)['id']}")["text"][:100]
    )


def test_a_reply_that_a_crash_cut_is_kept_as_far_as_it_got(scripted):
    daemon = scripted({"steps": [{"say": "Half a thou", "cut": True}]})
    record = daemon.record(daemon.chat(stream=True))
    assert (record["outcome"], daemon.json("show", record["id"], "--reply")["text"]) == ("failed", "Half a thou")


def test_replies_are_exported_and_pruned_and_their_counts_stay(serve):
    daemon = serve()
    answer = daemon.chat(max_tokens=9, **THINK)
    thought = answer.json["choices"][0]["message"]["reasoning_content"]
    assert json.loads(daemon.cli("export", "--bodies"))["reply"]["reasoning"] == thought
    for command in (("prune", "--before", "0s"), ("rebuild",), ("verify",)):
        daemon.cli(*command)
    assert b"it was pruned" in run_served("show", answer.json["id"], "--reply", "-c", daemon.config, expect=2).stderr
    assert (daemon.record(answer)["reasoning_tokens"], daemon.metric("served_reasoning_tokens_total")) == (9, 9)


def test_an_upstream_is_asked_for_usage_and_its_client_does_not_see_that(serve, small):
    daemon = serve({"m": {"upstream": small.url, "context": 512}})
    request = asking("chat", prose(460), engine={"ignore_eos": True, "cache_prompt": False}, stream=True)
    direct, relayed = small.call(*request), daemon.call(*request)
    assert [(event.keys(), event["choices"]) for event in relayed.events] == [
        (e.keys(), e["choices"]) for e in direct.events
    ]
    assert daemon.record(relayed)["stop_reason"] == "context"
    with Receiver() as hosted_api:
        chunks = [event | {"usage": None} for event in deltas("chat", [("text", "Hi.")])]
        usage = {"prompt_tokens": 7, "completion_tokens": 5, "completion_tokens_details": {"reasoning_tokens": 3}}
        hosted_api.answer = APIS["chat"].encode_stream([*chunks, {"choices": [], "usage": usage}])
        daemon = serve({"m": {"upstream": hosted_api.url}})
        answer = daemon.chat(stream=True)
        assert json.loads(hosted_api.seen[0]["body"])["stream_options"] == {"include_usage": True}
        assert answer.events == deltas("chat", [("text", "Hi.")])
        assert [daemon.record(answer)[key] for key in ("prompt_tokens", "output_tokens", "reasoning_tokens")] == [
            7,
            5,
            3,
        ]
        assert daemon.api("reply/reply-1")["text"] == "Hi."
        assert daemon.chat(stream=True, stream_options={"include_usage": True}).raw == hosted_api.answer


def test_a_cap_holds_in_every_api_however_the_limit_is_asked_for(serve):
    daemon = serve({"m": hosted(max_output_tokens=7)})
    for name, (limit, engine, tokens) in itertools.product(
        NAMES, [(None, {}, 7), (99, {}, 7), (3, {}, 3), (3, {"n_predict": -1}, 7), (3, {"n_predict": 50}, 7)]
    ):
        record = daemon.record(daemon.call(*asking(name, limit=limit, engine=engine | {"ignore_eos": True})))
        assert (record["output_tokens"], record["stop_reason"]) == (tokens, "output_limit")
        assert record["repairs"] == ["capped the reply at 7 tokens"] * (tokens == 7)


def test_a_pinned_model_gives_every_agent_its_own_sampler_and_thinking(scripted):
    daemon = scripted(None, {"m": hosted(pin=True)})
    wishes = {
        "opencode": {"temperature": 0, "chat_template_kwargs": {"enable_thinking": False, "persona": "x"}},
        "claude-code": {
            "thinking": {"type": "enabled"},
            "output_config": {"effort": "high"},
            "extra_params": {"seed": 1},
        },
        "codex": {"reasoning": {"effort": "low"}, "top_p": 0.1},
    }
    for client, wish in wishes.items():
        record = daemon.record(daemon.call(*Run(client, tags=f"run={client}").request(**wish)))
        sent = journal(daemon, "request")[-1]["body"]
        assert APIS[record["api"]].sampler_overrides(sent) == {}
        assert APIS[record["api"]].settings(sent) == (
            {"chat_template_kwargs": {"persona": "x"}} if client == "opencode" else {}
        )
        assert (record["sampler"], record["repairs"][-1].endswith("the model is pinned")) == (
            {"temperature": 0.8},
            True,
        )
    daemon.call(*Run("codex", tags="run=plain").request())
    assert (daemon.json("check", "--since", "1h"), daemon.json("compare", "codex", "plain")["differences"]) == ([], [])


def test_a_seed_for_each_request_is_recorded_as_in_effect(small):
    assert [small.record(small.chat(seed=n, top_p=7))["sampler"]["seed"] for n in (5, 6)] == [5, 6]


def test_show_prompt_is_what_the_engine_rendered_and_needs_no_daemon(serve, tmp_path):
    (logged := tmp_path / "prompts").mkdir()
    arguments = ["--log-prompts-dir", str(logged), "--chat-template-kwargs", '{"reply_starts": "Well,"}']
    daemon, seen = serve({"m": hosted(models.model(), engine_args=arguments, warm_start=False)}), {}
    for client in CLIENTS:
        number = daemon.call(*Run(client).turn("caf\u00e9").request()).headers["x-served-request"]
        seen[number] = max(logged.iterdir()).read_text()
    daemon.stop()
    for number, prompt in seen.items():
        done = run_served("show", number, "--prompt", "-c", daemon.config)
        assert (done.stdout.decode(), done.stderr, prompt.endswith("Well,")) == (prompt, b"", True)


def test_energy_is_shared_by_the_requests_that_ran_together(monkeypatch):
    readings = iter([1000, 11000, 31000, 36000, 99000, None])

    def counter(handle):
        if (reading := next(readings)) is None:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return reading

    async def three_requests():
        meter, gpus = EnergyMeter(), [SimpleNamespace(uuid="GPU-0", handle=0)]
        for request in "ab":
            meter.start(request, gpus)
        shares = [await meter.stop(request, gpus) for request in "ab"]
        meter.start("c", gpus)
        return [*shares, await meter.stop("c", gpus), await meter.stop("d", [])]

    monkeypatch.setattr(pynvml, "nvmlDeviceGetTotalEnergyConsumption", counter)
    assert asyncio.run(three_requests()) == [20, 15, None, None]

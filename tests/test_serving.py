"""The real engine behind the gateway, called by the official clients."""

import hashlib
import json
import sqlite3
import uuid
from contextlib import closing

import anthropic
import openai
import pytest

from tests.conftest import hosted
from tests.support import models
from tests.support.shapes import prose

WEATHER = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo"]}},
    "required": ["city"],
    "additionalProperties": False,
}
THINK = {"chat_template_kwargs": {"reply_starts": "<think>\n"}}


@pytest.fixture
def tagged(shared):
    """A base URL whose requests can be found again, and the function that finds them."""
    tag = uuid.uuid4().hex
    return f"{shared.url}/t/test={tag}", lambda: shared.api(f"requests?select=test={tag}")


def told_by_chat(url, text, stream):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="none") as client:
        options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
        reply = client.chat.completions.create(
            model="m", messages=[{"role": "user", "content": text}], max_tokens=12, **options
        )
        usage = list(reply)[-1].usage if stream else reply.usage
    return usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens, usage.completion_tokens


def told_by_completions(url, text, stream):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="none") as client:
        reply = client.completions.create(model="m", prompt=text, max_tokens=12, stream=stream)
        usage = list(reply)[-1].usage if stream else reply.usage
    return usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens, usage.completion_tokens


def told_by_responses(url, text, stream):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="none") as client:
        if stream:
            with client.responses.stream(model="m", input=text, max_output_tokens=12) as events:
                usage = list(events)[-1].response.usage
        else:
            usage = client.responses.create(model="m", input=text, max_output_tokens=12).usage
    return usage.input_tokens, usage.input_tokens_details.cached_tokens, usage.output_tokens


def told_by_messages(url, text, stream):
    with anthropic.Anthropic(base_url=url, api_key="none") as client:
        asked = {"model": "m", "max_tokens": 12, "messages": [{"role": "user", "content": text}]}
        if stream:
            with client.messages.stream(**asked) as events:
                usage = events.get_final_message().usage
        else:
            usage = client.messages.create(**asked).usage
    return usage.input_tokens + usage.cache_read_input_tokens, usage.cache_read_input_tokens, usage.output_tokens


@pytest.mark.filterwarnings("ignore:deprecated")  # what the openai client says of Completions
@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("ask", [told_by_chat, told_by_completions, told_by_responses, told_by_messages])
def test_the_ledger_holds_what_the_client_was_told_cold_and_cached(tagged, ask, stream):
    url, recorded = tagged
    text = url[-32:] + prose(200)
    cold, cached = ask(url, text, stream), ask(url, text, stream)
    assert cold[0] == cached[0] > 200
    assert cold[1] == 0
    assert cached[1] >= cached[0] - 4
    records = recorded()
    assert [(r["prompt_tokens"], r["cached_tokens"], r["output_tokens"]) for r in records] == [cold, cached]
    for record in records:
        assert record["outcome"] == "ok"
        assert 0 <= record["draft_accepted"] <= record["draft_tokens"] > 0
        assert 0 <= record["queue_seconds"] <= record["first_token_seconds"] <= record["duration_seconds"]


def test_counts_and_drafts_mean_the_same_in_every_api_whether_or_not_usage_was_asked_for(shared):
    messages, common = [{"role": "user", "content": "Count these."}], {"model": "m", "temperature": 0}
    bodies = {
        "/v1/chat/completions": {"messages": messages, "max_tokens": 40},
        "/v1/messages": {"messages": messages, "max_tokens": 40},
        "/v1/responses": {"input": messages, "max_output_tokens": 40},
    }
    answers = [
        shared.call(f"/t/cache=cold{path}", common | body | {"stream": stream})
        for path, body in bodies.items()
        for stream in (False, True)
    ]
    timings = answers[0].json["timings"]
    assert timings["draft_n_accepted"] > 0
    assert b'"usage"' not in answers[1].raw
    for record in map(shared.record, answers):
        counts = [record[key] for key in ("prompt_tokens", "output_tokens", "draft_tokens", "draft_accepted")]
        assert counts == [timings["prompt_n"], 40, timings["draft_n"], timings["draft_n_accepted"]]


def test_greedy_text_is_the_same_with_and_without_mtp_and_draft_tokens_takes_effect(serve):
    daemon = serve(
        {"off": hosted(mtp="off"), "one": hosted(mtp="on", draft_tokens=1), "five": hosted(mtp="on", draft_tokens=5)}
    )
    answers = {name: daemon.chat("Tell a story.", model=name, temperature=0, max_tokens=64) for name in daemon.models}
    assert len({answer.json["choices"][0]["message"]["content"] for answer in answers.values()}) == 1
    off, one, five = map(daemon.record, answers.values())
    assert (off["draft_tokens"], off["condition"]["mtp"]) == (0, False)
    assert 0 < one["draft_accepted"] < one["draft_tokens"] < 64 < five["draft_tokens"]
    assert five["condition"]["mtp"] is True


def test_the_condition_names_the_weights_the_template_and_each_sampler_default_with_its_source(serve):
    daemon = serve(
        {"m": hosted(sampler={"top_p": 0.5}, context=4096, slots=2, kv_type="q8_0")}, env={"LLAMA_ARG_TOP_K": "7"}
    )
    record = daemon.record(daemon.chat())
    condition = record["condition"]
    assert record["weights_sha256"] == hashlib.sha256(daemon.models["m"]["path"].read_bytes()).hexdigest()
    assert (
        condition["template_sha256"] == hashlib.sha256(daemon.call("/props").json["chat_template"].encode()).hexdigest()
    )
    assert [condition[key] for key in ("context", "slots", "device", "kv_type")] == [4096, 2, "cpu", "q8_0"]
    keys = ("temperature", "top_p", "top_k")
    assert [record["sampler"][key] for key in keys] == [0.35, 0.5, 40]
    assert [condition["sampler_sources"][key] for key in keys] == ["gguf", "config", "engine"]
    assert daemon.metric("served_model_info", weights_sha256=record["weights_sha256"], context="4096", mtp="on") == 1


def test_what_the_client_sent_is_recorded_apart_from_what_was_in_effect(shared):
    body = {
        "messages": [{"role": "user", "content": "Hi"}],
        "max_tokens": 3,
        "top_p": 7,
        "min_p": 0.3,
        "temperature": 0.6,
    }
    record = shared.record(shared.call("/v1/messages", body))
    assert record["sampler_overrides"] == {"temperature": 0.6, "top_p": 7, "min_p": 0.3}
    assert record["output_limit"] == 3
    # The engine clamps top_p, and its Messages route drops min_p.
    assert [record["sampler"][key] for key in ("temperature", "top_p", "min_p")] == [0.6, 1.0, 0.05]


def test_the_body_is_kept_exactly_and_credentials_are_not_kept_at_all(shared):
    raw = b'{ "max_tokens":2,\r\n"messages" : [{"role":"user","content":"caf\\u00e9 \xe2\x98\x83"}]}  '
    secrets = {
        "authorization": "Bearer SECRET-1",
        "x-api-key": "SECRET-2",
        "cookie": "SECRET-3",
        "x-own-token": "SECRET-4",
    }
    answer = shared.call("/t/task=a%2Fb/v1/chat/completions", raw, secrets | {"x-served-tags": "profile=p"})
    assert shared.cli("show", answer.headers["x-served-request"], "--body").encode() == raw
    assert shared.record(answer)["tags"] == {"task": "a/b", "profile": "p"}
    with closing(sqlite3.connect(shared.state / "ledger.db")) as ledger:
        assert "SECRET" not in "".join(ledger.iterdump()) + shared.log


def test_tool_calls_come_through_each_api(shared):
    messages, steer = (
        [{"role": "user", "content": "Weather?"}],
        {"temperature": 0, "logit_bias": [[2, 50], ["@@", 40]]},
    )
    with openai.OpenAI(base_url=f"{shared.url}/v1", api_key="none") as client:
        tools = [{"type": "function", "function": {"name": "weather", "parameters": WEATHER}}]
        with client.chat.completions.stream(
            model="m",
            messages=messages,
            tools=tools,
            tool_choice="required",
            parallel_tool_calls=False,
            max_tokens=200,
            extra_body=steer,
        ) as events:
            function = events.get_final_completion().choices[0].message.tool_calls[0].function
        assert (function.name, json.loads(function.arguments)) == ("weather", {"city": "Oslo"})
        tools = [
            {
                "type": "namespace",
                "name": "sky",
                "description": "",
                "tools": [{"type": "function", "name": "weather", "parameters": WEATHER}],
            }
        ]
        with client.responses.stream(
            model="m",
            input=messages,
            tools=tools,
            tool_choice="required",
            parallel_tool_calls=False,
            max_output_tokens=200,
            extra_body=steer,
        ) as events:
            call = events.get_final_response().output[-1]
        assert (call.namespace, call.name, json.loads(call.arguments)) == ("sky", "weather", {"city": "Oslo"})
    with anthropic.Anthropic(base_url=shared.url, api_key="none") as client:
        asked = {"tools": [{"name": "weather", "input_schema": WEATHER}], "tool_choice": {"type": "any"}}
        extra = {"extra_params": steer | {"parallel_tool_calls": False}}
        with client.messages.stream(model="m", messages=messages, max_tokens=200, extra_body=extra, **asked) as events:
            block = events.get_final_message().content[-1]
        assert (block.name, block.input) == ("weather", {"city": "Oslo"})
    assert [r["tool_calls"] for r in shared.requests()[-3:]] == [["weather"], ["sky__weather"], ["weather"]]


def test_reasoning_comes_through_each_api(shared):
    body = {
        "messages": [{"role": "user", "content": "Think."}],
        "max_tokens": 8,
        "temperature": 0,
        "stream": True,
    } | THINK
    chat = shared.call("/v1/chat/completions", body).events
    thought = "".join(event["choices"][0]["delta"].get("reasoning_content", "") for event in chat)
    assert len(thought) > 8
    events = shared.call("/v1/messages", body).events
    assert "".join(event.get("delta", {}).get("thinking", "") for event in events) == thought
    events = shared.call("/v1/responses", body | {"input": body["messages"]}).events
    assert "".join(event["delta"] for event in events if event["type"] == "response.reasoning_text.delta") == thought


@pytest.mark.parametrize("ask", [told_by_messages, told_by_responses])
def test_a_reply_that_starts_in_the_middle_of_a_character_still_has_its_opening_and_its_counts(serve, shared, ask):
    lead_byte = shared.call("/tokenize", {"content": "\u0f12"}).json["tokens"][0]
    daemon = serve({"m": hosted(mtp="off", engine_args=["--logit-bias", f"{lead_byte}+100"])})
    told = [ask(daemon.url, prose(50), True) for _ in range(2)]
    assert told[0][0] == told[1][0] == told[1][1] + 4 > 50
    assert [(r["prompt_tokens"], r["cached_tokens"], r["output_tokens"]) for r in daemon.requests()] == told


def test_a_stream_is_relayed_as_it_arrives(scripted):
    daemon = scripted({"steps": [{"say": "Early", "pause": 600}]})
    with closing(
        daemon.send("/v1/chat/completions", {"messages": [{"role": "user", "content": "x"}], "stream": True})
    ) as connection:
        assert b"Early" in connection.getresponse().readline()


def test_embeddings(serve, shared):
    daemon = serve({"e": hosted(models.model("attention"), embeddings=True, context=512)})
    with openai.OpenAI(base_url=f"{daemon.url}/v1", api_key="none") as client:
        reply = client.embeddings.create(model="e", input=["one two", "three"])
    assert [len(item.embedding) for item in reply.data] == [128, 128]
    assert daemon.requests()[0]["prompt_tokens"] == reply.usage.prompt_tokens == 3
    assert daemon.call("/v1/embeddings", {"input": prose(600)}).status == 400
    refused = shared.call("/v1/embeddings", {"input": "x"})
    assert (refused.status, "embeddings = true" in refused.json["error"]["message"]) == (400, True)


def test_counting_tokens_agrees_with_the_request_and_adds_to_no_total(shared):
    body = {
        "system": "Be brief.",
        "messages": [{"role": "user", "content": "Hi"}, {"role": "system", "content": "Later."}],
    }
    record = shared.record(shared.call("/v1/messages", body | {"max_tokens": 1}))
    before = shared.metric("served_prompt_tokens_total")
    assert shared.call("/v1/messages/count_tokens", body).json["input_tokens"] == record["prompt_tokens"]
    assert shared.metric("served_prompt_tokens_total") == before


@pytest.mark.parametrize(
    ("path", "limits"),
    [
        ("/v1/chat/completions", {"max_tokens": 6, "extra_params": {"max_tokens": 1}}),
        ("/v1/messages", {"max_tokens": 6, "n_predict": 1}),
        ("/v1/responses", {"max_output_tokens": 1, "extra_params": {"max_tokens": 6}, "input": "Go."}),
    ],
)
def test_the_recorded_output_limit_is_the_one_that_the_engine_kept_to(shared, path, limits):
    record = shared.record(
        shared.call(path, {"messages": [{"role": "user", "content": "Go."}], "temperature": 0} | limits)
    )
    assert record["output_limit"] == record["output_tokens"] == 6

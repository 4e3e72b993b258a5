"""Each API's event grammar, and what the official clients make of a stream."""

import re
from typing import NamedTuple

import anthropic
import openai
from anthropic.types import RawMessageStreamEvent
from openai.types.chat import ChatCompletionChunk
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from tests.support.daemon import Answer

_TYPES = {
    "chat": TypeAdapter(ChatCompletionChunk),
    "messages": TypeAdapter(RawMessageStreamEvent),
    "responses": TypeAdapter(ResponseStreamEvent),
}
_BLOCK = "start (delta )*stop "
_ITEM = (
    r"output_item.added ("
    r"content_part.added (\w+_text.delta )+\w+_text.done content_part.done output_item.done:\w+ "
    r"|(\w+_(arguments|input).delta )*"
    r"(\w+_(arguments|input).done output_item.done:completed |output_item.done:incomplete )"
    r")"
)
_GRAMMARS = {  # of a stream that ends, and of one that fails
    "chat": ("(delta )*finish (usage )?DONE ", "(delta )*error DONE "),
    "messages": (
        f"message_start ({_BLOCK})*message_delta message_stop ",
        f"(message_start ({_BLOCK})*(start (delta )*)?)?error ",
    ),
    "responses": (
        f"created (in_progress )*({_ITEM})*(completed|incomplete) ",
        rf"created (in_progress )*({_ITEM})*(output_item.added ((?!output_item)\S+ )*)?failed ",
    ),
}


class Said(NamedTuple):
    reasoning: str
    text: str
    calls: list  # of (name, arguments)
    is_cut: bool


def _word(name, event):
    if name == "chat":
        choices = event.get("choices")
        return (
            "error"
            if "error" in event
            else "usage"
            if not choices
            else "finish"
            if choices[0]["finish_reason"]
            else "delta"
        )
    word = event["type"].removeprefix("response.").removeprefix("content_block_")
    return f"{word}:{event['item'].get('status')}" if word == "output_item.done" else word


def check_grammar(name, raw, *, fails=False):
    events = [event for event in Answer(200, {}, raw).events if event.get("type") != "ping"]
    words = [_word(name, event) for event in events] + ["DONE"] * raw.count(b"data: [DONE]\n\n")
    assert re.fullmatch(_GRAMMARS[name][fails], " ".join(words) + " "), words
    assert raw.endswith(b"[DONE]\n\n" if name == "chat" else b"}\n\n")
    opened = -1
    for number, (word, event) in enumerate(zip(words, events, strict=False)):
        opened += word in ("start", "output_item.added")
        assert event.get("index", event.get("output_index", opened)) == opened
        assert event.get("sequence_number") == (number if name == "responses" else None)
        if word != "error":
            _TYPES[name].validate_python(event)
    if name == "responses" and not fails:
        done = [event["item"] for event in events if event["type"] == "response.output_item.done"]
        assert done == events[-1]["response"]["output"]
        for item in done:
            pieces = "".join(e.get("delta", "") for e in events if e.get("item_id") == item["id"])
            assert "input" in item or pieces == (item["content"][0]["text"] if "content" in item else item["arguments"])


class Clients:
    """`ask` returns the reply as the official client assembles it. `raw` is then the bytes that it read."""

    def __init__(self, url):
        hooks = {"response": [self._keep]}
        options = {"api_key": "none", "max_retries": 0}
        self._openai = openai.OpenAI(
            base_url=f"{url}/v1", http_client=openai.DefaultHttpxClient(event_hooks=hooks), **options
        )
        self._anthropic = anthropic.Anthropic(
            base_url=url, http_client=anthropic.DefaultHttpxClient(event_hooks=hooks), **options
        )

    def _keep(self, response):
        self.raw, self.headers = response.read(), response.headers

    def close(self):
        self._openai.close()
        self._anthropic.close()

    def ask(self, name, model, tool, limit, *, stream):
        return getattr(self, f"_{name}")(model, [{"role": "user", "content": "Go."}], tool, limit, stream)

    def _chat(self, model, messages, tool, limit, stream):
        asked = {"model": model, "messages": messages, "max_tokens": limit}
        asked["tools"] = [{"type": "function", "function": tool}]
        if stream:
            with self._openai.chat.completions.stream(**asked) as events:
                (choice,) = events.until_done().current_completion_snapshot.choices
        else:
            (choice,) = self._openai.chat.completions.create(**asked).choices
        message = choice.message
        calls = [(call.function.name, call.function.arguments) for call in message.tool_calls or ()]
        return Said(
            getattr(message, "reasoning_content", ""), message.content or "", calls, choice.finish_reason == "length"
        )

    def _messages(self, model, messages, tool, limit, stream):
        asked = {"model": model, "messages": messages, "max_tokens": limit}
        asked["tools"] = [{"name": tool["name"], "input_schema": tool["parameters"]}]
        if stream:
            with self._anthropic.messages.stream(**asked) as events:
                message = events.get_final_message()
        else:
            message = self._anthropic.messages.create(**asked)
        return Said(
            "".join(block.thinking for block in message.content if block.type == "thinking"),
            "".join(block.text for block in message.content if block.type == "text"),
            [(block.name, block.input) for block in message.content if block.type == "tool_use"],
            message.stop_reason == "max_tokens",
        )

    def _responses(self, model, messages, tool, limit, stream):
        asked = {"model": model, "input": messages, "max_output_tokens": limit, "tools": [{"type": "function"} | tool]}
        if stream:
            with self._openai.responses.stream(**asked) as events:
                response = list(events)[-1].response
        else:
            response = self._openai.responses.create(**asked)
        if response.error:
            raise openai.OpenAIError(response.error.message)
        is_cut = response.status == "incomplete"
        statuses = [item.status for item in response.output]
        assert statuses == ["incomplete" if is_cut and n == 1 else "completed" for n in range(len(statuses), 0, -1)]
        return Said(
            "".join(item.content[0].text for item in response.output if item.type == "reasoning"),
            response.output_text,
            [(item.name, item.arguments) for item in response.output if item.type == "function_call"],
            is_cut,
        )

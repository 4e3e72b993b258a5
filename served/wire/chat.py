"""OpenAI's Chat Completions, Completions and embeddings."""

import json
import secrets
import time
from typing import Any

from served.errors import RequestError
from served.records import Counts, Json
from served.wire.api import Api, Counting, Repaired, message_list, read_timings, read_usage
from served.wire.body import as_object, as_objects, as_text, without_nulls
from served.wire.conversation import Block, Conversation, Message, Tool, role_of
from served.wire.history import demote_late_system, text_arguments
from served.wire.options import allow_only
from served.wire.reply import Reply


class Chat(Api):
    name = "chat"
    path = "/v1/chat/completions"
    count_path: str | None = "/v1/chat/completions/input_tokens"
    merges_extra_params = False
    part_types: tuple[str, ...] = ("text", "tool_reference")

    def conversation(self, body: Json) -> Conversation:
        tools = [Tool.of(as_object(tool.get("function"))) for tool in as_objects(body.get("tools"))]
        return Conversation([_message(message) for message in as_objects(body.get("messages"))], tools)

    def mend(self, repaired: Repaired) -> None:
        messages = message_list(repaired.body, "messages")
        if repaired.body.get("functions") or any(message.get("function_call") for message in messages):
            raise RequestError(400, "The model would not see `functions` or their calls. Send them as `tools`.")
        messages = [_mend_message(repaired, f"messages[{n}]", message) for n, message in enumerate(messages)]
        demote_late_system(repaired, messages, "messages", has_system=False)
        if tools := as_objects(repaired.body.get("tools")):
            repaired.body["tools"] = [
                tool | {"function": without_nulls(tool["function"])} if as_object(tool.get("function")) else tool
                for tool in tools
            ]
        if choice := as_object(repaired.body.get("tool_choice")):
            allowed = as_object(choice.get("allowed_tools")) or {"tools": [choice], "mode": "required"}
            names = [as_text((as_object(t.get("function")) or t).get("name")) for t in as_objects(allowed.get("tools"))]
            allow_only(self, repaired, names, allowed.get("mode"))

    def ask_for_usage(self, repaired: Repaired) -> bool:
        options = as_object(repaired.body.get("stream_options"))
        if is_needed := self.generates and repaired.body.get("stream") is True and not options.get("include_usage"):
            repaired.body["stream_options"] = options | {"include_usage": True}
        return is_needed

    def read(self, data: Json, reply: Reply) -> None:
        if error := data.get("error"):
            reply.error = as_object(error) or {"message": str(error)}
        reply.model = reply.model or as_text(data.get("model")) or None
        reply.note_id(data.get("id"))
        for choice in as_objects(data.get("choices")):
            said = as_object(choice.get("delta") or choice.get("message"))
            reply.add(reply.reasoning, said.get("reasoning_content") or said.get("reasoning"))
            reply.add(reply.text, said.get("content") or said.get("refusal") or choice.get("text"))
            for position, call in enumerate(as_objects(said.get("tool_calls"))):
                function, call_id = as_object(call.get("function")), as_text(call.get("id"))
                # Some servers give no index, and then each call has its id or continues the last.
                key = call.get("index", call_id or next(reversed(reply.calls), 0)) if "delta" in choice else position
                reply.add(reply.call(key, call_id, as_text(function.get("name"))).arguments, function.get("arguments"))
            if finish := choice.get("finish_reason"):
                reply.closing, reply.aborted = True, finish in ("abort", "error")
                reply.stop_reason = "output_limit" if finish == "length" else "tool_call" if reply.calls else "end"
        read_usage(as_object(data.get("usage")), reply.counts, "prompt_tokens", "completion_tokens")
        read_timings(data, reply.counts)

    def canned(self, model: str, counts: Counts, say: str, call: tuple[str, Json] | None) -> tuple[Json, list[Json]]:
        message: Json = {"role": "assistant", "content": say}
        if call:
            function = {"name": call[0], "arguments": json.dumps(call[1])}
            message["tool_calls"] = [
                {"index": 0, "id": secrets.token_hex(12), "type": "function", "function": function}
            ]
        head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": model}
        end = {"index": 0, "finish_reason": "tool_calls" if call else "stop"}
        prompt, output = counts.prompt_tokens or 0, counts.output_tokens or 0
        usage = {"usage": {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}}
        chunk = head | {"object": "chat.completion.chunk"}
        return head | usage | {"object": "chat.completion", "choices": [end | {"message": message}]}, [
            chunk | {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
            chunk | usage | {"choices": [end | {"delta": {}}]},
        ]


class CountChat(Counting, Chat):
    name = "chat_input_tokens"
    path = "/v1/chat/completions/input_tokens"


class Completions(Chat):
    name = "completions"
    path = "/v1/completions"
    count_path = None
    prompt_keys = ("prompt",)
    part_types = ()

    def conversation(self, body: Json) -> Conversation:
        given = body.get(self.prompt_keys[0])
        texts = [item for item in (given if isinstance(given, list) else [given]) if isinstance(item, str)]
        return Conversation([Message("user", [Block("text", item) for item in texts])], [])

    def mend(self, repaired: Repaired) -> None:
        prompt = repaired.body.get("prompt")
        is_tokens = isinstance(prompt, list) and all(type(item) is int for item in prompt)
        is_one = isinstance(prompt, list) and len(prompt) == 1 and isinstance(prompt[0], str | list)
        if not prompt or not (isinstance(prompt, str) or is_tokens or is_one):
            raise RequestError(400, "`prompt` must be one text or one list of tokens. Send one request per prompt.")


class Embeddings(Completions):
    name = "embeddings"
    path = "/v1/embeddings"
    generates = follows_run = False
    unsupported = "does not make embeddings. Set embeddings = true for it."
    prompt_keys = ("input",)

    def mend(self, repaired: Repaired) -> None:
        given = repaired.body.get("input")
        if not given or not isinstance(given, str | list) or as_objects(given):
            raise RequestError(400, "`input` must be a text, or a list of texts or tokens.")


def _mend_message(repaired: Repaired, place: str, message: Json) -> Json:
    content = message.get("content")
    if message.get("role") == "function":
        repaired.repairs.append(f"{place}: function message sent as a tool message")
        message = message | {"role": "tool"}
    if (reasoning := _reasoning(message)) and reasoning != message.get("reasoning_content"):
        repaired.repairs.append(f"{place}: sent its reasoning as reasoning_content")
        message = message | {"reasoning_content": reasoning}
    if not isinstance(content, str | list) and not (content is None and message.get("tool_calls")):
        repaired.repairs.append(f"{place}: sent its content as text")
        message = message | {"content": "" if content is None else json.dumps(content, ensure_ascii=False)}
    if "tool_calls" not in message:
        return message
    calls = []
    for call in as_objects(message["tool_calls"]):
        function = as_object(call.get("function") or call.get("custom"))
        arguments = text_arguments(
            repaired, place, function.get("arguments", {"input": function["input"]} if "input" in function else None)
        )
        named = {"name": as_text(function.get("name")), "arguments": arguments}
        calls.append({"id": as_text(call.get("id")), "type": "function", "function": named})
    rest = {key: value for key, value in message.items() if key != "tool_calls"}
    return rest | ({"tool_calls": calls} if calls else {"content": rest.get("content") or ""})


def _reasoning(message: Json) -> str:
    return as_text(message.get("reasoning_content") or message.get("reasoning") or message.get("reasoning_text"))


def _message(message: Json) -> Message:
    role = role_of(message)
    blocks = _content(message.get("content"))
    if role == "tool":
        call_id = as_text(message.get("tool_call_id"))
        return Message(role, [Block("result", b.text, call_id) if b.kind == "text" else b for b in blocks])
    if reasoning := _reasoning(message):
        blocks.insert(0, Block("reasoning", reasoning))
    for call in as_objects(message.get("tool_calls")):
        function = as_object(call.get("function"))
        blocks.append(
            Block(
                "call", f"{as_text(function.get('name'))} {as_text(function.get('arguments'))}", as_text(call.get("id"))
            )
        )
    return Message(role, blocks)


def _content(content: Any) -> list[Block]:
    if isinstance(content, str):
        return [Block("text", content)] if content else []
    return [
        Block("text", as_text(part.get("text"))) if part.get("type") == "text" else Block("media", str(part))
        for part in as_objects(content)
    ]

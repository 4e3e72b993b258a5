"""Anthropic's Messages."""

import json
import secrets
from typing import Any

from served.errors import ContextOverflowError, RequestError
from served.records import Counts, Json, StopReason
from served.wire import messages_output, sse
from served.wire.api import Api, Counting, Primed, Repaired, message_list
from served.wire.body import as_count, as_object, as_objects, as_text
from served.wire.conversation import Block, Conversation, Message, Tool, role_of
from served.wire.history import demote_late_system, text_arguments
from served.wire.options import allow_only, set_options
from served.wire.reply import Reply

BILLING = "x-anthropic-billing-header:"
FAILED = "The call failed:\n"
_STOP_REASONS: dict[str, StopReason] = {
    "tool_use": "tool_call",
    "max_tokens": "output_limit",
    "model_context_window_exceeded": "context",
}
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


class Messages(Api):
    name = "messages"
    path = "/v1/messages"
    count_path: str | None = "/v1/messages/count_tokens"
    prompt_keys = ("messages", "system", "tools")
    part_types = ("text", "thinking", "tool_use", "tool_result", "tool_reference", "redacted_thinking")
    named_events = True
    start_event = "message_start"
    last_events = ("message_stop", "error")
    end_marker = sse.encode({"type": "message_stop"}, named=True)
    counts_prompt_at_start = True

    def conversation(self, body: Json) -> Conversation:
        messages = []
        if system := "".join(block.text for block in _blocks(_without_billing(body.get("system")))):
            messages.append(Message("system", [Block("text", system)]))
        for message in as_objects(body.get("messages")):
            blocks = _blocks(message.get("content"))
            messages += [Message("tool", [block]) for block in blocks if block.kind == "result"]
            if said := [block for block in blocks if block.kind != "result"]:
                messages.append(Message(role_of(message), said))
        return Conversation(messages, [Tool.of(tool, "input_schema") for tool in as_objects(body.get("tools"))])

    def mend(self, repaired: Repaired) -> None:
        body = repaired.body
        if (system := _without_billing(body.get("system"))) != body.get("system"):
            body["system"] = system or None
            repaired.repairs.append("removed the billing block, which changes with the task")
            repaired.not_shown.append("the billing block")
        messages = message_list(body, "messages")
        demote_late_system(repaired, messages, "messages", has_system=body.get("system") is not None)
        body["messages"] = [
            each for n, m in enumerate(messages) for each in _mend_message(repaired, f"messages[{n}]", m)
        ]
        self._mend_options(repaired)

    def _mend_options(self, repaired: Repaired) -> None:
        body = repaired.body
        choice, wanted = as_object(body.get("tool_choice")), as_object(body.get("output_config")).get("format")
        if choice.get("type") == "tool":
            allow_only(self, repaired, [as_text(choice.get("name"))], "required")
        elif choice.get("type") == "none":
            set_options(self, repaired, "passed on tool_choice none", tool_choice="none")
        if choice.get("disable_parallel_tool_use"):
            set_options(self, repaired, "passed on disable_parallel_tool_use", parallel_tool_calls=False)
        if schema := as_object(wanted or body.get("output_format")).get("schema"):
            set_options(
                self,
                repaired,
                "passed on the output's format",
                response_format={"type": "json_schema", "schema": schema},
            )

    def takes_media(self, part_type: str) -> bool:
        return part_type == "image"

    def options(self, body: Json) -> Json:
        keys = ("max_tokens", "temperature", "top_p", "top_k", "chat_template_kwargs")
        passed: Json = {key: body[key] for key in keys if key in body}
        if (thinking := as_object(body.get("thinking"))).get("type") == "enabled":
            passed["thinking_budget_tokens"] = thinking.get("budget_tokens")
        return (
            passed
            | {"reasoning_effort": as_object(body.get("output_config")).get("effort")}
            | as_object(body.get("extra_params"))
        )

    def read(self, data: Json, reply: Reply) -> None:
        kind, counts = data.get("type"), reply.counts
        if kind == "error" or "code" in data:  # the engine's own error event has no envelope
            reply.error = as_object(data.get("error")) or data
            return
        message = as_object(data.get("message")) or data
        reply.model = reply.model or as_text(message.get("model")) or None
        usage = as_object(message.get("usage"))
        if (uncached := as_count(usage.get("input_tokens"))) is not None:
            for name, key in (("cached_tokens", "cache_read"), ("cache_write_tokens", "cache_creation")):
                if (tokens := as_count(usage.get(f"{key}_input_tokens"))) is not None:
                    setattr(counts, name, tokens)
            counts.prompt_tokens = uncached + (counts.cached_tokens or 0) + (counts.cache_write_tokens or 0)
        if kind in ("message_delta", "message"):
            counts.output_tokens = as_count(usage.get("output_tokens"))
            counts.reasoning_tokens = as_count(as_object(usage.get("output_tokens_details")).get("thinking_tokens"))
        reply.note_id(message.get("id"))
        reply.closing |= kind in ("message_delta", "message_stop")
        reply.has_output |= kind == "content_block_start"
        delta, index = as_object(data.get("delta")), data.get("index")
        for place, block in (
            *enumerate(as_objects(data.get("content"))),
            (index, as_object(data.get("content_block")) or delta),
        ):
            reply.add(reply.reasoning, block.get("thinking"))
            reply.add(reply.text, block.get("text"))
            if block.get("type") == "tool_use":
                call = reply.call(place, as_text(block.get("id")), as_text(block.get("name")))
                if block.get("input") or kind != "content_block_start":
                    reply.add(call.arguments, json.dumps(block.get("input"), ensure_ascii=False))
            elif "partial_json" in block and str(place) in reply.calls:
                reply.add(reply.call(place).arguments, block["partial_json"])
        if kind == "content_block_stop" and (ended := reply.calls.get(str(index))) and not ended.arguments:
            reply.add(ended.arguments, "{}")
        if stop := as_text(delta.get("stop_reason") or data.get("stop_reason")):
            reply.stop_reason = _STOP_REASONS.get(stop, "end")

    def discount(self, data: Json, primed: Primed) -> bool:
        usage = as_object((as_object(data.get("message")) or data).get("usage"))
        if moved := min(primed.tokens, usage.get("cache_read_input_tokens", 0)):
            usage["cache_read_input_tokens"] -= moved
            usage["input_tokens"] += moved
        return bool(moved)

    def stream_start(self, model: str, reply: Reply) -> Json:
        usage = _prompt_usage(reply.counts) | {"output_tokens": 0}
        head = {"id": reply.own_id("msg"), "type": "message", "role": "assistant", "model": model}
        rest: Json = {"content": [], "stop_reason": None, "stop_sequence": None, "usage": usage}
        return {"type": "message_start", "message": head | rest}

    def translate(self, data: Json, repaired: Repaired, reply: Reply) -> list[Json] | None:
        return messages_output.translate(data, reply.outline)

    def conclude(self, data: Json, reply: Reply, reasoning_tokens: int) -> list[Json] | None:
        stop = as_object(data.get("delta")) or data
        if "stop_reason" not in stop:
            return None
        if reply.stop_reason == "context":
            stop["stop_reason"] = "model_context_window_exceeded"
        elif stop["stop_reason"] == "end_turn" and stop.get("stop_sequence"):
            stop["stop_reason"] = "stop_sequence"
        if reply.counts.prompt_tokens is not None:  # in case the start event was left out, or was served's own
            data["usage"] = as_object(data.get("usage")) | _prompt_usage(reply.counts)
        return [data]

    def keepalive(self, model: str, reply: Reply, *, started: bool) -> tuple[bytes, bool]:
        return self.encode({"type": "ping"}), started

    def canned(self, model: str, counts: Counts, say: str, call: tuple[str, Json] | None) -> tuple[Json, list[Json]]:
        block: Json = {"type": "text", "text": say}
        empty, delta = block | {"text": ""}, {"type": "text_delta", "text": say}
        if call:
            block = {"type": "tool_use", "id": f"toolu_{secrets.token_hex(12)}", "name": call[0], "input": call[1]}
            empty, delta = block | {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
        start = self.stream_start(model, Reply(counts))
        stop = {"stop_reason": "tool_use" if call else "end_turn", "stop_sequence": None}
        output = {"output_tokens": counts.output_tokens or 0}
        return start["message"] | stop | {"content": [block], "usage": start["message"]["usage"] | output}, [
            start,
            {"type": "content_block_start", "index": 0, "content_block": empty},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": stop, "usage": output},
            {"type": "message_stop"},
        ]

    def error_body(self, error: RequestError) -> Json:
        message = error.message
        if isinstance(error, ContextOverflowError):
            message = f"prompt is too long: {error.prompt_tokens} tokens > {error.context} maximum"
        kind = _ERROR_TYPES.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}


class CountTokens(Counting, Messages):
    name = "count_tokens"
    path = "/v1/messages/count_tokens"


def _mend_message(repaired: Repaired, place: str, message: Json) -> list[Json]:
    """The engine would put a message's text between a call and its result, so the two become messages of their own."""
    if not isinstance(content := message.get("content"), list):
        return [message if isinstance(content, str) else message | {"content": ""}]
    results, rest = list[Any](), list[Any]()
    for block in content:
        kind = as_object(block).get("type")
        if kind == "tool_use" and not isinstance(given := block.get("input"), dict):
            block = block | {"input": json.loads(text_arguments(repaired, place, given))}
        if kind == "tool_result" and block.get("is_error") is True:
            repaired.repairs.append(f"{place}: said in a result that the call failed")
            said = block.get("content") or ""
            block = block | {
                "content": [{"type": "text", "text": FAILED}, *said] if isinstance(said, list) else f"{FAILED}{said}"
            }
        if kind == "redacted_thinking":
            repaired.not_shown.append(f"{place}: a {kind} block")
        (results if kind == "tool_result" else rest).append(block)
    if results and rest:
        repaired.repairs.append(f"{place}: sent its tool results ahead of its text")
    return [message | {"content": blocks} for blocks in (results, rest) if blocks]


def _prompt_usage(counts: Counts) -> Json:
    cached = {} if counts.cached_tokens is None else {"cache_read_input_tokens": counts.cached_tokens}
    return {"input_tokens": (counts.prompt_tokens or 0) - (counts.cached_tokens or 0)} | cached


def _without_billing(system: Any) -> Any:
    if isinstance(system, str):
        return system.partition("\n")[2] if system.startswith(BILLING) else system
    if isinstance(system, list):
        return [block for block in system if not as_text(as_object(block).get("text")).startswith(BILLING)]
    return system


def _blocks(content: Any) -> list[Block]:
    if isinstance(content, str):
        return [Block("text", content)]
    blocks = []
    for block in as_objects(content):
        match block.get("type"):
            case "text":
                blocks.append(Block("text", as_text(block.get("text"))))
            case "thinking":
                blocks.append(Block("reasoning", as_text(block.get("thinking"))))
            case "image":
                blocks.append(Block("media", str(block.get("source"))))
            case "tool_use":
                said = f"{as_text(block.get('name'))} {json.dumps(block.get('input'), ensure_ascii=False)}"
                blocks.append(Block("call", said, as_text(block.get("id"))))
            case "tool_result":
                inner = _blocks(block.get("content"))
                said = "".join(part.text for part in inner if part.kind == "text")
                blocks.append(Block("result", said, as_text(block.get("tool_use_id"))))
                blocks += [part for part in inner if part.kind == "media"]
    return blocks

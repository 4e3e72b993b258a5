"""Anthropic's Messages."""

import json
import secrets
from typing import Any

from served.errors import ContextOverflowError, RequestError
from served.records import Counts, Json, StopReason
from served.wire.api import Api, Primed, Repaired, demote_late_system, message_list, require_inline
from served.wire.body import as_count, as_object, as_objects, as_text
from served.wire.conversation import Block, Conversation, Message, Tool, role_of
from served.wire.reply import Reply

BILLING = "x-anthropic-billing-header:"
_RENDERED = ("text", "thinking", "image", "tool_use", "tool_result", "tool_reference")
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
    named_events = True
    start_event = "message_start"
    last_events = ("message_stop", "error")
    counts_prompt_at_start = True

    def conversation(self, body: Json) -> Conversation:
        messages = []
        if system := "".join(block.text for block in _blocks(_without_billing(body.get("system")))):
            messages.append(Message("system", [Block("text", system)]))
        for message in as_objects(body.get("messages")):
            blocks = _blocks(message.get("content"))
            # The engine puts a message's tool results after its text, as a message of their own.
            if said := [block for block in blocks if block.kind != "result"]:
                messages.append(Message(role_of(message), said))
            messages += [Message("tool", [block]) for block in blocks if block.kind == "result"]
        return Conversation(messages, [Tool.of(tool, "input_schema") for tool in as_objects(body.get("tools"))])

    def mend(self, repaired: Repaired) -> None:
        body = repaired.body
        if (system := _without_billing(body.get("system"))) != body.get("system"):
            body["system"] = system or None
            repaired.repairs.append("removed the billing block, which changes with the task")
            repaired.not_shown.append("the billing block")
        messages = message_list(body, "messages")
        for index, message in enumerate(messages):
            for outer in as_objects(message.get("content")):
                for block in (outer, *as_objects(outer.get("content"))):
                    if block.get("type") == "image":
                        require_inline(as_object(block.get("source")).get("url"))
                    if block.get("type") not in _RENDERED:
                        repaired.not_shown.append(f"messages[{index}]: a {as_text(block.get('type'))[:40]} block")
        demote_late_system(repaired, messages, "messages", has_system=body.get("system") is not None)

    def options(self, body: Json) -> Json:
        passed = {key: body[key] for key in ("max_tokens", "chat_template_kwargs") if key in body}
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

    def add_prompt_counts(self, closing: Json, counts: Counts) -> None:
        closing["usage"] |= _prompt_usage(counts)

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


class CountTokens(Messages):
    name = "count_tokens"
    path = "/v1/messages/count_tokens"
    generates = takes_slot = False
    is_side = True

    def read(self, data: Json, reply: Reply) -> None:
        reply.counts.prompt_tokens = as_count(data.get("input_tokens"))

    def canned(self, model: str, counts: Counts, say: str, call: tuple[str, Json] | None) -> tuple[Json, list[Json]]:
        return {"input_tokens": counts.prompt_tokens or 0}, []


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

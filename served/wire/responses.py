"""OpenAI's Responses."""

import json
import secrets
from typing import Any

from served.errors import RequestError
from served.records import Counts, Json
from served.wire import responses_output
from served.wire.api import Api, Counting, Repaired, message_list, read_timings, read_usage
from served.wire.body import as_count, as_object, as_objects, as_text
from served.wire.conversation import Block, Conversation, Message, Tool, role_of
from served.wire.history import demote_late_system
from served.wire.options import allow_only, set_options
from served.wire.reply import Reply
from served.wire.responses_input import flat_name, flat_tools, mend_item, mend_tools, plain_item
from served.wire.responses_output import blank_response, numbered, read_output


class Responses(Api):
    name = "responses"
    path = "/v1/responses"
    count_path: str | None = "/v1/responses/input_tokens"
    prompt_keys = ("input", "instructions", "tools")
    limit_key = "max_output_tokens"
    engine_reports_limits = False
    part_types = ("input_text", "output_text", "reasoning_text", "refusal")
    text_type = "input_text"
    reports_reasoning_tokens = named_events = True
    end_marker = b""
    start_event = "response.created"
    last_events = ("response.completed", "response.incomplete", "response.failed", "error")

    def conversation(self, body: Json) -> Conversation:
        messages = []
        if instructions := as_text(body.get("instructions")):
            messages.append(Message("system", [Block("text", instructions)]))
        if isinstance(body.get("input"), str):
            messages.append(Message("user", _content(body["input"])))
        messages += filter(None, map(_message, map(plain_item, as_objects(body.get("input")))))
        return Conversation(
            messages, [Tool.of(tool) for tool, _, _ in flat_tools(body) if tool.get("type") == "function"]
        )

    def mend(self, repaired: Repaired) -> None:
        body = repaired.body
        if body.get("previous_response_id") or body.get("conversation"):
            raise RequestError(400, "served keeps no responses to continue from. Send the whole history in `input`.")
        for key in ("instructions", "tools", "text", "reasoning", "max_output_tokens"):
            if key in body and body[key] is None:  # the engine takes a null for a value
                del body[key]
        if "tools" in body:
            mend_tools(repaired)
        if not isinstance(body.get("input"), str):
            sent = message_list(body, "input")
            if not (items := list(filter(None, (mend_item(repaired, n, item) for n, item in enumerate(sent))))):
                raise RequestError(400, "`input` has no message, call or result that a model could be shown.")
            demote_late_system(repaired, items, "input", has_system="instructions" in body)
            repaired.compacts = sent[-1].get("type") == "compaction_trigger"
        if repaired.compacts:
            set_options(self, repaired, "allowed no call in a summary", tool_choice="none")
        elif choice := as_object(body.get("tool_choice")):
            names = [flat_name(tool.get("namespace"), tool) for tool in as_objects(choice.get("tools")) or [choice]]
            allow_only(self, repaired, names, choice.get("mode", "required"))

    def takes_media(self, part_type: str) -> bool:
        return part_type == "input_image"

    def options(self, body: Json) -> Json:
        renamed = {
            "max_tokens": body.get("max_output_tokens"),
            "reasoning_effort": as_object(body.get("reasoning")).get("effort"),
        }
        return (
            body
            | {key: value for key, value in renamed.items() if value is not None}
            | as_object(body.get("extra_params"))
        )

    def read(self, data: Json, reply: Reply) -> None:
        kind = as_text(data.get("type"))
        response = as_object(data.get("response")) or data
        if kind in ("error", "response.failed") or response.get("error"):
            reply.error = as_object(response.get("error")) or data
        reply.model = reply.model or as_text(response.get("model")) or None
        reply.note_id(response.get("id"))
        reply.has_output |= kind == "response.output_item.added" or kind.endswith(".delta")
        reply.closing |= kind in ("response.completed", "response.incomplete")
        read_output(kind, data, as_objects(response.get("output")), reply)
        if not reply.error and (reply.closing or not kind):
            is_cut = as_object(response.get("incomplete_details")).get("reason") in ("max_output_tokens", "max_tokens")
            reply.stop_reason = "output_limit" if is_cut else "tool_call" if reply.calls else "end"
        read_usage(as_object(response.get("usage")), reply.counts, "input_tokens", "output_tokens")
        if reply.closing:
            read_timings(data, reply.counts)

    def translate(self, data: Json, repaired: Repaired, reply: Reply) -> list[Json] | None:
        return responses_output.translate(data, repaired, reply)

    def conclude(self, data: Json, reply: Reply, reasoning_tokens: int) -> list[Json] | None:
        return responses_output.conclude(data, reply, reasoning_tokens)

    def stream_start(self, model: str, reply: Reply) -> Json:
        return numbered({"type": "response.created", "response": blank_response(model, reply, "in_progress")}, reply)

    def follow_on(self, data: Json, reply: Reply, *, started: bool) -> bool:
        response, changed = as_object(data.get("response")), False
        if started and response.get("id", reply.id) != reply.id:
            response["id"], changed = reply.id, True
        if (number := as_count(data.get("sequence_number"))) is not None:
            changed |= number < reply.events_sent
            reply.events_sent = max(number, reply.events_sent)
            numbered(data, reply)
        return changed

    def keepalive(self, model: str, reply: Reply, *, started: bool) -> tuple[bytes, bool]:
        """Codex ignores comments when it times a silence, so this has to be an event."""
        event = self.stream_start(model, reply)
        return self.encode(event | {"type": "response.in_progress"} if started else event), True

    def canned(self, model: str, counts: Counts, say: str, call: tuple[str, Json] | None) -> tuple[Json, list[Json]]:
        part: Json = {"type": "output_text", "text": say, "annotations": []}
        item: Json = {"id": f"item_{secrets.token_hex(12)}", "status": "completed"}
        place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
        middle: list[Json] = []
        if call:
            item |= {"type": "function_call", "call_id": secrets.token_hex(12), "name": call[0]}
            item["arguments"] = json.dumps(call[1])
        else:
            item |= {"type": "message", "role": "assistant", "content": [part]}
            middle.append({"type": "response.content_part.added", "part": part | {"text": ""}} | place)
            middle.append({"type": "response.output_text.delta", "delta": say} | place)
        prompt, output = counts.prompt_tokens or 0, counts.output_tokens or 0
        usage = {"input_tokens": prompt, "output_tokens": output, "total_tokens": prompt + output}
        whole = blank_response(model, Reply(), "completed") | {"output": [item], "usage": usage}
        return whole, [
            {"type": "response.created", "response": whole | {"status": "in_progress", "output": [], "usage": None}},
            {"type": "response.output_item.added", "output_index": 0, "item": item if call else item | {"content": []}},
            *middle,
            {"type": "response.output_item.done", "output_index": 0, "item": item},
            {"type": "response.completed", "response": whole},
        ]

    def error_event(self, error: RequestError, model: str, reply: Reply, *, started: bool) -> bytes:
        body = self.error_body(error)["error"]
        # Codex retries every code but the few that it knows to be final.
        code = "server_error" if error.status >= 500 else error.code or "invalid_prompt"
        failed = blank_response(model, reply, "failed") | {"error": {"code": code, "message": body["message"]}}
        start = [] if started else [self.stream_start(model, reply)]
        return self.encode_stream([*start, numbered({"type": "response.failed", "response": failed}, reply)])


class CountResponses(Counting, Responses):
    name = "responses_input_tokens"
    path = "/v1/responses/input_tokens"


def _message(item: Json) -> Message | None:
    call_id = as_text(item.get("call_id"))
    match item.get("type"):
        case "function_call":
            said = f"{flat_name(item.get('namespace'), item)} {as_text(item.get('arguments'))}"
            return Message("assistant", [Block("call", said, call_id)])
        case "function_call_output":
            blocks = _content(item.get("output"))
            return Message("tool", [Block("result", b.text, call_id) if b.kind == "text" else b for b in blocks])
        case "reasoning":
            return Message("assistant", [Block("reasoning", block.text) for block in _content(item.get("content"))[:1]])
    return Message(role_of(item), _content(item.get("content"))) if item.get("role") else None


def _content(content: Any) -> list[Block]:
    if isinstance(content, str):
        return [Block("text", content)]
    return [
        Block("text", as_text(part["text"])) if "text" in part else Block("media", str(part))
        for part in as_objects(content)
    ]

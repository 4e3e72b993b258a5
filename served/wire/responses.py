"""OpenAI's Responses."""

import json
import secrets
import time
from collections.abc import Iterator
from typing import Any

from served.errors import RequestError
from served.records import Counts, Json
from served.wire.api import (
    Api,
    Repaired,
    demote_late_system,
    message_list,
    read_timings,
    read_usage,
    require_inline,
)
from served.wire.body import as_object, as_objects, as_text
from served.wire.conversation import Block, Conversation, Message, Tool, role_of
from served.wire.reply import Reply

_TEXT_DELTAS = {
    f"response.{name}.delta" for name in ("output_text", "refusal", "reasoning_text", "reasoning_summary_text")
}


class Responses(Api):
    name = "responses"
    path = "/v1/responses"
    count_path = "/v1/responses/input_tokens"
    prompt_keys = ("input", "instructions", "tools")
    limit_key = "max_output_tokens"
    engine_reports_limits = False
    named_events = True
    start_event = "response.created"
    last_events = ("response.completed", "response.incomplete", "response.failed", "error")

    def conversation(self, body: Json) -> Conversation:
        messages = []
        if instructions := as_text(body.get("instructions")):
            messages.append(Message("system", [Block("text", instructions)]))
        if isinstance(body.get("input"), str):
            messages.append(Message("user", _content(body["input"])))
        messages += filter(None, map(_message, as_objects(body.get("input"))))
        return Conversation(
            messages, [Tool.of(tool) for tool, _ in _flat_tools(body) if tool.get("type") == "function"]
        )

    def mend(self, repaired: Repaired) -> None:
        body = repaired.body
        if body.get("previous_response_id"):
            raise RequestError(400, "served keeps no responses to continue from. Send the whole history in `input`.")
        for key in ("instructions", "tools", "text", "reasoning", "max_output_tokens"):
            if key in body and body[key] is None:  # the engine takes a null for a value
                del body[key]
        if "tools" in body:
            _mend_tools(repaired)
        if not isinstance(body.get("input"), str):
            items = [_mend_item(repaired, index, item) for index, item in enumerate(message_list(body, "input"))]
            demote_late_system(repaired, list(filter(None, items)), "input", has_system="instructions" in body)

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
        _read_output(kind, data, as_objects(response.get("output")), reply)
        if not reply.error and (reply.closing or not kind):
            is_cut = as_object(response.get("incomplete_details")).get("reason") in ("max_output_tokens", "max_tokens")
            reply.stop_reason = "output_limit" if is_cut else "tool_call" if reply.calls else "end"
        read_usage(as_object(response.get("usage")), reply.counts, "input_tokens", "output_tokens")
        if reply.closing:
            read_timings(data, reply.counts)

    def adjust(self, data: Json, repaired: Repaired, reply: Reply) -> bool:
        for call in _calls(data):
            if origin := repaired.namespaced.get(as_text(call.get("name"))):
                call["namespace"], call["name"] = origin
        # The engine leaves out the positions by which OpenAI's own client assembles a stream.
        if "response" in data:
            as_object(data["response"]).setdefault("output", [])
        if item := as_text(data.get("item_id") or as_object(data.get("item")).get("id")):
            data.setdefault("output_index", reply.item_indexes.setdefault(item, len(reply.item_indexes)))
            if "item_id" in data:
                data.setdefault("content_index", 0)
        return True

    def stream_start(self, model: str, reply: Reply) -> Json:
        return {"type": "response.created", "response": _response(model, reply, "in_progress")}

    def keep_id(self, data: Json, reply: Reply, *, started: bool) -> bool:
        response = as_object(data.get("response"))
        changed: bool = started and response.get("id", reply.id) != reply.id
        if changed:
            response["id"] = reply.id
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
        whole = _response(model, Reply(), "completed") | {"output": [item], "usage": usage}
        return whole, [
            {"type": "response.created", "response": whole | {"status": "in_progress", "output": [], "usage": None}},
            {"type": "response.output_item.added", "output_index": 0, "item": item if call else item | {"content": []}},
            *middle,
            {"type": "response.output_item.done", "output_index": 0, "item": item},
            {"type": "response.completed", "response": whole},
        ]

    def error_event(self, error: RequestError, model: str, reply: Reply) -> bytes:
        body = self.error_body(error)["error"]
        # Codex retries every code but the few that it knows to be final.
        code = error.code or ("server_error" if error.status >= 500 else "invalid_prompt")
        failed = _response(model, reply, "failed") | {"error": {"code": code, "message": body["message"]}}
        return self.encode({"type": "response.failed", "response": failed})


def _response(model: str, reply: Reply, status: str) -> Json:
    head = {"id": reply.own_id("resp"), "object": "response", "created_at": int(time.time())}
    return head | {"model": model, "status": status, "output": []}


def _read_output(kind: str, data: Json, output: list[Json], reply: Reply) -> None:
    """The pieces as they come. The closing event has every item in full, unless a server leaves it empty."""
    if kind in _TEXT_DELTAS:
        reply.add(reply.reasoning if "reasoning" in kind else reply.text, data.get("delta"))
    elif kind.endswith(("_arguments.delta", "_call_input.delta")):
        reply.add(reply.call(data.get("item_id")).arguments, data.get("delta"))
    elif output and (reply.closing or not kind):
        reply.calls.clear()
        for into, wanted in ((reply.reasoning, "reasoning"), (reply.text, "message")):
            parts = (
                p for i in output if i.get("type") == wanted for p in as_objects(i.get("content") or i.get("summary"))
            )
            reply.put(into, "".join(as_text(part.get("text") or part.get("refusal")) for part in parts))
    for item in (as_object(data.get("item")), *output):
        if item.get("type") in ("function_call", "custom_tool_call"):
            call_id = as_text(item.get("call_id"))
            call = reply.call(item.get("id") or call_id, call_id, _flat_name(item.get("namespace"), item))
            reply.put(call.arguments, item.get("arguments") or item.get("input"))


def _calls(data: Json) -> list[Json]:
    items = (as_object(data.get("item")), *as_objects((as_object(data.get("response")) or data).get("output")))
    return [item for item in items if item.get("type") == "function_call"]


def _flat_name(namespace: Any, named: Json) -> str:
    name = as_text(named.get("name"))
    return f"{namespace.removesuffix('__')}__{name}" if as_text(namespace) else name


def _flat_tools(body: Json) -> Iterator[tuple[Json, tuple[str, str] | None]]:
    for tool in as_objects(body.get("tools")):
        if tool.get("type") == "namespace":
            namespace = as_text(tool.get("name"))
            for inner in as_objects(tool.get("tools")):
                yield inner | {"name": _flat_name(namespace, inner)}, (namespace, as_text(inner.get("name")))
        else:
            yield tool, None


def _mend_tools(repaired: Repaired) -> None:
    tools = []
    for tool, origin in _flat_tools(repaired.body):
        if tool.get("type") != "function":
            repaired.not_shown.append(
                f"the {as_text(tool.get('name') or tool.get('type'))[:80]} tool, which is no function"
            )
            continue
        tools.append(tool)
        if origin:
            repaired.namespaced[tool["name"]] = origin
    names = [as_text(tool.get("name")) for tool in tools]
    if repaired.namespaced and len(set(names)) < len(names):
        raise RequestError(400, "Two tools have the same name once namespaces are flattened to namespace__name.")
    for namespace in dict.fromkeys(namespace for namespace, _ in repaired.namespaced.values()):
        repaired.repairs.append(f"flattened the tools of namespace {namespace}")
        repaired.not_shown.append(f"the description of namespace {namespace}")
    repaired.body["tools"] = tools


def _mend_item(repaired: Repaired, index: int, item: Json) -> Json | None:
    for part in (*as_objects(item.get("content")), *as_objects(item.get("output"))):
        require_inline(part.get("image_url"))
    if item.get("type") == "function_call" and item.get("namespace"):
        return item | {"name": _flat_name(item["namespace"], item)}
    if item.get("type") == "reasoning" and not item.get("content"):
        repaired.repairs.append(f"input[{index}]: removed a reasoning item with no text")
        repaired.not_shown.append(f"input[{index}]: a reasoning item with no text")
        return None
    if item.get("role") == "assistant" and "type" not in item:
        repaired.repairs.append(f"input[{index}]: gave an assistant message its type")
        return item | {"type": "message"}
    return item


def _message(item: Json) -> Message | None:
    call_id = as_text(item.get("call_id"))
    match item.get("type"):
        case "function_call":
            said = f"{_flat_name(item.get('namespace'), item)} {as_text(item.get('arguments'))}"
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

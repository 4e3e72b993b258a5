"""Makes the engine's Responses events what OpenAI's are, and reads what a reply's events say."""

import secrets
import time

from served.records import CUT_OFF, Json
from served.wire.api import Repaired
from served.wire.body import as_object, as_objects, as_text
from served.wire.reply import Reply
from served.wire.responses_input import flat_name, packed_summary, summary_in
from served.wire.sse import json_object

_TEXT_DELTAS = {
    f"response.{name}.delta" for name in ("output_text", "refusal", "reasoning_text", "reasoning_summary_text")
}
_ECHOED: Json = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True}


def blank_response(model: str, reply: Reply, status: str) -> Json:
    head = {"id": reply.own_id("resp"), "object": "response", "created_at": int(time.time())}
    return head | {"model": model, "status": status, "output": []} | _ECHOED


def numbered(event: Json, reply: Reply) -> Json:
    reply.events_sent += 1
    return event | {"sequence_number": reply.events_sent - 1}


def translate(data: Json, repaired: Repaired, reply: Reply) -> list[Json]:
    kind, item = as_text(data.get("type")), as_object(data.get("item"))
    response = as_object(data.get("response")) if kind else data
    if response.get("object") == "response":
        reply.note_id(response.get("id"))
        blank = blank_response(as_text(repaired.sent.get("model")), reply, "")
        echo = {key: repaired.sent[key] for key in _ECHOED if repaired.sent.get(key) is not None}
        response |= blank | echo | response
    if repaired.compacts:
        return _as_compaction(data, response, reply)
    for call in (item, *as_objects(response.get("output"))):
        if call.get("type") == "function_call":
            _restore_call(call, repaired, reply)
    if not kind:
        return [data]
    # The engine leaves out the positions by which OpenAI's own client assembles a stream.
    if item_id := as_text(data.get("item_id") or item.get("id")):
        data["output_index"] = reply.item_indexes.setdefault(item_id, len(reply.item_indexes))
    if kind.startswith("response.output_text."):
        data.setdefault("logprobs", [])
    if "item_id" in data and "function_call" not in kind:
        data.setdefault("content_index", 0)
    if as_object(data.get("part")).get("type") == "output_text":
        data["part"].setdefault("annotations", [])
    if "function_call_arguments" in kind and item_id in reply.freeform_items:
        return []  # its text is inside JSON until the end
    before = []
    if kind == "response.output_item.done" and item.get("type") in ("custom_tool_call", "function_call"):
        name, key = (
            ("function_call_arguments", "arguments") if "arguments" in item else ("custom_tool_call_input", "input")
        )
        place = {"item_id": item_id, "output_index": data["output_index"]}
        before = [{"type": f"response.{name}.delta", "delta": item[key]} | place] * (key == "input")
        before.append({"type": f"response.{name}.done", key: item[key]} | place)
    return [numbered(event, reply) for event in (*before, data)]


def _restore_call(call: Json, repaired: Repaired, reply: Reply) -> None:
    name = as_text(call.get("name"))
    if origin := repaired.namespaced.get(name):
        call["namespace"], call["name"] = origin
    if name in repaired.freeform:
        arguments = as_text(call.pop("arguments", ""))
        given = (json_object(arguments.encode()) or {}).get("input")
        call |= {"type": "custom_tool_call", "input": given if isinstance(given, str) else arguments}
        reply.freeform_items.add(as_text(call.get("id")))


def _as_compaction(data: Json, response: Json, reply: Reply) -> list[Json]:
    """The client takes exactly one item, and nothing else."""
    if not response.get("usage"):
        if data.get("type") == "response.output_text.delta":
            reply.add(reply.text, data.get("delta"))
        return [numbered(data, reply)] if response or "error" in data else []
    parts = (
        part for item in as_objects(response["output"]) if item.get("type") == "message" for part in item["content"]
    )
    summary = packed_summary("".join(as_text(part.get("text")) for part in parts))
    response["output"] = [
        item := {"id": f"cmp_{secrets.token_hex(12)}", "type": "compaction", "encrypted_content": summary}
    ]
    events = ({"type": f"response.output_item.{step}", "output_index": 0, "item": item} for step in ("added", "done"))
    return [data] if response is data else [numbered(event, reply) for event in (*events, data)]


def conclude(data: Json, reply: Reply, reasoning_tokens: int) -> bool:
    """The engine calls every reply completed."""
    response = as_object(data.get("response")) or data
    if not (usage := as_object(response.get("usage"))):
        return False
    usage.setdefault("input_tokens_details", {"cached_tokens": 0}).setdefault("cache_write_tokens", 0)
    usage.setdefault("output_tokens_details", {"reasoning_tokens": reasoning_tokens})
    output = as_objects(response.get("output"))
    if reply.stop_reason in CUT_OFF and not any(item.get("type") == "compaction" for item in output):
        response |= {
            "status": "incomplete",
            "incomplete_details": {"reason": "max_output_tokens"},
            "completed_at": None,
        }
        for item in output[-1:]:
            item["status"] = "incomplete"
        if response is not data:
            data["type"] = "response.incomplete"
    return True


def read_output(kind: str, data: Json, output: list[Json], reply: Reply) -> None:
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
            call = reply.call(item.get("id") or call_id, call_id, flat_name(item.get("namespace"), item))
            reply.put(call.arguments, item.get("arguments") or item.get("input"))
        elif item.get("type") == "compaction":
            reply.put(reply.text, summary_in(item))

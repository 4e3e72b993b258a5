"""Makes the engine's Responses events what OpenAI's are, and reads what a reply's events say."""

import secrets
import time

from served.records import CUT_OFF, Json
from served.wire.api import Repaired
from served.wire.body import as_object, as_objects, as_text
from served.wire.outline import Kind, Outline, Step
from served.wire.reply import Reply
from served.wire.responses_input import flat_name, packed_summary, summary_in
from served.wire.responses_items import events_of, freeform_input, item_of

_PIECES: dict[str, Kind] = {
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.function_call_arguments.delta": "call",
    "response.custom_tool_call_input.delta": "call",
}
_ECHOED: Json = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True}


def blank_response(model: str, reply: Reply, status: str) -> Json:
    head = {"id": reply.own_id("resp"), "object": "response", "created_at": int(time.time())}
    return head | {"model": model, "status": status, "output": []} | _ECHOED


def numbered(event: Json, reply: Reply) -> Json:
    event["sequence_number"] = reply.events_sent
    reply.events_sent += 1
    return event


def translate(data: Json, repaired: Repaired, reply: Reply) -> list[Json]:
    """The last item stays open, and the last event has no number, until `conclude` knows why the reply stopped."""
    kind, outline = as_text(data.get("type")), reply.outline
    if kind in _PIECES and not repaired.compacts:
        events = events_of(outline.add(_PIECES[kind], as_text(data.get("delta"))))
        if events and "timings" in data:
            events[-1]["timings"] = data["timings"]
        return [numbered(event, reply) for event in events]
    response = as_object(data.get("response")) if kind else data
    if response.get("object") == "response":
        reply.note_id(response.get("id"))
        blank = blank_response(as_text(repaired.sent.get("model")), reply, "")
        echo = {key: repaired.sent[key] for key in _ECHOED if repaired.sent.get(key) is not None}
        response |= blank | echo | response
    if kind in ("response.created", "response.in_progress"):
        return [numbered(data, reply)]
    if repaired.compacts:
        return _as_compaction(data, response, reply)
    if kind in ("", "error", "response.failed"):
        if "output" in data:
            data["output"] = [_as_asked(item, repaired) for item in as_objects(data["output"])]
        return [data]
    if (item := as_object(data.get("item"))).get("type") == "function_call" and kind.endswith(".added"):
        return [numbered(event, reply) for event in events_of(outline.call(_as_asked(item, repaired)))]
    if kind != "response.completed":
        return []
    steps = [step for item in as_objects(response["output"]) for step in _rest_of(item, outline, repaired)]
    events = [numbered(event, reply) for event in events_of(steps + outline.flush())]
    response["output"] = [item_of(part) for part in outline.parts]
    return [*events, data]


def _rest_of(item: Json, outline: Outline, repaired: Repaired) -> list[Step]:
    """What the engine parses only once it has stopped is in its last event, and in no delta."""
    kind: Kind = "call" if "arguments" in item else "reasoning" if item.get("type") == "reasoning" else "text"
    steps = outline.call(_as_asked(item, repaired)) if kind == "call" else outline.flush()
    parts = (p for p in outline.parts if p.kind == kind and (kind != "call" or p.head["id"] == item["id"]))
    sent = b"".join(part.said for part in parts).decode()
    whole = item["arguments"] if kind == "call" else "".join(part["text"] for part in item["content"])
    return steps + outline.add(kind, whole[len(sent) :] if whole.startswith(sent) else "")


def _as_asked(item: Json, repaired: Repaired) -> Json:
    """A call, with the name and the type that the client gave its tool."""
    item, name = dict(item), as_text(item.get("name"))
    if origin := repaired.namespaced.get(name):
        item["namespace"], item["name"] = origin
    if name in repaired.freeform:
        item |= {"type": "custom_tool_call", "input": freeform_input(as_text(item.pop("arguments", "")))}
    return item


def _as_compaction(data: Json, response: Json, reply: Reply) -> list[Json]:
    """The client takes exactly one item, and nothing else."""
    if not response.get("usage"):
        if data.get("type") == "response.output_text.delta":
            reply.add(reply.text, data.get("delta"))
        return [data] if response or "error" in data else []
    parts = (
        part for item in as_objects(response["output"]) if item.get("type") == "message" for part in item["content"]
    )
    summary = packed_summary("".join(as_text(part.get("text")) for part in parts))
    response["output"] = [
        item := {"id": f"cmp_{secrets.token_hex(12)}", "type": "compaction", "encrypted_content": summary}
    ]
    events = ({"type": f"response.output_item.{step}", "output_index": 0, "item": item} for step in ("added", "done"))
    return [data] if response is data else [*(numbered(event, reply) for event in events), data]


def conclude(data: Json, reply: Reply, reasoning_tokens: int) -> list[Json] | None:
    """The engine calls every reply completed."""
    response = as_object(data.get("response")) or data
    if not (usage := as_object(response.get("usage"))):
        return None
    usage.setdefault("input_tokens_details", {"cached_tokens": 0}).setdefault("cache_write_tokens", 0)
    usage.setdefault("output_tokens_details", {"reasoning_tokens": reasoning_tokens})
    output = as_objects(response.get("output"))
    if is_cut := reply.stop_reason in CUT_OFF and not any(item.get("type") == "compaction" for item in output):
        response |= {
            "status": "incomplete",
            "incomplete_details": {"reason": "max_output_tokens"},
            "completed_at": None,
        }
        for item in output[-1:]:
            item["status"] = "incomplete"
    if response is data:
        return [data]
    data["type"] = f"response.{response['status']}"
    return [numbered(event, reply) for event in (*events_of(reply.outline.close(), is_cut=is_cut), data)]


def read_output(kind: str, data: Json, output: list[Json], reply: Reply) -> None:
    """The pieces as they come. The closing event has every item in full, unless a server leaves it empty."""
    if piece := _PIECES.get(kind):
        text = reply.reasoning if piece == "reasoning" else reply.text
        reply.add(reply.call(data.get("item_id")).arguments if piece == "call" else text, data.get("delta"))
        return
    if output and (reply.closing or not kind):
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

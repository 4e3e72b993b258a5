"""Words the parts of a reply as the output items of Responses, and as the events that build them."""

import secrets

from served.records import Json
from served.wire.outline import Part, Step
from served.wire.sse import json_object

_TEXT_EVENTS = {"reasoning": "response.reasoning_text", "text": "response.output_text"}


def freeform_input(arguments: str) -> str:
    """A freeform tool is shown to the model as a function of one argument."""
    given = (json_object(arguments.encode()) or {}).get("input")
    return given if isinstance(given, str) else arguments


def item_of(part: Part, *, is_cut: bool = False) -> Json:
    said = part.said.decode()
    status = "incomplete" if is_cut or (said and part.is_half_a_call) else "completed"
    return _item(part, said, status)


def events_of(steps: list[Step], *, is_cut: bool = False) -> list[Json]:
    events: list[Json] = []
    for step, part, piece in steps:
        if step == "open":
            events += _opening(part)
        elif step == "close":
            events += _closing(part, item_of(part, is_cut=is_cut))
        elif part.kind != "call":
            events.append(_about(part, f"{_TEXT_EVENTS[part.kind]}.delta", "delta", piece))
        elif "arguments" in part.head:  # a freeform call's text is inside JSON until the end
            events.append(_about(part, "response.function_call_arguments.delta", "delta", piece))
    return events


def _opening(part: Part) -> list[Json]:
    if part.kind == "reasoning":
        part.head = {"id": f"rs_{secrets.token_hex(12)}", "type": "reasoning", "summary": [], "encrypted_content": ""}
    elif part.kind == "text":
        part.head = {"id": f"msg_{secrets.token_hex(12)}", "type": "message", "role": "assistant"}
    item = _item(part, "", "in_progress")
    added = {"type": "response.output_item.added", "output_index": part.index, "item": item}
    if part.kind == "call":
        return [added]
    return [added, _about(part, "response.content_part.added", "part", item["content"].pop())]


def _closing(part: Part, item: Json) -> list[Json]:
    """Clients run a call when they hear that its arguments are done, so that is never said of one that was cut."""
    events = []
    if part.kind != "call":
        events.append(_about(part, f"{_TEXT_EVENTS[part.kind]}.done", "text", item["content"][0]["text"]))
        events.append(_about(part, "response.content_part.done", "part", item["content"][0]))
    elif item["status"] == "completed" and "arguments" in item:
        events.append(_about(part, "response.function_call_arguments.done", "arguments", item["arguments"]))
    elif item["status"] == "completed":
        events.append(_about(part, "response.custom_tool_call_input.delta", "delta", item["input"]))
        events.append(_about(part, "response.custom_tool_call_input.done", "input", item["input"]))
    return [*events, {"type": "response.output_item.done", "output_index": part.index, "item": item}]


def _item(part: Part, said: str, status: str) -> Json:
    content: Json
    if part.kind == "reasoning":
        content = {"content": [{"type": "reasoning_text", "text": said}]}
    elif part.kind == "text":
        content = {"content": [{"type": "output_text", "text": said, "annotations": [], "logprobs": []}]}
    else:
        content = {"arguments": said} if "arguments" in part.head else {"input": freeform_input(said)}
    return part.head | content | {"status": status}


def _about(part: Part, kind: str, key: str, value: str | Json) -> Json:
    event = {"type": kind, "item_id": part.head["id"], "output_index": part.index, key: value}
    if part.kind != "call":
        event["content_index"] = 0
    if kind.startswith("response.output_text."):
        event["logprobs"] = []
    return event

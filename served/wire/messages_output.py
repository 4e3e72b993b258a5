"""Makes the engine's Messages events what Anthropic's are."""

from served.records import Json
from served.wire.body import as_object, as_text
from served.wire.outline import Kind, Outline, Step

_DELTAS: dict[Kind, tuple[str, str]] = {
    "reasoning": ("thinking_delta", "thinking"),
    "text": ("text_delta", "text"),
    "call": ("input_json_delta", "partial_json"),
}
_KINDS = {name: (kind, key) for kind, (name, key) in _DELTAS.items()}
_EMPTY: dict[Kind, Json] = {
    "reasoning": {"type": "thinking", "thinking": "", "signature": ""},
    "text": {"type": "text", "text": ""},
    "call": {"type": "tool_use", "input": {}},
}


def translate(data: Json, outline: Outline) -> list[Json] | None:
    match data.get("type"):
        case "content_block_delta" if known := _KINDS.get(data["delta"]["type"]):
            steps = outline.add(known[0], as_text(data["delta"].get(known[1])))
            return None if len(steps) == 1 and steps[0][1].index == data.get("index") else _events(steps)
        case "content_block_start" if (block := as_object(data.get("content_block"))).get("type") == "tool_use":
            return _events(outline.call(block))
        case "content_block_start" | "content_block_delta" | "content_block_stop":
            return []
        case "message_delta":
            return [*_events(outline.flush() + outline.close()), data]
    return None


def _events(steps: list[Step]) -> list[Json]:
    events: list[Json] = []
    for step, part, piece in steps:
        if step == "open":
            name, rest = "start", {"content_block": _EMPTY[part.kind] | part.head}
        elif step == "add":
            name, rest = "delta", {"delta": {"type": _DELTAS[part.kind][0], _DELTAS[part.kind][1]: piece}}
        else:
            name, rest = "stop", {}
            if part.kind == "reasoning":
                signature = {"type": "signature_delta", "signature": ""}
                events.append({"type": "content_block_delta", "index": part.index, "delta": signature})
        events.append({"type": f"content_block_{name}", "index": part.index} | rest)
    return events

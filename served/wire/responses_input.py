"""The tools and items of a Responses request. The engine knows only functions, messages and reasoning."""

import base64
import contextlib
import json
from collections.abc import Iterator
from typing import Any

from served.errors import RequestError
from served.records import Json
from served.wire.api import Repaired
from served.wire.body import as_object, as_objects, as_text, without_nulls
from served.wire.history import text_arguments

_SUMMARY_MARK = "served-summary:"
ASKING_FOR_SUMMARY = (
    "Your context is nearly full, and the conversation so far will be replaced by what you write now. Write down the "
    "task, what has been done and found, the files that matter, and what is left to do. Call no tool."
)
GIVING_SUMMARY = "The earlier conversation was replaced by this summary of yours:\n\n"


def packed_summary(text: str) -> str:
    """A compaction item's content is opaque to the client, which only sends it back."""
    return _SUMMARY_MARK + base64.b64encode(text.encode()).decode()


def summary_in(item: Json) -> str | None:
    if (content := as_text(item.get("encrypted_content"))).startswith(_SUMMARY_MARK):
        with contextlib.suppress(ValueError):
            return base64.b64decode(content.removeprefix(_SUMMARY_MARK)).decode()
    return None


def flat_name(namespace: Any, named: Json) -> str:
    name = as_text(named.get("name"))
    return f"{namespace.removesuffix('__')}__{name}" if as_text(namespace) else name


def flat_tools(body: Json) -> Iterator[tuple[Json, Json, str]]:
    """Each tool as the engine would get it, as it was sent, and its namespace."""
    for outer in as_objects(body.get("tools")):
        namespace = as_text(outer.get("name")) if outer.get("type") == "namespace" else ""
        for tool in as_objects(outer.get("tools")) if namespace else [outer]:
            flat = _as_function(tool) if tool.get("type") == "custom" else tool
            yield flat | {"name": flat_name(namespace, tool)} if namespace else flat, tool, namespace


def _as_function(tool: Json) -> Json:
    grammar = as_text(as_object(tool.get("format")).get("definition"))
    text = {
        "type": "string",
        "description": "The raw text." + f" It must follow this grammar:\n{grammar}" * bool(grammar),
    }
    parameters = {"type": "object", "properties": {"input": text}, "required": ["input"]}
    return {
        "type": "function",
        "name": as_text(tool.get("name")),
        "description": as_text(tool.get("description")),
        "parameters": parameters,
    }


def mend_tools(repaired: Repaired) -> None:
    tools = []
    for tool, sent, namespace in flat_tools(repaired.body):
        name = as_text(tool.get("name"))
        if tool.get("type") != "function":
            repaired.not_shown.append(f"the {(name or as_text(tool.get('type')))[:80]} tool, which is no function")
            continue
        tools.append(without_nulls(tool))
        if namespace:
            repaired.namespaced[name] = namespace, as_text(sent.get("name"))
        if sent.get("type") == "custom":
            repaired.freeform.add(name)
            repaired.repairs.append(f"showed the freeform tool {name[:80]} as a function of one text")
    if repaired.namespaced and len({as_text(tool.get("name")) for tool in tools}) < len(tools):
        raise RequestError(400, "Two tools have the same name once namespaces are flattened to namespace__name.")
    for namespace in dict.fromkeys(namespace for namespace, _ in repaired.namespaced.values()):
        repaired.repairs.append(f"flattened the tools of namespace {namespace}")
        repaired.not_shown.append(f"the description of namespace {namespace}")
    repaired.body["tools"] = tools


def plain_item(item: Json) -> Json:
    """A freeform call, its output, a request for a summary or a summary, as one of the items that the engine knows."""
    match item.get("type"):
        case "custom_tool_call":
            return item | {
                "type": "function_call",
                "arguments": json.dumps({"input": item.get("input")}, ensure_ascii=False),
            }
        case "custom_tool_call_output":
            return item | {"type": "function_call_output"}
        case "compaction_trigger":
            return {"role": "user", "content": ASKING_FOR_SUMMARY}
        case "compaction" | "compaction_summary" if (summary := summary_in(item)) is not None:
            return {"role": "user", "content": GIVING_SUMMARY + summary}
    return item


def mend_item(repaired: Repaired, index: int, sent: Json) -> Json | None:
    item, place = plain_item(sent), f"input[{index}]"
    if item is not sent:
        repaired.repairs.append(f"{place}: sent a {sent['type']} item as a {item.get('type', 'message')}")
    kind, call_id = item.get("type"), {"call_id": as_text(item.get("call_id") or item.get("id"))}
    if kind == "function_call":
        arguments = text_arguments(repaired, place, item.get("arguments"))
        return item | call_id | {"name": flat_name(item.get("namespace"), item), "arguments": arguments}
    if kind == "function_call_output":
        if isinstance(output := item.get("output"), list):
            output = [p | {"type": "input_text"} if as_object(p).get("type") == "output_text" else p for p in output]
        if isinstance(output, str | list):
            return item | call_id | {"output": output}
        repaired.repairs.append(f"{place}: sent a tool's output as text")
        return item | call_id | {"output": "" if output is None else json.dumps(output, ensure_ascii=False)}
    if kind == "reasoning" and (text := "".join(as_text(part.get("text")) for part in as_objects(item.get("content")))):
        return item | {"summary": [], "content": [{"type": "reasoning_text", "text": text}]}
    if item.get("role") in ("user", "system", "developer", "assistant") and isinstance(item.get("content"), str | list):
        if item["role"] == "assistant" and kind is None:
            repaired.repairs.append(f"{place}: gave an assistant message its type")
            return item | {"type": "message"}
        return item
    if kind == "reasoning":
        repaired.repairs.append(f"{place}: removed a reasoning item with no text")
        repaired.not_shown.append(f"{place}: a reasoning item with no text")
        return None
    if kind == "item_reference" or item.keys() <= {"id"} or item.get("encrypted_content"):
        raise RequestError(400, f"{place} stands for something that served does not have. Send every item whole.")
    repaired.repairs.append(f"{place}: sent an item of type {as_text(kind)[:40] or 'none'} as text")
    role = "assistant" if as_text(kind).endswith("_call") else "user"
    return {"type": "message", "role": role, "content": json.dumps(item, ensure_ascii=False)}

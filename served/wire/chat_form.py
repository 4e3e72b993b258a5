"""Any API's history as the Chat Completions messages that the engine makes of it, so that one repair serves all."""

from typing import Any

import msgspec

from served.records import Json
from served.wire import APIS
from served.wire.api import Api
from served.wire.body import as_object, as_objects, as_text
from served.wire.conversation import Conversation
from served.wire.messages import Messages
from served.wire.responses import Responses


def messages_of(api: Api, body: Json) -> list[Json]:
    """`body` has had its API's own repairs."""
    if is_replaced(api, body):
        return list(body["extra_params"]["messages"])
    if isinstance(api, Messages):
        return _of_messages(body)
    return _of_responses(body) if isinstance(api, Responses) else list(body["messages"])


def with_messages(api: Api, body: Json, messages: list[Json]) -> Json:
    """The engine lays `extra_params` over what it has converted."""
    return api.with_engine_options(body | {api.prompt_keys[0]: []}, {"messages": messages})


def is_replaced(api: Api, body: Json) -> bool:
    return api.merges_extra_params and "messages" in as_object(body.get("extra_params"))


def conversation_of(api: Api, body: Json) -> Conversation:
    messages = APIS["chat"].conversation({"messages": messages_of(api, body)}).messages
    return Conversation(messages, api.conversation({"tools": body.get("tools")}).tools)


def _call(call_id: Any, name: Any, arguments: str) -> Json:
    return {"id": as_text(call_id), "type": "function", "function": {"name": as_text(name), "arguments": arguments}}


def _parts(content: Any) -> list[Json]:
    parts = list[Json]()
    for part in [{"type": "text", "text": content}] if isinstance(content, str) else as_objects(content):
        match part.get("type"):
            case "text" | "input_text" | "output_text" | "refusal":
                parts.append({"type": "text", "text": as_text(part.get("text") or part.get("refusal"))})
            case "input_image":
                parts.append({"type": "image_url", "image_url": {"url": part.get("image_url")}})
            case "image":
                source = as_object(part.get("source"))
                url = f"data:{source.get('media_type', 'image/jpeg')};base64,{source.get('data')}"
                parts.append({"type": "image_url", "image_url": {"url": url}})
            case "tool_reference":
                parts.append({"type": "tool_reference", "name": as_text(part.get("tool_name"))})
    return parts


def _run_together(content: Any) -> str | list[Json]:
    parts = _parts(content)
    return "".join(part["text"] for part in parts) if all("text" in part for part in parts) else parts


def _of_messages(body: Json) -> list[Json]:
    system = body.get("system")
    messages: list[Json] = [] if system is None else [{"role": "system", "content": _run_together(system)}]
    for sent in body["messages"]:
        if isinstance(sent["content"], str):
            messages.append({"role": sent.get("role"), "content": sent["content"]})
            continue
        message: Json = {"role": sent.get("role"), "content": _parts(sent["content"]) or ""}
        results = list[Json]()
        for block in as_objects(sent["content"]):
            match block.get("type"):
                case "thinking":
                    message["reasoning_content"] = message.get("reasoning_content", "") + as_text(block.get("thinking"))
                case "tool_use":
                    arguments = msgspec.json.encode(block.get("input")).decode()
                    message.setdefault("tool_calls", []).append(_call(block.get("id"), block.get("name"), arguments))
                case "tool_result":
                    call_id, content = as_text(block.get("tool_use_id")), _run_together(block.get("content"))
                    results.append({"role": "tool", "tool_call_id": call_id, "content": content})
        is_said = message["content"] or "tool_calls" in message or message.get("reasoning_content")
        messages += [message, *results] if is_said else results
    return messages


def _of_responses(body: Json) -> list[Json]:
    messages: list[Json] = (
        [{"role": "system", "content": as_text(body["instructions"])}] if "instructions" in body else []
    )
    if isinstance(body["input"], str):
        return [*messages, {"role": "user", "content": body["input"]}]

    def reply() -> Json:
        """The model's items in a row are one message."""
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": []})
        return messages[-1]

    for item in body["input"]:
        match item.get("type"):
            case "function_call":
                reply().setdefault("tool_calls", []).append(_call(item["call_id"], item["name"], item["arguments"]))
            case "function_call_output":
                content = item["output"] if isinstance(item["output"], str) else _parts(item["output"])
                messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": content})
            case "reasoning" if "role" not in item:
                reply()["reasoning_content"] = item["content"][0]["text"]
            case _ if item["role"] == "assistant":
                reply()["content"] += _parts(item["content"])
            case _:
                messages.append({"role": item["role"], "content": _parts(item["content"])})
    return messages

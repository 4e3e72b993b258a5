"""The repairs that a chat template may need. Each treats a message alike at every later turn."""

import hashlib
import itertools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

from served.records import Json
from served.wire.body import as_object, as_objects, as_text
from served.wire.conversation import role_of

_KEYWORDS = ("description", "type", "properties", "required", "nullable")
_SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")


def calls_of(message: Json) -> list[Json]:
    return as_objects(message.get("tool_calls"))


def with_results(messages: list[Json]) -> Iterator[tuple[Json, list[Json]]]:
    """Each message, and the results that follow it if it makes calls."""
    start = 0
    while start < len(messages):
        end = start + 1
        while calls_of(messages[start]) and end < len(messages) and messages[end].get("role") == "tool":
            end += 1
        yield messages[start], messages[start + 1 : end]
        start = end


def _is_text(content: Any) -> bool:
    return all(part.get("type") == "text" for part in as_objects(content))


def _text(content: Any) -> str:
    return "\n".join(as_text(part.get("text")) for part in content) if isinstance(content, list) else content or ""


def _joined(contents: list[Any]) -> str | list[Json]:
    if all(map(_is_text, contents)):
        return "\n\n".join(filter(None, map(_text, contents)))
    lists = ([{"type": "text", "text": each}] if isinstance(each, str) else each for each in contents if each)
    return [part for parts in lists for part in parts]


def _join(messages: list[Json], belongs: Callable[[Json, Json], bool]) -> list[Json]:
    """`belongs` is given the first message of a group and the next one."""
    groups: list[list[Json]] = []
    for message in messages:
        if groups and belongs(groups[-1][0], message) and not calls_of(groups[-1][-1]):
            groups[-1].append(message)
        else:
            groups.append([message])
    return [_as_one(group) if group[1:] else group[0] for group in groups]


def _as_one(group: list[Json]) -> Json:
    rest = {
        "reasoning_content": _joined([as_text(each.get("reasoning_content")) for each in group]),
        "tool_calls": calls_of(group[-1]),
    }
    content = _joined([each.get("content") for each in group])
    return group[0] | {"content": content} | {key: value for key, value in rest.items() if value}


def _pair_results(messages: list[Json]) -> list[Json]:
    """Most templates tell a result's call by its place, so each call is followed by exactly one."""
    turns, makers = list[tuple[Json, list[Json], Counter[str]]](), defaultdict[str, list[int]](list)
    for message in messages:
        if message.get("role") != "tool":
            for call in calls_of(message):
                makers[call["id"]].append(len(turns))
            turns.append((message, [], Counter(call["id"] for call in calls_of(message))))
            continue
        call_id = as_text(message.get("tool_call_id"))
        if turns and call_id not in makers:  # an id that no call ever had
            call_id = next(iter(+turns[-1][2]), call_id)
        if makers.get(call_id):
            _, results, unanswered = turns[makers[call_id].pop()]
            results.append(message | {"tool_call_id": call_id})
            unanswered[call_id] -= 1
        else:
            content = _joined(["The result of an earlier call:", message.get("content")])
            turns.append(({"role": "user", "content": content}, [], Counter()))
    none = {"role": "tool", "content": "(No result.)"}
    return [
        each
        for message, results, unanswered in turns
        for each in (message, *results, *(none | {"tool_call_id": call_id} for call_id in unanswered.elements()))
    ]


def _references_as_text(messages: list[Json]) -> list[Json]:
    def as_words(part: Json) -> Json:
        is_reference = part.get("type") == "tool_reference"
        return {"type": "text", "text": f"You can call the tool {part.get('name')}."} if is_reference else part

    return [
        each if _is_text(each.get("content")) else each | {"content": list(map(as_words, each["content"]))}
        for each in messages
    ]


def _parts_as_text(messages: list[Json]) -> list[Json]:
    return [
        each | {"content": _text(content)}
        if isinstance(content := each.get("content"), list) and _is_text(content)
        else each
        for each in messages
    ]


def _join_assistant(messages: list[Json]) -> list[Json]:
    return _join(messages, lambda first, then: first.get("role") == then.get("role") == "assistant")


def _join_user(messages: list[Json]) -> list[Json]:
    return _join(messages, lambda first, then: first.get("role") == then.get("role") == "user")


def _user_in_result(messages: list[Json]) -> list[Json]:
    """An assistant's message put between the two would teach the model to stop after a result."""
    labelled = [
        each | {"content": _joined(["The user says:", each["content"]])}
        if (before.get("role"), each.get("role")) == ("tool", "user")
        else each
        for before, each in itertools.pairwise([Json(), *messages])
    ]
    return _join(labelled, lambda first, then: (first.get("role"), then.get("role")) == ("tool", "user"))


def _user_first(messages: list[Json]) -> list[Json]:
    at = int(bool(messages) and role_of(messages[0]) == "system")
    if messages[at:] and messages[at].get("role") == "user":
        return messages
    return [*messages[:at], {"role": "user", "content": "Begin."}, *messages[at:]]


def in_order_of_calls(message: Json, results: list[Json]) -> list[Json]:
    places = defaultdict[str, list[int]](list)
    for place, call in reversed(list(enumerate(calls_of(message)))):
        places[call["id"]].append(place)
    return sorted(results, key=lambda result: (places[as_text(result.get("tool_call_id"))] or [0]).pop())


def _results_in_order(messages: list[Json]) -> list[Json]:
    return [
        each for message, results in with_results(messages) for each in (message, *in_order_of_calls(message, results))
    ]


def _one_call_each(messages: list[Json]) -> list[Json]:
    reshaped = list[Json]()
    for message, results in with_results(messages):
        if len(results) < 2:
            reshaped += [message, *results]
            continue
        for index, (call, result) in enumerate(
            zip(calls_of(message), in_order_of_calls(message, results), strict=True)
        ):
            reshaped += [({"role": "assistant", "content": ""} if index else message) | {"tool_calls": [call]}, result]
    return reshaped


def _text_apart(messages: list[Json]) -> list[Json]:
    def split(message: Json) -> list[Json]:
        if not calls_of(message) or not _text(message.get("content")).strip():
            return [message]
        return [{"role": "assistant", "content": message["content"]}, message | {"content": ""}]

    return list(itertools.chain.from_iterable(map(split, messages)))


def _text_in_result(messages: list[Json]) -> list[Json]:
    reshaped = list[Json]()
    for message, results in with_results(messages):
        if results and (said := _text(message.get("content")).strip()):
            first = results[0] | {"content": _joined([f"(With this call you wrote: {said})", results[0]["content"]])}
            reshaped += [message | {"content": ""}, first, *results[1:]]
        else:
            reshaped += [message, *results]
    return reshaped


def _text_over_reasoning(messages: list[Json]) -> list[Json]:
    return [
        each | {"reasoning_content": ""} if each.get("reasoning_content") and _text(each.get("content")) else each
        for each in messages
    ]


def _system_in_user(messages: list[Json]) -> list[Json]:
    if list(map(role_of, messages[:2])) != ["system", "user"]:
        return messages
    return [_as_one(messages[:2]) | {"role": "user"}, *messages[2:]]


def _short_ids(messages: list[Json]) -> list[Json]:
    def short(given: Any) -> str:
        text = as_text(given)
        return text if _SHORT_ID.fullmatch(text) else hashlib.sha256(text.encode()).hexdigest()[:9]

    def renamed(message: Json) -> Json:
        if message.get("role") == "tool":
            return message | {"tool_call_id": short(message.get("tool_call_id"))}
        calls = [call | {"id": short(call["id"])} for call in calls_of(message)]
        return message | {"tool_calls": calls} if calls else message

    return list(map(renamed, messages))


def _with_items(schema: Any) -> Any:
    if isinstance(schema, list):
        return list(map(_with_items, schema))
    if not isinstance(schema, dict):
        return schema
    lacks = "items" not in schema and schema.get("type") == "array"
    return {key: _with_items(value) for key, value in schema.items()} | ({"items": {}} if lacks else {})


def _describe_parameters(tools: Any) -> Any:
    """Those whose names are also keywords of a schema."""

    def described(tool: Json) -> Json:
        if function := as_object(tool.get("function")):
            return tool | {"function": described(function)}
        properties = as_object(as_object(tool.get("parameters") or tool.get("input_schema")).get("properties"))
        if not (hidden := {name: schema for name, schema in properties.items() if name in _KEYWORDS}):
            return tool
        more = f"It also takes these parameters: {json.dumps(hidden, ensure_ascii=False)}"
        return tool | {"description": _joined([as_text(tool.get("description")), more])}

    return tools and list(map(described, as_objects(tools)))


class Repair(NamedTuple):
    key: str  # of what it changes: "messages", or "tools" in any API's form
    apply: Callable[[Any], Any]
    note: str


REPAIRS = {  # in the order in which they are made
    "pair_results": Repair("messages", _pair_results, "put one result after each call"),
    "references_as_text": Repair("messages", _references_as_text, "sent a reference to a tool as text"),
    "parts_as_text": Repair("messages", _parts_as_text, "sent a list of text parts as one text"),
    "join_assistant": Repair("messages", _join_assistant, "joined assistant messages"),
    "join_user": Repair("messages", _join_user, "joined user messages"),
    "user_first": Repair("messages", _user_first, "put in a first user message"),
    "results_in_order": Repair("messages", _results_in_order, "put results in the order of their calls"),
    "one_call_each": Repair("messages", _one_call_each, "sent parallel calls one by one, each with its result"),
    "user_in_result": Repair("messages", _user_in_result, "added a user's message to the result before it"),
    "text_apart": Repair("messages", _text_apart, "sent the text beside a call as a message of its own"),
    "text_in_result": Repair("messages", _text_in_result, "sent the text beside a call with its result"),
    "text_over_reasoning": Repair("messages", _text_over_reasoning, "left out reasoning that would displace a text"),
    "system_in_user": Repair("messages", _system_in_user, "added the system message to the user's"),
    "short_ids": Repair("messages", _short_ids, "gave calls ids of nine characters"),
    "array_items": Repair("tools", _with_items, "gave `items` to arrays in the tools' schemas"),
    "describe_parameters": Repair("tools", _describe_parameters, "put parameters in their tool's description"),
}


def reshaped(prompt: Json, names: Collection[str]) -> tuple[Json, list[str]]:
    """`prompt` has messages and tools. Returns those of the two that changed, and a note of each repair that did it."""
    changed, notes = Json(), []
    for name, (key, apply, note) in REPAIRS.items():
        if name in names and (after := apply(before := changed.get(key, prompt[key]))) != before:
            changed[key] = after
            notes.append(f"{note}, for the template")
    return changed, notes

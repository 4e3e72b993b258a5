"""The repairs that a chat template may need. Each keeps every word, and treats a message alike at every later turn."""

import hashlib
import itertools
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

from served.records import Json
from served.wire.body import as_objects, as_text
from served.wire.conversation import role_of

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
    return _join(messages, lambda first, then: (first.get("role"), then.get("role")) == ("tool", "user"))


def _user_first(messages: list[Json]) -> list[Json]:
    at = int(bool(messages) and role_of(messages[0]) == "system")
    if messages[at:] and messages[at].get("role") == "user":
        return messages
    return [*messages[:at], {"role": "user", "content": "Begin."}, *messages[at:]]


def in_order_of_calls(message: Json, results: list[Json]) -> list[Json]:
    places = {call["id"]: place for place, call in enumerate(calls_of(message))}
    return sorted(results, key=lambda result: places.get(as_text(result.get("tool_call_id")), len(places)))


def _results_in_order(messages: list[Json]) -> list[Json]:
    return [
        each for message, results in with_results(messages) for each in (message, *in_order_of_calls(message, results))
    ]


def _one_call_each(messages: list[Json]) -> list[Json]:
    reshaped = list[Json]()
    for message, results in with_results(messages):
        if len(calls := calls_of(message)) < 2:
            reshaped += [message, *results]
            continue
        answered = {as_text(result.get("tool_call_id")) for result in results}
        waiting = in_order_of_calls(message, results)[::-1]
        for index, call in enumerate(calls):
            reshaped.append(({"role": "assistant", "content": ""} if index else message) | {"tool_calls": [call]})
            reshaped += [waiting.pop()] if waiting and call["id"] in answered else []
        reshaped += waiting[::-1]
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


class Repair(NamedTuple):
    key: str  # of what it changes: "messages", or "tools" in any API's form
    apply: Callable[[Any], Any]
    note: str


REPAIRS = {  # in the order in which they are made
    "parts_as_text": Repair("messages", _parts_as_text, "sent a list of text parts as one text"),
    "join_assistant": Repair("messages", _join_assistant, "joined assistant messages"),
    "join_user": Repair("messages", _join_user, "joined user messages"),
    "user_first": Repair("messages", _user_first, "put in a first user message"),
    "results_in_order": Repair("messages", _results_in_order, "put results in the order of their calls"),
    "one_call_each": Repair("messages", _one_call_each, "sent parallel calls one by one, each with its result"),
    "user_in_result": Repair("messages", _user_in_result, "added a user's message to the result before it"),
    "text_apart": Repair("messages", _text_apart, "sent the text beside a call as a message of its own"),
    "text_in_result": Repair("messages", _text_in_result, "sent the text beside a call with its result"),
    "system_in_user": Repair("messages", _system_in_user, "added the system message to the user's"),
    "short_ids": Repair("messages", _short_ids, "gave calls ids of nine characters"),
    "array_items": Repair("tools", _with_items, "gave `items` to arrays in the tools' schemas"),
}


def reshaped(prompt: Json, names: Collection[str]) -> tuple[Json, list[str]]:
    """`prompt` has messages and tools. Returns those of the two that changed, and a note of each repair that did it."""
    changed, notes = Json(), []
    for name, (key, apply, note) in REPAIRS.items():
        if name in names and (after := apply(before := changed.get(key, prompt[key]))) != before:
            changed[key] = after
            notes.append(f"{note}, for the template")
    return changed, notes

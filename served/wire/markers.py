"""A conversation with a marker in place of each text, so that a rendered prompt shows what the template did with it."""

import itertools
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from served.records import Json
from served.wire.body import as_objects, as_text
from served.wire.conversation import role_of
from served.wire.reshape import calls_of, in_order_of_calls, with_results

REASONING = "QreasoningQ"
_NOUNS = {"user": "a user's message", "assistant": "an assistant's message", "tool": "a tool's result"}
_PARAMETERS = {"type": "object", "properties": {"path": {"type": "string", "description": "A."}}, "required": ["path"]}


def tool(parameters: Json = _PARAMETERS) -> Json:
    return {"type": "function", "function": {"name": "probe", "description": "QtoolsQ", "parameters": parameters}}


def _has_words(text: Any) -> bool:
    return bool(as_text(text)) and not text.isspace()


class Marked(NamedTuple):
    prompt: Json  # its messages and tools
    meanings: dict[str, str]  # of each marker

    def lost(self, rendered: str) -> list[str]:
        return list(dict.fromkeys(what for marker, what in self.meanings.items() if marker not in rendered))

    def is_in_order(self, rendered: str) -> bool:
        """Results may be out of order only where each has its call's id. The system's text may go anywhere."""

        def place(value: Any) -> list[int]:
            text = json.dumps(value)
            return [rendered.find(marker) for marker in self.meanings if marker in text]

        said, calls = list[int](), list[int]()
        for message, results in with_results(self.prompt["messages"]):
            calls += place(own := calls_of(message))
            answers = [at for result in in_order_of_calls(message, results) for at in place(result["content"])]
            has_ids = all(rendered.count(call["id"]) > 1 for call in own)
            if role_of(message) != "system":
                said += place(own[:1] or message["content"]) + (sorted(answers) if has_ids else answers)
        return said == sorted(said) and calls == sorted(calls)


def marked(messages: list[Json], tools: list[Json]) -> Marked:
    """Media is left out. Reasoning needs no marker, since a template is free to drop it."""
    meanings = {"QtoolsQ": "the tools"} if tools else {}

    def mark(text: Any, what: str) -> str:
        if not _has_words(text):
            return ""
        meanings[marker := f"Q{len(meanings)}Q"] = what
        return marker

    def stand_in(message: Json) -> Json:
        role, content, calls = role_of(message), message.get("content"), calls_of(message)
        what = "the text beside a call" if calls else _NOUNS.get(role, f"a message with the role {role[:40]!r}")
        parts = [{"type": "text", "text": mark(part["text"], what)} for part in as_objects(content) if "text" in part]
        rest = {
            "tool_call_id": message.get("tool_call_id"),
            "name": message.get("name") and "probe",
            "reasoning_content": message.get("reasoning_content") and REASONING,
            "tool_calls": [
                call | {"function": {"name": "probe", "arguments": json.dumps({"path": mark("a", "a call")})}}
                for call in calls
            ],
        }
        said = parts or (mark(content if isinstance(content, str) else "media", what) if content else "")
        return {"role": message.get("role"), "content": said} | {key: value for key, value in rest.items() if value}

    return Marked({"messages": list(map(stand_in, messages)), "tools": tools}, meanings)


def shapes_in(messages: list[Json], *, has_tools: bool) -> Iterator[tuple[Any, ...]]:
    """The kinds of each three messages in a row, with the conversation's two ends."""

    def kind(message: Json) -> tuple[Any, ...]:
        content, calls = message.get("content"), len(message.get("tool_calls") or ())
        texts = (_has_words(part.get("text")) for part in as_objects(content))
        parts = min(sum(texts), 2) if isinstance(content, list) else -_has_words(content)
        return role_of(message)[:40], parts, min(calls, 2), bool(message.get("reasoning_content"))

    return itertools.pairwise(itertools.pairwise([has_tools, *map(kind, messages), None]))

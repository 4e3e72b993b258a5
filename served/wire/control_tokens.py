"""Keeps a control token's name, such as in a file that an agent reads, from being taken for the token.

The engine looks for those names in the whole prompt, and has no escape. So an invisible character goes into each one.
"""

import functools
import itertools
import json
import re
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from served.records import Json
from served.wire.sse import json_object

JOINER = "\N{WORD JOINER}"
ESCAPED = "sent the name of a control token as text"


def _any_of(texts: Iterable[str]) -> str:
    """Branches share their beginnings, since a vocabulary may have thousands."""
    ordered = sorted(set(texts))
    if len(ordered) == 1 or not ordered[0]:
        return re.escape(ordered[0])
    groups = itertools.groupby(ordered, lambda text: text[0])
    return f"(?:{'|'.join(re.escape(first) + _any_of(text[1:] for text in rest) for first, rest in groups)})"


@functools.lru_cache(maxsize=8)
def _patterns(tokens: tuple[str, ...]) -> tuple[re.Pattern[str], list[re.Pattern[bytes]]]:
    """For a text, and for JSON. A call's arguments are JSON within JSON."""

    def quoted(text: str) -> str:
        return msgspec.json.encode(text)[1:-1].decode()

    once = list(map(quoted, tokens))
    # A pattern that starts with one fixed character is found many times faster.
    groups = itertools.groupby(sorted([*once, *map(quoted, once)]), lambda text: text[0])
    return re.compile(_any_of(tokens)), [re.compile(_any_of(group).encode()) for _, group in groups]


def _with_texts(value: Any, change: Callable[[str], str], key: str = "") -> Any:
    if isinstance(value, dict):
        return {change(name): _with_texts(each, change, name) for name, each in value.items()}
    if isinstance(value, list):
        return [_with_texts(each, change) for each in value]
    if not isinstance(value, str):
        return value
    if key == "arguments" and "\\" in value and (arguments := json_object(value.encode())):
        changed = _with_texts(arguments, change)
        return value if changed == arguments else json.dumps(changed, ensure_ascii=False)
    return change(value)


def escaped(prompt: Json, tokens: tuple[str, ...]) -> Json:
    if not tokens:
        return prompt
    (in_text, in_json), encoded = _patterns(tokens), msgspec.json.encode(prompt)
    if rb"\\u" not in encoded and not any(pattern.search(encoded) for pattern in in_json):
        return prompt
    return dict(_with_texts(prompt, functools.partial(in_text.sub, lambda found: found[0][0] + JOINER + found[0][1:])))


def unescaped(event: Json) -> Json:
    """A model copies what it has read, and an edit must match the file."""
    return dict(msgspec.json.decode(msgspec.json.encode(event).replace(JOINER.encode(), b"")))

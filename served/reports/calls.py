"""A tool call's arguments as a person reads them, and a reply that is written as JSON."""

import json
import shlex
from collections.abc import Iterator
from typing import Any, NamedTuple

from served.wire.sse import json_object

_COMMAND_KEYS = ("command", "cmd", "keystrokes")
_SHELLS = ("sh", "bash", "dash", "zsh")
_MAX_DEPTH = 4


class Piece(NamedTuple):
    text: str
    is_command: bool = False


def readable(text: str) -> list[Piece]:
    """A command stands as it would be typed, and any other text with its newlines. What is no JSON object stays."""
    fields = json_object(text.encode()) if text.lstrip().startswith("{") else None
    return list(_pieces("", fields, 0)) if fields else [Piece(text)]


def _pieces(name: str, value: Any, depth: int) -> Iterator[Piece]:
    is_words = isinstance(value, list) and all(isinstance(word, str) for word in value)
    if name in _COMMAND_KEYS and value and (is_words or isinstance(value, str)):
        is_script = (
            is_words and len(value) == 3 and value[1] in ("-c", "-lc") and value[0].rpartition("/")[2] in _SHELLS
        )
        yield Piece("$ " + (value[2] if is_script else shlex.join(value) if is_words else value).rstrip("\n"), True)
    elif isinstance(value, dict | list) and value and not is_words and depth < _MAX_DEPTH:
        for key, inner in value.items() if isinstance(value, dict) else ((name, each) for each in value):
            yield from _pieces(key, inner, depth + 1)
    elif isinstance(value, str):
        yield Piece(f"{name}:\n{value}" if "\n" in value.rstrip("\n") else f"{name}: {value}")
    else:
        yield Piece(f"{name}: {_as_json(value)}")


def _as_json(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False)
    except RecursionError:
        return "(nested too deeply to show)"

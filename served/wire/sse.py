"""Server-sent events."""

import re
from typing import NamedTuple

import msgspec

from served.errors import RequestError
from served.records import Json

MAX_EVENT_BYTES = 32 << 20
COMMENT = b": waiting\n\n"
_DONE = re.compile(rb"(?m)^data: ?\[DONE\]")
_BLANK_LINE = re.compile(rb"\n\r?\n")


class Event(NamedTuple):
    raw: bytes
    data: Json | None  # None for comments, `[DONE]` and whatever else is not a JSON object


def encode(data: Json, *, named: bool) -> bytes:
    name = b"event: %s\n" % str(data.get("type", "error")).encode() if named else b""
    return b"%sdata: %s\n\n" % (name, msgspec.json.encode(data))


def is_done(raw: bytes) -> bool:
    return _DONE.search(raw) is not None


def json_object(raw: bytes) -> Json | None:
    try:
        data = msgspec.json.decode(raw)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return data if isinstance(data, dict) else None


class Parser:
    """Cuts a stream into events, wherever its chunks happen to end. Joined, they are a whole stream."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> list[Event]:
        searched = max(0, len(self._buffer) - 2)
        self._buffer += chunk
        events, start = [], 0
        for match in _BLANK_LINE.finditer(self._buffer, searched):
            events.append(_event(bytes(self._buffer[start : match.end()])))
            start = match.end()
        del self._buffer[:start]
        if len(self._buffer) > MAX_EVENT_BYTES:
            raise RequestError(502, f"The model's server sent an event of over {MAX_EVENT_BYTES >> 20} MB.")
        return events

    def finish(self) -> list[Event]:
        """A last event that lacks only its blank line. Half of one would spoil whatever is sent after it."""
        event = _event(bytes(self._buffer).rstrip() + b"\n\n")
        return [event] if event.data or is_done(event.raw) else []


def _event(raw: bytes) -> Event:
    return Event(raw, json_object(b"\n".join(line[5:] for line in raw.split(b"\n") if line.startswith(b"data:"))))

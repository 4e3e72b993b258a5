"""Compares prompts without rendering or tokenizing them.

A prompt key is a request as Chat Completions JSON, in the order in which templates render it, and left open at the
end so that a later turn extends it. A match is only a prediction: the engine compares the tokens itself, so a wrong
one costs time and never changes the prompt.
"""

import bisect
import re
import zlib
from typing import NamedTuple

import msgspec

from served.records import Json
from served.wire.conversation import Conversation, Message

_MARK_SPACING_BYTES = 1024
_MAX_INHERITED_MARKS = 8
_TEXT_STARTS = (b'"content":"', b'"text":"')


class PromptKey(NamedTuple):
    data: bytes
    first_user: int  # where the first user message starts
    last_user: int
    is_first_request: bool  # it has only text, and no history

    def as_request(self, break_at: int | None = None) -> bytes:
        """With `break_at`, a request whose prompt departs from this one's just there."""
        data = self.data if break_at is None else b"%s\\u2400%s" % (self.data[:break_at], self.data[break_at:])
        return data[:-1] + b"]}"

    def text_start(self, message: int) -> int:
        found = (at + len(start) for start in _TEXT_STARTS if (at := self.data.find(start, message)) >= 0)
        return min(found, default=0)

    def line_start(self, offset: int) -> int:
        """A place inside a text, at or before `offset`. Two paths that share some letters still fork at their line."""
        places = [
            at + len(start) for start in (*_TEXT_STARTS, b"\\n") if (at := self.data.rfind(start, 0, offset)) >= 0
        ]
        place = max(places, default=0)
        return place if offset - place < 512 else max(place, self.data.rfind(b" ", 0, offset - 64))

    def first_mention(self, directory: str) -> int:
        spellings = (msgspec.json.encode(directory)[1:-1], re.sub(r"[^A-Za-z0-9]", "-", directory).encode())
        return min((at for spelling in spellings if (at := self.data.find(spelling)) >= 0), default=len(self.data))


def prompt_key_of(conversation: Conversation, options: Json) -> PromptKey:
    tools = {"tools": [tool.as_chat() for tool in conversation.tools]} if conversation.tools else {}
    pieces = [msgspec.json.encode(options | tools | {"messages": []})[:-2]]
    size, users = len(pieces[0]), []
    for message in conversation.messages:
        users += [size] if message.role == "user" else []
        pieces.append(msgspec.json.encode({"role": message.role, "content": _content(message)}) + b",")
        size += len(pieces[-1])
    plain = not conversation.has_history and all(b.kind == "text" for m in conversation.messages for b in m.blocks)
    return PromptKey(b"".join(pieces), *((users[0], users[-1]) if users else (0, 0)), plain and bool(users))


def prompt_key_of_text(prompt: object) -> PromptKey:
    """For a prompt that no template renders."""
    return PromptKey(msgspec.json.encode(prompt)[:-1], 0, 0, False)


def _content(message: Message) -> str | list[Json]:
    if len(message.blocks) == 1:
        return message.blocks[0].text
    return [{"type": "text", "text": block.text} for block in message.blocks]


def shared_length(a: bytes, b: bytes) -> int:
    return bisect.bisect_left(range(1, min(len(a), len(b)) + 1), True, key=lambda n: a[:n] != b[:n])


class CachedPrefix(msgspec.Struct, frozen=True):
    """A prompt whose state the engine or a snapshot has: the places where it can resume, with running checksums."""

    marks: tuple[tuple[int, int], ...] = ()
    turns: int = 0  # the requests that built it

    @classmethod
    def of(cls, data: bytes, checkpoints: list[int] | None, turns: int) -> "CachedPrefix":
        """Pure attention resumes anywhere, which `checkpoints = None` stands for."""
        places = range(_MARK_SPACING_BYTES, len(data), _MARK_SPACING_BYTES) if checkpoints is None else checkpoints
        marks, start, checksum, view = [], 0, 0, memoryview(data)
        for place in sorted({place for place in (*places, len(data)) if 0 < place <= len(data)}):
            start, checksum = place, zlib.crc32(view[start:place], checksum)
            marks.append((place, checksum))
        return cls(tuple(marks), turns)

    @property
    def length(self) -> int:
        return self.marks[-1][0] if self.marks else 0

    def usable(self, data: bytes) -> int:
        """How much of this prompt key it would spare the engine."""
        start, running, view = 0, 0, memoryview(data)
        for place, checksum in self.marks:
            if place > len(data) or (running := zlib.crc32(view[start:place], running)) != checksum:
                break
            start = place
        return start

    def checkpoints_within(self, length: int) -> list[int]:
        return [place for place, _ in self.marks if place <= length][:_MAX_INHERITED_MARKS]

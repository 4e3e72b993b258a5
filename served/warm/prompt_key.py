"""Compares prompts without rendering or tokenizing them.

A prompt key is a request as Chat Completions JSON, in the order in which templates render it, and left open at the
end so that a later turn extends it. A match is only a prediction: the engine compares the tokens itself, so a wrong
one costs time and never changes the prompt.
"""

import bisect
import re
import zlib
from dataclasses import dataclass, field

import msgspec

from served.records import Json
from served.wire.conversation import Conversation, Message

BYTES_PER_TOKEN = 4
_MARK_SPACING_BYTES = 1024
_CHECKPOINT_SPACING_BYTES = 8192 * BYTES_PER_TOKEN  # the engine keeps one about that far back
_TEXT_STARTS = (b'"content":"', b'"text":"')


@dataclass(frozen=True)
class PromptKey:
    data: bytes
    first_user: int = 0  # where the first user message starts
    last_user: int = 0
    last_message: int = 0  # 0 unless there is a history
    is_first_request: bool = False  # it has only text, and no history
    _checksums: list[tuple[int, int]] = field(default_factory=lambda: [(0, 0)], compare=False)

    @property
    def settled(self) -> int:
        """A request that shares this much is the same conversation. Some clients rewrite their last message."""
        return self.last_message or len(self.data)

    def mark(self, place: int) -> tuple[int, int]:
        """A place with the checksum of all before it. Each is worked out from the nearest one that is known."""
        index = bisect.bisect_left(self._checksums, (place + 1,))
        start, checksum = self._checksums[index - 1]
        if start != place:
            checksum = zlib.crc32(memoryview(self.data)[start:place], checksum)
            self._checksums.insert(index, (place, checksum))
        return place, checksum

    def has(self, mark: tuple[int, int]) -> bool:
        return mark[0] <= len(self.data) and self.mark(mark[0]) == mark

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
    first_user, last_user = (users[0], users[-1]) if users else (0, 0)
    last_message = size - len(pieces[-1]) if conversation.has_history else 0
    return PromptKey(b"".join(pieces), first_user, last_user, last_message, plain and bool(users))


def prompt_key_of_text(prompt: object) -> PromptKey:
    """For a prompt that no template renders."""
    return PromptKey(msgspec.json.encode(prompt)[:-1])


def _content(message: Message) -> str | list[Json]:
    if len(message.blocks) == 1:
        return message.blocks[0].text
    return [{"type": "text", "text": block.text} for block in message.blocks]


def shared_length(a: bytes, b: bytes) -> int:
    return bisect.bisect_left(range(1, min(len(a), len(b)) + 1), True, key=lambda n: a[:n] != b[:n])


def resumable(shared: int, length: int, checkpoints: tuple[int, ...] | None) -> int:
    """How much of a prompt that the engine holds it can use, for one that shares some. None is pure attention."""
    if checkpoints is None:
        return shared
    spaced = shared - _CHECKPOINT_SPACING_BYTES if length - shared < _CHECKPOINT_SPACING_BYTES else 0
    return max(0, spaced, *(place for place in (*checkpoints, length) if place <= shared))


class CachedPrefix(msgspec.Struct, frozen=True):
    """A prompt whose state a snapshot has, as running checksums."""

    marks: tuple[tuple[int, int], ...] = ()
    checkpoints: tuple[int, ...] | None = None
    settled: int = 0

    @classmethod
    def of(cls, key: PromptKey, length: int, checkpoints: tuple[int, ...] | None) -> "CachedPrefix":
        places = {*range(_MARK_SPACING_BYTES, length, _MARK_SPACING_BYTES), *(checkpoints or ()), key.settled, length}
        return cls(tuple(key.mark(place) for place in sorted(places) if 0 < place <= length), checkpoints, key.settled)

    @property
    def length(self) -> int:
        return self.marks[-1][0] if self.marks else 0

    def shared(self, key: PromptKey) -> int:
        count = bisect.bisect_left(self.marks, True, key=lambda mark: not key.has(mark))
        return self.marks[count - 1][0] if count else 0

    def usable(self, key: PromptKey) -> int:
        return resumable(self.shared(key), self.length, self.checkpoints)

"""The order of a streamed reply: each part opens, grows and closes before the next one opens.

The engine's own opening and closing events keep no such order, so only its pieces of text are believed. Messages
words the steps as content blocks, and Responses as output items.
"""

from dataclasses import dataclass, field
from typing import Literal

from served.records import Json
from served.wire.sse import json_object

Kind = Literal["reasoning", "text", "call"]


@dataclass
class Part:
    kind: Kind
    index: int
    head: Json = field(default_factory=dict)  # the block or item, before it has any content
    said: bytearray = field(default_factory=bytearray)

    @property
    def is_half_a_call(self) -> bool:
        return self.kind == "call" and json_object(bytes(self.said)) is None


Step = tuple[Literal["open", "add", "close"], Part, str]


@dataclass
class Outline:
    parts: list[Part] = field(default_factory=list)  # the last is open, until the reply ends
    _waiting: list[tuple[Kind, str]] = field(default_factory=list)

    def call(self, head: Json) -> list[Step]:
        """Opens a call, unless it has been opened before."""
        if any(part.head.get("id") == head.get("id") for part in self.parts if part.kind == "call"):
            return []
        return self.flush() + self._open("call", head)

    def add(self, kind: Kind, piece: str) -> list[Step]:
        """Arguments belong to the open call. Text that overtakes the end of them waits for it."""
        last = self.parts[-1] if self.parts else None
        if not piece:
            return []
        if last and last.kind == kind:
            last.said += piece.encode()
            return [("add", last, piece), *(self.flush() if self._waiting and not last.is_half_a_call else ())]
        if kind == "call":
            return []
        self._waiting.append((kind, piece))
        return [] if last and last.is_half_a_call else self.flush()

    def flush(self) -> list[Step]:
        waiting, self._waiting, steps = self._waiting, [], list[Step]()
        for kind, piece in waiting:
            if not self.parts or self.parts[-1].kind != kind:
                steps += self._open(kind, {})
            steps += self.add(kind, piece)
        return steps

    def close(self) -> list[Step]:
        return [("close", part, "") for part in self.parts[-1:]]

    def _open(self, kind: Kind, head: Json) -> list[Step]:
        steps = self.close()
        self.parts.append(Part(kind, len(self.parts), head))
        return [*steps, ("open", self.parts[-1], "")]

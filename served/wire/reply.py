"""What has been seen of a reply so far."""

import secrets
from dataclasses import dataclass, field
from typing import Any

from served.records import Counts, Json, ReplyText, StopReason, ToolCall
from served.wire.outline import Outline

MAX_KEPT_BYTES = 32 << 20


@dataclass
class Call:
    id: str = ""
    name: str = ""
    arguments: bytearray = field(default_factory=bytearray)


@dataclass
class Reply:
    counts: Counts = field(default_factory=Counts)
    id: str | None = None  # the one that the client was given
    model: str | None = None
    error: Json | None = None
    stop_reason: StopReason | None = None
    has_output: bool = False
    closing: bool = False  # the client would take the reply as whole from this event on
    aborted: bool = False  # its server gave up on it, and sent that as an ordinary ending
    outline: Outline = field(default_factory=Outline)
    events_sent: int = 0
    # Bytes, since a list of one string for each token takes ten times the memory.
    reasoning: bytearray = field(default_factory=bytearray)
    text: bytearray = field(default_factory=bytearray)
    calls: dict[str, Call] = field(default_factory=dict)  # by whatever the API's events know a call by
    kept_bytes: int = 0

    def note_id(self, given: Any) -> None:
        if self.id is None and isinstance(given, str) and given:
            self.id = given

    def own_id(self, prefix: str) -> str:
        """For an event that served writes before the model's server has given an id."""
        self.id = self.id or f"{prefix}_{secrets.token_hex(12)}"
        return self.id

    def add(self, to: bytearray, piece: Any) -> None:
        if piece and isinstance(piece, str):
            self.has_output, data = True, piece.encode()
            self.kept_bytes += len(data)
            if self.kept_bytes <= MAX_KEPT_BYTES:
                to += data

    def put(self, into: bytearray, whole: Any) -> None:
        """For a text that an event gives in full, whatever pieces came before."""
        if whole and isinstance(whole, str):
            self.kept_bytes -= len(into)
            into.clear()
            self.add(into, whole)

    def call(self, key: object, call_id: str = "", name: str = "") -> Call:
        call, self.has_output = self.calls.setdefault(str(key), Call()), True
        call.id, call.name = call_id or call.id, name or call.name
        return call

    def said(self) -> ReplyText | None:
        """None if the model's server never began to answer."""
        if not (self.has_output or self.stop_reason):
            return None
        return ReplyText(
            reasoning=self.reasoning.decode(),
            text=self.text.decode(),
            tool_calls=tuple(ToolCall(call.id, call.name, call.arguments.decode()) for call in self.calls.values()),
            truncated=self.kept_bytes > MAX_KEPT_BYTES,
        )

"""What a request may know of those before it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

from served.records import Arrival, Ending, ReplyText, Request
from served.runs.fingerprint import Placement, RequestFingerprint
from served.wire.conversation import Conversation


class Known(NamedTuple):
    request: Request
    fingerprint: RequestFingerprint
    ending: Ending | None  # None while it is in flight
    has_child: bool


class Earlier(Protocol):
    """Requests come newest first. Those of a closed run are never found."""

    def linked(self, link: str, limit: int = 16) -> list[Known]: ...
    def having_any(self, marks: Iterable[str]) -> list[Known]: ...
    def get(self, request: int) -> Known: ...
    def has_changed(self, request: int) -> bool: ...
    def first(self, run: int) -> Known: ...
    def of_run(self, run: int) -> Iterator[Request]: ...
    def conversation(self, request: int) -> Conversation: ...
    def reply(self, request: int) -> ReplyText | None: ...


def links_on_arrival(arrival: Arrival, own: RequestFingerprint, placed: Placement, run: int) -> Iterator[str]:
    """The links by which later requests find this one."""
    identity, starts = own.identity, placed.root is None
    yield from [f"thread {own.thread}"] if own.thread else ()
    yield from [f"session {identity.session}"] if identity.session else ()
    yield from [f"session of {run} {identity.name}"] if identity.session and not identity.agent else ()
    yield from [f"tag {tag}"] if (tag := arrival.tags.get("run")) and (starts or placed.run is None) else ()
    yield from [f"run of {identity.name}"] if placed.run is None else ()
    yield from [f"line {run} {identity.agent}"] if placed.kind != "side" else ()
    yield from [f"tools of {identity.name}"] if placed.opens and own.has_tools else ()
    yield from [f"side {identity.name} {own.opening}"] if placed.kind == "side" and not placed.opens and starts else ()


def links_on_ending(own: RequestFingerprint, ending: Ending) -> Iterator[str]:
    yield from [f"call {ending.calls[-1][0][:200]}"] if ending.calls else ()
    yield from [f"reply {own.reply}"] if own.reply else ()
    yield from [f"answered {own.identity.name}"] if own.reply and own.last_said and not ending.calls else ()

"""A run, turn by turn: what was new in each request, and what the model answered."""

import contextlib
import functools
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct

from served.errors import RequestError
from served.ledger import bodies, fingerprints, replies, requests
from served.ledger.store import Ledger
from served.records import CUT_OFF, MAIN_KINDS, Json, Record, ReplyText
from served.reports.requests import RequestView, request_view
from served.reports.runs import RunView, run_view
from served.wire import APIS, body
from served.wire.conversation import Block, Conversation

_WRAPPING_CHARACTERS = 32  # such as the tags in which a client puts reasoning


class Said(Struct, frozen=True):
    role: str
    text: str
    call_id: str | None = None  # the call that a tool's result answers


class Turn(Struct, kw_only=True):
    request: RequestView
    agent: str | None  # a sub-agent's id
    rewrites_history: bool
    input: list[Said] | None  # None where the text has been pruned
    reply: ReplyText | None


class Transcript(Struct, kw_only=True):
    run: RunView
    client_version: str | None
    tools: list[Json]
    turns: list[Turn]


def troubles_of(request: RequestView) -> list[str]:
    """What a reader should not miss about a turn."""
    failed = [request.outcome or "in flight"] * (request.outcome != "ok")
    return [*failed, *["cut off"] * (request.stop_reason in CUT_OFF), *request.marks]


def transcript(ledger: Ledger, run: int, span: slice | None = None) -> Transcript:
    records = requests.records_of(ledger, run)
    reader, turns = _Reader(ledger, records), []
    for record in records[span or slice(None)]:
        new, rewrites = reader.new_in(record)
        turns.append(
            Turn(
                request=request_view(ledger, record),
                agent=fingerprints.get(ledger, record.request.id).identity.agent,
                rewrites_history=rewrites,
                input=new,
                reply=reader.hear(record.request.id),
            )
        )
    version = fingerprints.get(ledger, requests.first_among(records).request.id).identity.version
    tools = list(reader.tools.values())
    return Transcript(run=run_view(ledger, run, records), client_version=version, tools=tools, turns=turns)


class _Sent(NamedTuple):
    """A body, cut into its messages and not yet decoded. Each turn repeats all those before it."""

    api: str
    rest: dict[str, Raw]  # the system prompt and the tools
    messages: list[Raw]

    def conversation(self, start: int, *, with_rest: bool) -> Conversation:
        api = APIS[self.api]
        chosen = ({api.prompt_keys[0]: self.messages[start:]}) | (self.rest if with_rest else {})
        try:
            return api.conversation(body.decode(msgspec.json.encode(chosen))[0])
        except RequestError:
            return Conversation([], [])


class _Reader:
    def __init__(self, ledger: Ledger, records: list[Record]) -> None:
        self._ledger, self._records = ledger, {record.request.id: record for record in records}
        self._sent = functools.lru_cache(maxsize=16)(self._load)
        self._pieces, self._shown = dict[int, bytes](), set[Said]()
        self._replies, self._echoes = dict[int, ReplyText | None](), set[str]()
        self.tools: dict[str, Json] = {}
        self._follows, latest = dict[int, int | None](), None
        for request, *_ in records:  # one that continues no other is held against the main agent's last
            is_own = request.kind in (*MAIN_KINDS, "compaction")
            self._follows[request.id] = (
                request.parent if request.parent in self._records else latest if is_own else None
            )
            latest = request.id if request.kind in MAIN_KINDS else latest

    def hear(self, request: int) -> ReplyText | None:
        if request not in self._replies:
            self._replies[request] = reply = replies.load(self._ledger, request)
            if reply:
                self._echoes |= {reply.text.strip(), reply.reasoning.strip(), *(call.id for call in reply.tool_calls)}
        return self._replies[request]

    def new_in(self, record: Record) -> tuple[list[Said] | None, bool]:
        """What it has that the request before it did not, and whether it also lacks some of that one."""
        if not (sent := self._sent(record.request.id)):
            return None, False
        before = self._sent(earlier) if (earlier := self._follows[record.request.id]) else None
        is_alike = before is not None and (before.api, before.rest) == (sent.api, sent.rest)
        start = _shared(before.messages, sent.messages) if before and is_alike else 0
        conversation = sent.conversation(start, with_rest=not is_alike)
        if record.request.kind in MAIN_KINDS:
            self.tools |= {tool.name: tool.as_chat() for tool in conversation.tools}
        old, new = _blocks(before.conversation(start, with_rest=not is_alike)) if before else [], _blocks(conversation)
        kept, reply = _shared(old, new), self.hear(earlier) if earlier else None
        rewrites, added = kept < len(old), [(_said(role, block), block) for role, block in new[kept:]]
        self._shown.update(_said(*each) for each in old)
        return [
            said
            for said, block in added
            if not (said.role == "assistant" and self._is_echo(block, reply)) and not (rewrites and said in self._shown)
        ], rewrites

    def _is_echo(self, block: Block, reply: ReplyText | None) -> bool:
        """Whether it only repeats what the model said. A client may also write in the model's name."""
        if (
            (text := block.text.strip()) in self._echoes
            or not text
            or (block.call_id and block.call_id in self._echoes)
        ):
            return True
        if not reply:
            return False
        if block.kind == "call":  # under another id
            return any(text.startswith(call.name) for call in reply.tool_calls)
        whole = len(reply.text) + len(reply.reasoning) + _WRAPPING_CHARACTERS
        return text in reply.text or (
            (reply.text.strip() or reply.reasoning.strip() or "\0") in text and len(text) < whole
        )

    def _load(self, request: int) -> _Sent | None:
        if (raw := bodies.load(self._ledger, request, self._pieces)) is None:
            return None
        name = self._records[request].arrival.api
        key, *others = APIS[name].prompt_keys
        with contextlib.suppress(msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
            fields = msgspec.json.decode(raw, type=dict[str, Raw])
            if bytes(fields.get(key, b""))[:1] == b"[":
                rest = {each: fields[each] for each in others if each in fields}
                return _Sent(name, rest, msgspec.json.decode(fields[key], type=list[Raw]))
        with contextlib.suppress(RequestError):  # one text, or a body that has to be mended as a whole
            return _Sent(name, {k: Raw(msgspec.json.encode(v)) for k, v in body.decode(raw)[0].items()}, [])
        return _Sent(name, {}, [])


def _shared(a: Sequence[object], b: Sequence[object]) -> int:
    return next((n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def _blocks(conversation: Conversation) -> list[tuple[str, Block]]:
    return [(message.role, block) for message in conversation.messages for block in message.blocks]


def _said(role: str, block: Block) -> Said:
    return Said(role, "(media)" if block.kind == "media" else block.text, block.call_id or None)

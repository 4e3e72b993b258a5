"""A run, turn by turn: what was new in each request, and what the model answered."""

from msgspec import Struct

from served.analysis.parsing import parse
from served.ledger import fingerprints, replies, requests
from served.ledger.store import Ledger
from served.records import MAIN_KINDS, Json, ReplyText
from served.reports.requests import RequestView, request_view
from served.reports.runs import RunView, run_view
from served.wire.conversation import Message

_LEAD_TURNS = 10


class Said(Struct):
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


def transcript(ledger: Ledger, run: int, span: range | None = None) -> Transcript:
    """With `span`, only those turns. A few before them are read too, to tell what is new."""
    records, turns, tools = requests.records_of(ledger, run), [], dict[str, Json]()
    lines: dict[str | None, _Line] = {}
    lead = min(span.start, _LEAD_TURNS) if span else 0
    for record in records[span.start - lead : span.stop] if span else records:
        number, kind = record.request.id, record.request.kind
        agent, parsed = fingerprints.get(ledger, number).identity.agent, parse(ledger, number, record.arrival)
        line, reply = _Line() if kind == "side" else lines.setdefault(agent, _Line()), replies.load(ledger, number)
        new, rewrites = line.take(parsed.conversation.messages) if parsed else (None, False)
        line.reply_is_known = reply is not None or bool(
            record.ending and record.ending.outcome != "ok" and line.reply_is_known
        )
        if parsed and kind in MAIN_KINDS:
            tools |= {tool.name: tool.as_chat() for tool in parsed.conversation.tools}
        turns.append(
            Turn(request=request_view(ledger, record), agent=agent, rewrites_history=rewrites, input=new, reply=reply)
        )
    version = fingerprints.get(ledger, requests.first_among(records).request.id).identity.version
    return Transcript(
        run=run_view(ledger, run, records), client_version=version, tools=list(tools.values()), turns=turns[lead:]
    )


class _Line:
    """One agent's conversation, as far as it has been shown."""

    def __init__(self) -> None:
        self._sent: list[Said] = []
        self._ever: set[tuple[str, str, str | None]] = set()
        self.reply_is_known = False  # then its echo in the next request is not shown again

    def take(self, messages: list[Message]) -> tuple[list[Said], bool]:
        sent = [
            Said(message.role, "(media)" if block.kind == "media" else block.text, block.call_id or None)
            for message in messages
            for block in message.blocks
        ]
        kept = next(
            (n for n, (a, b) in enumerate(zip(self._sent, sent, strict=False)) if a != b),
            min(len(sent), len(self._sent)),
        )
        rewrites = kept < len(self._sent)
        new = [
            said
            for said in sent[kept:]
            if not (said.role == "assistant" and self.reply_is_known)
            and not (rewrites and (said.role, said.text, said.call_id) in self._ever)
        ]
        self._sent = sent
        self._ever.update((said.role, said.text, said.call_id) for said in sent[kept:])
        return new, rewrites

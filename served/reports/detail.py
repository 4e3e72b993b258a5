"""One request in full, with its parts."""

from msgspec import Struct
from msgspec.structs import asdict

from served.errors import NotFoundError
from served.ledger import facts, fingerprints, parts, replies, requests
from served.ledger.store import Ledger
from served.prompt.parts import preamble_tokens
from served.records import Condition, ReplyText
from served.reports.names import request_named
from served.reports.requests import RequestView, request_view
from served.reports.runs import RunView, run_view


class PartView(Struct):
    kind: str
    name: str
    tokens: int
    estimated: bool
    server: str | None
    path: str | None
    origin: str


class RequestDetail(RequestView, kw_only=True):
    client_version: str | None
    directory: str | None
    condition: Condition | None
    preamble_tokens: int | None
    parts: list[PartView]
    summary: RunView | None


def show(ledger: Ledger, name: str) -> RequestDetail:
    """For a run: its first request, with the run's summary."""
    number, is_run = request_named(ledger, name)
    record, found = requests.record(ledger, number), parts.of(ledger, number)
    identity = fingerprints.get(ledger, number).identity
    return RequestDetail(
        **asdict(request_view(ledger, record)),
        client_version=identity.version,
        directory=identity.directory,
        condition=facts.condition_of(ledger, record.ending),
        preamble_tokens=preamble_tokens(found) if found else None,
        parts=[PartView(*(getattr(part, field) for field in PartView.__struct_fields__)) for part in found],
        summary=run_view(ledger, record.request.run) if is_run else None,
    )


def reply_to(ledger: Ledger, name: str) -> ReplyText:
    number, _ = request_named(ledger, name)
    if said := replies.load(ledger, number):
        return said
    ending = requests.record(ledger, number).ending
    if not ending:
        why = "it is in flight"
    elif ending.reply_sha256:
        why = "it was pruned"
    else:
        why = (
            "it was not recorded"
            if ending.outcome == "ok"
            else f"none was recorded, and its outcome is {ending.outcome}"
        )
    raise NotFoundError(f"the reply to request {number} is not known: {why}.")

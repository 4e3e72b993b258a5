"""What is read from a request's text. It is stored, so that pruning the text loses none of it."""

import hashlib
import json
from typing import NamedTuple

import msgspec

from served.errors import RequestError
from served.ledger import bodies, facts
from served.ledger.store import Ledger
from served.prompt.client import Client, Identity, last_said
from served.prompt.clients import client_for
from served.prompt.parts import digest
from served.prompt.sections import Section
from served.prompt.split import split
from served.records import Arrival, Ending, Part
from served.wire import APIS, body
from served.wire.conversation import Conversation


class Reading(msgspec.Struct, frozen=True, omit_defaults=True):
    identity: Identity
    thread: str | None = None  # a digest of all its messages; None if it has none
    ancestors: tuple[str, ...] = ()  # the threads that it continues, nearest first
    last_call: str | None = None
    system: str | None = None
    task: str | None = None  # its own, or the one that a compaction quotes


class Parsed(NamedTuple):
    client: Client
    conversation: Conversation


def parse(ledger: Ledger, request: int, arrival: Arrival) -> Parsed | None:
    """None where there is no text: it was pruned, imported or too large to take."""
    if (raw := bodies.load(ledger, request)) is None:
        return None
    try:
        conversation = APIS[arrival.api].conversation(body.decode(raw)[0])
    except RequestError:
        conversation = Conversation([], [])
    return Parsed(client_for(arrival.headers, conversation), conversation)


def read(arrival: Arrival, parsed: Parsed | None) -> Reading:
    if arrival.imported:
        return Reading(msgspec.convert(arrival.imported, Identity), thread=arrival.imported["id"])
    empty = Conversation([], [])
    client, conversation = parsed or Parsed(client_for(arrival.headers, empty), empty)
    identity = client.identify(arrival.headers, conversation)
    if not conversation.messages:
        return Reading(msgspec.structs.replace(identity, purpose="main"))
    if not APIS[arrival.api].generates:
        identity = msgspec.structs.replace(identity, purpose="side")
    thread, ancestors, last_call, previous = hashlib.sha256(), [], None, ""
    for message in conversation.messages:
        if message.role == "assistant" and previous != "assistant":
            ancestors.append(thread.hexdigest()[:24])
        thread.update(f"\0{message.role}\0".encode() + "\n".join(block.text for block in message.blocks).encode())
        last_call = next((b.call_id for b in reversed(message.blocks) if b.kind == "call" and b.call_id), last_call)
        previous = message.role
    task = client.quoted_task(conversation) if identity.purpose == "compaction" else last_said(conversation).text
    return Reading(
        identity,
        thread.hexdigest()[:24],
        tuple(ancestors[:-3:-1]),
        last_call and last_call[:200],
        digest(conversation.head_text)[:24],
        digest(task)[:24] if task and not identity.continues else None,
    )


def stored_reading(ledger: Ledger, request: int) -> Reading | None:
    data = ledger.value("SELECT data FROM readings WHERE request = ?", request)
    return msgspec.json.decode(data, type=Reading) if data else None


def stored_parts(ledger: Ledger, request: int) -> list[Part]:
    """Empty until the request has ended."""
    if not (packed := ledger.value("SELECT parts FROM readings WHERE request = ?", request)):
        return []
    ids = bodies.unpack(packed)
    rows = ledger.run("SELECT id, data FROM parts WHERE id IN (SELECT value FROM json_each(?))", json.dumps(ids))
    parts = {number: msgspec.json.decode(data, type=Part) for number, data in rows}
    return [parts[number] for number in ids]


def sections_of(ledger: Ledger, request: int) -> list[Section] | None:
    """The text of the parts, split afresh. None where there is no text."""
    if not (parsed := parse(ledger, request, facts.get(ledger, Arrival, request))):
        return None
    condition = facts.condition_of(ledger, facts.find(ledger, Ending, request))
    return split(*parsed, condition.template_omits if condition else ())

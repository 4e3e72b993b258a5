"""Reads a request's stored text."""

import hashlib
from typing import NamedTuple

import msgspec

from served.errors import RequestError
from served.ledger import bodies, facts, requests
from served.ledger.fingerprints import RequestFingerprint
from served.ledger.store import Ledger
from served.prompt.client import Client, Identity, last_said
from served.prompt.clients import client_for
from served.prompt.parts import digest
from served.prompt.sections import Section
from served.prompt.split import split
from served.records import Arrival, Ending, Json
from served.wire import APIS, body
from served.wire.conversation import Conversation


class Parsed(NamedTuple):
    client: Client
    conversation: Conversation
    settings: Json | None = None


def parse(ledger: Ledger, request: int, arrival: Arrival) -> Parsed | None:
    """None where there is no text: it was pruned, imported or too large to take."""
    if (raw := bodies.load(ledger, request)) is None:
        return None
    try:
        sent = body.decode(raw)[0]
    except RequestError:
        sent = None
    api = APIS[arrival.api]
    conversation = Conversation([], []) if sent is None else api.conversation(sent)
    return Parsed(client_for(arrival.headers, conversation), conversation, None if sent is None else api.settings(sent))


def fingerprint_of(arrival: Arrival, parsed: Parsed | None) -> RequestFingerprint:
    if arrival.imported:
        return RequestFingerprint(identity=msgspec.convert(arrival.imported, Identity), thread=arrival.imported["id"])
    empty = Conversation([], [])
    client, conversation, settings = parsed or Parsed(client_for(arrival.headers, empty), empty)
    identity = client.identify(arrival.headers, conversation)
    if not conversation.messages:
        return RequestFingerprint(identity=msgspec.structs.replace(identity, purpose="main"), settings=settings)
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
    return RequestFingerprint(
        identity=identity,
        thread=thread.hexdigest()[:24],
        ancestors=tuple(ancestors[:-3:-1]),
        last_call=last_call and last_call[:200],
        system=digest(conversation.head_text)[:24],
        task=digest(task)[:24] if task and not identity.continues else None,
        tools=digest(*sorted(tool.name for tool in conversation.tools))[:12],
        settings=settings,
    )


def sections_of(ledger: Ledger, request: int) -> list[Section] | None:
    """The text of the parts, split afresh. None where there is no text."""
    if not (parsed := parse(ledger, request, facts.get(ledger, Arrival, request))):
        return None
    condition = facts.condition_of(ledger, facts.find(ledger, Ending, request))
    omits, is_first = condition.template_omits if condition else (), requests.get(ledger, request).opens
    return split(parsed.client, parsed.conversation, omits, is_first=is_first)

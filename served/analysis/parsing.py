"""Reads a request's stored text."""

from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from served.errors import RequestError
from served.ledger import bodies, facts, requests
from served.ledger.store import Ledger
from served.prompt.client import Client, Identity
from served.prompt.clients import client_for
from served.prompt.sections import Section
from served.prompt.split import split
from served.records import Arrival, Ending, Json
from served.runs.fingerprint import RequestFingerprint, fingerprint_of
from served.wire import APIS, body
from served.wire.conversation import Conversation

NOTHING_SAID = Conversation([], [])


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
    conversation = NOTHING_SAID if sent is None else api.conversation(sent)
    return Parsed(_client(arrival, conversation), conversation, None if sent is None else api.settings(sent))


def _client(arrival: Arrival, conversation: Conversation) -> Client:
    return client_for(arrival.headers, conversation, arrival.client_rules, arrival.tags.get("client", ""))


def read(arrival: Arrival, parsed: Parsed | None) -> RequestFingerprint:
    if arrival.imported:
        return RequestFingerprint(identity=msgspec.convert(arrival.imported, Identity), thread=arrival.imported["id"])
    client, conversation, settings = parsed or Parsed(_client(arrival, NOTHING_SAID), NOTHING_SAID)
    identity = client.identify(arrival.headers, conversation).labelled(arrival.tags.get("client"))
    if not conversation.messages:
        return RequestFingerprint(identity=replace(identity, purpose="main"), settings=settings)
    identity = identity if APIS[arrival.api].generates else replace(identity, purpose="side")
    return fingerprint_of(identity, conversation, settings)


def sections_of(ledger: Ledger, request: int) -> list[Section] | None:
    """The text of the parts, split afresh. None where there is no text."""
    if not (parsed := parse(ledger, request, facts.get(ledger, Arrival, request))):
        return None
    condition = facts.condition_of(ledger, facts.find(ledger, Ending, request))
    omits, is_first = condition.template_omits if condition else (), requests.get(ledger, request).opens
    return split(parsed.client, parsed.conversation, omits, is_first=is_first)

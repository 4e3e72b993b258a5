"""Reads a request's stored text."""

import hashlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from served.errors import RequestError
from served.ledger import bodies, facts, requests
from served.ledger.fingerprints import RequestFingerprint
from served.ledger.store import Ledger
from served.prompt.client import Client, Identity
from served.prompt.clients import client_for
from served.prompt.parts import digest
from served.prompt.scaffold import marks_of
from served.prompt.sections import Section
from served.prompt.split import split
from served.records import Arrival, Ending, Json, ReplyText
from served.wire import APIS, body
from served.wire.conversation import Conversation
from served.wire.sse import json_object

_MAX_EXAMPLE_MESSAGES = 200
_DELEGATING = re.compile(r"(?i)^(?!bash|shell|exec|run_shell|read|write|edit|grep|glob|todo|apply_patch|str_replace)")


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
    return Parsed(_client(arrival, conversation), conversation, None if sent is None else api.settings(sent))


def _client(arrival: Arrival, conversation: Conversation) -> Client:
    return client_for(arrival.headers, conversation, arrival.client_rules, arrival.tags.get("client", ""))


def fingerprint_of(arrival: Arrival, parsed: Parsed | None) -> RequestFingerprint:
    if arrival.imported:
        return RequestFingerprint(identity=msgspec.convert(arrival.imported, Identity), thread=arrival.imported["id"])
    empty = Conversation([], [])
    client, conversation, settings = parsed or Parsed(_client(arrival, empty), empty)
    identity = replace(client.identify(arrival.headers, conversation), label=arrival.tags.get("client"))
    if not conversation.messages:
        return RequestFingerprint(identity=replace(identity, purpose="main"), settings=settings)
    if not APIS[arrival.api].generates:
        identity = replace(identity, purpose="side")
    thread, ancestors, last_call, previous = hashlib.sha256(), [], None, ""
    for message in conversation.messages:
        # A client may leave out a reply that it could not use, and then the user speaks twice.
        if message.role == "assistant" != previous or (message.role == previous == "user" and not identity.session):
            ancestors.append(thread.hexdigest()[:24])
        thread.update(f"\0{message.role}\0".encode() + "\n".join(block.text for block in message.blocks).encode())
        last_call = next((b.call_id for b in reversed(message.blocks) if b.kind == "call" and b.call_id), last_call)
        previous = message.role
    task = client.task(conversation) if identity.purpose == "main" else client.quoted_task(conversation)
    said = [message.text for message in conversation.messages if message.role == "user"]
    has_replies = conversation.has_history
    may_reorder = client.rewrites_history and not identity.session and (not last_call or identity.learns)
    fingerprint = RequestFingerprint(
        identity=identity,
        thread=thread.hexdigest()[:24],
        ancestors=tuple(ancestors[:-3:-1]),
        last_call=last_call and last_call[:200],
        system=digest(conversation.head_text)[:24],
        task=digest(task)[:24] if task and not (identity.continues and identity.purpose == "main") else None,
        tools=digest(*sorted(tool.name for tool in conversation.tools))[:12],
        has_replies=has_replies and identity.continues,
        asked=_said_digests(said[-1:]) if may_reorder else (),
        asked_before=_said_digests(said[-2:-8:-1]) if may_reorder and identity.continues else (),
        last_line=None if has_replies else _last_line(said[-1] if said else ""),
        settings=settings,
    )
    if not identity.learns or last_call or len(conversation.messages) > _MAX_EXAMPLE_MESSAGES:
        return fingerprint
    system = "\n".join(message.text for message in conversation.messages if message.role == "system")
    return replace(
        fingerprint,
        tool_marks=tuple(digest(tool.name, tool.description[:40])[:6] for tool in conversation.tools[:32]),
        system_marks=marks_of(system),
        user_marks=marks_of(said[0]) if said else (),
    )


def _said_digests(texts: list[str]) -> tuple[str, ...]:
    paragraphs = (text.strip().partition("\n\n")[0] for text in texts)
    return tuple(dict.fromkeys(digest(text.strip())[:12] for text in (*texts, *paragraphs) if text.strip()))


def _last_line(text: str) -> str | None:
    line = text.strip().rpartition("\n")[2].strip()
    return digest(line)[:12] if len(line) >= 10 and " " in line else None


def delegated(said: ReplyText, conversation: Conversation) -> tuple[str, ...]:
    """A sub-agent's task is a text in one of its parent's calls. One that the parent was given proves nothing."""

    def texts(value: Any, depth: int = 0) -> Iterator[str]:
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | list) and depth < 4:
            for each in value.values() if isinstance(value, dict) else value:
                yield from texts(each, depth + 1)

    calls = (call for call in said.tool_calls if _DELEGATING.search(call.name))
    given = {_last_line(message.text) for message in conversation.messages if message.role == "user"}
    lines = (_last_line(text) for call in calls for text in texts(json_object(call.arguments.encode())))
    return tuple(dict.fromkeys(line for line in lines if line and line not in given))[:32]


def sections_of(ledger: Ledger, request: int) -> list[Section] | None:
    """The text of the parts, split afresh. None where there is no text."""
    if not (parsed := parse(ledger, request, facts.get(ledger, Arrival, request))):
        return None
    condition = facts.condition_of(ledger, facts.find(ledger, Ending, request))
    omits, is_first = condition.template_omits if condition else (), requests.get(ledger, request).opens
    return split(parsed.client, parsed.conversation, omits, is_first=is_first)

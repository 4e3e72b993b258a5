"""What ties a request to earlier ones: digests of its history, and of the replies that it repeats."""

import functools
import hashlib
import re
from collections.abc import Iterator

import xxhash
from msgspec import Struct
from msgspec.structs import replace

from served.prompt.client import Identity
from served.prompt.parts import digest
from served.records import Json, Kind, Mark, ReplyText
from served.wire.conversation import Conversation, Message

_PHRASE_WORDS, _MARKS, _MOST_CALLS = 6, 4, 8
_ESCAPE, _WORD = re.compile(r"\\+(?:[nrt]|u[0-9a-fA-F]{4})"), re.compile(r"[A-Za-z0-9]+|[^\W_]")
_ID = re.compile(r"[A-Za-z0-9]{16,64}")
_KEY = re.compile(r'"\w+":')
_MOST_CHARACTERS = 400_000  # that are searched for quotations, at each end of a request


class Placement(Struct, frozen=True, omit_defaults=True):
    run: int | None  # any request of it; None starts one
    kind: Kind
    evidence: str
    parent: int | None = None  # the request whose prompt it should extend
    root: int | None = None  # the request that started its conversation, unless it starts one itself
    opens: bool = False  # it starts a main agent's conversation
    relabels: tuple[int, Kind, bool] | None = None  # an earlier request, what that turns out to be, and its `opens`


class RequestFingerprint(Struct, kw_only=True, frozen=True, omit_defaults=True):
    """All that is read from a request's text. It is stored, so that pruning the text loses none of it."""

    identity: Identity
    thread: str | None = None  # a digest of all its messages; None if it has none
    ancestors: tuple[str, ...] = ()  # the threads that it continues, nearest first
    last_call: str | None = None  # the id of the last call in its history
    last_reply: str | None = None  # a digest of the last reply in its history
    reply: str | None = None  # the same for the reply that it got
    passages: tuple[tuple[str, ...], ...] = ()  # phrases by which that reply's text, and then each call, is known
    system: str | None = None
    opening: str | None = None  # a digest of its first words
    tools: str | None = None  # a digest of their names
    has_tools: bool = False
    size: int = 0  # in characters
    last_said: tuple[int, str] | None = None  # the length and digest of its last message, while it has no history
    settings: Json | None = None  # None where they are not known
    forbidden: dict[str, str] = {}  # each of `forbid_text` that it holds, and where
    own_skills: tuple[str, ...] = ()  # that the agent has written, or come across, in its project
    marks: tuple[Mark, ...] = ()  # of its reply
    placement: Placement | None = None

    @property
    def form(self) -> str:
        return f"{self.has_tools} {self.opening}"


def words(text: str) -> list[str]:
    """The same however the text is quoted or escaped."""
    return _WORD.findall(_ESCAPE.sub(" ", text))


def phrases(text: str, length: int = _PHRASE_WORDS) -> Iterator[str]:
    found = words(text if len(text) < 2 * _MOST_CHARACTERS else text[:_MOST_CHARACTERS] + text[-_MOST_CHARACTERS:])
    return map(" ".join, zip(*(found[n:] for n in range(length)), strict=False))


def mark_of(phrase: str) -> str:
    return xxhash.xxh3_64_hexdigest(phrase.encode())


def marks_in(text: str) -> set[str]:
    """Of all that it could be quoting: its phrases, and the words that could be a call's id."""
    return set(map(mark_of, (*phrases(text), *_ID.findall(text[-2 * _MOST_CHARACTERS :]))))


def _reply_digest(client: str, text: str, asked: Message | None) -> str:
    """A short reply is known only together with its client and the start of what it answered."""
    said, question = words(text[:2000]), asked.blocks[-1].text.strip() if asked and asked.blocks else ""
    context = (client, *words(question.partition("\n\n")[0][:500])) if len(said) < 12 else ()
    return digest(*said, *context)[:16]


def fingerprint_of(identity: Identity, conversation: Conversation, settings: Json | None) -> RequestFingerprint:
    thread, ancestors, last_call, previous = hashlib.sha256(), [], None, ""
    asked: Message | None = None
    last_exchange = None
    for message in conversation.messages:
        # A client may leave out a reply that it could not use, and then the user speaks twice.
        if message.role == "assistant" != previous or (message.role == previous == "user" and not identity.session):
            ancestors.append(thread.hexdigest()[:24])
        thread.update(f"\0{message.role}\0".encode() + "\n".join(block.text for block in message.blocks).encode())
        if message.role == "assistant":
            last_call = next((b.call_id for b in reversed(message.blocks) if b.kind == "call" and b.call_id), None)
            last_exchange = message.text, asked
        asked, previous = message if message.role == "user" else asked, message.role
    last = conversation.messages[-1].text.rstrip()
    return RequestFingerprint(
        identity=identity,
        thread=thread.hexdigest()[:24],
        ancestors=tuple(ancestors[:-3:-1]),
        last_call=last_call and last_call[:200],
        last_reply=_reply_digest(identity.client, *last_exchange)
        if last_exchange and last_exchange[0].strip()
        else None,
        system=digest(conversation.head_text)[:24],
        opening=digest(*words(conversation.head_text[:200])[:_PHRASE_WORDS])[:12],
        tools=digest(*sorted(tool.name for tool in conversation.tools))[:12],
        has_tools=bool(conversation.tools),
        size=sum(len(block.text) for message in conversation.messages for block in message.blocks),
        last_said=None if conversation.has_history else (len(last), digest(last)[:16]),
        settings=settings,
    )


@functools.lru_cache(maxsize=32)
def _given(text: str) -> frozenset[str]:
    return frozenset(phrases(text))


def with_reply(fingerprint: RequestFingerprint, conversation: Conversation, said: ReplyText) -> RequestFingerprint:
    """What the run's opening says proves nothing when a reply repeats it, since a twin trial says it too."""
    if fingerprint.identity.session and not fingerprint.identity.learns:  # its requests say where they belong
        return fingerprint
    given = _given("\n".join(message.text for message in conversation.messages[: conversation.head_length]))

    def marks(text: str) -> tuple[str, ...]:
        own = [phrase for phrase in phrases(text) if phrase not in given]
        step = max(_PHRASE_WORDS, (len(own) - 1) // (_MARKS - 1))
        return tuple(map(mark_of, own[::step][:_MARKS]))

    asked = next((message for message in reversed(conversation.messages) if message.role == "user"), None)
    # Of a call, its longest value counts, as that is a sub-agent's task.
    values = (max(_KEY.split(call.arguments), key=len) for call in said.tool_calls[:_MOST_CALLS])
    ids = _ID.findall(said.tool_calls[-1].id)[-1:] if said.tool_calls else ()
    return replace(
        fingerprint,
        reply=_reply_digest(fingerprint.identity.client, said.text, asked) if said.text.strip() else None,
        passages=(
            text if len(text := marks(said.text)) > 1 else (),
            *map(marks, values),
            *((mark_of(each),) for each in ids),
        ),
    )

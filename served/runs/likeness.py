"""How two requests of a client that does not label them stand to each other."""

import itertools

from served.records import ReplyText
from served.runs.fingerprint import phrases, words
from served.wire.conversation import Conversation


def _texts(conversation: Conversation, role: str) -> list[str]:
    return [message.text for message in conversation.messages[: conversation.head_length] if message.role == role]


def _share(a: set[str], b: set[str]) -> float:
    return len(a & b) / max(1, min(len(a), len(b)))


def task_in_common(own: Conversation, other: Conversation) -> float:
    """The largest share of a user's message in one that a message of the other has too."""
    pairs = itertools.product(_texts(own, "user")[:8], _texts(other, "user")[:8])
    lengths = ((a, b, max(1, min(3, len(words(a[:200])), len(words(b[:200]))))) for a, b in pairs)
    return max((_share(set(phrases(a, n)), set(phrases(b, n))) for a, b, n in lengths), default=0)


def system_in_common(own: Conversation, other: Conversation) -> float:
    return _share(*(set(phrases("\n".join(_texts(each, "system")), 3)) for each in (own, other)))


def is_apart(own: Conversation, main: Conversation) -> bool:
    """Whether it is no request of the main agent. A leak only adds to a prompt, so it never makes one look so."""
    if own.tools or main.tools:
        return not own.tools
    ours, theirs = ("\n".join(_texts(each, "system")) for each in (own, main))
    if ours == theirs:
        return False
    own_size, main_size = (sum(len(m.text) for m in each.messages[: each.head_length]) for each in (own, main))
    is_shorter = own_size * (1 if len(ours) < len(theirs) else 2) < main_size
    return is_shorter and system_in_common(own, main) < 0.5


def lacks_tools(own: Conversation, main: Conversation) -> bool:
    return bool({tool.name for tool in main.tools} - {tool.name for tool in own.tools})


def share_quoted(own: Conversation, main: Conversation, reply: ReplyText | None) -> float:
    """Of what the user says in it and did not say to the main agent, the share that is from this reply."""
    said, given = (set(phrases("\n".join(_texts(each, "user")), 3)) for each in (own, main))
    quoted = phrases(" ".join((reply.text, *(call.arguments for call in reply.tool_calls))), 3) if reply else ()
    return len((said - given).intersection(quoted)) / max(1, len(said - given))


def has_its_task(own: Conversation, main: Conversation) -> bool:
    said = set(phrases("\n".join(message.text for message in own.messages), 3))
    task = set(phrases("\n".join(_texts(main, "user")), 3))
    return len(task & said) >= 0.98 * len(task)

"""What served knows about one client. This class is the general one; each in `clients/` refines it."""

import re
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from served.prompt.labelled import directory_in, labelled
from served.prompt.sections import USERS, Section
from served.wire.conversation import Conversation, Message

Headers = Mapping[str, str]
Purpose = Literal["main", "side", "subagent", "compaction"]

SESSION_HEADERS = (
    *("x-session-id", "session-id", "session_id", "x-session-affinity", "x-litellm-session-id", "helicone-session-id"),
    *("x-conversation-id", "conversation-id", "conversation_id", "x-thread-id", "x-trial-id", "x-run-id", "x-task-id"),
    "x-affinity",
)
PARENT_HEADER = "x-parent-session-id"
_LIBRARY = re.compile(
    r"(async)?(azure)?(openai|anthropic)|litellm|python|aiohttp|axios|node|undici|bun|deno|go-http|java|okhttp|reqwest|langchain|ai-sdk|ai$|curl|unknown"
)


class Identity(Struct, frozen=True, omit_defaults=True):
    """What a request says about itself."""

    client: str
    version: str | None = None
    session: str | None = None
    parent_session: str | None = None
    agent: str | None = None
    purpose: Purpose = "main"
    continues: bool = False  # it has history, or a summary in place of it
    directory: str | None = None
    project: str | None = None
    label: str | None = None  # the name that a `client` tag gives it
    learns: bool = False  # where its task is has to be learned

    @property
    def name(self) -> str:
        return self.label or self.client

    def labelled(self, label: str | None) -> "Identity":
        """A library's version is not that of the agent which the label names."""
        return replace(self, label=label, version=None if label and _LIBRARY.match(self.client) else self.version)


class Client:
    name = ""
    user_agent = ""
    headers: tuple[str, ...] = ()  # stored with each request
    session_headers: tuple[str, ...] = SESSION_HEADERS
    session_names_run = True
    directory_pattern: re.Pattern[str] | None = None
    home_files: tuple[str, ...] | None = None  # what it reads from its user's home, where that is known
    learns = True  # nothing in its prompt says where the task is
    names_files = False  # whatever it reads from a file comes with that file's name
    rewrites_history = True  # it may do so as a matter of course
    reminds_as_system = False  # it sends system messages of its own in the middle of a run
    errors_as_events: tuple[str, ...] = ()  # the codes that it takes for what they are only from a stream's event

    def recognises(self, headers: Headers, conversation: Conversation) -> bool:
        return headers.get("user-agent", "").startswith(self.user_agent)

    def identify(self, headers: Headers, conversation: Conversation) -> Identity:
        product = re.match(r"([\w.-]{1,40})(?:/([A-Za-z]{1,20}) )?/?(\d[\w.-]{0,40})?", headers.get("user-agent", ""))
        name = "-".join(filter(None, product.group(1, 2))).lower() if product else "unknown"
        session, parent = next(filter(None, map(headers.get, self.session_headers)), None), headers.get(PARENT_HEADER)
        has_own_version = not self.name or (self.user_agent and Client.recognises(self, headers, conversation))
        return Identity(
            self.name or name,
            product[3] if product and has_own_version else None,
            session=session,
            parent_session=parent,
            agent=session if parent else None,
            purpose=self.purpose(conversation) or ("subagent" if parent else "main"),
            continues=self.continues(conversation),
            directory=self.directory(conversation),
            learns=self.learns,
        )

    def purpose(self, conversation: Conversation) -> Purpose | None:
        """Where its text shows that a request is not the main agent's."""
        return None

    def continues(self, conversation: Conversation) -> bool:
        return conversation.has_history

    def directory(self, conversation: Conversation) -> str | None:
        for message in conversation.messages[:4]:
            if self.directory_pattern and (match := self.directory_pattern.search(message.text)):
                return match[1]
            if self.learns and message.role in ("system", "user") and (found := directory_in(message.text)):
                return found
        return None

    def split(self, role: str, text: str) -> list[Section] | None:
        """The sections of one block of a system or user message, or None where the user wrote all of it."""
        return labelled(
            text, Section("base", "system prompt") if role == "system" else USERS, is_system=role == "system"
        )

    def split_result(self, text: str) -> list[Section] | None:
        """The sections of a tool's result to which the client has attached a file. The rest has the kind `history`."""
        start = text.find("<system-reminder>") if self.learns and text.rstrip().endswith("</system-reminder>") else -1
        rest = Section("history", "")
        return (
            [rest._replace(text=text[:start]), *labelled(text[start:], rest, is_system=False)] if start >= 0 else None
        )

    def output_reserve(self, output_limit: int | None, context: int) -> int:
        """The part of the context that it keeps free. One that does not know the context asks for far too much."""
        return min(output_limit or 0, context // 4)

    def server_of(self, tool: str) -> str | None:
        return tool.split("__")[1] if tool.startswith("mcp__") else None


class KnownClient(Client):
    """One whose prompt says where everything is."""

    learns = rewrites_history = False
    names_files = True


def last_said(conversation: Conversation) -> Message:
    return next((m for m in reversed(conversation.messages) if m.role == "user"), Message("user", []))


def user_opens_with(conversation: Conversation, *prefixes: str) -> bool:
    blocks = (block for message in conversation.messages if message.role == "user" for block in message.blocks)
    return any(block.text.startswith(prefixes) for block in blocks)


def between(text: str, start: str, end: str | None) -> tuple[str, str, str] | None:
    """The text through the first `start`, what follows it, and the text from the last `end` on."""
    before, found, rest = text.partition(start) if start else ("", "", text)
    cut = rest.rfind(end) if end else len(rest)
    return (before + found, rest[:cut], rest[cut:]) if cut >= 0 and found == start else None

"""What served knows about one client. This class is the general one; each in `clients/` refines it."""

import re
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from served.prompt.sections import Section
from served.wire.conversation import Conversation, Message

Headers = Mapping[str, str]
Purpose = Literal["main", "side", "subagent", "compaction"]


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


class Client:
    name = ""
    headers: tuple[str, ...] = ()  # stored with each request
    user_agent = ""
    directory_pattern: re.Pattern[str] | None = None
    reminds_as_system = False  # it sends system messages of its own in the middle of a run
    errors_as_events: tuple[str, ...] = ()  # the codes that it takes for what they are only from a stream's event

    def recognises(self, headers: Headers, conversation: Conversation) -> bool:
        return headers.get("user-agent", "").startswith(self.user_agent)

    def identify(self, headers: Headers, conversation: Conversation) -> Identity:
        product = re.match(r"([\w.-]{1,40})(?:/([A-Za-z]{1,20}) )?/?(\d[\w.-]{0,40})?", headers.get("user-agent", ""))
        name = "-".join(filter(None, product.group(1, 2))).lower() if product else "unknown"
        return Identity(
            self.name or name,
            product[3] if product else None,
            continues=conversation.has_history,
            directory=self.directory(conversation),
        )

    def directory(self, conversation: Conversation) -> str | None:
        for message in conversation.messages[:4] if self.directory_pattern else ():
            if self.directory_pattern and (match := self.directory_pattern.search(message.text)):
                return match[1]
        return None

    def split(self, role: str, text: str) -> list[Section] | None:
        """The sections of one block of a system or user message, or None where the user wrote it."""
        return [Section("base", "system prompt", text)] if role == "system" else None

    def split_result(self, text: str) -> list[Section] | None:
        """The sections of a tool's result to which the client has attached a file. The rest has the kind `history`."""
        return None

    def output_reserve(self, output_limit: int | None, context: int) -> int:
        """The part of the context that it keeps free. One that does not know the context asks for far too much."""
        return min(output_limit or 0, context // 4)

    def server_of(self, tool: str) -> str | None:
        return tool.split("__")[1] if tool.startswith("mcp__") else None

    def quoted_task(self, conversation: Conversation) -> str | None:
        """For a client with no ids: the task, as a compaction request quotes it."""
        return None


def last_said(conversation: Conversation) -> Message:
    return next((m for m in reversed(conversation.messages) if m.role == "user"), Message("user", []))


def user_opens_with(conversation: Conversation, *prefixes: str) -> bool:
    blocks = (block for message in conversation.messages if message.role == "user" for block in message.blocks)
    return any(block.text.startswith(prefixes) for block in blocks)

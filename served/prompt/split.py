"""Splits a conversation into sections, in the order in which a template usually renders them."""

import functools
import json

import msgspec

from served.prompt.client import Client
from served.prompt.sections import USERS, Section
from served.wire.conversation import Conversation

MAX_SECTIONS_PER_BLOCK = 5000
LATE_SYSTEM, EARLIER_USER_MESSAGE = "later system message", "earlier user message"


@functools.lru_cache(maxsize=32)  # every turn of a run brings the same system prompt
def _split_block(client: Client, role: str, text: str) -> list[Section] | None:
    sections = client.split(role, text)
    if sections and len(sections) > MAX_SECTIONS_PER_BLOCK:
        return [Section("base", "system prompt", text)]
    return sections


@functools.lru_cache(maxsize=2048)
def _spaced(compact: bytes) -> str:
    """Templates print a tool with `tojson`, which puts a space after each separator."""
    return json.dumps(json.loads(compact), ensure_ascii=False)


def split(
    client: Client, conversation: Conversation, template_omits: tuple[str, ...] = (), *, is_first: bool = False
) -> list[Section]:
    """In a run's first request, any turns before the task are examples and not history."""
    sections = []
    for tool in conversation.tools:
        schema, server = _spaced(msgspec.json.encode(tool.as_chat())), client.server_of(tool.name)
        sections.append(Section("tool", tool.name, schema, server=server, shown="tools" not in template_omits))
    messages, head = conversation.messages, len(conversation.messages) if is_first else conversation.head_length
    last_prompting = max((n for n, message in enumerate(messages) if message.role in ("user", "system")), default=0)
    written: dict[int, list[int]] = {}  # for each head message, the sections that no splitter claimed
    for index, message in enumerate(messages):
        name = f"message {index + 1} ({message.role[:20]})"
        for block in message.blocks:
            prompts = block.kind == "text" and message.role in ("system", "user")
            found = _split_block(client, message.role, block.text) if prompts else None
            for section in found or ([USERS._replace(text=block.text)] if prompts else ()):
                if section.kind != USERS.kind:
                    sections.append(section if index < head else _mid_run(client, section, name))
                elif index < head:
                    written.setdefault(index, []).append(len(sections))
                    sections.append(Section("reminder", EARLIER_USER_MESSAGE, section.text))
                else:
                    sections.append(Section("history", name, section.text))
            if block.kind == "result" and (found := client.split_result(block.text)):
                sections += (part._replace(name=part.name or name) for part in found)
            elif block.kind == "media":
                sections.append(Section("media", name, block.text, shown=False))  # counted with the template
            elif not prompts:
                which = "past_reasoning" if index < last_prompting else "reasoning"
                shown = block.kind != "reasoning" or which not in template_omits
                label = Section("example", "replies") if is_first else Section("history", name)
                sections.append(label._replace(text=block.text, shown=shown))
    for position in written[max(written)] if written and not any(s[:2] == ("task", "task") for s in sections) else ():
        sections[position] = sections[position]._replace(kind="task", name="task")
    return sections


def _mid_run(client: Client, section: Section, message: str) -> Section:
    if section.kind == "task":
        return Section("history", message, section.text)
    name = "reminder" if client.reminds_as_system else LATE_SYSTEM
    return section._replace(kind="reminder", name=name) if section.name == "system prompt" else section

"""Qwen Code. It sends no ids, and gives its files' paths from the working directory."""

import re

from served.prompt.client import KnownClient, Purpose, user_opens_with
from served.prompt.labelled import labelled
from served.prompt.sections import Section
from served.wire.conversation import Conversation

_ENVIRONMENT = ("<system-reminder>\nThis is the Qwen Code.", "<system-reminder>\nThe current date is")
_DEFAULT_LANGUAGE_LINES = 22


def _own_default(section: Section) -> Section:
    """It writes this file into every home at its first start. Only one that its user has changed is personal."""
    is_default = "llm-output-language: auto" in section.text and section.text.count("\n") <= _DEFAULT_LANGUAGE_LINES
    return Section("base", "output language", section.text) if is_default else section


class QwenCode(KnownClient):
    name = "qwen-code"
    home_files = ("~/.qwen/QWEN.md", "~/.qwen/output-language.md", "~/.qwen/skills")
    user_agent = "QwenCode/"
    directory_pattern = re.compile(r"^I'm currently working in the directory: (/.*)$", re.MULTILINE)

    def purpose(self, conversation: Conversation) -> Purpose | None:
        head = conversation.head_text[:300]
        if "summarizes a conversation" in head:
            return "compaction"
        if "managed memory" in head or not (conversation.tools or self.directory(conversation)):
            return "side"
        # The main agent's prompt can be replaced, but only it has the tools for goals.
        is_main = head.startswith("You are Qwen Code") or any(tool.name == "get_goal" for tool in conversation.tools)
        return None if is_main else "subagent"

    def continues(self, conversation: Conversation) -> bool:
        return conversation.has_history or user_opens_with(conversation, "<state_snapshot>")

    def split(self, role: str, text: str) -> list[Section] | None:
        if role == "system":
            return list(map(_own_default, labelled(text, Section("base", "system prompt"), is_system=True)))
        if text.startswith(_ENVIRONMENT):
            return [Section("environment", "environment", text)]
        return (
            labelled(text, Section("reminder", "reminder"), is_system=True)
            if text.startswith("<system-reminder>")
            else None
        )

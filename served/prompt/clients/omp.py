"""omp, or oh-my-pi. It sends no ids in its headers."""

import re

from served.prompt.client import KnownClient, Purpose, user_opens_with
from served.prompt.labelled import labelled
from served.prompt.sections import Section, mark, refine
from served.wire.conversation import Conversation

_WORKSTATION = (
    mark(r"^<workstation>", "environment", "environment"),
    mark(r"(?<=</workstation>)", "base", "system prompt"),
)


class Omp(KnownClient):
    name = "omp"
    home_files = ("~/.omp/agent/AGENTS.md", "~/.omp/agent/skills")
    user_agent = "omp/"
    directory_pattern = re.compile(r"current working directory: '(/[^'\n]*)'")

    def purpose(self, conversation: Conversation) -> Purpose | None:
        tools = {tool.name for tool in conversation.tools}
        if not tools and conversation.head_text.startswith("Summarize user"):
            return "compaction"
        if "yield" in tools:
            return "subagent"
        return None if tools or self.directory(conversation) else "side"

    def continues(self, conversation: Conversation) -> bool:
        return conversation.has_history or user_opens_with(conversation, "Prior model work", "<summary>")

    def split(self, role: str, text: str) -> list[Section] | None:
        if role == "system":
            return refine(
                labelled(text, Section("base", "system prompt"), is_system=True), "system prompt", _WORKSTATION
            )
        if not text.startswith("<system-reminder>"):
            return None
        is_environment = text.startswith("<system-reminder>\nToday: ") and text.count("\n") < 4
        rest = Section("environment", "date") if is_environment else Section("reminder", "reminder")
        return labelled(text, rest, is_system=True)

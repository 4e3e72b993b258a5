"""pi. It sends no ids, and its User-Agent is the OpenAI library's."""

import re

from msgspec.structs import replace

from served.prompt.client import Headers, Identity, KnownClient, Purpose, user_opens_with
from served.prompt.sections import XML_SKILL, Section, carve, mark, refine
from served.wire.conversation import Conversation

_SYSTEM = (
    mark(r"^# Project Context\n\nProject-specific", "base", "system prompt"),
    mark(r"^## (?P<path>/.*\.(?:md|MD))\n\n", "instructions"),
    mark(r"^The following skills provide specialized", "base", "skill list"),
    mark(r"^Current date: .*\nCurrent working directory: .*\Z", "environment", "environment"),
)
_SKILLS = [XML_SKILL, mark(r"^</available_skills>", "base", "skill list")]
_SUMMARISER = "You are a context summarization assistant"


class Pi(KnownClient):
    name = "pi"
    home_files = ("~/.pi/agent/AGENTS.md", "~/.pi/agent/skills")
    directory_pattern = re.compile(r"^Current working directory: (.+)\Z", re.MULTILINE)

    def recognises(self, headers: Headers, conversation: Conversation) -> bool:
        head = conversation.head_text
        has_its_ending = _SYSTEM[-1].pattern.search(head[-4096:])  # which a replaced system prompt keeps
        return "operating inside pi" in head[:200] or bool(has_its_ending) or head.startswith(_SUMMARISER)

    def identify(self, headers: Headers, conversation: Conversation) -> Identity:
        purpose: Purpose = "compaction" if conversation.head_text.startswith(_SUMMARISER) else "main"
        summarised = user_opens_with(conversation, "The conversation history before this point was compacted")
        continues = conversation.has_history or summarised
        return replace(super().identify(headers, conversation), purpose=purpose, continues=continues)

    def split(self, role: str, text: str) -> list[Section] | None:
        if role != "system":
            return None
        return refine(carve(text, Section("base", "system prompt"), _SYSTEM), "skill list", _SKILLS)

    def output_reserve(self, output_limit: int | None, context: int) -> int:
        return min(16_384, context // 4)

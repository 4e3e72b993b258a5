"""Terminus-2, Harbor's own agent. Its whole prompt is one user message, and its User-Agent is a library's."""

from served.prompt.client import Headers, KnownClient, Purpose, between, last_said
from served.prompt.labelled import labelled
from served.prompt.sections import Section
from served.wire.conversation import Conversation

_TASK, _SCREEN, _SKILLS = "\nTask Description:\n", "\n\nCurrent terminal state:\n", "\n<available_skills>"
_PICKING_UP = "You are picking up work from a previous"
_SUMMARY_STEPS = (
    "You are about to hand off your work",
    "The next agent has a few questions",
    _PICKING_UP,
    "Briefly continue this task",
)


class Terminus(KnownClient):
    name = "terminus-2"
    home_files = ()
    names_files = False

    def recognises(self, headers: Headers, conversation: Conversation) -> bool:
        head = conversation.head_text
        return not conversation.tools and (head.startswith(_SUMMARY_STEPS[2:]) or (_TASK in head and _SCREEN in head))

    def purpose(self, conversation: Conversation) -> Purpose | None:
        return "compaction" if last_said(conversation).text.startswith(_SUMMARY_STEPS) else None

    def split(self, role: str, text: str) -> list[Section] | None:
        if role == "system":
            return super().split(role, text)
        if not (found := between(text, _TASK, _SCREEN)):
            return None
        scaffold, (task, tag, skills) = Section("base", "system prompt"), found[1].partition(_SKILLS)
        return [
            *labelled(found[0], scaffold, is_system=True),
            Section("task", "task", task),
            *labelled(tag + skills, scaffold, is_system=True),
            Section("environment", "terminal", found[2]),
        ]

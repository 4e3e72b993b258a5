"""mini-swe-agent. With templates other than its own, the task's place is learned."""

from msgspec.structs import replace

from served.prompt.client import Client, Headers, Identity, between
from served.prompt.labelled import labelled
from served.prompt.sections import Section, mark, refine
from served.wire.conversation import Conversation

SUBMIT = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
_TASK, _AFTER_TASK = "Please solve this issue: ", "\n\nYou can execute bash commands and edit files"
_SYSTEM_INFORMATION = (
    mark(r"^<system_information>", "environment", "environment"),
    mark(r"(?<=</system_information>)", "base", "instance prompt"),
)


def _first_said(conversation: Conversation) -> str:
    return next((message.text for message in conversation.messages if message.role == "user"), "")


class MiniSweAgent(Client):
    name = "mini-swe-agent"
    home_files = ("~/.config/mini-swe-agent/.env",)

    def recognises(self, headers: Headers, conversation: Conversation) -> bool:
        has_its_tools = [tool.name for tool in conversation.tools] in ([], ["bash"])
        return has_its_tools and SUBMIT in _first_said(conversation)

    def identify(self, headers: Headers, conversation: Conversation) -> Identity:
        is_usual = between(_first_said(conversation), _TASK, _AFTER_TASK) is not None
        return replace(super().identify(headers, conversation), learns=not is_usual, directory=None)

    def continues(self, conversation: Conversation) -> bool:
        """After a reply with no call, it adds a user message and leaves the reply out."""
        return conversation.has_history or sum(message.role == "user" for message in conversation.messages) > 1

    def split(self, role: str, text: str) -> list[Section] | None:
        if role == "system" or not (found := between(text, _TASK, _AFTER_TASK)):
            return super().split(role, text)
        before, after = (labelled(each, Section("base", "instance prompt"), is_system=True) for each in found[::2])
        return [*before, Section("task", "task", found[1]), *refine(after, "instance prompt", _SYSTEM_INFORMATION)]

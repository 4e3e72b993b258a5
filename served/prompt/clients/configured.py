"""A client that a [clients.NAME] table describes."""

from served.prompt.client import SESSION_HEADERS, Client, Headers, between
from served.prompt.labelled import directory_in, labelled
from served.prompt.sections import Section
from served.records import ClientRules
from served.wire.conversation import Conversation


class Configured(Client):
    def __init__(self, rules: ClientRules) -> None:
        self._rules, self.name, self.user_agent = rules, rules.name, rules.user_agent or ""
        self.session_headers = (rules.session_header.lower(),) if rules.session_header else SESSION_HEADERS
        self.learns = not (rules.task_starts or rules.task_ends)

    def recognises(self, headers: Headers, conversation: Conversation) -> bool:
        signs, head = self._rules.prompt_contains, "\n".join(message.text for message in conversation.messages[:2])
        return (
            bool(self.user_agent or signs)
            and super().recognises(headers, conversation)
            and all(s in head for s in signs)
        )

    def directory(self, conversation: Conversation) -> str | None:
        return next(filter(None, (directory_in(message.text) for message in conversation.messages[:2])), None)

    def split(self, role: str, text: str) -> list[Section] | None:
        if self.learns or not (found := between(text, self._rules.task_starts or "", self._rules.task_ends)):
            return super().split(role, text)
        scaffold = Section("base", "system prompt" if role == "system" else "user prompt")
        before, after = (labelled(each, scaffold, is_system=True) for each in found[::2])
        return [*before, Section("task", "task", found[1]), *after]

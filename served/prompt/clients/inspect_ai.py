"""Inspect. Its prompts are whatever a task's author wrote, so only its name is known, by the id on each request."""

from served.prompt.client import Client, Headers
from served.wire.conversation import Conversation


class Inspect(Client):
    name = "inspect"
    home_files = ()
    headers = ("x-irid",)

    def recognises(self, headers: Headers, conversation: Conversation) -> bool:
        return "x-irid" in headers

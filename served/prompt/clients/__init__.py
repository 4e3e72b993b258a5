"""One file for each known client."""

from served.prompt.client import Client, Headers
from served.prompt.clients.claude_code import ClaudeCode
from served.prompt.clients.codex import Codex
from served.prompt.clients.opencode import OpenCode
from served.prompt.clients.pi import Pi
from served.wire.conversation import Conversation

CLIENTS = (ClaudeCode(), OpenCode(), Codex(), Pi())
_GENERAL = Client()

# Only these are stored, so a header that holds a secret never is, whatever its name.
KEPT_HEADERS = ("user-agent", *(name for client in CLIENTS for name in client.headers))


def client_named(name: str) -> Client:
    return next((client for client in CLIENTS if client.name == name), _GENERAL)


def client_for(headers: Headers, conversation: Conversation) -> Client:
    return next((client for client in CLIENTS if client.recognises(headers, conversation)), _GENERAL)

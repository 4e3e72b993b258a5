"""One file for each known client."""

import functools

from served.prompt.client import PARENT_HEADER, SESSION_HEADERS, Client, Headers
from served.prompt.clients.aider import Aider
from served.prompt.clients.claude_code import ClaudeCode
from served.prompt.clients.codex import Codex
from served.prompt.clients.configured import Configured
from served.prompt.clients.inspect_ai import Inspect
from served.prompt.clients.mini_swe_agent import MiniSweAgent
from served.prompt.clients.omp import Omp
from served.prompt.clients.opencode import OpenCode
from served.prompt.clients.pi import Pi
from served.prompt.clients.qwen_code import QwenCode
from served.prompt.clients.terminus import Terminus
from served.records import ClientRules
from served.wire.conversation import Conversation

CLIENTS = (ClaudeCode(), OpenCode(), Codex(), Omp(), QwenCode(), Pi(), Terminus(), MiniSweAgent(), Aider(), Inspect())
_GENERAL = Client()

# Only these are stored, so a header that holds a secret never is, whatever its name.
KEPT_HEADERS = {"user-agent", PARENT_HEADER, *SESSION_HEADERS, *(name for client in CLIENTS for name in client.headers)}

configured = functools.lru_cache(maxsize=64)(Configured)


def client_named(name: str) -> Client:
    return next((client for client in CLIENTS if client.name == name), _GENERAL)


def client_for(headers: Headers, conversation: Conversation, rules: ClientRules | None = None, tag: str = "") -> Client:
    """`rules` are those of the config's table that the request matched, and `tag` is its `client` tag."""
    if rules:
        return configured(rules)
    if (tagged := client_named(tag)).name:
        return tagged
    return next((client for client in CLIENTS if client.recognises(headers, conversation)), _GENERAL)

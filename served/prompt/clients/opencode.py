"""OpenCode."""

import re

from msgspec.structs import replace

from served.prompt.client import Headers, Identity, KnownClient, Purpose
from served.prompt.sections import XML_SKILL, Section, attached_files, carve, mark, refine
from served.wire.conversation import Conversation

_SYSTEM = (
    mark(r"^(?:You are powered by the model named.*\n(?:.*\n)?)?<env>\n  Working dir", "environment", "environment"),
    mark(r"^Instructions from: (?P<path>(?:/|https?:|[A-Z]:).*)$", "instructions"),
    mark(r"^<mcp_instructions>", "base", "MCP servers"),
    mark(r"^Skills provide specialized instructions", "base", "skill list"),
)
_AFTER_ENVIRONMENT = [mark(r"(?<=</env>\n)(?=.)", "base", "system prompt")]
_SERVERS = [
    mark(r'^ *<server name="(?P<server>[^"\n]+)">', "mcp"),
    mark(r"^</mcp_instructions>", "base", "MCP servers"),
]
_SKILLS = [XML_SKILL, mark(r"^</available_skills>", "base", "skill list")]
_OWN_TOOLS = {
    "apply_patch",
    "plan_enter",
    "plan_exit",
    "list_mcp_resources",
    "list_mcp_resource_templates",
    "read_mcp_resource",
}
_WORKSPACE = re.compile(r"^  Workspace root folder: (/.+)$", re.MULTILINE)


class OpenCode(KnownClient):
    name = "opencode"
    home_files = ("~/.config/opencode/AGENTS.md", "~/.config/opencode/skills")
    session_names_run = False
    user_agent = "opencode/"
    headers = ("x-session-id", "x-parent-session-id")
    directory_pattern = re.compile(r"^  Working directory: (.+)$", re.MULTILINE)

    def identify(self, headers: Headers, conversation: Conversation) -> Identity:
        base, parent = super().identify(headers, conversation), headers.get("x-parent-session-id")
        purpose: Purpose = "subagent" if parent else "main"
        if not conversation.tools and conversation.head_text.startswith("You are a context summarization"):
            purpose = "compaction"
        elif not conversation.tools and not base.directory:
            purpose = "side"
        session, workspace = headers.get("x-session-id"), _WORKSPACE.search(conversation.head_text)
        return replace(
            base,
            session=session,
            parent_session=parent,
            agent=session if parent else None,
            purpose=purpose,
            project=workspace[1] if workspace else None,
        )

    def split(self, role: str, text: str) -> list[Section] | None:
        if role != "system":
            is_reminder = text.lstrip().startswith("<system-reminder>")
            return carve(text, Section("reminder", "reminder"), _SYSTEM[1:2]) if is_reminder else None
        sections = refine(carve(text, Section("base", "system prompt"), _SYSTEM), "environment", _AFTER_ENVIRONMENT)
        return refine(refine(sections, "MCP servers", _SERVERS), "skill list", _SKILLS)

    def split_result(self, text: str) -> list[Section] | None:
        return attached_files(text, _SYSTEM[1])

    def output_reserve(self, output_limit: int | None, context: int) -> int:
        return min(output_limit or 0, 32_000)

    def server_of(self, tool: str) -> str | None:
        return tool.partition("_")[0] if "_" in tool and tool not in _OWN_TOOLS else None

"""Claude Code."""

import re

from msgspec.structs import replace

from served.prompt.client import Headers, Identity, KnownClient, Purpose, last_said, user_opens_with
from served.prompt.sections import Section, attached_files, carve, mark, refine
from served.wire.conversation import Conversation

_CONTEXT = (
    mark(r"^Contents of (?P<path>(?:/|~|[A-Z]:)[^\n]{1,1000}?)(?: \([^()\n]{1,200}\))?:\n\n", "instructions"),
    mark(r"^</system-reminder>", "reminder", "reminder"),
    mark(r"^# Environment\nYou have been invoked", "environment", "environment"),
    mark(r"^(?:# )?gitStatus:?\sThis is the git status", "environment", "git status"),
    mark(r"^(?:# currentDate\n)?Today's date is", "environment", "date"),
    mark(r"^You are powered by the model", "environment", "model"),
    mark(r"^The following deferred tools are", "base", "deferred tools"),
    mark(r"^Available agent types for", "base", "agent types"),
    mark(r"^# MCP Server Instructions", "base", "MCP servers"),
    mark(r"^The following skills are available", "base", "skill list"),
    mark(r"^\w+(?::\w+)? hook (?:success|additional context)", "reminder", "hook output"),
)
_LISTS = {
    "skill list": [mark(r"^- (?P<name>[\w.-]+(?::[\w.-]+)*)(?=: |$)", "skill")],
    "deferred tools": [
        mark(r"^(?P<name>mcp__(?P<server>[\w-]{1,100}?)__[\w-]{1,200})$", "tool"),
        mark(r"^[A-Z]\w+$", "base", "deferred tools"),
    ],
    "MCP servers": [mark(r"^## (?P<server>[\w.:-]+)$", "mcp")],
}
_LOADED_SKILL = re.compile(r"Base directory for this skill: (/.{0,1000}/\.claude/.{0,300}?skills/([^/\n]+))\n")
_PARAGRAPH_ENDS = [mark(r"(?<=\n\n)(?=\S)", "reminder", "reminder")]


class ClaudeCode(KnownClient):
    name = "claude-code"
    home_files = ("~/.claude/CLAUDE.md", "~/.claude/rules/probe.md", "~/.claude/skills")
    session_names_run = False
    user_agent = "claude-cli/"
    reminds_as_system = True
    headers = ("x-claude-code-session-id", "x-claude-code-agent-id")
    directory_pattern = re.compile(r"^(?: - Primary working|Working) directory: (.+)$", re.MULTILINE)

    def identify(self, headers: Headers, conversation: Conversation) -> Identity:
        base, agent = super().identify(headers, conversation), headers.get("x-claude-code-agent-id")
        purpose: Purpose = "main"
        if any(b.text.lstrip().startswith("CRITICAL: Respond with TEXT ONLY") for b in last_said(conversation).blocks):
            purpose = "compaction"
        elif agent:
            purpose = "subagent"
        elif not conversation.tools and not base.directory:
            purpose = "side"
        summarised = user_opens_with(conversation, "This session is being continued from")
        session = headers.get("x-claude-code-session-id")
        return replace(base, session=session, agent=agent, purpose=purpose, continues=base.continues or summarised)

    def output_reserve(self, output_limit: int | None, context: int) -> int:
        """It keeps room for a summary, and compacts a further 13,000 tokens early."""
        return min(output_limit or 0, 20_000) + min(13_000, context // 5)

    def split_result(self, text: str) -> list[Section] | None:
        return attached_files(text, _CONTEXT[0])

    def split(self, role: str, text: str) -> list[Section] | None:
        if skill := _LOADED_SKILL.match(text):  # the only place where it says where a skill came from
            return [Section("skill", f"{skill[2]} (loaded)", text, f"{skill[1]}/SKILL.md")]
        is_reminder = text.lstrip().startswith("<system-reminder>")
        if role != "system" and not is_reminder:
            return None
        leading = Section("reminder", "reminder") if is_reminder else Section("base", "system prompt")
        # An instruction file can hold any heading, so only the marks that end one are looked for beside it.
        has_files = _CONTEXT[0].pattern.search(text)
        sections = carve(text, leading, _CONTEXT[:4] if has_files and is_reminder else _CONTEXT)
        for name, marks in _LISTS.items():
            sections = refine(sections, name, marks)
        # The alarm passes over the environment, so it must not swallow whatever follows it.
        for name in ("environment", "date", "model"):
            sections = refine(sections, name, _PARAGRAPH_ENDS)
        return sections

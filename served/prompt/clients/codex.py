"""Codex."""

import re

from msgspec.structs import replace

from served.prompt.client import Headers, Identity, KnownClient, Purpose, user_opens_with
from served.prompt.sections import Section, carve, mark
from served.wire.conversation import Conversation
from served.wire.sse import json_object

_SKILLS = (
    mark(r"^- (?P<name>[\w.:-]{1,200}?): .{0,4000}\(file: (?P<path>[^\n(]{1,1000})\)$", "skill"),
    mark(r"^(?:### How to use skills|</skills_instructions>)", "base", "skill list"),
)
_SKILL_ROOT = re.compile(r"^- `(r\d+)` = `([^`\n]+)`$", re.MULTILINE)
_PROJECT_DOC = "--- project-doc ---"
_USER_FILE = "~/.codex/AGENTS.md"  # Codex does not say where it read this, and this is the default


class Codex(KnownClient):
    name = "codex"
    home_files = ("~/.codex/AGENTS.md", "~/.codex/skills")
    session_names_run = False
    user_agent = "codex"
    headers = ("session-id", "thread-id", "x-codex-parent-thread-id", "x-codex-turn-metadata")
    directory_pattern = re.compile(r"^  <cwd>(.+)</cwd>$", re.MULTILINE)
    errors_as_events = ("context_length_exceeded",)

    def identify(self, headers: Headers, conversation: Conversation) -> Identity:
        base, is_agent = super().identify(headers, conversation), "x-codex-parent-thread-id" in headers
        kind = (json_object(headers.get("x-codex-turn-metadata", "").encode()) or {}).get("request_kind", "turn")
        purpose: Purpose = "subagent" if is_agent else "main"
        if kind != "turn":
            purpose = "compaction" if kind == "compaction" else "side"
        return replace(
            base,
            session=headers.get("session-id"),
            agent=headers.get("thread-id") if is_agent else None,
            purpose=purpose,
            continues=base.continues or user_opens_with(conversation, "Another language model started to solve"),
        )

    def output_reserve(self, output_limit: int | None, context: int) -> int:
        return context // 10

    def split(self, role: str, text: str) -> list[Section] | None:
        if text.startswith("<skills_instructions>"):
            return _skills(text)
        if text.startswith("<environment_context>"):
            return [Section("environment", "environment", text)]
        if heading := re.match(r"# AGENTS\.md instructions(?: for (.+))?\n\n<INSTRUCTIONS>", text):
            return _instructions(text, heading[1])
        if role == "system":
            tag = re.match(r"<([\w ]{1,40})>", text)
            return [Section("base", tag[1] if tag else "system prompt", text)]
        return None


def _skills(text: str) -> list[Section]:
    roots = dict(_SKILL_ROOT.findall(text))

    def located(section: Section) -> Section:
        root, _, rest = (section.path or "").partition("/")
        path = f"{roots[root]}/{rest}" if root in roots else section.path
        return section._replace(path=None if "/skills/.system/" in (path or "") else path)  # those come with Codex

    return [located(section) for section in carve(text, Section("base", "skill list"), _SKILLS)]


def _instructions(text: str, directory: str | None) -> list[Section]:
    """Codex joins the user's file and the project's into one block, with a separator only when it has both."""
    user, separator, project = text.partition(_PROJECT_DOC) if directory else (text, "", "")
    if directory and not separator:
        user, project = "", text
    files = ((_USER_FILE, user), (f"{directory}/AGENTS.md", separator + project))
    return [Section("instructions", path, said, path) for path, said in files if said]

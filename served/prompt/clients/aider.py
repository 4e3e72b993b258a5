"""aider. It puts examples and files before the task as turns of their own, and reorders them as the run goes on."""

import re

from served.prompt.client import Headers, KnownClient, Purpose
from served.prompt.sections import Section, carve, mark, refine
from served.wire.conversation import Conversation

_READ_ONLY = "Here are some READ ONLY files"
_FILES = ("I have *added these files", "Here are summaries of some files", "I am not sharing", "Don't try and edit")
_NEW_CODE_BASE = "I switched to a new code base."
_COMMIT = "generates concise, one-line Git commit messages"
_SUMMARY = "*Briefly* summarize this partial conversation"
_FILE = [mark(r"^(?P<path>[^\s`][^\n`]{0,500})\n(?:`{3,}|<source>|<code>|<pre>)\n(?!\n)", "instructions")]
_PLATFORM = (mark(r"^- Platform: ", "environment", "environment"), mark(r"(?<=\n\n)(?=\S)", "base", "system prompt"))
_RULES = re.compile(
    r"\n\n(?=# \*SEARCH/REPLACE block\* Rules:|To suggest changes to a file you MUST|# File editing rules:)"
)


class Aider(KnownClient):
    name = "aider"
    home_files = ("~/.aider.conf.yml",)
    rewrites_history = True
    names_files = False  # a prefix for its system prompt comes with no name

    def recognises(self, headers: Headers, conversation: Conversation) -> bool:
        head, said = conversation.head_text[:300], (m.text for m in conversation.messages[:40] if m.role == "user")
        is_its = (
            _COMMIT in head
            or head.startswith(_SUMMARY)
            or any(text.startswith((_NEW_CODE_BASE, _FILES[0])) for text in said)
        )
        return is_its and not conversation.tools

    def purpose(self, conversation: Conversation) -> Purpose | None:
        head = conversation.head_text[:300]
        return "side" if _COMMIT in head else "compaction" if head.startswith(_SUMMARY) else None

    def continues(self, conversation: Conversation) -> bool:
        """It has said more than one thing that is neither an example nor a list of files."""
        said = [message.text for message in conversation.messages if message.role == "user"]
        start = max((n + 1 for n, text in enumerate(said) if text.startswith(_NEW_CODE_BASE)), default=0)
        return sum(not text.startswith((_READ_ONLY, *_FILES)) for text in said[start:]) > 1

    def split(self, role: str, text: str) -> list[Section] | None:
        if text.startswith(_READ_ONLY):
            return carve(text, Section("base", "read-only files"), _FILE)
        if text.startswith(_FILES):  # what the task is about, and no part of the scaffold
            return [Section("task", "files", text)]
        if role == "system":
            return refine(carve(text, Section("base", "system prompt"), _PLATFORM[:1]), "environment", _PLATFORM[1:])
        task, *rules = _RULES.split(text, maxsplit=1)
        if not rules:
            return None
        ending = carve(text[len(task) :], Section("base", "editing rules"), _PLATFORM[:1])
        return [
            Section("task", "task", task),
            *refine(ending, "environment", [mark(r"(?<=\n\n)(?=\S)", "base", "editing rules")]),
        ]

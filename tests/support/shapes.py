"""Requests with the structure and delimiters of the four agents' own, filled with made-up text."""

import functools
import json
import random
import uuid
from dataclasses import dataclass, field

_WORDS = [
    "the",
    "a",
    "file",
    "test",
    "line",
    "code",
    "name",
    "value",
    "change",
    "read",
    "write",
    "check",
    "run",
    "keep",
    "small",
    "clear",
    "first",
    "last",
    "each",
    "when",
    "before",
    "after",
    "with",
    "from",
    "into",
    "task",
    "user",
    "tool",
    "error",
    "result",
    "plan",
    "step",
    "path",
    "list",
    "note",
    "short",
    "long",
    "simple",
    "safe",
    "new",
    "old",
]


@functools.cache
def prose(tokens, seed=""):
    """Lines of text, with this many tokens in SmolLM2's vocabulary. A longer text begins with a shorter one."""
    words = random.Random(seed).choices(_WORDS, k=tokens)
    return "".join("\n" if n % 16 == 15 else f" {word}" for n, word in enumerate(words))


def _schema(name, tokens):
    return {"name": name, "description": prose(tokens, name)}, {
        "type": "object",
        "properties": {"input": {"type": "string"}},
    }


@dataclass
class Run:
    """One start of an agent. `request()` is what it would send now."""

    client: str = "opencode"
    task: str = "Fix the failing test."
    model: str = "m"
    home: str = "/home/bench"
    directory: str = "/work/project"
    date: str = "2031-04-05"
    version: str = "1.0.0"
    base_tokens: int = 300
    tools: int = 3
    tool_tokens: int = 40
    files: dict = field(default_factory=dict)  # by path; ~ and . stand for the home and the directory
    skills: list = field(default_factory=list)
    servers: list = field(default_factory=list)
    tags: str = ""
    extra: dict = field(default_factory=dict)
    session: str = field(default_factory=lambda: str(uuid.uuid4()))
    history: list = field(default_factory=list)  # (call id, the assistant's text, the tool's result)

    def turn(self, result="ok", said="", call_id=None):
        self.history.append((call_id or f"call_{uuid.uuid4().hex[:12]}", said, result))
        return self

    def request(self, **body):
        path, own, headers = getattr(self, f"_{self.client.replace('-', '_')}")()
        return (f"/t/{self.tags}" if self.tags else "") + path, {"model": self.model} | own | self.extra | body, headers

    def title(self, model=None):
        path, _, headers = self.request()
        messages = [{"role": "system", "content": "You are a title generator."}, {"role": "user", "content": self.task}]
        return path, {"model": model or self.model, "messages": messages, "max_tokens": 4}, headers

    def subagent(self, **body):
        child = Run(**vars(self) | {"task": "Search the code.", "history": []})
        path, own, headers = child.request(**body)
        signs = {
            "opencode": {"x-parent-session-id": self.session, "x-session-id": f"child-{self.session}"},
            "claude-code": {"x-claude-code-agent-id": "a1"},
            "codex": {"x-codex-parent-thread-id": self.session, "thread-id": "child"},
        }
        return path, own, headers | signs[self.client]

    def compaction(self):
        path, body, headers = self.request()
        if self.client == "codex":
            return path, body, headers | {"x-codex-turn-metadata": '{"request_kind": "compaction"}'}
        if self.client == "claude-code":
            body["messages"].append({"role": "user", "content": "CRITICAL: Respond with TEXT ONLY, and sum up."})
            return path, body, headers
        quoted = f"<conversation>\n[User]: {self.task}\n\n[Assistant]: Working.\n</conversation>"
        system = {"role": "system", "content": "You are a context summarization assistant."}
        return path, body | {"tools": [], "messages": [system, {"role": "user", "content": quoted}]}, headers

    def after_compaction(self):
        self.history, self.task = (
            [],
            {
                "claude-code": "This session is being continued from before. Summary: little.",
                "codex": "Another language model started to solve this. Summary: little.",
                "pi": "The conversation history before this point was compacted. Summary: little.",
                "opencode": "What did we do so far?",
            }[self.client],
        )
        return self.turn(said="Summary: little.") if self.client == "opencode" else self

    def _path(self, path):
        return {"~": self.home, ".": self.directory}.get(path[0], path[0]) + path[1:]

    def _tools(self, server_format):
        own = [_schema(f"tool{n}", self.tool_tokens) for n in range(self.tools)]
        return own + [_schema(server_format.format(server), 5) for server in self.servers]

    def _base(self):
        return prose(self.base_tokens, self.client)

    def _xml_skills(self):
        one = "  <skill>\n    <name>{0}</name>\n    <location>{1}/.claude/skills/{0}/SKILL.md</location>\n  </skill>\n"
        return f"<available_skills>\n{''.join(one.format(name, self.home) for name in self.skills)}</available_skills>"

    def _chat(self, system, server_format="mcp__{}__search"):
        messages = [{"role": "system", "content": system}, {"role": "user", "content": self.task}]
        for call_id, said, result in self.history:
            call = {"id": call_id, "type": "function", "function": {"name": "tool0", "arguments": "{}"}}
            messages.append({"role": "assistant", "content": said, "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": call_id, "content": result})
        tools = [{"type": "function", "function": t | {"parameters": p}} for t, p in self._tools(server_format)]
        return {"messages": messages, "tools": tools, "max_tokens": 4}

    def _opencode(self):
        system = f"{self._base()}\n<env>\n  Working directory: {self.directory}\n  Today's date: {self.date}\n</env>\n"
        system += "".join(f"Instructions from: {self._path(path)}\n{text}\n" for path, text in self.files.items())
        system += f"Skills provide specialized instructions.\n{self._xml_skills()}"
        headers = {"user-agent": f"opencode/{self.version}", "x-session-id": self.session}
        return "/v1/chat/completions", self._chat(system, "{}_search"), headers

    def _pi(self):
        system = (
            f"You are an assistant operating inside pi.\n{self._base()}\n\n# Project Context\n\nProject-specific:\n\n"
        )
        system += "".join(f"## {self._path(path)}\n\n{text}\n\n" for path, text in self.files.items())
        system += f"The following skills provide specialized help.\n{self._xml_skills()}\n"
        system += f"Current date: {self.date}\nCurrent working directory: {self.directory}"
        return "/v1/chat/completions", self._chat(system), {"user-agent": "OpenAI/JS 6.0.0"}

    def _claude_code(self):
        def blocks(*texts):
            return [{"type": "text", "text": text} for text in texts]

        memory = f"Notes are kept at `{self.home}/.claude/projects/{self.directory.replace('/', '-')}/memory/`.\n"
        billing = f"x-anthropic-billing-header: cc_version={self.version}.{sum(self.task.encode()) % 4096:03x};"
        files = "".join(
            f"Contents of {self._path(path)} (instructions):\n\n{text}\n\n" for path, text in self.files.items()
        )
        context = (
            f"# Environment\nYou have been invoked here:\n - Primary working directory: {self.directory}\n\n"
            f"Available agent types for you:\n{prose(self.base_tokens, 'agents')}\n\n"
            "The following skills are available:\n\n"
            + "".join(f"- {name}: Helps.\n" for name in self.skills)
            + f"\nToday's date is {self.date}."
        )
        messages = [
            {
                "role": "user",
                "content": blocks(f"<system-reminder>\nFollow these.\n\n{files}</system-reminder>", self.task),
            },
            {"role": "system", "content": blocks(context)},
        ]
        for call_id, said, result in self.history:
            call = {"type": "tool_use", "id": call_id, "name": "tool0", "input": {}}
            messages.append({"role": "assistant", "content": [*blocks(*filter(None, [said])), call]})
            messages.append(
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": result}]}
            )
        system = blocks(billing, f"{prose(self.base_tokens // 2, 'a')}\n{memory}{prose(self.base_tokens // 2, 'b')}")
        tools = [tool | {"input_schema": schema} for tool, schema in self._tools("mcp__{}__search")]
        headers = {"user-agent": f"claude-cli/{self.version} (external)", "x-claude-code-session-id": self.session}
        return (
            "/v1/messages?beta=true",
            {"messages": messages, "system": system, "tools": tools, "max_tokens": 4},
            headers,
        )

    def _codex(self):
        def item(role, *texts):
            return {
                "type": "message",
                "role": role,
                "content": [{"type": "input_text", "text": text} for text in texts],
            }

        listed = "".join(f"- {name}: (file: r0/{name}/SKILL.md)\n" for name in self.skills)
        skills = f"<skills_instructions>\n- `r0` = `{self.home}/.agents/skills`\n{listed}</skills_instructions>"
        context = [
            f"<environment_context>\n  <cwd>{self.directory}</cwd>\n  <date>{self.date}</date>\n</environment_context>"
        ]
        if self.files:
            where = f" for {self.directory}" if "./AGENTS.md" in self.files else ""
            joined = "\n\n--- project-doc ---\n\n".join(self.files.values())
            context.insert(0, f"# AGENTS.md instructions{where}\n\n<INSTRUCTIONS>\n{joined}\n</INSTRUCTIONS>")
        permissions = f"<permissions instructions>\n{prose(self.base_tokens // 4, 'p')}\n</permissions instructions>"
        items = [item("developer", self._base()), item("developer", skills, permissions), item("user", *context)]
        items.append(item("user", self.task))
        for call_id, said, result in self.history:
            items += [item("assistant", said)] if said else []
            items.append(
                {"type": "function_call", "call_id": call_id, "namespace": "extra", "name": "tool0", "arguments": "{}"}
            )
            items.append({"type": "function_call_output", "call_id": call_id, "output": result})
        functions = [
            {"type": "function"} | tool | {"parameters": schema} for tool, schema in self._tools("mcp__{}__search")
        ]
        tools = [{"type": "namespace", "name": "extra", "tools": functions[:1]}, *functions[1:], {"type": "web_search"}]
        headers = {"user-agent": f"codex_exec/{self.version} (Linux)", "session-id": self.session}
        headers["x-codex-turn-metadata"] = json.dumps({"request_kind": "turn"})
        return "/v1/responses", {"input": items, "tools": tools, "max_output_tokens": 4}, headers


CLIENTS = ("opencode", "claude-code", "pi", "codex")
FULL_SIZE = {  # about the sizes of the real ones, in tokens
    "opencode": {"base_tokens": 2300, "tools": 10, "tool_tokens": 500},
    "claude-code": {"base_tokens": 2200, "tools": 12, "tool_tokens": 650},
    "pi": {"base_tokens": 600, "tools": 4, "tool_tokens": 150},
    "codex": {"base_tokens": 4300, "tools": 13, "tool_tokens": 290},
}

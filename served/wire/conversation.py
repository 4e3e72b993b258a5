"""What a request says to the model, in one form for all APIs."""

from typing import Any, Literal, NamedTuple

from served.records import Json
from served.wire.body import as_object, as_text


class Block(NamedTuple):
    kind: Literal["text", "reasoning", "call", "result", "media"]
    text: str
    call_id: str = ""


class Message(NamedTuple):
    role: str  # system (which covers developer), user, assistant or tool
    blocks: list[Block]

    @property
    def text(self) -> str:
        return "\n".join(block.text for block in self.blocks if block.kind == "text")


class Tool(NamedTuple):
    name: str
    description: str
    parameters: Any
    deferred: bool = False

    @classmethod
    def of(cls, spec: Json, parameters_key: str = "parameters") -> "Tool":
        name, description = as_text(spec.get("name")), as_text(spec.get("description"))
        return cls(name, description, as_object(spec.get(parameters_key)), spec.get("defer_loading") is True)

    def as_chat(self) -> Json:
        """The form in which the engine hands a tool to the chat template."""
        function = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": function | ({"defer_loading": True} if self.deferred else {})}


class Conversation(NamedTuple):
    messages: list[Message]
    tools: list[Tool]

    @property
    def head_length(self) -> int:
        """The number of messages before the model first speaks."""
        return next((n for n, m in enumerate(self.messages) if m.role in ("assistant", "tool")), len(self.messages))

    @property
    def has_history(self) -> bool:
        return self.head_length < len(self.messages)

    @property
    def head_text(self) -> str:
        return self.messages[0].text if self.messages else ""


def role_of(message: Json) -> str:
    role = as_text(message.get("role"))
    return "system" if role == "developer" else role

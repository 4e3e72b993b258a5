"""What is wrong with a reply, by the model's or the template's doing. Each test is linear in the reply."""

import re
from collections import Counter

from served.records import CUT_OFF, Mark, ReplyText, StopReason
from served.runs.fingerprint import words
from served.wire.conversation import Conversation

# How models write a call, up to the tool's name.
_CALL = re.compile(
    r"(?:<(?:\w+:)?(?:tool_call|function_call|tool_use)s?>|<\|[\w\u2581 ]{0,20}(?:tool|call)[\w\u2581 ]{0,20}\|?>"
    r"|<\uff5c[^\uff5c\n]{0,30}(?:call|sep)[^\uff5c\n]{0,20}\uff5c>|\[TOOL_CALLS\]|<function=|\bto=(?=functions\.)"
    r"""|<[^\s<>]{0,20}invoke name=|\{\s{0,40}(?:"type": ?"function",\s{0,40})?"""
    r"""\"name":(?= ?"[\w.-]{1,100}",\s{0,40}"(?:arguments|parameters|input)"))"""
    r"""[\s"\[{]{0,40}(?:name": ?"|functions\.|call:)?(?P<name>[\w.-]{1,100})"""
)
_TOKEN = re.compile(r"\w{1,12}|\S")
_GRAM_TOKENS, _LOOP_TOKENS = 8, 64


def marks_of(said: ReplyText, stop_reason: StopReason | None, asked: Conversation) -> tuple[Mark, ...]:
    is_whole, tools = stop_reason not in CUT_OFF, {tool.name for tool in asked.tools}
    is_silent = not said.text.strip() and not said.tool_calls
    # A model may draft a call in its thinking, and then make it or answer in words.
    places = (said.text, said.reasoning) if is_silent else (said.text,)
    is_unparsed = is_whole and any(match["name"] in tools for text in places for match in _CALL.finditer(text))
    found: dict[Mark, bool] = {
        "empty": is_whole and is_silent and not is_unparsed,
        "unparsed_call": is_unparsed,
        "repetition": any(map(_loops, (said.reasoning, said.text)))
        or (not is_whole and any(_loops(call.arguments) for call in said.tool_calls)),
        "repeated_call": _is_repeated(said, asked),
    }
    return tuple(mark for mark, applies in found.items() if applies)


def _loops(text: str) -> bool:
    """Whether a good part of it, in one stretch, says only what it has said twice already."""
    tokens, seen, stretch, longest = _TOKEN.findall(text), Counter[int](), 0, 0
    for gram in map(hash, zip(*(tokens[n:] for n in range(_GRAM_TOKENS)), strict=False)):
        seen[gram] += 1
        stretch = stretch + 1 if seen[gram] > 2 else 0
        longest = max(longest, stretch)
    return longest >= max(_LOOP_TOKENS, len(tokens) // 4)


def _is_repeated(said: ReplyText, asked: Conversation) -> bool:
    """Whether it does for a third time what gave the same result twice. Without tools, the text is the call."""
    exchanges: list[tuple[list[str], list[str]]] = []
    for message in asked.messages[-40:]:
        if message.role == "assistant":
            if not exchanges or exchanges[-1][1]:
                exchanges.append(([], []))
            exchanges[-1][0].extend(b.text for b in message.blocks if b.kind == ("call" if asked.tools else "text"))
        elif exchanges:
            exchanges[-1][1].extend(block.text for block in message.blocks)
    if len(exchanges) < 2 or exchanges[-1] != exchanges[-2] or not exchanges[-1][0]:
        return False
    now = " ".join(f"{call.name} {call.arguments}" for call in said.tool_calls) if asked.tools else said.text
    return bool(now.strip()) and words(now) == words(" ".join(exchanges[-1][0]))

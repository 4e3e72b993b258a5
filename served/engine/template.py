"""Finds out what a chat template does, by having the engine render marked conversations."""

import contextlib
import hashlib
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from served import paths
from served.engine.checks import template_sha256
from served.engine.process import EngineCallError, Process
from served.errors import RequestError
from served.records import Condition, Json
from served.wire import markers
from served.wire.markers import Marked
from served.wire.reshape import REPAIRS, reshaped

_MAX_SHAPES = 100_000
_KEEPS_REASONING = "text beside a later call"  # this probe only chooses among repairs, since reasoning may be dropped
OTHER_TEMPLATE = "Use other weights, or give another template with --chat-template-file in engine_args."


class Traits(msgspec.Struct, frozen=True):
    repairs: tuple[str, ...] = ()
    cannot: tuple[str, ...] = ()  # what it does not show even so
    omits: tuple[str, ...] = ()
    takes_chat_form: bool = True  # the engine takes Chat Completions messages in the other APIs


def _says(role: str, parts: int = 0) -> Json:
    return {"role": role, "content": [{"type": "text", "text": "a"}] * parts or "a"}


def _calls(*ids: str, **rest: Any) -> Json:
    return {"role": "assistant", "tool_calls": [{"id": each, "type": "function"} for each in ids]} | rest


def _result(call_id: str, parts: int = 0) -> Json:
    return _says("tool", parts) | {"tool_call_id": call_id}


def _probes(omits: tuple[str, ...] = ()) -> dict[str, Marked]:
    system, user, assistant = map(_says, ("system", "user", "assistant"))
    a, b, long = "probe0001", "probe0002", "call_probe0000000000000000003"
    head, turn = [system, user], [_calls(a), _result(a)]
    later = [_calls(b, content="a"), _result(b)]
    plain = {
        "a conversation": [*head, assistant, user],
        "text in parts": [_says("system", 2), _says("user", 2), _says("assistant", 2), _says("user", 2)],
        "two user messages in a row": [*head, user],
        "two assistant messages in a row": [*head, assistant, assistant, user],
        "two assistant messages last": [*head, assistant, assistant],
        "a history with no first user message": [system, assistant, user],
        "text beside reasoning": [*head, assistant | {"reasoning_content": "a"}, user],
        "a system message alone": [system],
    }
    with_tools = {
        "tools": head,
        "a call and its result": [*head, *turn],
        "a second call": [*head, *turn, _calls(b), _result(b)],
        "a long call id": [*head, _calls(long), _result(long)],
        "parallel calls": [*head, _calls(a, b), _result(a), _result(b)],
        "results out of order": [*head, _calls(a, b), _result(b), _result(a)],
        "a user's message after a result": [*head, *turn, user],
        "calls with no user message": [system, *turn],
        "a result in parts": [_says("system", 2), _says("user", 2), _calls(a), _result(a, 2)],
        "text beside a call": [*head, _calls(a, content="a", reasoning_content="a"), _result(a)],
        _KEEPS_REASONING: [*head, _calls(a, reasoning_content="a"), _result(a), *later],
        "text beside an earlier call": [*head, _calls(a, content="a"), _result(a), assistant, user],
    }
    parameters = {"an array with no items": ("list", "array"), "a parameter named type": ("type", "string")}
    probes = {name: markers.marked(messages, []) for name, messages in plain.items()}
    probes |= {name: markers.marked(messages, [markers.tool()]) for name, messages in with_tools.items()}
    for name, (key, kind) in parameters.items():
        schema = {"type": "object", "properties": {key: {"type": kind, "description": "QparameterQ"}}}
        probes[name] = markers.marked(head, [markers.tool(schema)])
        probes[name].meanings["QparameterQ"] = "a parameter"
    if "reasoning" not in omits:
        probes[_KEEPS_REASONING].meanings[markers.REASONING] = "reasoning"
    return probes


async def _render(process: Process, prompt: Json) -> str:
    return str((await process.call("/apply-template", prompt))["prompt"])


async def _defers_tools(process: Process) -> bool:
    """A template that hides a deferred tool is one that knows what a reference to it means."""
    deferred = {"type": "function", "function": {"name": "QdeferredQ", "parameters": {}}, "defer_loading": True}
    with contextlib.suppress(EngineCallError):
        rendered = await _render(process, {"messages": [_says("user")], "tools": [markers.tool(), deferred]})
        return "QdeferredQ" not in rendered
    return False


async def _choose_repairs(process: Process, omits: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Takes, in turn, the repair that makes the most probes hold and breaks none. Also gives those that still fail."""
    probes, known = _probes(omits), dict[bytes, bool]()

    async def holds(probe: Marked, repairs: list[str]) -> bool:
        prompt = probe.prompt | reshaped(probe.prompt, repairs)[0]
        if (key := msgspec.json.encode(prompt)) not in known:
            try:
                rendered = await _render(process, prompt)
                known[key] = not probe.lost(rendered) and probe.is_in_order(rendered)
            except EngineCallError as error:
                if not error.status:
                    raise
                known[key] = False
        return known[key]

    async def failing(repairs: list[str]) -> set[str]:
        return {name for name, probe in probes.items() if not await holds(probe, repairs)}

    chosen = ["pair_results"] + ["references_as_text"] * (not await _defers_tools(process))
    left = await failing(chosen)
    while left:
        tried = {name: await failing([*chosen, name]) for name in REPAIRS}
        if not (helping := [name for name in tried if tried[name] < left]):
            break
        chosen.append(best := min(helping, key=lambda name: len(tried[name])))
        left = tried[best]
    return tuple(name for name in REPAIRS if name in chosen), tuple(
        name for name in probes if name in left - {_KEEPS_REASONING}
    )


async def _omissions(process: Process) -> tuple[str, ...]:
    user, call = _says("user"), _calls("probe0001")
    messages = markers.marked([user, _says("assistant"), user, call, _result("probe0001")], []).prompt["messages"]
    messages[1]["reasoning_content"], messages[3]["reasoning_content"] = "Qpast_reasoningQ", "QreasoningQ"
    for shown in (messages, messages[:3]):  # some templates refuse a tool's result
        with contextlib.suppress(EngineCallError):
            rendered = await _render(process, {"messages": shown, "tools": [markers.tool()]})
            return tuple(name for name in ("tools", "reasoning", "past_reasoning") if f"Q{name}Q" not in rendered)
    return ()


async def _takes_chat_form(process: Process) -> bool:
    short, long = ({"messages": [{"role": "user", "content": "a " * words}]} for words in (1, 50))
    with contextlib.suppress(EngineCallError):
        counts = [await process.call("/v1/messages/count_tokens", short | {"extra_params": m}) for m in (short, long)]
        return bool(counts[0] != counts[1])
    return False


async def probe(process: Process) -> Traits:
    omits = await _omissions(process)
    return Traits(*await _choose_repairs(process, omits), omits, await _takes_chat_form(process))


async def unreadable_replies(process: Process, traits: Traits) -> tuple[str, ...]:
    """Whether the engine fails, after a result, on a reply that it reads before one. Some formats allow neither."""

    async def fails(name: str) -> bool:
        prompt, one_word = _probes()[name].prompt, {"max_tokens": 1, "temperature": 0, "logit_bias": [["a", 100]]}
        try:
            await process.call("/v1/chat/completions", prompt | reshaped(prompt, traits.repairs)[0] | one_word)
        except EngineCallError as error:
            return error.status == 500
        return False

    is_unread = await fails("a call and its result") and not await fails("tools")
    return ("a reply after a result, which the engine fails to read",) * is_unread


async def traits_of(process: Process, state_dir: Path, props: Json, renderer: tuple[Any, ...]) -> Traits:
    """Remembered by the template's hash and `renderer`, which is whatever else decides how it is rendered."""
    identity = template_sha256(props), *renderer
    key = hashlib.sha256(msgspec.json.encode((identity, version("served"), [*REPAIRS], _probes()))).hexdigest()
    file = state_dir / "templates" / key
    with contextlib.suppress(OSError, msgspec.MsgspecError):
        return msgspec.json.decode(file.read_bytes(), type=Traits)
    traits = await probe(process)
    with contextlib.suppress(OSError):  # with a full disk it is probed again next time
        paths.write_atomically(file, msgspec.json.encode(traits))
    return traits


def described(condition: Condition, props: Json, traits: Traits) -> Condition:
    caps = props.get("chat_template_caps", {})
    return msgspec.structs.replace(
        condition,
        template_sha256=template_sha256(props),
        template_omits=traits.omits + ("effort",) * (caps.get("supports_reasoning_effort") is False),
        template_repairs=traits.repairs,
        effort_levels=tuple(caps.get("reasoning_effort_levels", ()) if caps.get("reasoning_effort_rejected") else ()),
    )


async def require_shown(process: Process, known: set[Any], messages: list[Json], *, has_tools: bool) -> None:
    """Renders a marked copy of a conversation that has a shape not yet `known` to reach the model whole."""
    if (shapes := set(markers.shapes_in(messages, has_tools=has_tools))) <= known:
        return
    copy = markers.marked(messages, [markers.tool()] * has_tools)
    try:
        lost = copy.lost(await _render(process, copy.prompt))
    except EngineCallError as error:
        if not error.status:
            raise
        raise cannot_show(f"refuses this conversation: {error.said.rstrip('. ')}") from None
    if lost:
        raise cannot_show(f"would leave out {' and '.join(lost)}")
    known |= shapes if len(known) < _MAX_SHAPES else set()


def cannot_show(what: str, fix: str = OTHER_TEMPLATE) -> RequestError:
    """Its status taints the run."""
    return RequestError(424, f"The model's chat template {what}. {fix}", "template_cannot_show")

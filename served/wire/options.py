"""Options that the engine would pass over without a word. Each is honoured, or recorded as not."""

from collections.abc import Collection

from served.errors import RequestError
from served.records import Condition, Json
from served.wire.api import Api, Repaired
from served.wire.body import as_count, as_object, as_objects, as_text

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


def set_options(api: Api, repaired: Repaired, note: str, **options: object) -> None:
    repaired.body = api.with_engine_options(repaired.body, options)
    repaired.repairs.append(note)


def allow_only(api: Api, repaired: Repaired, names: Collection[str], mode: object) -> None:
    """The engine can require a call, but not a call to one tool."""

    def name_of(tool: Json) -> str:
        return as_text((as_object(tool.get("function")) or tool).get("name"))

    tools = [tool for tool in as_objects(repaired.body.get("tools")) if name_of(tool) in names]
    if missing := sorted(set(names or [""]) - set(map(name_of, tools))):
        raise RequestError(400, f"tool_choice names {missing[0][:80]!r}, which is not among the tools.")
    repaired.body = {key: value for key, value in repaired.body.items() if key != "tool_choice"} | {"tools": tools}
    set_options(api, repaired, "showed only the tools that tool_choice names", tool_choice=mode)


def honour_thinking(api: Api, repaired: Repaired) -> None:
    """The engine takes thinking on or off only as a template's argument."""
    body = repaired.body
    thinking, reasoning = as_object(body.get("thinking")), as_object(body.get("reasoning"))
    by_type = {"enabled": True, "disabled": False}.get(as_text(thinking.get("type")))
    wishes = (by_type, reasoning.get("enabled"), *map(body.get, ("enable_thinking", "think", "thinking", "reasoning")))
    arguments = as_object(api.options(body).get("chat_template_kwargs"))
    wish = next((each for each in wishes if isinstance(each, bool)), None)
    if wish is not None and "enable_thinking" not in arguments:
        note = f"turned thinking {'on' if wish else 'off'} in the template"
        set_options(api, repaired, note, chat_template_kwargs=arguments | {"enable_thinking": wish})
    if (effort := as_text(reasoning.get("effort") or body.get("think"))) and not api.options(body).get(
        "reasoning_effort"
    ):
        set_options(api, repaired, "sent the effort as reasoning_effort", reasoning_effort=effort)
    budgets = (thinking.get("budget_tokens"), reasoning.get("max_tokens"), body.get("thinking_budget"))
    budget = next((each for each in budgets if as_count(each) is not None), None)
    if budget is not None and not api.options(body).keys() & {"thinking_budget_tokens", "reasoning_budget_tokens"}:
        set_options(api, repaired, "sent the thinking budget as thinking_budget_tokens", thinking_budget_tokens=budget)


def fit_effort(api: Api, repaired: Repaired, condition: Condition) -> None:
    """A template may refuse an effort that it does not have. Of two that are as near, the higher is taken."""
    options = api.options(repaired.body)
    arguments = as_object(options.get("chat_template_kwargs"))
    effort = as_text(options.get("reasoning_effort") or arguments.get("reasoning_effort"))
    if not effort or effort == "none":
        return
    if "effort" in condition.template_omits:
        repaired.not_shown.append(f"the effort {effort[:40]}, which this model's chat template does not read")
    known = [level for level in condition.effort_levels if level in EFFORTS[1:]]
    if effort in EFFORTS and known and effort not in known:
        nearest = min(known, key=lambda level: abs(EFFORTS.index(level) - EFFORTS.index(effort) - 0.25))
        inner = (
            {"chat_template_kwargs": arguments | {"reasoning_effort": nearest}}
            if "reasoning_effort" in arguments
            else {}
        )
        set_options(
            api,
            repaired,
            f"sent the effort {effort} as {nearest}, the nearest that the template has",
            reasoning_effort=nearest,
            **inner,
        )


def with_defaults(api: Api, body: Json, defaults: Json) -> Json:
    """As if the engine had been launched with them: the request's own come first."""
    given = api.options(body)
    added = {key: value for key, value in defaults.items() if given.get(key) is None}
    if given.get("thinking_budget_tokens") == -1:  # which the engine takes to mean its own
        added |= {key: value for key, value in defaults.items() if key == "thinking_budget_tokens"}
    if arguments := defaults.get("chat_template_kwargs"):
        added["chat_template_kwargs"] = arguments | as_object(given.get("chat_template_kwargs"))
    return api.with_engine_options(body, added) if added else body

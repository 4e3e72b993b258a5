"""The repairs that depend on the model: what its config imposes, and what its template and projector can take."""

from served import sampler, variables
from served.records import Condition, Json
from served.wire import chat_form, media, options
from served.wire.api import LIMIT_KEYS, Api, Repaired
from served.wire.body import as_count
from served.wire.control_tokens import ESCAPED, escaped
from served.wire.ignored import note_ignored
from served.wire.reshape import reshaped


def fit(api: Api, repaired: Repaired, condition: Condition, control_tokens: tuple[str, ...] = ()) -> None:
    if api.generates:
        _impose(api, repaired, condition)
    if condition.upstream_model and repaired.body.get("model") != condition.upstream_model:
        repaired.body = repaired.body | {"model": condition.upstream_model}
        repaired.repairs.append(f"named the model {condition.upstream_model}")
    if condition.upstream:
        return
    note_ignored(api, repaired)
    if api.part_types:
        options.honour_thinking(api, repaired)
        options.fit_effort(api, repaired, condition)
        media.replace_unseen(api, repaired, condition.modalities)
        _fit_to_template(api, repaired, condition, control_tokens)


def _fit_to_template(api: Api, repaired: Repaired, condition: Condition, control_tokens: tuple[str, ...]) -> None:
    sent = {key: repaired.body[key] for key in api.prompt_keys if key in repaired.body}
    if (as_text := escaped(sent, control_tokens)) != sent:
        repaired.body = repaired.body | as_text
        repaired.repairs.append(ESCAPED)
    prompt = {"messages": chat_form.messages_of(api, repaired.body), "tools": repaired.body.get("tools")}
    changed, notes = reshaped(prompt, condition.template_repairs)
    repaired.repairs += notes
    if "messages" in changed:
        repaired.body = chat_form.with_messages(api, repaired.body, changed.pop("messages"))
    repaired.body = repaired.body | changed


def _impose(api: Api, repaired: Repaired, condition: Condition) -> None:
    if condition.pin:
        removed: list[str] = []
        repaired.body = _unpinned(repaired.body, "", removed)
        repaired.repairs += [f"removed {', '.join(removed)}, since the model is pinned"] if removed else []
    cap, limit = condition.max_output_tokens, api.output_limit(repaired.body)
    if cap and (limit is None or limit > cap or _asks_for_no_limit(api.options(repaired.body))):
        repaired.body = _capped(repaired.body, cap)
        if api.output_limit(repaired.body) is None:
            repaired.body[api.limit_key] = cap
        repaired.repairs.append(f"capped the reply at {cap} tokens")


def _unpinned(body: Json, prefix: str, removed: list[str]) -> Json:
    kept = {}
    for key, value in body.items():
        if key in variables.BAGS and isinstance(value, dict) and prefix.count(".") < 2:
            if rest := _unpinned(value, f"{prefix}{key}.", removed):
                kept[key] = rest
        elif key in sampler.OVERRIDABLE or variables.is_about_thinking(key):
            removed += [prefix + key[:64]] if value is not None and len(removed) < 64 else []
        else:
            kept[key] = value
    return kept


def _asks_for_no_limit(options: Json) -> bool:
    return any(options.get(key) is not None and as_count(options[key]) is None for key in LIMIT_KEYS)


def _capped(body: Json, cap: int) -> Json:
    given = (key for key in (*LIMIT_KEYS, "max_output_tokens") if body.get(key) is not None)
    capped = body | {key: min(as_count(body[key]) or cap, cap) for key in given}
    if isinstance(body.get("extra_params"), dict):
        capped["extra_params"] = _capped(body["extra_params"], cap)
    return capped

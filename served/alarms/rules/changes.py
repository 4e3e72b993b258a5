"""`condition` and `settings`: a variable has changed under one model name, within a series, or during a run."""

from msgspec.structs import replace

from served import variables
from served.alarms.lifecycle import Finding, Judgement, cause_of
from served.alarms.observation import Observation
from served.alarms.references import own_reference
from served.alarms.rules.any_request import sampler_override
from served.alarms.rules.rule import Rule, of_any_request
from served.analysis.variables import client_values, is_adapted_limit
from served.config.schema import AlarmConfig
from served.ledger.references import Scope, Series
from served.prompt.parts import digest
from served.variables import Values

_MAX_LINES = 12


def _finding(old: Values, new: Values, where: str) -> Finding | None:
    if not (changes := variables.changes(old, new)):
        return None
    lines = tuple(
        f"{facet if name != 'sampler' else f'sampler {facet}'}: {variables.shown(was)} -> {variables.shown(now)}"
        for name, facet, was, now in changes[:_MAX_LINES]
    )
    what = " and ".join(list(dict.fromkeys(name for name, *_ in changes))[:_MAX_LINES])
    key = variables.canonical([where] + [(name, facet, now) for name, facet, _, now in changes])
    return Finding(key, f"the {what} changed {where}", lines)


def _condition(seen: Observation, config: AlarmConfig) -> Judgement | None:
    if not seen.condition:
        return None
    reference = own_reference(seen, Scope("condition"), Series("", "", seen.arrival.model or ""))
    old, new = (variables.of_server(side.condition or seen.condition) for side in (seen.other(reference.request), seen))
    return Judgement(reference.series, reference.scope, _finding(old, new, "under the same name"), reference)


def _client_change(earlier: Observation, seen: Observation, config: AlarmConfig, where: str) -> Finding | None:
    old, new = _sent(earlier), _sent(seen)
    if _is_reported_as_override(earlier, seen, config):
        new["sampler"] = old["sampler"]
    if is_adapted_limit(earlier.record, seen.record, seen.condition, seen.parent.record if seen.parent else None):
        new["output limit"] = old["output limit"]
    if earlier.run == seen.run:
        old["model"], new["model"] = ({"model": side.arrival.model} for side in (earlier, seen))
    if earlier.condition and seen.condition:  # `condition` reports these
        if earlier.condition.max_output_tokens != seen.condition.max_output_tokens:
            new["output limit"] = old["output limit"]
        for name in ("sampler", "thinking") if earlier.condition.pin != seen.condition.pin else ():
            new[name] = old.get(name, {})
    return _finding(old, new, where)


def _is_reported_as_override(earlier: Observation, seen: Observation, config: AlarmConfig) -> bool:
    """`sampler_override` reports one that comes. One that goes is news only if it had been accepted."""
    if "sampler_override" in config.off:
        return False
    if sampler_override(seen, config):
        return True
    gone = sampler_override(earlier, config)
    return gone is not None and not seen.silenced_by(cause_of("sampler_override", seen.series, gone), seen.series)


def _sent(seen: Observation) -> Values:
    """Sending a default changes nothing, and a seed is meant to vary."""
    values, defaults = (
        client_values(seen.record, seen.fingerprint, seen.condition),
        (seen.condition and seen.condition.sampler) or {},
    )
    sampler = {key: value for key, value in values["sampler"].items() if value != defaults.get(key)}
    return values | {"sampler": sampler | ({"seed": "given"} if "seed" in sampler else {})}


def _settings_of_series(seen: Observation, config: AlarmConfig) -> Judgement | None:
    """Each kind of sub-agent has a reference of its own."""
    if seen.leader is not seen:
        return None
    is_subagent = seen.kind == "subagent"
    scope = Scope("settings", digest(seen.fingerprint.tools or "", seen.arrival.model_asked or "") * is_subagent)
    reference = own_reference(seen, scope)
    if seen.other(reference.request).fingerprint.settings is None:  # its text was pruned before settings were read
        reference = replace(reference, request=seen.id)
    where = "for a sub-agent" if is_subagent else "between runs"
    return Judgement(seen.series, scope, _client_change(seen.other(reference.request), seen, config, where), reference)


def _settings_of_run(seen: Observation, config: AlarmConfig) -> Finding | None:
    leader = seen.leader
    return _client_change(leader, seen, config, "during a run") if leader and leader is not seen else None


RULES = (
    Rule("condition", _condition, keeps_reference=True),
    Rule("settings", _settings_of_series, keeps_reference=True),
    of_any_request("settings", _settings_of_run),
)

"""`condition` and `settings`: a variable has changed under one model name, within a series, or during a run."""

import json
from collections.abc import Iterator

from msgspec.structs import replace

from served import variables
from served.config.schema import AlarmConfig
from served.records import MAIN_KINDS, Condition, Record
from served.runs.fingerprint import RequestFingerprint
from served.sampler import tidy
from served.variables import Values
from served.verdicts.findings import Finding, Seen, cause
from served.verdicts.references import Held, Past, Standing

_MOST_CHANGES = 12


def shapes_result(record: Record) -> bool:
    """A title or a compaction has settings of its own, and a refused request's had no effect."""
    ending = record.ending
    reached_model = ending and (ending.outcome == "ok" or (ending.outcome == "cancelled" and ending.launch))
    return bool(reached_model) and record.request.kind in (*MAIN_KINDS, "subagent")


def client_values(record: Record, fingerprint: RequestFingerprint, condition: Condition | None) -> Values:
    """Without what the model's config took away."""
    identity, arrival, condition = fingerprint.identity, record.arrival, condition or Condition()
    limit = min(filter(None, (arrival.output_limit, condition.max_output_tokens)), default=arrival.output_limit)
    values = variables.of_client(
        record.request.client, identity.version, arrival.sampler_overrides, limit, fingerprint.settings or {}
    )
    return {k: value for k, value in values.items() if k != "thinking"} | {"sampler": {}} if condition.pin else values


def is_adapted_limit(earlier: Record, record: Record, condition: Condition | None, parent: Record | None) -> bool:
    """Clients lower their output limit to what is left of the context, and raise it after a reply that reached it."""
    old, new = earlier.arrival.output_limit, record.arrival.output_limit
    if old is None or new is None or not record.ending:
        return False

    def fills_context(of: Record) -> bool:
        asked = ((of.ending and of.ending.counts.prompt_tokens) or 0) + (of.arrival.output_limit or 0)
        return bool(condition and condition.context and 0.9 <= asked / condition.context <= 1.05)

    if record.ending.outcome != "ok" and new < old:  # its whole prompt may not have been counted
        return True
    was_cut = bool(parent and parent.ending and parent.ending.counts.output_tokens == parent.arrival.output_limit)
    return (fills_context(record) and (new < old or fills_context(earlier))) or (new > old and was_cut)


def _findings(rule: str, profile: str, old: Values, new: Values, where: str, reference: int) -> Iterator[Finding]:
    changes = variables.changes(old, new)
    text = f"the {' and '.join(list(dict.fromkeys(name for name, *_ in changes))[:_MOST_CHANGES])} changed {where}"
    for name, facet, was, now in changes:
        line = f"{'sampler ' * (name == 'sampler')}{facet}: {variables.shown(was)} -> {variables.shown(now)}"
        own = cause(rule, profile, name, facet, variables.canonical(now), where == "during a run")
        yield Finding(rule, (own,), text, (line,), reference=reference)


def compare_condition(seen: Seen, state: Standing, past: Past, config: AlarmConfig) -> Held:
    old, new = (variables.of_server(each.condition or Condition()) for each in (past.seen(state.reference), seen))
    return Held(state, list(_findings("condition", "", old, new, "under the same name", state.reference)))


def _sent(earlier: Seen, seen: Seen, parent: Seen | None = None) -> list[Values]:
    """Both under one condition, whose changes are not the client's. A default is no change, and a seed may vary."""
    condition, sides = seen.condition or earlier.condition, []
    for each in (earlier, seen):
        values, defaults = (
            client_values(each.record, each.fingerprint, condition),
            (condition and condition.sampler) or {},
        )
        sampler = {key: value for key, value in values["sampler"].items() if value != defaults.get(key)}
        sides.append(values | {"sampler": sampler | ({"seed": "given"} if "seed" in sampler else {})})
    if is_adapted_limit(earlier.record, seen.record, condition, parent.record if parent else None):
        sides[1]["output limit"] = sides[0]["output limit"]
    return sides if None not in (earlier.fingerprint.settings, seen.fingerprint.settings) else [{}, {}]


def against_reference(seen: Seen, reference: Seen) -> Iterator[Finding]:
    (old, new), where = _sent(reference, seen), "for a sub-agent" if seen.request.kind == "subagent" else "between runs"
    return _findings("settings", seen.series.profile, old, new, where, reference.id)


def during_run(seen: Seen, root: Seen, parent: Seen | None) -> Iterator[Finding]:
    """A client that varies its own settings is part of what is measured. A result from two models is not."""
    if shapes_result(seen.record):
        old, new = _sent(root, seen, parent)
        found = _findings("settings", seen.series.profile, old, new, "during a run", root.id)
        for finding in found:
            facet = finding.details[0].partition(": ")[0]
            yield replace(finding, effect="notice", causes=(cause(seen.series.profile, "varies", facet),))
        old, new = ({"model": {"model": each.arrival.model}} for each in (root, seen))
        yield from _findings("settings", seen.series.profile, old, new, "during a run", root.id)


def sampler_override(seen: Seen) -> Iterator[Finding]:
    """An upstream's defaults are not known, so nothing overrides them."""
    defaults = seen.condition.sampler if seen.condition and not seen.condition.pin else None
    if defaults is None or seen.ending.outcome != "ok" or not shapes_result(seen.record):
        return
    changed = dict(seen.ending.sampler_changes or {})
    changed |= {k: tidy(value) for k, value in seen.arrival.sampler_overrides.items() if k not in defaults and value}
    for key, value in changed.items():
        line = f"{key} = {json.dumps(value)[:80]}" + (
            f", in place of {json.dumps(defaults[key])}" if key in defaults else ""
        )
        sent = "given" if key == "seed" else tidy(seen.arrival.sampler_overrides.get(key, value))
        # It has the cause of the same change between runs, so that the two are one alarm.
        own = cause("settings", seen.series.profile, "sampler", key, variables.canonical(sent), False)
        yield Finding("sampler_override", (own,), "the client overrode the sampler", (line,), "notice")

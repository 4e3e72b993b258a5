"""`jump`: a first request against its series' references."""

from msgspec.structs import replace

from served.alarms import drift
from served.alarms.explain import change_lines, jump_text
from served.alarms.lifecycle import Finding, Judgement, Match
from served.alarms.observation import Observation
from served.alarms.references import pinned_items, pinned_tokens, project_reference, shared_reference, unnamed_limit
from served.alarms.rules.rule import Rule
from served.config.schema import AlarmConfig
from served.ledger.references import Reference, Step
from served.prompt.diff import Items, changes_between
from served.prompt.parts import preamble_tokens


def _shared(seen: Observation, config: AlarmConfig) -> Judgement | None:
    return (
        _judge(seen, shared_reference(seen), unnamed_limit(seen, config))
        if seen.opens and seen.has_final_counts
        else None
    )


def _project(seen: Observation, config: AlarmConfig) -> Judgement | None:
    return _judge(seen, project_reference(seen), config.jump_tokens) if seen.opens and seen.has_final_counts else None


def _judge(seen: Observation, reference: Reference, limit: int) -> Judgement:
    scope = reference.scope
    pinned, now = pinned_items(seen, reference), seen.held(scope)
    since_last = changes_between(seen.other(reference.latest).held(scope), now)
    step = Step(seen.id, reference.latest, "\n".join(change_lines(since_last))) if since_last else None
    compared, finding = seen.other(reference.request), None
    if drift.is_jump(pinned, now, limit, seen.texts_with(compared)):
        finding = _finding(seen, reference, pinned, now, limit)
    elif not any(part.estimated for part in seen.parts) and any(part.estimated for part in compared.parts):
        reference = replace(reference, request=seen.id, sibling=None)  # the same preamble, now with exact counts
    return Judgement(seen.series, scope, finding, replace(reference, latest=seen.id), step)


def _match(seen: Observation, reference: Reference, pinned: Items, now: Items, limit: int) -> Match:
    """The first alarm that it is the same as. Any later step has then been undone."""
    includes: tuple[int, ...] = ()
    for alarm in seen.firing("jump", seen.series, reference.scope):
        then = seen.other(alarm.request).held(reference.scope)
        text_of = seen.texts_with(seen.other(reference.request), seen.other(alarm.request))
        if not drift.is_jump(then, now, limit, text_of):
            return Match(alarm.id, includes)
        includes += (alarm.id,) if drift.still_jumps(pinned, then, now, limit, text_of) else ()
    return Match(None, includes)


def _finding(seen: Observation, reference: Reference, pinned: Items, now: Items, limit: int) -> Finding:
    was, tokens = pinned_tokens(seen, reference), preamble_tokens(seen.parts)
    changes, compared = changes_between(pinned, now), seen.other(reference.sibling or reference.request)
    lines, changed = change_lines(changes), drift.tokens_changed(pinned, now, seen.texts_with(compared))
    if changed >= abs(tokens - was) + limit:
        lines += (f"{changed:,} tokens are not as they were.",)
    if (before := compared.fingerprint.identity.version) != (after := seen.fingerprint.identity.version):
        lines += (f"The client went from version {before} to {after}.",)
    if reference.sibling:
        lines += (f"Compared by name with the runs on {compared.request.model}, since this model had none before.",)
    match = _match(seen, reference, pinned, now, limit)
    return Finding(drift.cause_of(changes), jump_text(was, tokens), lines, tokens, was, compared.id, match)


RULES = (Rule("jump", _shared, keeps_reference=True), Rule("jump", _project, keeps_reference=True))

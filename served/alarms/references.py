"""Which reference a first request is held to, and what that reference holds."""

from served.alarms import drift
from served.alarms.observation import Observation
from served.config.schema import AlarmConfig
from served.ledger.references import SHARED, Reference, Scope, Series
from served.prompt.diff import Items
from served.prompt.parts import digest, preamble_tokens


def shared_reference(seen: Observation) -> Reference:
    """A series' first run is its own reference. Runs on other models tell which names it should have had."""
    if reference := seen.reference(seen.series, SHARED):
        return reference
    sibling, outside = None, {part.key for part in seen.parts if part.origin == "outside"}
    if others := seen.references_on_any_model():
        outside &= {key for other in others for key in other.outside}
        if all(drift.names_differ(pinned_items(seen, other), seen.held(SHARED)) for other in others):
            sibling = others[0].sibling or others[0].request
    return Reference(
        series=seen.series,
        scope=SHARED,
        request=seen.id,
        latest=seen.id,
        sibling=sibling,
        outside=tuple(sorted(outside)),
    )


def project_reference(seen: Observation) -> Reference:
    """Untagged, a new set of files is taken for a new task, unless the same task has had more files before."""
    if task := seen.arrival.tags.get("task"):
        return own_reference(seen, Scope("task", task))
    scope = Scope("files", digest(*sorted({part.key for part in seen.parts if part.origin == "project"})))
    names = seen.held(scope).keys()
    for other in seen.references_of_untagged_files():
        is_same_task = seen.other(other.latest).fingerprint.task == seen.fingerprint.task
        if is_same_task and names < pinned_items(seen, other).keys():
            return other
    return own_reference(seen, scope)


def own_reference(seen: Observation, scope: Scope, series: Series | None = None) -> Reference:
    """The one that is pinned, or else this request."""
    series = series or seen.series
    return seen.reference(series, scope) or Reference(series=series, scope=scope, request=seen.id, latest=seen.id)


def pinned_items(seen: Observation, reference: Reference) -> Items:
    own = seen.other(reference.request).held(reference.scope)
    return drift.with_names_of(own, seen.other(reference.sibling).held(SHARED)) if reference.sibling else own


def pinned_tokens(seen: Observation, reference: Reference) -> int:
    """The preamble that this request should have. What another reference holds counts as the request has it."""
    pinned, rest = seen.other(reference.request), Scope("files") if reference.scope == SHARED else SHARED
    own = drift.size(pinned_items(seen, reference)) - drift.size(pinned.held(reference.scope))
    return preamble_tokens(pinned.parts) + own + drift.size(seen.held(rest)) - drift.size(pinned.held(rest))


def unnamed_limit(seen: Observation, config: AlarmConfig) -> int:
    """A named file fires at any size. Where a client does not name its files, a smaller change has to do."""
    return config.jump_tokens if seen.client.names_files else max(1, config.jump_tokens // 2)

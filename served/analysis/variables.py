"""The values that the client's variables had in one request."""

from served import variables
from served.ledger.fingerprints import RequestFingerprint
from served.ledger.requests import Record
from served.records import MAIN_KINDS, Condition
from served.variables import Values


def shapes_result(record: Record) -> bool:
    """A title or a compaction has settings of its own, and a refused request's had no effect."""
    ending = record.ending
    reached_model = ending is not None and (
        ending.outcome == "ok" or (ending.outcome == "cancelled" and bool(ending.launch))
    )
    return reached_model and record.request.kind in (*MAIN_KINDS, "subagent")


def client_values(record: Record, fingerprint: RequestFingerprint, condition: Condition | None) -> Values:
    """Without what the model's config took away."""
    identity, arrival, condition = fingerprint.identity, record.arrival, condition or Condition()
    limit = min(filter(None, (arrival.output_limit, condition.max_output_tokens)), default=arrival.output_limit)
    values = variables.of_client(
        record.request.client, identity.version, arrival.sampler_overrides, limit, fingerprint.settings or {}
    )
    return (
        {name: value for name, value in values.items() if name != "thinking"} | {"sampler": {}}
        if condition.pin
        else values
    )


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

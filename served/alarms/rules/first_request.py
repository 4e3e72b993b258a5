"""Rules about a run's first request. A leak that is there from the first run makes no jump."""

from served.alarms.explain import change_lines
from served.alarms.lifecycle import Finding
from served.alarms.observation import Observation
from served.alarms.references import shared_reference
from served.alarms.rules.rule import of_first_request
from served.config.schema import AlarmConfig
from served.prompt.diff import Items, changes_between, items_of
from served.prompt.parts import digest, preamble_tokens


def _outside(seen: Observation, config: AlarmConfig) -> Finding | None:
    """One that comes later is the drift alarm's to report."""
    from_the_start = shared_reference(seen).outside
    leaked = items_of(p for p in seen.parts if p.origin == "outside" and p.key in from_the_start)
    return outside_finding(leaked, "first requests carry")


def outside_finding(leaked: Items, who_carries: str) -> Finding | None:
    if not leaked:
        return None
    tokens = sum(item.tokens for item in leaked.values())
    text = f"{who_carries} {tokens:,} tokens from outside the project directory"
    return Finding(digest(*sorted(map(str, leaked))), text, change_lines(changes_between({}, leaked)), tokens)


def _room(seen: Observation, config: AlarmConfig) -> Finding | None:
    if not seen.condition or not (context := seen.condition.context):
        return None
    preamble, reserve = (
        preamble_tokens(seen.parts),
        seen.client.output_reserve(seen.arrival.output_limit, context),
    )
    if (room := context - preamble - reserve) >= config.min_room * context:
        return None
    text = (
        f"a preamble of {preamble:,} tokens and an output reserve of {reserve:,} "
        f"leave {max(room, 0):,} of {context:,} tokens to work in"
    )
    return Finding(f"room {context}", text, ("Raise the model's context, or shrink the preamble.",), preamble)


def _budget(seen: Observation, config: AlarmConfig) -> Finding | None:
    limit, tokens = config.max_preamble_tokens, preamble_tokens(seen.parts)
    if limit is None or tokens <= limit:
        return None
    text = f"the preamble has {tokens:,} tokens, and max_preamble_tokens is {limit:,}"
    return Finding(f"preamble {limit}", text, tokens=tokens, reference_tokens=limit)


RULES = (
    of_first_request("outside", _outside),
    of_first_request("room", _room, needs_condition=True),
    of_first_request("budget", _budget),
)

"""Rules about any request of a run."""

import fnmatch
import itertools
import json

from served.alarms.lifecycle import Finding
from served.alarms.observation import Observation
from served.alarms.rules.rule import of_any_request
from served.config.schema import AlarmConfig
from served.ledger.requests import Record
from served.prompt.diff import changes_between, items_of, key_of
from served.records import Part, final_counts
from served.sampler import tidy

LOOP_COMPACTIONS, LOOP_REQUESTS = 3, 12
REWRITE_TOKENS, HEADING_TOKENS = 1024, 128
QUEUE_SECONDS, QUEUE_SHARE = 60, 0.25
_BYTES_PER_TOKEN = 4


def _forbidden(seen: Observation, config: AlarmConfig) -> Finding | None:
    found: dict[str, str] = {}
    for needle in config.forbid_text:
        if section := next((section for section in seen.sections if needle in section.text), None):
            found[needle] = f"{needle!r} in {section.kind} {section.name}"
    for pattern in config.forbid_paths:
        glob = f"*{pattern.removeprefix('~')}*"
        paths = (p.path for p in seen.parts if p.path and not (pattern.startswith("~") and p.origin == "project"))
        if path := next((path for path in paths if fnmatch.fnmatchcase(path, glob)), None):
            found[pattern] = f"{path} matches {pattern!r}"
    return Finding(repr(sorted(found)), "a request carried what is forbidden", tuple(found.values())) if found else None


def _compaction_loop(seen: Observation, config: AlarmConfig) -> Finding | None:
    if seen.kind != "compaction":
        return None
    # One compaction can take several requests in a row.
    rounds = sum(kind == "compaction" for kind, _ in itertools.groupby(seen.recent_kinds(LOOP_REQUESTS)))
    if rounds < LOOP_COMPACTIONS:
        return None
    text = f"a run compacted {rounds} times within {LOOP_REQUESTS} requests"
    return Finding("loop", text, ("It has no room to work. Raise the model's context, or shrink the preamble.",))


def sampler_override(seen: Observation, config: AlarmConfig) -> Finding | None:
    if seen.kind in ("side", "compaction") or seen.ending.outcome != "ok" or not seen.condition or seen.condition.pin:
        return None
    if (defaults := seen.condition.sampler) is None:  # an upstream's defaults are not known, so nothing overrides them
        return None
    changed = dict(seen.ending.sampler_changes or {})
    changed |= {
        key: tidy(value) for key, value in seen.arrival.sampler_overrides.items() if key not in defaults and value
    }
    lines = tuple(
        f"{key} = {json.dumps(value)[:80]}" + (f", in place of {json.dumps(defaults[key])}" if key in defaults else "")
        for key, value in changed.items()
    )
    key = json.dumps(changed | ({"seed": "any"} if "seed" in changed else {}), sort_keys=True)
    return Finding(key, "the client overrode the sampler", lines) if changed else None


def _prefix_rewrite(seen: Observation, config: AlarmConfig) -> Finding | None:
    if not (miss := seen.request.miss) or miss.cause != "prefix" or miss.lost_tokens < REWRITE_TOKENS:
        return None
    is_usual = seen.client.rewrites_history and miss.part != "system prompt"
    if is_usual or (seen.parent and _is_own_work(seen.parent.parts, seen.parts)):
        return None
    text = f"the client rewrote its prefix mid-run, and {miss.lost_tokens:,} tokens were computed again"
    where = f"The first change is in {miss.part}, near token {miss.at_token:,}."
    return Finding("rewrite", text, (where,), miss.lost_tokens)


def _is_own_work(before: list[Part], after: list[Part]) -> bool:
    """Whether the agent's edits to its project's files, or tools that it loaded, are all that changed."""
    changes = changes_between(*(items_of(p for p in parts if p.kind != "template") for parts in (before, after)))
    own = {key_of(part) for part in (*before, *after) if part.origin == "project"}
    is_own = [(c.kind, c.key) in own or (c.kind in ("tool", "skill") and c.change == "added") for c in changes]
    return any(is_own) and all(
        # A client puts a heading over the project's files or skills, once there are any.
        mine
        or change.change == "added"
        or (change.kind in ("base", "reminder") and abs(change.tokens) < HEADING_TOKENS)
        for mine, change in zip(is_own, changes, strict=True)
    )


def _side_swap(seen: Observation, config: AlarmConfig) -> Finding | None:
    """A title comes before its run's first request, and a swap to the run's own model was needed anyway."""
    for side in seen.side_requests() if (seen.opens or seen.ending.swapped_out) and seen.run_model else ():
        if side.ending and side.ending.swapped_out and (model := side.request.model) not in (None, seen.run_model):
            text = f"a side request for {model} swapped out {side.ending.swapped_out}"
            return Finding(str(model), text, ("Give the client one model, or set reroute_side_requests = true.",))
    return None


def _other_model(seen: Observation, config: AlarmConfig) -> Finding | None:
    asked, answered = seen.arrival.model_asked, seen.ending.model_answered
    if not asked or seen.kind in ("side", "subagent") or seen.ending.outcome != "ok":
        return None
    if answered and not answered.startswith((seen.condition and seen.condition.upstream_model) or asked):
        return Finding(asked, f"a run named {asked!r}, and {answered} answered")  # an upstream may add a version
    if answered and not (seen.condition and seen.condition.upstream_model):
        return None
    if not seen.arrival.rerouted:
        return None
    text = f"a run named {asked!r}, and {seen.arrival.model} answered"
    return Finding(asked, text, ("If that is its name for this model, add it to `aliases`.",))


def _spent_tokens(record: Record) -> int:
    """Computed and generated. Where a reply was cut and has no count, its size stands in."""
    counts, size = final_counts(record.arrival.api, record.ending), (record.ending and record.ending.reply_bytes) or 0
    output = size // _BYTES_PER_TOKEN if counts.output_tokens is None else counts.output_tokens
    return (counts.prompt_tokens or 0) - (counts.cached_tokens or 0) + output


def _queue(seen: Observation, config: AlarmConfig) -> Finding | None:
    records = seen.run_so_far()
    if sum(record.ending.queue_seconds or 0 for record in records if record.ending) <= QUEUE_SECONDS:
        return None
    seconds = seen.wall_time(records)
    waited, wall = seconds["queue"] + seconds["load"], sum(seconds.values())
    if waited <= max(QUEUE_SECONDS, QUEUE_SHARE * wall):
        return None
    text = f"a run spent {waited:,.0f} of its {wall:,.0f} s waiting for a slot or a swap"
    return Finding("queue", text, ("Run fewer trials at once, raise the model's slots, or run one model at a time.",))


def _budget(seen: Observation, config: AlarmConfig) -> Finding | None:
    if (limit := config.max_run_tokens) is None or (tokens := sum(map(_spent_tokens, seen.run_so_far()))) <= limit:
        return None
    text = f"a run has used {tokens:,} tokens, and max_run_tokens is {limit:,}"
    return Finding(f"run {limit}", text, tokens=tokens, reference_tokens=limit)


RULES = (
    of_any_request("forbidden", _forbidden),
    of_any_request("compaction_loop", _compaction_loop),
    of_any_request("sampler_override", sampler_override),
    of_any_request("prefix_rewrite", _prefix_rewrite),
    of_any_request("side_swap", _side_swap),
    of_any_request("other_model", _other_model),
    of_any_request("budget", _budget),
    of_any_request("queue", _queue)._replace(of_whole_run=True),
)

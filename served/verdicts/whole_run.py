"""The rules about a run as a whole. They are asked again whenever it goes on, so a retry can take a finding back."""

import itertools
from collections.abc import Callable, Iterator

from served.config.schema import AlarmConfig
from served.records import MAIN_KINDS, Launch, Record, final_counts
from served.runs.timeline import split_wall_time
from served.verdicts.findings import Finding, Series, cause

LOOP_COMPACTIONS, LOOP_REQUESTS = 3, 12
QUEUE_SECONDS, QUEUE_SHARE = 60, 0.25
_BYTES_PER_TOKEN = 4
LaunchOf = Callable[[int], Launch]


def findings_of(records: list[Record], series: Series, launch_of: LaunchOf, config: AlarmConfig) -> Iterator[Finding]:
    yield from _server_error(records)
    yield from _queue(records, launch_of)
    yield from _other_model(records, series, launch_of)
    if (limit := config.max_run_tokens) and (tokens := sum(map(_spent_tokens, records))) > limit:
        text = f"a run has used {tokens:,} tokens, and max_run_tokens is {limit:,}"
        yield Finding("budget", (cause(*series[:2], "run", limit),), text, tokens=tokens, reference_tokens=limit)
    yield from _compaction_loop(records, series)
    for request, _, ending, _ in records:  # a swap to the run's own model was needed anyway
        if request.kind == "side" and ending and ending.swapped_out and request.model not in (None, series.model):
            text = f"a side request for {request.model} swapped out {ending.swapped_out}"
            advice = ("Give the client one model, or set reroute_side_requests = true.",)
            yield Finding(
                "side_swap", (cause(*series[:2], "swap", request.model),), text, advice, "notice", request=request.id
            )


def unanswered(records: list[Record]) -> list[Record]:
    """The requests that served, its engine or an upstream failed, and of which no retry was answered."""
    answered = set[int | None]()
    for request, _, ending, _ in reversed(records):
        if request.id in answered or (ending and ending.outcome == "ok"):
            answered |= {request.id, request.parent}
    return [
        record
        for record in records
        if (ending := record.ending)
        and (ending.outcome in ("failed", "interrupted") or ending.status == 429)
        and record.request.id not in answered
    ]


def _server_error(records: list[Record]) -> Iterator[Finding]:
    if (failed := unanswered(records)) and (ending := failed[-1].ending):
        count = f"{len(failed)} requests" if len(failed) > 1 else "a request"
        text = f"the server failed {count} of a run, and answered no retry"
        why = f"{f'Status {ending.status}: ' if ending.status else ''}{ending.error or ending.outcome}"
        causes = (cause("server_error", failed[-1].request.model, ending.status),)
        yield Finding("server_error", causes, text, (why,), request=failed[-1].request.id)


def is_cut_short(records: list[Record]) -> bool:
    """The client left while it waited for its last reply."""
    last = next((each for each in reversed(records) if each.request.kind != "side"), records[-1])
    return bool(last.ending and last.ending.outcome == "cancelled")


def _queue(records: list[Record], launch_of: LaunchOf) -> Iterator[Finding]:
    endings = [record.ending for record in records if record.ending]
    if sum(ending.queue_seconds or 0 for ending in endings) <= QUEUE_SECONDS:
        return
    seconds = split_wall_time(records, launch_of)
    waited, wall = seconds["queue"] + seconds["load"], sum(seconds.values())
    if waited <= max(QUEUE_SECONDS, QUEUE_SHARE * wall):
        return
    longest = max(endings, key=lambda ending: ending.queue_seconds or 0)
    launch = launch_of(longest.launch) if longest.launch else None
    what, advice = "a slot or a swap", "Run fewer trials at once, raise the model's slots, or run one model at a time."
    if launch and launch.reason != "swap" and launch.time > longest.time - (longest.duration_seconds or 0):
        what, advice = "its model to be made ready", "Send a request before the batch starts."
        if launch.reason == "crash":
            what, advice = "an engine that had crashed", "The daemon's log says how the engine ended."
    is_cut = is_cut_short(records)
    text = f"a run spent {waited:,.0f} of its {wall:,.0f} s waiting for {what}" + ", and was then cut short" * is_cut
    yield Finding("queue", (cause("queue", what, is_cut),), text, (advice,), "taint" if is_cut else "notice")


def _other_model(records: list[Record], series: Series, launch_of: LaunchOf) -> Iterator[Finding]:
    for request, arrival, ending, _ in records:
        if not (ending and ending.outcome == "ok" and arrival.model_asked and request.kind in MAIN_KINDS):
            continue
        asked, answered = arrival.model_asked, ending.model_answered
        renamed = launch_of(ending.launch).condition.upstream_model if ending.launch else None
        causes = (cause(*series[:2], "named", asked),)
        if answered and not answered.startswith(renamed or asked):  # an upstream may add a version
            yield Finding("other_model", causes, f"a run named {asked!r}, and {answered} answered", request=request.id)
        elif arrival.rerouted and (renamed or not answered):
            advice = ("If that is its name for this model, add it to `aliases`.",)
            yield Finding(
                "other_model",
                causes,
                f"a run named {asked!r}, and {arrival.model} answered",
                advice,
                request=request.id,
            )


def _spent_tokens(record: Record) -> int:
    """Computed and generated. Where a reply was cut and has no count, its size stands in."""
    counts, size = final_counts(record.arrival.api, record.ending), (record.ending and record.ending.reply_bytes) or 0
    output = size // _BYTES_PER_TOKEN if counts.output_tokens is None else counts.output_tokens
    return (counts.prompt_tokens or 0) - (counts.cached_tokens or 0) + output


def compactions(records: list[Record]) -> list[int]:
    """Where each starts among the run's own requests. One compaction can take several requests in a row."""
    kinds = [record.request.kind for record in records if record.request.kind != "side"]
    return [n for n, pair in enumerate(itertools.pairwise([None, *kinds])) if pair[1] == "compaction" != pair[0]]


def _compaction_loop(records: list[Record], series: Series) -> Iterator[Finding]:
    starts = compactions(records)
    if any(last - first < LOOP_REQUESTS for first, last in zip(starts, starts[LOOP_COMPACTIONS - 1 :], strict=False)):
        text = f"a run compacted {LOOP_COMPACTIONS} times within {LOOP_REQUESTS} requests"
        advice = ("It has no room to work. Raise the model's context, or shrink the preamble.",)
        yield Finding("compaction_loop", (cause(*series[:2], "loop"),), text, advice, "notice")

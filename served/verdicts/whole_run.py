"""The rules about a run as a whole. They are asked again whenever it goes on, so a retry can take a finding back."""

from collections import Counter
from collections.abc import Callable, Iterator

from served.config.schema import AlarmConfig
from served.records import MAIN_KINDS, Launch, Record, RunEnding, final_counts
from served.runs.summary import compactions, is_server_fault
from served.runs.timeline import split_wall_time
from served.verdicts.findings import Finding, Series, cause

LOOP_COMPACTIONS, LOOP_REQUESTS = 3, 12
QUEUE_SECONDS, QUEUE_SHARE = 60, 0.25
RECENT_RUNS = 20
_BYTES_PER_TOKEN = 4
LaunchOf = Callable[[int], Launch]
RunOf = Callable[[int], str | None]  # the name of a request's run


def findings_of(
    records: list[Record],
    series: Series,
    endings: list[RunEnding | None],
    launch_of: LaunchOf,
    run_of: RunOf,
    config: AlarmConfig,
) -> Iterator[Finding]:
    """`endings` are of this run, and then of the series' runs before it."""
    yield from _server_error(records)
    yield from _queue(records, launch_of, run_of, is_cut=endings[0] in ("cut_short", "timed_out"))
    if endings[0] not in (None, "finished") and (bad := bad_endings(endings)):
        text = f"{bad.total()} of the last {len(endings)} runs ended badly"
        how = (", ".join(f"{count} {ending}" for ending, count in bad.most_common()),)
        yield Finding("endings", (cause(*series, "endings"),), text, how, "notice")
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


def bad_endings(endings: list[RunEnding | None]) -> Counter[RunEnding]:
    """If they are over a tenth. One alone says too little."""
    bad = Counter[RunEnding](ending for ending in endings if ending and ending != "finished")
    return bad if bad.total() > max(1, len(endings) / 10) else Counter()


def unanswered(records: list[Record]) -> list[Record]:
    """The requests that served, its engine or an upstream failed, and of which no retry was answered."""
    answered, gone_on_from = set[int | None](), set[int | None]()
    for request, _, ending, _ in reversed(records):
        # A retry may differ a little, and then it goes on from the same request as the one that failed.
        if (
            request.id in answered
            or (request.parent and request.parent in gone_on_from)
            or (ending and ending.outcome == "ok")
        ):
            answered |= {request.id, request.parent}
            gone_on_from.add(request.parent)
    return [
        record
        for record in records
        if record.ending and is_server_fault(record.ending) and record.request.id not in answered
    ]


def _server_error(records: list[Record]) -> Iterator[Finding]:
    if (failed := unanswered(records)) and (ending := failed[-1].ending):
        count = f"{len(failed)} requests" if len(failed) > 1 else "a request"
        text = f"the server failed {count} of a run, and answered no retry"
        why = f"{f'Status {ending.status}: ' if ending.status else ''}{ending.error or ending.outcome}"
        causes = (cause("server_error", failed[-1].request.model, ending.status),)
        yield Finding("server_error", causes, text, (why,), request=failed[-1].request.id)


def _queue(records: list[Record], launch_of: LaunchOf, run_of: RunOf, *, is_cut: bool) -> Iterator[Finding]:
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
        what, advice = "its model to be made ready", "Run `served load` before the batch starts."
        if launch.reason == "crash":
            what, advice = "an engine that had crashed", "The daemon's log says how the engine ended."
    text = f"a run spent {waited:,.0f} of its {wall:,.0f} s waiting for {what}" + ", and was then cut short" * is_cut
    details = [advice]
    if holder := longest.waited_for:
        details.insert(
            0, f"Its longest wait, {longest.queue_seconds:,.0f} s, was behind run {run_of(holder)}, request {holder}."
        )
    yield Finding("queue", (cause("queue", what, is_cut),), text, tuple(details), "taint" if is_cut else "notice")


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
            advice = (f"Have the client ask for {arrival.model}, or add its name to that model's `aliases`.",)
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


def _compaction_loop(records: list[Record], series: Series) -> Iterator[Finding]:
    starts = compactions(records)
    if any(last - first < LOOP_REQUESTS for first, last in zip(starts, starts[LOOP_COMPACTIONS - 1 :], strict=False)):
        text = f"a run compacted {LOOP_COMPACTIONS} times within {LOOP_REQUESTS} requests"
        advice = ("It has no room to work. Raise the model's context, or shrink the preamble.",)
        yield Finding("compaction_loop", (cause(*series[:2], "loop"),), text, advice, "notice")

"""A run in brief: how it ended, and figures that can be added up over many runs."""

from collections.abc import Callable, Iterable

from msgspec import Struct

from served.records import CUT_OFF, Counts, Ending, Launch, Record, RunEnding, Source, final_counts, was_processed
from served.runs.timeline import split_wall_time

Sums = dict[str, int | float]  # a figure that is not known is left out
IDLE_SECONDS = 1800  # a run whose last reply made a call is taken to be at work for this long


class Summary(Struct, kw_only=True, frozen=True, omit_defaults=True):
    run: int
    first: int | None  # the request that stands for it
    time: float
    client: str | None
    model: str | None
    source: Source
    tags: dict[str, str]
    gap: str | None  # why its requests cannot make a pass
    ending: RunEnding | None
    called_at: float | None = None  # when its last reply made a call, of which nothing has come yet
    sums: Sums = {}

    def ending_at(self, now: float) -> RunEnding | None:
        return "finished" if self.called_at and now - self.called_at > IDLE_SECONDS else self.ending


def last_own(records: list[Record]) -> Record:
    return next((each for each in reversed(records) if each.request.kind != "side"), records[-1])


def is_server_fault(ending: Ending) -> bool:
    return ending.outcome in ("failed", "interrupted") or ending.status == 429


def ending_of(records: list[Record], *, is_scored: bool, timed_out: bool) -> RunEnding | None:
    """By its last request. Some agents end with a call, so only a score or a silence shows that such a run is over."""
    request, _, ending, _ = last_own(records)
    if timed_out:
        return "timed_out"
    if not ending or not (is_scored or all(record.ending for record in records)):
        return "cut_short" if is_scored else None
    if is_server_fault(ending):
        return "server_error"
    if ending.outcome != "ok":
        return "overflow" if ending.outcome == "rejected" and ending.counts.prompt_tokens else "cut_short"
    if ending.stop_reason in CUT_OFF:
        return "cut_off"
    if ending.calls:
        return "finished" if is_scored else None
    return "unparsed_call" if "unparsed_call" in request.marks else "empty" if "empty" in request.marks else "finished"


def compactions(records: list[Record]) -> list[int]:
    """Where each starts among the run's own requests. One compaction can take several requests in a row."""
    kinds = [record.request.kind for record in records if record.request.kind != "side"]
    return [n for n, kind in enumerate(kinds) if kind == "compaction" and kinds[n - 1 : n] != [kind]]


def sums_of(records: list[Record], launch_of: Callable[[int], Launch]) -> Sums:
    known: list[tuple[str, float | None]] = [("requests", len(records)), ("compactions", len(compactions(records)))]
    for request, arrival, ending, _ in records:
        known += (f"kinds {request.kind}", 1), (f"outcomes {ending.outcome if ending else 'in flight'}", 1)
        known += ((f"marks {mark}", 1) for mark in request.marks)
        if was_processed(arrival.api, ending.outcome if ending else None):
            counts = final_counts(arrival.api, ending)
            known += ((key, getattr(counts, key)) for key in Counts.__struct_fields__)
            known += (
                ("uncounted_requests", counts.prompt_tokens is None),
                (f"tokens_by_kind {request.kind}", (counts.prompt_tokens or 0) + (counts.output_tokens or 0)),
                ("cacheable_tokens", None if counts.cached_tokens is None else counts.prompt_tokens),
            )
        if ending:
            known += ("tool_calls", len(ending.calls)), ("swaps", ending.swapped_out is not None)
            known += (
                ("cut_off", ending.stop_reason and ending.stop_reason in CUT_OFF),
                ("energy_joules", ending.energy_joules),
            )
            if ending.decode_seconds and ending.counts.output_tokens:  # the first token comes from the prefill
                known += (
                    ("decoded_tokens", ending.counts.output_tokens - 1),
                    ("decoding_seconds", ending.decode_seconds),
                )
    if any(record.ending and record.ending.duration_seconds is not None for record in records):
        known += ((f"{phase}_seconds", seconds) for phase, seconds in split_wall_time(records, launch_of).items())
    return add_up(known)


def add_up(figures: Iterable[tuple[str, float | None]]) -> Sums:
    total: Sums = {}
    for key, value in figures:
        if value is not None:
            total[key] = total.get(key, 0) + value
    return total

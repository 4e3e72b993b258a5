"""Where a run's wall time went."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Literal

from served.records import Launch, Record

Phase = Literal["decode", "prefill", "unsplit", "load", "queue", "agent"]
# While several requests of a run are open, each moment counts once, for the first of these that any of them is in.
PHASES: tuple[Phase, ...] = ("decode", "prefill", "unsplit", "load", "queue", "agent")


def split_wall_time(records: list[Record], launch_of: Callable[[int], Launch]) -> dict[Phase, float]:
    """Seconds that add up to the time from the first arrival to the last ending."""
    edges = sorted(
        edge
        for record, following in zip(records, [*records[1:], records[-1]], strict=True)
        for phase, start, end in _spans(record, following, launch_of)
        if end >= start
        for edge in ((start, phase, 1), (end, phase, -1))
    )
    seconds, active = dict.fromkeys(PHASES, 0.0), Counter[Phase](agent=1)
    for (now, phase, step), (then, _, _) in zip(edges, edges[1:], strict=False):  # noqa: RUF007
        active[phase] += step
        seconds[next(each for each in PHASES if active[each] > 0)] += then - now
    return seconds


def _spans(
    record: Record, following: Record, launch_of: Callable[[int], Launch]
) -> Iterator[tuple[Phase, float, float]]:
    start, ending = record.arrival.time, record.ending
    if not ending or ending.duration_seconds is None:
        # If served was killed, its ending has the time of the restart. The run lasted until it was next heard from.
        was_killed = ending and ending.outcome == "interrupted"
        yield "unsplit", start, min(ending.time, following.arrival.time) if ending and was_killed else start
        return
    end = start + ending.duration_seconds
    admitted = min(end, start + (ending.queue_seconds or 0))
    yield "queue", start, admitted
    if ending.launch and admitted - start > 0.001 and (launch := launch_of(ending.launch)).load_seconds:
        yield "load", max(start, launch.time - launch.load_seconds), min(admitted, launch.time)
    if ending.first_token_seconds is not None:
        first_token = min(end, max(admitted, start + ending.first_token_seconds))
        yield "prefill", admitted, first_token
        yield "decode", first_token, end
    else:
        yield "unsplit" if ending.counts.output_tokens else "prefill", admitted, end

"""Where a run's wall time went."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal

from served.ledger import facts
from served.ledger.requests import Record
from served.ledger.store import Ledger

Phase = Literal["decode", "prefill", "unsplit", "load", "queue", "agent"]
# While several requests of a run are open, each moment counts once, for the first of these that any of them is in.
PHASES: tuple[Phase, ...] = ("decode", "prefill", "unsplit", "load", "queue", "agent")


def split_wall_time(ledger: Ledger, records: list[Record]) -> dict[Phase, float]:
    """Seconds that add up to the time from the first arrival to the last ending."""
    edges = sorted(
        edge
        for record in records
        for phase, start, end in _spans(ledger, record)
        if end > start
        for edge in ((start, phase, 1), (end, phase, -1))
    )
    seconds, active = dict.fromkeys(PHASES, 0.0), Counter[Phase](agent=1)
    for (now, phase, step), (then, _, _) in zip(edges, edges[1:], strict=False):  # noqa: RUF007
        active[phase] += step
        seconds[next(each for each in PHASES if active[each])] += then - now
    return seconds


def _spans(ledger: Ledger, record: Record) -> Iterator[tuple[Phase, float, float]]:
    if not (ending := record.ending) or ending.duration_seconds is None:
        return
    start = record.arrival.time
    end = start + ending.duration_seconds
    admitted = min(end, start + (ending.queue_seconds or 0))
    yield "queue", start, admitted
    if ending.launch and admitted - start > 0.001 and (launch := facts.launch(ledger, ending.launch)).load_seconds:
        yield "load", max(start, launch.time - launch.load_seconds), min(admitted, launch.time)
    if ending.first_token_seconds is not None:
        first_token = min(end, max(admitted, start + ending.first_token_seconds))
        yield "prefill", admitted, first_token
        yield "decode", first_token, end
    else:
        yield "unsplit" if ending.counts.output_tokens else "prefill", admitted, end

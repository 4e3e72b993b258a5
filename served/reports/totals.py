"""The figures of a run, or of a group of runs. `runs`, the manifest and `report` all give these."""

import functools
from collections import Counter
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from served.ledger import facts
from served.ledger.store import Ledger
from served.records import CUT_OFF, Counts, Record, final_counts, was_processed
from served.runs.timeline import PHASES, split_wall_time
from served.verdicts.whole_run import compactions


class Totals(Struct, kw_only=True):
    requests: int
    kinds: dict[str, int]
    outcomes: dict[str, int]
    prompt_tokens: int | None
    cached_tokens: int | None
    cache_write_tokens: int | None
    output_tokens: int | None
    reasoning_tokens: int | None
    draft_tokens: int | None
    draft_accepted: int | None
    uncounted_requests: int
    tokens_by_kind: dict[str, int] | None
    cache_hit_rate: float | None
    decode_tokens_per_second: float | None
    draft_acceptance: float | None
    subagent_multiplier: float | None
    cut_off: int | None
    compactions: int
    tool_calls: int
    swaps: int
    wall_seconds: float | None
    queue_seconds: float | None
    load_seconds: float | None
    prefill_seconds: float | None
    decode_seconds: float | None
    unsplit_seconds: float | None
    agent_seconds: float | None
    energy_joules: float | None


def totals_of(ledger: Ledger, runs: list[list[Record]]) -> Totals:
    records, launch_of = [record for run in runs for record in run], functools.partial(facts.launch, ledger)
    endings = [record.ending for record in records if record.ending]
    worked = [r for r in records if was_processed(r.arrival.api, r.ending.outcome if r.ending else None)]
    counts = [final_counts(record.arrival.api, record.ending) for record in worked]
    sums = {key: _total([getattr(each, key) for each in counts]) for key in Counts.__struct_fields__}
    by_kind: Counter[str] = Counter()
    for record, each in zip(worked, counts, strict=True):
        by_kind[record.request.kind] += (each.prompt_tokens or 0) + (each.output_tokens or 0)
    # The first token comes from the prefill.
    decoded = [(n - 1, e.decode_seconds) for e in endings if e.decode_seconds and (n := e.counts.output_tokens)]
    kinds, splits = Counter[str](r.request.kind for r in records), [split_wall_time(run, launch_of) for run in runs]
    is_timed = any(ending.duration_seconds is not None for ending in endings)
    seconds: dict[str, Any] = {f"{phase}_seconds": round(sum(s[phase] for s in splits), 3) for phase in PHASES}
    seconds["wall_seconds"] = round(sum(seconds.values()), 3)
    energy = _total([ending.energy_joules for ending in endings])
    return Totals(
        requests=len(records),
        kinds=dict(kinds),
        outcomes=dict(Counter(record.ending.outcome if record.ending else "in flight" for record in records)),
        **sums,
        uncounted_requests=sum(each.prompt_tokens is None for each in counts),
        tokens_by_kind=dict(by_kind) if sums["prompt_tokens"] is not None else None,
        cache_hit_rate=_ratio(
            sums["cached_tokens"], sum(c.prompt_tokens or 0 for c in counts if c.cached_tokens is not None), 4
        ),
        decode_tokens_per_second=_ratio(sum(n for n, _ in decoded), sum(took for _, took in decoded), 2),
        draft_acceptance=_ratio(sums["draft_accepted"], sums["draft_tokens"], 4),
        subagent_multiplier=_ratio(by_kind.total(), by_kind.total() - by_kind["subagent"], 2),
        cut_off=_total(ending.stop_reason in CUT_OFF for ending in endings if ending.stop_reason),
        compactions=sum(len(compactions(run)) for run in runs),
        tool_calls=sum(len(ending.calls) for ending in endings),
        swaps=sum(ending.swapped_out is not None for ending in endings),
        **(seconds if is_timed else dict.fromkeys(seconds)),
        energy_joules=energy and round(energy, 3),
    )


def _total(values: Iterable[Any]) -> Any:
    """None if none is known."""
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _ratio(part: float | None, whole: float | None, digits: int) -> float | None:
    return round(part / whole, digits) if whole and part is not None else None

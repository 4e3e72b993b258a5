"""The figures of a run, or of a group of runs. `runs`, the manifest and `report` all give these."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from served.records import Counts
from served.runs.summary import Sums, add_up
from served.runs.timeline import PHASES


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
    marks: dict[str, int]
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


def totals_of(runs: Iterable[Sums]) -> Totals:
    sums: dict[str, Any] = add_up(figure for each in runs for figure in each.items())
    kinds, outcomes, marks, by_kind = (
        {key.partition(" ")[2]: value for key, value in sums.items() if key.startswith(f"{name} ")}
        for name in ("kinds", "outcomes", "marks", "tokens_by_kind")
    )
    seconds: dict[str, Any] = {f"{phase}_seconds": round(sums.get(f"{phase}_seconds", 0), 3) for phase in PHASES}
    seconds["wall_seconds"] = round(sum(seconds.values()), 3)
    tokens, energy = sum(by_kind.values()), sums.get("energy_joules")
    optional: dict[str, Any] = {key: sums.get(key) for key in (*Counts.__struct_fields__, "cut_off")}
    return Totals(
        **{key: sums.get(key, 0) for key in ("requests", "uncounted_requests", "compactions", "tool_calls", "swaps")},
        **optional,
        **(seconds if "agent_seconds" in sums else dict.fromkeys(seconds)),
        kinds=kinds,
        outcomes=outcomes,
        marks=marks,
        tokens_by_kind=by_kind if "prompt_tokens" in sums else None,
        cache_hit_rate=_ratio(sums.get("cached_tokens"), sums.get("cacheable_tokens"), 4),
        decode_tokens_per_second=_ratio(sums.get("decoded_tokens"), sums.get("decoding_seconds"), 2),
        draft_acceptance=_ratio(sums.get("draft_accepted"), sums.get("draft_tokens"), 4),
        subagent_multiplier=_ratio(tokens, tokens - by_kind.get("subagent", 0), 2),
        energy_joules=energy and round(energy, 3),
    )


def _ratio(part: float | None, whole: float | None, digits: int) -> float | None:
    return round(part / whole, digits) if whole and part is not None else None

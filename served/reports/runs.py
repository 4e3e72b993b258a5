"""One run, as a row with its totals."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from served.alarms.verdict import Word, verdict_of
from served.ledger import parts, requests, runs
from served.ledger.requests import Record
from served.ledger.selection import Selection
from served.ledger.store import Ledger
from served.prompt.parts import preamble_digest, preamble_tokens
from served.records import MAIN_KINDS, Counts, Miss, Source, final_counts, iso_time, was_processed


class RunMiss(Miss, kw_only=True, frozen=True):
    request: int


class UnusedTool(Struct):
    name: str
    tokens: int
    run_tokens: int


class RunView(Struct, kw_only=True):
    id: str
    time: str
    client: str
    model: str | None
    source: Source
    tags: dict[str, str]
    verdict: Word
    verdict_reason: str
    first_request: int | None
    first_request_tokens: int | None
    preamble_tokens: int | None
    preamble_digest: str | None
    estimated: bool
    requests: int
    kinds: dict[str, int]
    outcomes: dict[str, int]
    prompt_tokens: int | None
    cached_tokens: int | None
    cache_write_tokens: int | None
    output_tokens: int | None
    draft_tokens: int | None
    draft_accepted: int | None
    uncounted_requests: int
    tokens_by_kind: dict[str, int] | None
    cache_hit_rate: float | None
    cache_misses: list[RunMiss]
    subagent_multiplier: float | None
    compactions: int
    tool_calls: int
    unused_tools: list[UnusedTool]
    swaps: int


def run_view(ledger: Ledger, run: int, records: list[Record] | None = None) -> RunView:
    records, first_id = records or requests.records_of(ledger, run), requests.first_of(ledger, run).id
    first, first_parts = next(r for r in records if r.request.id == first_id), parts.of(ledger, first_id)
    has_preamble = first.request.opens and bool(first_parts)
    is_first = has_preamble or first.request.kind == "first"
    endings = [record.ending for record in records if record.ending]
    worked = [r for r in records if was_processed(r.arrival.api, r.ending.outcome if r.ending else None)]
    counts = [(r.request.kind, final_counts(r.arrival.api, r.ending)) for r in worked]
    sums = {key: total(getattr(each, key) for _, each in counts) for key in Counts.__struct_fields__}
    cacheable = total(each.prompt_tokens for _, each in counts if each.cached_tokens is not None)
    by_kind: Counter[str] = Counter()
    for kind, each in counts:
        by_kind[kind] += (each.prompt_tokens or 0) + (each.output_tokens or 0)
    own_tokens = by_kind.total() - by_kind["subagent"]
    called = Counter(name for ending in endings for _, name in ending.calls)
    carriers = sum(kind in MAIN_KINDS for kind, _ in counts)
    kinds = Counter[str](record.request.kind for record in records)
    verdict = verdict_of(ledger, records)
    return RunView(
        id=runs.name_of(ledger, run),
        time=iso_time(records[0].arrival.time),
        client=first.request.client,
        model=first.arrival.model,
        source=first.arrival.source,
        tags=first.arrival.tags,
        verdict=verdict.word,
        verdict_reason=verdict.reason,
        first_request=first_id if is_first else None,
        first_request_tokens=first.ending.counts.prompt_tokens if is_first and first.ending else None,
        preamble_tokens=preamble_tokens(first_parts) if has_preamble else None,
        preamble_digest=preamble_digest(first_parts) if has_preamble else None,
        estimated=any(part.estimated for part in first_parts),
        requests=len(records),
        kinds=dict(kinds),
        outcomes=dict(Counter(r.ending.outcome if r.ending else "in flight" for r in records)),
        **sums,
        uncounted_requests=sum(each.prompt_tokens is None for _, each in counts),
        tokens_by_kind=dict(by_kind) if sums["prompt_tokens"] is not None else None,
        cache_hit_rate=round(sums["cached_tokens"] / cacheable, 4) if cacheable else None,
        cache_misses=[RunMiss(**asdict(r.request.miss), request=r.request.id) for r in records if r.request.miss],
        subagent_multiplier=round(by_kind.total() / own_tokens, 2) if own_tokens else None,
        compactions=kinds["compaction"],
        tool_calls=called.total(),
        unused_tools=[
            UnusedTool(part.name, part.tokens, part.tokens * carriers)
            for part in first_parts
            if part.kind == "tool" and part.name not in called
        ],
        swaps=sum(ending.swapped_out is not None for ending in endings),
    )


def selected_runs(ledger: Ledger, selection: Selection, limit: int | None) -> list[RunView]:
    return [run_view(ledger, run) for run in selection.runs(ledger, limit)]


def total(values: Iterable[Any]) -> Any:
    """None if none is known."""
    known = [value for value in values if value is not None]
    return sum(known) if known else None

"""What produced a run's result."""

from collections.abc import Iterable
from typing import TypeVar

import msgspec
from msgspec import Struct

from served.ledger import facts, fingerprints, requests
from served.ledger.store import Ledger
from served.records import Condition, Json, Source
from served.reports.runs import run_view

T = TypeVar("T")


class Totals(Struct):
    requests: int
    prompt_tokens: int | None
    cached_tokens: int | None
    cache_write_tokens: int | None
    output_tokens: int | None
    draft_tokens: int | None
    draft_accepted: int | None
    uncounted_requests: int
    tool_calls: int
    compactions: int
    swaps: int
    cache_hit_rate: float | None
    subagent_multiplier: float | None
    outcomes: dict[str, int]


class Manifest(Struct, kw_only=True):
    run: str
    time: str
    source: Source
    tags: dict[str, str]
    client: str
    client_version: str | None
    model: str | None
    models_asked: list[str | None]
    condition: Condition | None
    other_conditions: list[Condition]
    preamble_digest: str | None
    preamble_tokens: int | None
    first_request_tokens: int | None
    estimated: bool
    sampler_overrides: Json
    output_limit: int | None
    repairs: list[str]
    totals: Totals


def manifest(ledger: Ledger, run: int) -> Manifest:
    records, summary = requests.records_of(ledger, run), run_view(ledger, run)
    own = [record for record in records if record.request.kind != "side"] or records
    conditions = _distinct(filter(None, (facts.condition_of(ledger, record.ending) for record in own)))
    overrides = (record.arrival.sampler_overrides for record in own if record.request.kind != "compaction")
    return Manifest(
        run=summary.id,
        time=summary.time,
        source=summary.source,
        tags=summary.tags,
        client=summary.client,
        client_version=fingerprints.get(ledger, requests.first_of(ledger, run).id).identity.version,
        model=summary.model,
        models_asked=_distinct(record.arrival.model_asked for record in own),
        condition=conditions[0] if conditions else None,
        other_conditions=conditions[1:],
        preamble_digest=summary.preamble_digest,
        preamble_tokens=summary.preamble_tokens,
        first_request_tokens=summary.first_request_tokens,
        estimated=summary.estimated,
        sampler_overrides={key: value for sent in _distinct(overrides) for key, value in sent.items()},
        output_limit=own[0].arrival.output_limit,
        repairs=sorted({repair.rpartition(": ")[2] for record in own for repair in record.arrival.repairs}),
        totals=msgspec.convert(summary, Totals, from_attributes=True),
    )


def _distinct(values: Iterable[T]) -> list[T]:
    return list({msgspec.json.encode(value, order="sorted"): value for value in values}.values())

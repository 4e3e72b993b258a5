"""One request, as a row."""

from msgspec import Struct
from msgspec.structs import asdict

from served.ledger import facts, fingerprints, requests, runs
from served.ledger.selection import Selection
from served.ledger.store import Ledger
from served.records import (
    Condition,
    Counts,
    Ending,
    Json,
    Kind,
    Mark,
    Miss,
    Outcome,
    Record,
    Source,
    StopReason,
    iso_time,
)

_IN_FLIGHT = Ending(time=0, outcome="ok", counts=Counts())


class RequestView(Struct, kw_only=True):
    id: int
    time: str
    run: str
    client: str
    model: str | None
    model_asked: str | None
    api: str
    kind: Kind
    outcome: Outcome | None
    stop_reason: StopReason | None
    marks: list[Mark]
    reply_id: str | None
    status: int | None
    error: str | None
    source: Source
    tags: dict[str, str]
    prompt_tokens: int | None
    cached_tokens: int | None
    cache_write_tokens: int | None
    output_tokens: int | None
    reasoning_tokens: int | None
    draft_tokens: int | None
    draft_accepted: int | None
    cache_source: str | None
    cache_miss: Miss | None
    queue_seconds: float | None
    first_token_seconds: float | None
    decode_seconds: float | None
    duration_seconds: float | None
    energy_joules: float | None
    weights_sha256: str | None
    engine_build: str | None
    sampler: Json | None
    sampler_overrides: Json | None
    output_limit: int | None
    settings: Json | None
    stream: bool | None
    tool_calls: list[str]
    repairs: list[str]
    not_shown: list[str]
    model_answered: str | None
    swapped_out: str | None
    launch: int | None
    evidence: str
    body_sha256: str | None
    body_bytes: int | None


def request_view(ledger: Ledger, record: Record) -> RequestView:
    request, arrival, ending = record.request, record.arrival, record.ending or _IN_FLIGHT
    condition, changes = facts.condition_of(ledger, ending) or Condition(), ending.sampler_changes
    return RequestView(
        id=request.id,
        time=iso_time(arrival.time),
        run=runs.name_of(ledger, request.run),
        client=request.client,
        model=arrival.model,
        model_asked=arrival.model_asked,
        api=arrival.api,
        kind=request.kind,
        outcome=ending.outcome if record.ending else None,
        stop_reason=ending.stop_reason,
        marks=list(request.marks),
        reply_id=ending.reply_id,
        status=ending.status,
        error=ending.error,
        source=arrival.source,
        tags=arrival.tags,
        **asdict(ending.counts),
        cache_source=ending.cache_source,
        cache_miss=request.miss,
        queue_seconds=ending.queue_seconds,
        first_token_seconds=ending.first_token_seconds,
        decode_seconds=ending.decode_seconds,
        duration_seconds=ending.duration_seconds,
        energy_joules=ending.energy_joules,
        weights_sha256=condition.weights_sha256,
        engine_build=condition.engine_build,
        sampler=condition.sampler | changes if condition.sampler and changes is not None else None,
        sampler_overrides=None if arrival.imported else arrival.sampler_overrides,
        output_limit=arrival.output_limit,
        settings=fingerprints.get(ledger, request.id).settings,
        stream=None if arrival.imported else arrival.stream,
        tool_calls=[name for _, name in ending.calls],
        repairs=[*arrival.repairs, *ending.repairs],
        not_shown=[*arrival.not_shown, *ending.not_shown],
        model_answered=ending.model_answered,
        swapped_out=ending.swapped_out,
        launch=ending.launch,
        evidence=request.evidence,
        body_sha256=arrival.body_sha256,
        body_bytes=arrival.body_bytes,
    )


def request_numbered(ledger: Ledger, request: int) -> RequestView:
    return request_view(ledger, requests.record(ledger, request))


def selected_requests(ledger: Ledger, selection: Selection, limit: int | None) -> list[RequestView]:
    return [request_numbered(ledger, number) for number in selection.requests(ledger, limit)]


def requests_of(ledger: Ledger, run: int) -> list[RequestView]:
    return [request_view(ledger, record) for record in requests.records_of(ledger, run)]

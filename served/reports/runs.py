"""One run, as a row with its verdict and totals."""

from msgspec import Struct
from msgspec.structs import asdict

from served.ledger import parts, requests, trials
from served.ledger.selection import Selection
from served.ledger.store import Ledger
from served.prompt.parts import preamble_digest, preamble_tokens
from served.records import MAIN_KINDS, Miss, Record, RunEnding, Source, iso_time, was_processed
from served.reports.totals import Totals, totals_of
from served.verdicts.verdict import Word


class RunMiss(Miss, kw_only=True, frozen=True):
    request: int


class UnusedTool(Struct):
    name: str
    tokens: int
    run_tokens: int


class RunView(Totals, kw_only=True):
    id: str
    time: str
    client: str | None
    model: str | None
    source: Source
    tags: dict[str, str]
    verdict: Word
    verdict_reason: str
    task: str | None
    reward: float | None
    ending: RunEnding | None
    first_request: int | None
    first_request_tokens: int | None
    preamble_tokens: int | None
    preamble_digest: str | None
    estimated: bool
    cache_misses: list[RunMiss]
    unused_tools: list[UnusedTool]


def run_view(ledger: Ledger, run: int, records: list[Record] | None = None) -> RunView:
    """Given only its first record, it has all but the cache misses and the unused tools."""
    trial, records = trials.get(ledger, run), records or requests.records_of(ledger, run)
    summary, first = trial.summary, requests.first_among(records) if records else None
    first_parts = parts.of(ledger, first.request.id) if first else []
    has_preamble = bool(first and first.request.opens and first_parts)
    first = first if has_preamble or (first and first.request.kind == "first") else None
    called = {name for record in records if record.ending for _, name in record.ending.calls}
    carriers = sum(
        r.request.kind in MAIN_KINDS and was_processed(r.arrival.api, r.ending.outcome if r.ending else None)
        for r in records
    )
    return RunView(
        **asdict(totals_of([summary.sums])),
        id=trial.name,
        time=iso_time(summary.time),
        client=summary.client,
        model=summary.model,
        source=summary.source,
        tags=trial.tags,
        verdict=trial.verdict.word,
        verdict_reason=trial.verdict.reason,
        task=trial.task,
        reward=trial.reward,
        ending=trial.ending,
        first_request=first.request.id if first else None,
        first_request_tokens=first.ending.counts.prompt_tokens if first and first.ending else None,
        preamble_tokens=preamble_tokens(first_parts) if has_preamble else None,
        preamble_digest=preamble_digest(first_parts) if has_preamble else None,
        estimated=any(part.estimated for part in first_parts),
        cache_misses=[RunMiss(**asdict(r.request.miss), request=r.request.id) for r in records if r.request.miss],
        unused_tools=[
            UnusedTool(part.name, part.tokens, part.tokens * carriers)
            for part in first_parts
            if part.kind == "tool" and part.name not in called
        ],
    )


def run_row(ledger: Ledger, run: int) -> RunView:
    """For a table, which needs none of the run's later requests."""
    first = summary.first if (summary := trials.summary_of(ledger, run)) and run > 0 else None
    return run_view(ledger, run, [requests.record(ledger, first)] if first else None)


def selected_runs(ledger: Ledger, selection: Selection, limit: int | None) -> list[RunView]:
    return [run_view(ledger, run) for run in selection.runs(ledger, limit)]

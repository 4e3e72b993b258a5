"""A configured model and its state."""

import functools
from typing import Literal

from msgspec import Struct

from served.ledger import facts, requests, runs
from served.ledger.selection import Selection
from served.ledger.store import Ledger
from served.records import Condition
from served.reports.totals import Totals, totals_of
from served.runs.summary import sums_of

_RECENT_REQUESTS = 20


class OpenRequest(Struct, kw_only=True):
    request: int | None  # None until the ledger has it
    run: str | None = None
    seconds: float  # for which it has run, or waited
    waits_for: Literal["load", "slot", "swap"] | None = None
    behind: int | None = None  # the longest running of the requests in its way
    behind_run: str | None = None


class ModelView(Struct, kw_only=True):
    name: str
    aliases: tuple[str, ...]
    state: str
    error: str | None
    source: str | None
    running: int
    queued: int
    requests: tuple[OpenRequest, ...] = ()
    weights_sha256: str | None = None
    context: int | None = None
    mtp: bool | None = None
    device: str | None = None
    template_cannot: tuple[str, ...] | None = None  # known while it is loaded
    memory_bytes: int | None = None
    gpu_memory_bytes: int | None = None
    condition: Condition | None = None  # while it is loaded


def name_runs(ledger: Ledger, models: list[ModelView]) -> None:
    for each in (request for model in models for request in model.requests):
        each.run, each.behind_run = (runs.name_if_listed(ledger, number) for number in (each.request, each.behind))


def recent_totals(ledger: Ledger, model: str) -> Totals | None:
    records = [requests.record(ledger, number) for number in Selection(model=model).requests(ledger, _RECENT_REQUESTS)]
    return (
        totals_of(sums_of([record], functools.partial(facts.launch, ledger)) for record in records) if records else None
    )


def last_condition(ledger: Ledger, model: str) -> Condition | None:
    launch = facts.last_launch(ledger, model)
    return launch.condition if launch else None

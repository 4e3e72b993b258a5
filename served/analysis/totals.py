"""The metrics that come from the ledger. They are kept as running totals, so a scrape costs the same at any size."""

import bisect
from collections import Counter
from typing import NamedTuple, get_args

from served.ledger import samples
from served.ledger.samples import Sample
from served.ledger.store import Ledger
from served.prompt.client import Identity
from served.prompt.clients import client_named
from served.prompt.parts import PREAMBLE_KINDS, preamble_tokens
from served.records import (
    CUT_OFF,
    Arrival,
    Condition,
    Ending,
    Launch,
    Miss,
    Part,
    Request,
    RunEnding,
    final_counts,
    was_processed,
)
from served.verdicts.findings import Series

# Clients choose these values. Past the limit, new ones are counted as "other".
LABEL_LIMITS = {"client": 16, "profile": 64}


class Metric(NamedTuple):
    type: str
    labels: tuple[str, ...]
    help: str
    buckets: tuple[float, ...] = ()


_USE, _SERIES = ("model", "client"), ("client", "model", "profile")
_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320)
_RATES = (2, 5, 10, 15, 20, 30, 40, 50, 65, 80, 100, 130, 170, 250, 400, 800, 1600)
_SIZES = tuple(1000 * n for n in (1, 2, 4, 6, 8, 10, 12, 14, 16, 19, 22, 25, 28, 32, 40, 48, 64, 96, 128, 192, 256))

METRICS = {
    "served_requests_total": Metric("counter", (*_USE, "api", "kind", "outcome"), "Requests that have ended."),
    "served_prompt_tokens_total": Metric("counter", _USE, "Prompt tokens, cached ones included."),
    "served_cached_tokens_total": Metric("counter", _USE, "Prompt tokens that came from a cache."),
    "served_output_tokens_total": Metric("counter", _USE, "Tokens generated."),
    "served_reasoning_tokens_total": Metric("counter", _USE, "Tokens generated that were thinking."),
    "served_replies_cut_off_total": Metric("counter", (*_USE, "reason"), "Replies that a limit stopped."),
    "served_reply_marks_total": Metric("counter", (*_USE, "mark"), "Replies that were empty, looped and so on."),
    "served_run_endings": Metric("gauge", (*_SERIES, "ending"), "Runs by how they ended, as far as they have come."),
    "served_draft_tokens_total": Metric("counter", ("model",), "Tokens drafted."),
    "served_draft_accepted_tokens_total": Metric("counter", ("model",), "Drafted tokens that were accepted."),
    "served_cache_misses_total": Metric("counter", (*_USE, "cause"), "Turns that reused less than they could."),
    "served_cache_lost_tokens_total": Metric("counter", (*_USE, "cause"), "Tokens that those turns computed again."),
    "served_snapshot_restores_total": Metric("counter", ("model",), "Requests that started from a snapshot."),
    "served_model_loads_total": Metric("counter", ("model", "reason"), "Loads, by why the model was not loaded."),
    "served_model_swaps_total": Metric("counter", ("model",), "Loads that unloaded another model."),
    "served_model_load_seconds": Metric("histogram", ("model",), "Time to load a model.", _SECONDS),
    "served_first_token_seconds": Metric("histogram", _USE, "Time from arrival to the first token.", _SECONDS),
    "served_queue_seconds": Metric("histogram", _USE, "Time spent waiting for a load or a slot.", _SECONDS),
    "served_decode_tokens_per_second": Metric("histogram", _USE, "Decode rate of each request.", _RATES),
    "served_prompt_size_tokens": Metric("histogram", _USE, "Prompt tokens of each request.", _SIZES),
    "served_first_request_tokens": Metric("gauge", _SERIES, "Prompt tokens of the latest first request."),
    "served_preamble_tokens": Metric("gauge", (*_SERIES, "part"), "The latest preamble, by kind of part."),
    "served_preamble_reference_tokens": Metric("gauge", _SERIES, "The preamble that the series is held to."),
    "served_room_tokens": Metric("gauge", _SERIES, "Context left after the latest preamble and the output reserve."),
    "served_alarm_firing": Metric("gauge", ("rule", *_SERIES), "1 while an alarm fires."),
}
OF_ALARMS = ("served_alarm_firing", "served_preamble_reference_tokens")  # the alarm job sets these


class Totals:
    def __init__(self, ledger: Ledger, **labels: str) -> None:
        self._ledger = ledger
        self._labels = {name: self._bounded(name, value) for name, value in labels.items()}

    def _bounded(self, label: str, value: str) -> str:
        if label not in LABEL_LIMITS or not value or (label == "client" and client_named(value).name):
            return value
        known = samples.label_values(self._ledger, label)
        if value not in known:
            if len(known) >= LABEL_LIMITS[label]:
                return "other"
            samples.add_label_value(self._ledger, label, value)
        return value

    def _sample(self, metric: str, value: float, labels: dict[str, str], *suffix: object) -> Sample:
        return Sample(metric, [*((self._labels | labels)[name] for name in METRICS[metric].labels), *suffix], value)

    def add(self, metric: str, amount: float | None, **labels: str) -> None:
        if amount is not None:
            samples.add(self._ledger, self._sample(metric, amount, labels))

    def set(self, metric: str, value: float, **labels: str) -> None:
        samples.save(self._ledger, self._sample(metric, value, labels))

    def observe(self, metric: str, value: float | None) -> None:
        if value is not None:
            samples.add(self._ledger, self._sample(metric, 1, {}, bisect.bisect_left(METRICS[metric].buckets, value)))
            samples.add(self._ledger, self._sample(metric, value, {}, "sum"))


def count_launch(ledger: Ledger, launch: Launch) -> None:
    if launch.load_seconds is not None:
        totals = Totals(ledger, model=launch.model)
        totals.add("served_model_loads_total", 1, reason=launch.reason)
        totals.add("served_model_swaps_total", int(launch.replaced is not None))
        totals.observe("served_model_load_seconds", launch.load_seconds)


def count_ending(ledger: Ledger, series: Series, ending: RunEnding, step: int) -> None:
    totals = Totals(ledger, **series._asdict())
    for each in get_args(RunEnding):
        totals.add("served_run_endings", step * (each == ending), ending=each)


def count_request(ledger: Ledger, row: Request, arrival: Arrival, ending: Ending, miss: Miss | None) -> None:
    totals, counts = Totals(ledger, model=arrival.model or "", client=row.client), final_counts(arrival.api, ending)
    totals.add("served_requests_total", 1, api=arrival.api, kind=row.kind, outcome=ending.outcome)
    if not was_processed(arrival.api, ending.outcome):
        return
    totals.add("served_prompt_tokens_total", counts.prompt_tokens)
    totals.add("served_cached_tokens_total", counts.cached_tokens)
    totals.add("served_output_tokens_total", counts.output_tokens)
    totals.add("served_reasoning_tokens_total", counts.reasoning_tokens)
    if ending.stop_reason in CUT_OFF:
        totals.add("served_replies_cut_off_total", 1, reason=str(ending.stop_reason))
    for mark in row.marks:
        totals.add("served_reply_marks_total", 1, mark=mark)
    totals.add("served_draft_tokens_total", counts.draft_tokens)
    totals.add("served_draft_accepted_tokens_total", counts.draft_accepted)
    totals.add("served_snapshot_restores_total", int(ending.cache_source == "snapshot"))
    totals.observe("served_first_token_seconds", ending.first_token_seconds)
    totals.observe("served_queue_seconds", ending.queue_seconds)
    totals.observe("served_prompt_size_tokens", counts.prompt_tokens)
    if ending.decode_seconds and (counts.output_tokens or 0) > 1:  # the first token comes from the prefill
        totals.observe("served_decode_tokens_per_second", ((counts.output_tokens or 0) - 1) / ending.decode_seconds)
    if miss:
        totals.add("served_cache_misses_total", 1, cause=miss.cause)
        totals.add("served_cache_lost_tokens_total", miss.lost_tokens, cause=miss.cause)


def note_first_request(
    ledger: Ledger, client: str, identity: Identity, arrival: Arrival, parts: list[Part], condition: Condition
) -> None:
    totals = Totals(ledger, model=arrival.model or "", client=client, profile=arrival.tags.get("profile", ""))
    by_kind: Counter[str] = Counter()
    for part in parts:
        by_kind[part.kind] += part.tokens
    totals.set("served_first_request_tokens", by_kind.total())
    for kind in PREAMBLE_KINDS:
        totals.set("served_preamble_tokens", by_kind[kind], part=kind)
    if context := condition.context:
        reserve = client_named(identity.client).output_reserve(arrival.output_limit, context)
        totals.set("served_room_tokens", context - preamble_tokens(parts) - reserve)

"""The metrics that the analysis keeps in the ledger."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from served.analysis import totals
from served.ledger import samples
from served.ledger.samples import Sample
from served.ledger.store import Ledger
from served.records import CUT_OFF, Kind, Mark, Outcome

_LOAD_REASONS = ("start", "swap", "idle", "crash", "reload", "unload")
_VALUES: dict[str, Sequence[str]] = {
    "kind": get_args(Kind),
    "outcome": get_args(Outcome),
    "mark": get_args(Mark),
    "cause": ("prefix", "swap", "restart", "eviction", "template", "unknown"),
}


def ledger_metrics(state_dir: Path, models: list[str]) -> Iterator[Metric]:
    with Ledger(state_dir, busy_seconds=1) as ledger:
        rows = samples.everything(ledger)
    rows = sorted([*rows, *_zeros(rows, models)], key=lambda row: row.metric)
    for name, group in itertools.groupby(rows, key=lambda row: row[0]):
        spec = totals.METRICS[name]
        values = [(labels, value) for _, labels, value in group]
        if spec.type == "histogram":
            yield _histogram(name, spec, values)
            continue
        family = (CounterMetricFamily if spec.type == "counter" else GaugeMetricFamily)(
            name, spec.help, labels=spec.labels
        )
        for labels, value in values:
            family.add_metric(labels, value)
        yield family


def _zeros(rows: list[Sample], models: list[str]) -> Iterator[Sample]:
    """Prometheus sees no increase in a series that begins above 0. So each that can be foreseen is there before."""
    present = {(row.metric, *row.labels) for row in rows}
    uses = {tuple(row.labels[1:3]) for row in rows if row.metric == "served_requests_total"}
    for name, spec in totals.METRICS.items():
        for model, (client, api) in itertools.product(models, uses or [("", "")]) if spec.type == "counter" else ():
            known: dict[str, Sequence[str]] = {"model": [model], "client": [client] * bool(client), "api": [api]}
            known |= _VALUES | {"reason": _LOAD_REASONS if name == "served_model_loads_total" else CUT_OFF}
            for labels in itertools.product(*map(known.__getitem__, spec.labels)):
                if (name, *labels) not in present:
                    present.add((name, *labels))
                    yield Sample(name, list(labels), 0)


def _histogram(name: str, spec: totals.Metric, values: list[tuple[list[str], float]]) -> Metric:
    family = HistogramMetricFamily(name, spec.help, labels=spec.labels)
    by_labels: defaultdict[tuple[str, ...], dict[object, float]] = defaultdict(dict)
    for (*labels, bucket), value in values:
        by_labels[tuple(labels)][bucket] = value
    bounds = [floatToGoString(bound) for bound in (*spec.buckets, float("inf"))]  # type: ignore[no-untyped-call]
    for series, counts in by_labels.items():
        cumulative = itertools.accumulate(counts.get(index, 0) for index in range(len(bounds)))
        family.add_metric(series, list(zip(bounds, cumulative, strict=True)), counts["sum"])
    return family

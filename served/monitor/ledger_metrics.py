"""The metrics that the analysis keeps in the ledger."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from served.analysis import totals
from served.ledger import samples
from served.ledger.store import Ledger


def ledger_metrics(state_dir: Path) -> Iterator[Metric]:
    with Ledger(state_dir, busy_seconds=1) as ledger:
        rows = samples.everything(ledger)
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

"""The running totals behind the metrics, and the label values that clients have been allowed."""

import json
from typing import Any, NamedTuple

from served.ledger.store import Ledger


class Sample(NamedTuple):
    metric: str
    labels: list[Any]  # for a histogram, the last is a bucket's index or "sum"
    value: float


def add(ledger: Ledger, sample: Sample) -> None:
    sql = "INSERT INTO samples VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET value = value + excluded.value"
    ledger.run(sql, sample.metric, json.dumps(sample.labels), sample.value)


def save(ledger: Ledger, sample: Sample) -> None:
    ledger.run("REPLACE INTO samples VALUES (?, ?, ?)", sample.metric, json.dumps(sample.labels), sample.value)


def zero(ledger: Ledger, metric: str) -> None:
    ledger.run("UPDATE samples SET value = 0 WHERE metric = ? AND value", metric)


def everything(ledger: Ledger) -> list[Sample]:
    """In order of metric."""
    return [Sample(metric, json.loads(labels), value) for metric, labels, value in ledger.run("SELECT * FROM samples")]


def label_values(ledger: Ledger, label: str) -> list[str]:
    return ledger.column("SELECT value FROM label_values WHERE label = ?", label)


def add_label_value(ledger: Ledger, label: str, value: str) -> None:
    ledger.insert("label_values", label=label, value=value)

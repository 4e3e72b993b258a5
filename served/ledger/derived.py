"""The tables that a rebuild makes again."""

from served.ledger.store import Ledger

TABLES = ("requests", "tags", "runs", "links", "samples", "label_values")


def clear(ledger: Ledger) -> None:
    for table in TABLES:
        ledger.run(f"DELETE FROM {table}")

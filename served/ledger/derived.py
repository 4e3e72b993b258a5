"""Makes the derived tables again beside the live ones, and then puts right what differs.

SQLite looks a name up among a connection's temporary tables first. So one connection writes new tables with the usual
statements, while every other goes on reading the old ones.
"""

import re

from served.ledger.store import Ledger

_TABLES = (
    *("requests", "tags", "runs", "links", "standings", "lines", "findings", "acceptances", "rule_settings"),
    *("summaries", "scores", "voids", "label_values", "samples"),
)
_BATCH = 2000  # rows in a transaction, so that the recorder never waits long


def stage(ledger: Ledger) -> None:
    """From here on, this connection has derived tables of its own, and they are empty."""
    schema = "SELECT sql FROM main.sqlite_master WHERE tbl_name = ? AND sql IS NOT NULL ORDER BY type DESC"
    for table in _TABLES:
        for sql in ledger.column(schema, table):
            ledger.run(re.sub(r"^CREATE (TABLE|INDEX) ", r"CREATE \1 temp.", sql))


def publish(ledger: Ledger, cursors: dict[str, int], kept_metrics: tuple[str, ...]) -> None:
    """Usually little or nothing differs, and it all goes in at once.

    Otherwise the version is cleared meanwhile, which makes readers wait. The metrics still change in one step.
    """
    for metric in kept_metrics:
        ledger.run("REPLACE INTO temp.samples SELECT * FROM main.samples WHERE metric = ?", metric)
    steps = [step for table in _TABLES[:-1] for step in _steps(ledger, table)]
    if sum(rows for _, rows in steps) > _BATCH:
        with ledger.transaction():
            ledger.move_cursor("version", 0)
        while steps:
            with ledger.transaction():
                ledger.run(steps.pop(0)[0])
    steps += _steps(ledger, _TABLES[-1])
    with ledger.transaction():
        for sql, _ in steps:
            ledger.run(sql)
        for name, value in cursors.items():
            ledger.move_cursor(name, value)


def _steps(ledger: Ledger, table: str) -> list[tuple[str, int]]:
    """The statements that make the live table like the staged one, each with the number of rows that it changes."""
    key = ", ".join(ledger.column("SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk", table))
    steps = []
    for name, has, lacks, change in (
        (f"stale_{table}", "main", "temp", f"DELETE FROM main.{table} WHERE ({key}) IN (SELECT {key} FROM {{}})"),
        (f"fresh_{table}", "temp", "main", f"INSERT INTO main.{table} SELECT * FROM {{}}"),
    ):
        ledger.run(f"CREATE TEMP TABLE {name} AS SELECT * FROM {has}.{table} EXCEPT SELECT * FROM {lacks}.{table}")
        rows = ledger.value(f"SELECT count(*) FROM {name}")
        for start in range(0, rows, _BATCH):
            batch = f"{name} WHERE rowid > {start} AND rowid <= {start + _BATCH}"
            steps.append((change.format(batch), min(_BATCH, rows - start)))
    return steps

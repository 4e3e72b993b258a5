"""`served report`: the totals of a batch, for each group of its runs."""

import itertools
from collections import Counter
from typing import Any

from msgspec.structs import asdict

from served import variables
from served.errors import NotFoundError, ServedError
from served.ledger import facts, fingerprints, requests, runs
from served.ledger.selection import Selection
from served.ledger.store import Ledger
from served.records import Condition, Record
from served.reports.runs import RunView, run_view
from served.reports.totals import Totals, totals_of
from served.reports.variables import run_variables
from served.reports.verdicts import verdict_of

DEFAULT_KEYS = "model,client"
_FIELDS = ("run", "client_version", *(name for name in RunView.__struct_fields__ if name != "id"))


class Group(Totals, kw_only=True):
    group: dict[str, str | None]
    runs: int
    clean: int
    tainted: int
    not_checked: int


def report(ledger: Ledger, selection: Selection, by: str) -> list[Group]:
    """`by` is a list of fields, variables and tags, with commas between."""
    keys = list(dict.fromkeys(filter(None, map(str.strip, by.split(",")))))
    if not (chosen := selection.runs(ledger)):
        raise NotFoundError("no request matches, so there is nothing to report.")
    members: dict[tuple[str | None, ...], list[list[Record]]] = {}
    for run in chosen:
        records = requests.records_of(ledger, run)
        members.setdefault(tuple(_shown(_value(ledger, records, key)) for key in keys), []).append(records)
    for key, values in zip(keys, zip(*members, strict=True), strict=True):
        if key not in (*_FIELDS, *Condition.__struct_fields__) and not any(values):
            raise ServedError(f"{key!r} is not a field of a run, and no selected run has such a tag or variable.")
    groups = []
    for values, its_runs in sorted(members.items(), key=lambda item: [(v is None, v or "") for v in item[0]]):
        verdicts = Counter(verdict_of(ledger, records).word for records in its_runs)
        groups.append(
            Group(
                **asdict(totals_of(ledger, its_runs)),
                group=dict(zip(keys, values, strict=True)),
                runs=len(its_runs),
                clean=verdicts["clean"],
                tainted=verdicts["tainted"],
                not_checked=verdicts["not_checked"],
            )
        )
    return groups


def _value(ledger: Ledger, records: list[Record], key: str) -> Any:
    first, run = requests.first_among(records), records[0].request.run
    if key in ("model", "client"):
        return getattr(first.request, key)
    if key == "run":
        return runs.name_of(ledger, run)
    if key == "client_version":
        return fingerprints.get(ledger, first.request.id).identity.version
    if key in _FIELDS:
        return getattr(run_view(ledger, run, records), key)
    if key.startswith("tag.") or key in first.arrival.tags:
        return first.arrival.tags.get(key.removeprefix("tag."))
    if key in Condition.__struct_fields__ and key not in ("weights", "sampler"):
        conditions = (facts.condition_of(ledger, record.ending) for record in itertools.chain([first], records))
        return getattr(next(filter(None, conditions), None), key, None)
    taken = run_variables(ledger, records).main.get(key, [])
    return " | ".join(variables.label(key, value) for value in taken) or None


def _shown(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else variables.shown(value)

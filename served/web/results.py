"""What the screens of a batch and of a comparison show."""

from starlette.requests import Request

from served.ledger import requests
from served.ledger.store import Ledger
from served.ledger.trials import Trial
from served.records import Json
from served.reports.batch import DEFAULT_KEYS, group_of, grouped, notes_on
from served.reports.compare import compare
from served.reports.progress import latest_batches
from served.web import filters

_LISTED_BATCHES = 100


def batch(ledger: Ledger, request: Request) -> Json:
    query = request.query_params

    def gather() -> Json:
        batches = latest_batches(ledger, _LISTED_BATCHES)
        if not (written := filters.written(query)):
            return {"batches": batches}
        chosen = filters.selected(written).trials(ledger)
        has_profiles = len({trial.tags.get("profile") for trial in chosen}) > 1
        members = grouped(ledger, chosen, query.get("by") or DEFAULT_KEYS + ",profile" * has_profiles)
        groups, grid = [group_of(its, values) for values, its in members], dict[str, list[list[Trial]]]()
        for column, (_, its) in enumerate(members):
            for trial in its:
                grid.setdefault(trial.task or "", [[] for _ in members])[column].append(trial)
        return {"groups": groups, "notes": notes_on(groups), "grid": sorted(grid.items()), "batches": batches}

    return filters.with_form(ledger, query, gather)


def comparison(ledger: Ledger, request: Request) -> Json:
    query = request.query_params

    def side(text: str) -> str:
        """A bare word is a batch's name, or else a run's."""
        is_batch = requests.has_tag(ledger, "batch", text.strip())
        return filters.item("batch", text.strip()) if is_batch else filters.typed(text)

    def gather() -> Json:
        if not all(sides := [side(query.get(letter, "")) for letter in "ab"]):
            return {}
        both = [",".join(filter(None, (each, filters.written(query)))) for each in sides]
        selections = [filters.selected(each) for each in both]
        return {"comparison": compare(ledger, selections), "sides": both}

    return {"batches": latest_batches(ledger, _LISTED_BATCHES)} | filters.with_form(ledger, query, gather)

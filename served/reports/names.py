"""Finds the request or run that a user has named."""

from served.errors import NotFoundError, ServedError
from served.ledger import replies, requests, runs, trials
from served.ledger.selection import Selection
from served.ledger.store import Ledger


def trial_named(ledger: Ledger, name: str) -> int:
    """A run by its name, or the run of a request."""
    number, is_run = _resolve(ledger, name, runs_first=True)
    return number if is_run else requests.get(ledger, number).run


def run_named(ledger: Ledger, name: str) -> int:
    """The same, where it must have a request."""
    return _with_requests(ledger, trial_named(ledger, name))


def _with_requests(ledger: Ledger, run: int) -> int:
    if run < 0:
        trial = trials.get(ledger, run)
        raise NotFoundError(f"trial {trial.name} has a score and no request: {trial.summary.gap}.")
    return run


def request_named(ledger: Ledger, name: str) -> tuple[int, bool]:
    """A request by its number or its reply's id, or the first request of a run, and whether a run was named."""
    number, is_run = _resolve(ledger, name, runs_first=False)
    return requests.first_of(ledger, _with_requests(ledger, number)).id if is_run else number, is_run


def _resolve(ledger: Ledger, name: str, *, runs_first: bool) -> tuple[int, bool]:
    digits = name.removeprefix("request:")
    number = int(digits) if digits.isascii() and digits.isdigit() and len(digits) < 18 else None
    request = number if requests.exists(ledger, number) else None
    if request and digits != name:
        return request, False
    run = runs.named(ledger, name.removeprefix("run:")) or runs.named(ledger, name)
    if run and request and not runs_first:
        raise ServedError(f"{name} is both a request and a run. Write request:{name} or run:{name}.")
    if run:
        return run, True
    if (runs_first or not request) and (uses := Selection(run=name.removeprefix("run:")).runs(ledger)):
        names = ", ".join(runs.name_of(ledger, use) for use in uses[-5:])
        raise NotFoundError(f"{len(uses)} runs have the tag run={name}. Name one; the latest are {names}.")
    if not request and (sessions := runs.linked(ledger, runs.session_key(name), 1)):
        return sessions[0], True
    if not request and (replied := runs.linked(ledger, replies.id_key(name), 2)):
        if len(replied) > 1:
            raise ServedError(f"several replies have the id {name}. Name a request, such as request:{replied[0]}.")
        request = replied[0]
    if not request:
        raise NotFoundError(f"there is no request, run or reply {name!r}. `served runs` lists the runs.")
    return request, False

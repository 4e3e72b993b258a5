"""Matches trials with runs, and writes scores and voids into the chain."""

import math
from collections import Counter
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from served import paths
from served.analysis.listing import link_key
from served.errors import ServedError
from served.ledger import facts, requests, runs, trials
from served.ledger.store import Ledger
from served.records import Decision, Score
from served.wire.tags import MAX_VALUE_LENGTH

MAX_REWARD = 1e9


@dataclass
class Result:
    """A trial as its harness has it."""

    score: Score
    run: int | None = None  # where it names one
    sessions: list[str] = field(default_factory=list)
    calls: list[str] = field(default_factory=list)  # ids
    set_up: str = ""  # its agent and model


class Imported(Struct):
    scored: int  # trials whose score is new
    already_known: int
    unseen: list[str]  # they never reached served
    unmatched: list[str]  # they used a model, and no one run has their ids
    unfinished: list[str] = []  # they have no result


def checked(score: Score) -> Score:
    if not math.isfinite(score.reward) or abs(score.reward) > MAX_REWARD:
        raise ServedError(f"the reward {score.reward} is not a number between -{MAX_REWARD:g} and {MAX_REWARD:g}.")
    for what, text in (("task", score.task), ("run", score.trial)):
        if text is not None and not (0 < len(text) <= MAX_VALUE_LENGTH and text.isprintable()):
            raise ServedError(f"a {what}'s name must have 1 to {MAX_VALUE_LENGTH} printable characters.")
    return score


def _append(ledger: Ledger, run: int | None, score: Score) -> bool:
    """What it does not say stays as the earlier score had it. Returns whether anything is new."""
    if earlier := trials.score_of(ledger, run):
        kept = {
            key: getattr(score, key) or getattr(earlier, key)
            for key in ("trial", "trial_id", "task", "started", "like")
        }
        score = replace(score, **kept, tags=earlier.tags | score.tags)
    score = replace(score, request=run if run and run > 0 else None)
    if is_new := not earlier or score != replace(earlier, time=score.time):
        facts.append(ledger, score)
    return is_new


def score_run(ledger: Ledger, run: int, score: Score) -> None:
    with paths.locked(ledger.state_dir), ledger.transaction():
        _append(ledger, run, checked(score))


def void_run(ledger: Ledger, run: int, why: str | None, now: float) -> None:
    """With no reason, takes that back."""
    trial = trials.get(ledger, run)
    if why is None and trial.verdict.word != "void":
        raise ServedError(f"run {trial.name} is not void, so there is nothing to withdraw.")
    if why is not None and not (0 < len(why := " ".join(why.split())) <= 1000):
        raise ServedError("--why takes a reason of 1 to 1,000 characters.")
    with ledger.transaction():
        details = {"run": run} | ({"why": why} if why else {})
        facts.append(ledger, Decision(time=now, action="void" if why else "unvoid", details=details))


def _runs_of(ledger: Ledger, result: Result) -> set[int]:
    """By the first kind of id that any run has."""
    if (known := trials.run_of_trial(ledger, result.score.trial_id)) and known > 0:
        return {known}
    by_session = (runs.linked(ledger, runs.session_key(session), 2) for session in result.sessions)
    by_call = (runs.linked(ledger, link_key("live", f"call {call}"), 2) for call in result.calls)
    named = [result.run] if result.run and result.run > 0 else []
    found = next(filter(None, by_session), None) or named or [each[0] for each in by_call if len(each) == 1]
    return {requests.get(ledger, request).run for request in found}


def record_results(ledger: Ledger, results: list[Result], tags: dict[str, str]) -> Imported:
    """All or none. A trial with no run gets the tags that all the others' requests have, so that it stays with them."""
    with paths.locked(ledger.state_dir):
        candidates = [_runs_of(ledger, result) for result in results]
        claims = Counter(run for each in candidates for run in each)
        matched = [min(each) if len(each) == 1 and claims[min(each)] == 1 else None for each in candidates]
        peers: dict[str, list[int]] = {}
        for result, run in zip(results, matched, strict=True):
            peers.setdefault(result.set_up, []).extend([run] if run else [])
        shared = {set_up: _shared(ledger, its, [run for run in matched if run]) for set_up, its in peers.items()}
        imported = Imported(0, 0, [], [])
        with ledger.transaction():
            for result, run, found in zip(results, matched, candidates, strict=True):
                score = replace(
                    result.score, tags=tags, is_unmatched=not run and (result.score.is_unmatched or bool(found))
                )
                if not run:
                    like, common = shared[result.set_up]
                    score = replace(score, like=like, tags=common | tags)
                    (imported.unmatched if score.is_unmatched else imported.unseen).append(score.trial or "")
                is_new = _append(ledger, run or trials.run_of_trial(ledger, score.trial_id), score)
                imported.scored, imported.already_known = (
                    imported.scored + is_new,
                    imported.already_known + (not is_new),
                )
    return imported


def _shared(ledger: Ledger, peers: list[int], everyone: list[int]) -> tuple[int | None, dict[str, str]]:
    """A run that stands for these, if they have one client and model, and the tags that they all have."""
    summaries = [trials.get(ledger, run).summary for run in peers or everyone]
    common = set.intersection(*(set(each.tags.items()) for each in summaries)) if summaries else set()
    is_alike = peers and len({(each.client, each.model) for each in summaries}) == 1
    return min(peers) if is_alike else None, {key: value for key, value in sorted(common) if key not in ("run", "task")}

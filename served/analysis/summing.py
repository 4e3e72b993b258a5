"""Keeps each run's summary and score. Each step may be taken twice."""

import functools

from served.analysis.judging import Judge
from served.analysis.listing import add_run
from served.analysis.totals import count_ending
from served.ledger import facts, requests, runs, trials
from served.ledger.store import Ledger
from served.records import Score
from served.runs.summary import Summary, ending_of, last_own, sums_of
from served.verdicts.findings import Series
from served.verdicts.verdict import gap_in

_UNSEEN = "it never reached served"
_UNMATCHED = "its harness says that it used a model, and no run has any of its ids"


def sum_up(ledger: Ledger, judge: Judge, seq: int, analysed_seq: int, run: int) -> None:
    records, score = requests.records_of(ledger, run), trials.score_of(ledger, run)
    first, last = requests.first_among(records), last_own(records).ending
    ending = ending_of(records, is_scored=score is not None, timed_out=bool(score and score.timed_out))
    summary = Summary(
        run=run,
        first=first.request.id,
        time=records[0].arrival.time,
        client=first.request.client,
        model=first.arrival.model,
        source=first.arrival.source,
        tags=first.arrival.tags,
        gap=gap_in(records, analysed_seq),
        ending=ending,
        called_at=last.time if last and not ending and all(record.ending for record in records) else None,
        sums=sums_of(records, functools.partial(facts.launch, ledger)),
    )
    if is_live := summary.source == "live":
        judge.take_run(seq, records, _series(summary), ending)
    with ledger.transaction():
        for each, step in ((trials.summary_of(ledger, run), -1), (summary, 1)) if is_live else ():
            if each and each.ending:
                count_ending(ledger, _series(each), each.ending, step)
        trials.save_summary(ledger, summary, _series(summary) if is_live else None)


def _series(summary: Summary) -> Series:
    return Series(summary.client or "", summary.tags.get("profile", ""), summary.model or "")


def _selectable_by(score: Score | None) -> dict[str, str]:
    return score.tags | ({"task": score.task} if score.task else {}) if score else {}


def take_score(ledger: Ledger, judge: Judge, seq: int, number: int) -> None:
    score = facts.get(ledger, Score, number)
    earlier = trials.run_of_trial(ledger, score.trial_id)
    run = requests.get(ledger, score.request).run if score.request else earlier or -number
    records = requests.records_of(ledger, run)
    with ledger.transaction():
        if earlier and earlier < 0 < run:  # it has been matched after all
            trials.remove(ledger, earlier)
            runs.remove(ledger, earlier)
        if records:
            requests.retag(ledger, records, _selectable_by(trials.score_of(ledger, run)), _selectable_by(score))
        else:
            if not earlier:
                add_run(ledger, run, score.trial or f"trial-{number}")
            trials.save_summary(ledger, _without_requests(ledger, run, score), None)
        trials.save_score(ledger, run, score)
    if records:
        sum_up(ledger, judge, seq, seq, run)


def _without_requests(ledger: Ledger, run: int, score: Score) -> Summary:
    like = requests.first_of(ledger, requests.get(ledger, score.like).run) if score.like else None
    return Summary(
        run=run,
        first=like.id if like else None,
        time=score.started or score.time,
        client=like.client if like else None,
        model=like.model if like else None,
        source="import",
        tags={},
        gap=(_UNMATCHED if score.is_unmatched else _UNSEEN) + (f" ({score.error})" if score.error else ""),
        ending="timed_out" if score.timed_out else None,
    )

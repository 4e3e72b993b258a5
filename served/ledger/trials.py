"""Each run's summary, score and verdict together. A scored trial that sent nothing is a run with no requests."""

import json
import time
from typing import NamedTuple

import msgspec

from served.errors import DamagedRecordError
from served.ledger import alarms, findings
from served.ledger.store import Ledger
from served.records import RunEnding, Score
from served.runs.summary import Summary
from served.verdicts.findings import Series
from served.verdicts.verdict import Verdict, verdict_of

_SUMMARY, _SCORE = msgspec.json.Decoder(Summary).decode, msgspec.json.Decoder(Score).decode


class Trial(NamedTuple):
    name: str
    summary: Summary
    score: Score | None
    verdict: Verdict

    @property
    def is_unseen(self) -> bool:
        return self.summary.run < 0

    @property
    def tags(self) -> dict[str, str]:
        return (self.score.tags if self.score else {}) | self.summary.tags

    @property
    def task(self) -> str | None:
        return (self.score and self.score.task) or self.tags.get("task")

    @property
    def reward(self) -> float | None:
        return self.score.reward if self.score else None

    @property
    def ending(self) -> RunEnding | None:
        return self.summary.ending_at(time.time())

    @property
    def is_usable(self) -> bool:
        return self.score is not None and self.verdict.word == "clean"


def get(ledger: Ledger, run: int) -> Trial:
    row = ledger.row(
        "SELECT name, summaries.data, scores.data, why FROM summaries JOIN runs ON id = summaries.run "
        "LEFT JOIN scores USING (run) LEFT JOIN voids USING (run) WHERE summaries.run = ?",
        run,
    )
    if not row:
        raise DamagedRecordError(f"the run of request {run} could not be summed up. Run `served verify`.")
    summary, found = _SUMMARY(row[1]), [(each.finding, each.alarm) for each in findings.of_run(ledger, run)]
    rules = {number: alarms.rule_of(ledger, number) for _, number in found if number}
    return Trial(row[0], summary, _SCORE(row[2]) if row[2] else None, verdict_of(found, rules, summary.gap, row[3]))


def unseen(ledger: Ledger) -> list[Trial]:
    return [get(ledger, run) for run in ledger.column("SELECT run FROM summaries WHERE run < 0")]


def summary_of(ledger: Ledger, run: int) -> Summary | None:
    data = ledger.value("SELECT data FROM summaries WHERE run = ?", run)
    return _SUMMARY(data) if data else None


def save_summary(ledger: Ledger, summary: Summary, series: Series | None) -> None:
    values = json.dumps(series), summary.ending, msgspec.json.encode(summary).decode()
    ledger.run("REPLACE INTO summaries VALUES (?, ?, ?, ?)", summary.run, *values)


def endings_before(ledger: Ledger, series: Series, run: int, limit: int) -> list[RunEnding | None]:
    """The newest first."""
    sql = "SELECT ending FROM summaries WHERE series = ? AND run < ? ORDER BY run DESC LIMIT ?"
    return ledger.column(sql, json.dumps(series), run, limit)


def score_of(ledger: Ledger, run: int | None) -> Score | None:
    data = ledger.value("SELECT data FROM scores WHERE run = ?", run)
    return _SCORE(data) if data else None


def run_of_trial(ledger: Ledger, trial_id: str | None) -> int | None:
    run: int | None = ledger.value("SELECT run FROM scores WHERE trial = ?", trial_id)
    return run


def save_score(ledger: Ledger, run: int, score: Score) -> None:
    ledger.run("REPLACE INTO scores VALUES (?, ?, ?)", run, score.trial_id, msgspec.json.encode(score).decode())


def remove(ledger: Ledger, run: int) -> None:
    for table in ("summaries", "scores", "voids"):
        ledger.run(f"DELETE FROM {table} WHERE run = ?", run)


def set_void(ledger: Ledger, run: int, why: str | None) -> None:
    ledger.run("REPLACE INTO voids VALUES (?, ?)", run, why) if why else ledger.run(
        "DELETE FROM voids WHERE run = ?", run
    )

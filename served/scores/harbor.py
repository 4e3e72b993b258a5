"""Reads a Harbor job's folder."""

from datetime import datetime
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from served.errors import ServedError
from served.ledger import runs
from served.ledger.store import Ledger
from served.records import Score
from served.scores.recording import Result, checked

T = TypeVar("T")


class _Model(Struct):
    name: str = ""


class _Agent(Struct):
    name: str = ""
    model_info: _Model | None = None


class _Usage(Struct):
    n_input_tokens: int | None = None


class _Verified(Struct):
    rewards: dict[str, float] | None = None


class _Exception(Struct):
    exception_type: str


class _Trial(Struct):
    trial_name: str
    task_name: str
    id: str = ""
    started_at: datetime | None = None
    agent_info: _Agent | None = None
    agent_result: _Usage | None = None
    verifier_result: _Verified | None = None
    exception_info: _Exception | None = None


class _Call(Struct):
    tool_call_id: str = ""


class _Step(Struct):
    tool_calls: list[_Call] | None = None


class _Trajectory(Struct):
    session_id: str | None = None
    steps: list[_Step] = []


def _read(file: Path, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(file.read_text(encoding="utf-8-sig", errors="replace"), type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ServedError(f"{file} is not as Harbor writes it for a trial: {error}. Nothing was imported.") from None


def read_job(ledger: Ledger, job: Path, now: float) -> tuple[list[Result], list[str]]:
    """Its trials, and the names of those that have no result yet."""
    if not (files := sorted(job.glob("*/result.json"))):
        raise ServedError(f"{job} has no TRIAL/result.json. Give the folder of one Harbor job, such as jobs/b7.")
    if any(files[0].parent.glob("*__*/result.json")):
        raise ServedError(f"{job} holds several jobs. Import each by itself, such as {files[0].parent}.")
    unfinished = (
        each.parent for each in sorted(job.glob("*/config.json")) if not each.with_name("result.json").exists()
    )
    return [_result(ledger, file, now) for file in files], [folder.name for folder in unfinished]


def _result(ledger: Ledger, file: Path, now: float) -> Result:
    trial = _read(file, _Trial)
    rewards = (trial.verifier_result and trial.verifier_result.rewards) or {"reward": 0.0}
    if len(rewards) > 1 and "reward" not in rewards:
        raise ServedError(f"{file} has the rewards {', '.join(rewards)}, and none is `reward`. Import one as a CSV.")
    error = trial.exception_info.exception_type[:200] if trial.exception_info else None
    trajectories = [_read(each, _Trajectory) for each in sorted(file.parent.glob("**/agent/trajectory.json"))]
    score = Score(
        time=now,
        reward=rewards.get("reward", next(iter(rewards.values()))),
        trial=trial.trial_name,
        trial_id=f"harbor {trial.id or trial.trial_name}",
        task=trial.task_name,
        timed_out=error == "AgentTimeoutError",
        error=error,
        started=trial.started_at.timestamp() if trial.started_at else None,
        is_unmatched=bool(trial.agent_result and trial.agent_result.n_input_tokens),
    )
    return Result(
        checked(score),
        runs.named(ledger, trial.trial_name),
        [f"{trial.trial_name}__agent", *(each.session_id for each in trajectories if each.session_id)],
        [call.tool_call_id for each in trajectories for step in each.steps for call in step.tool_calls or ()],
        repr(trial.agent_info),
    )

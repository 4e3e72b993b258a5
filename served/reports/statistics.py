"""Intervals with the task as the unit, since attempts at one task are not independent."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

from msgspec import Struct

_TAIL = 0.025


class Rate(Struct):
    value: float
    low: float
    high: float
    tasks: int
    trials: int


class Effect(Struct):
    """B less A."""

    tasks: int
    difference: float
    low: float
    high: float
    p_value: float


class Ratio(Struct):
    """B over A. With one task it has no interval."""

    tasks: int
    value: float
    low: float | None
    high: float | None


def _critical(degrees_of_freedom: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, 1 - _TAIL))


def rate_of(rewards_by_task: Sequence[Sequence[float]]) -> Rate:
    """The mean over trials, with Korn and Graubard's interval: Clopper and Pearson's, for the effective sample size."""
    from scipy.special import betaincinv

    rewards, tasks = [reward for task in rewards_by_task for reward in task], len(rewards_by_task)
    trials, mean, least = len(rewards), fmean(rewards), min(0, *rewards)
    span = max(1, *rewards) - least
    share, size = min(1, (mean - least) / span), float(tasks)
    if tasks > 1 and trials > tasks and 0 < share < 1:
        spread = sum((sum(task) - mean * len(task)) ** 2 for task in rewards_by_task) / span**2
        variance = spread * tasks / (tasks - 1) / trials**2
        size = min(trials, share * (1 - share) / variance) if variance else trials
        size = max(tasks, size * (_critical(trials - 1) / _critical(tasks - 1)) ** 2)
    passes = share * size
    low = float(betaincinv(passes, size - passes + 1, _TAIL)) if share > 0 else 0.0
    high = float(betaincinv(passes + 1, size - passes, 1 - _TAIL)) if share < 1 else 1.0
    return Rate(mean, least + span * low, least + span * high, tasks, trials)


def effect_of(differences: Sequence[float], span: float = 1) -> Effect:
    """A paired t test, after Agresti and Min: half a task won and half a task lost are added to the spread.

    Without them, a few tasks that happen to agree would give an interval of no width.
    """
    from scipy.special import stdtr

    tasks, mean = len(differences), fmean(differences)
    if tasks < 2:
        return Effect(tasks, mean, -span, span, 1.0)
    spread = sum((each - mean) ** 2 for each in differences) + span**2
    error = math.sqrt(spread / (tasks - 1) / tasks)
    margin, p_value = _critical(tasks - 1) * error, 2 * float(stdtr(tasks - 1, -abs(mean) / error))
    return Effect(tasks, mean, max(-span, mean - margin), min(span, mean + margin), p_value)


def ratio_of(pairs: Sequence[tuple[float, float]]) -> Ratio | None:
    """The geometric mean, with a t interval."""
    if not (logs := [math.log(b / a) for a, b in pairs if a > 0 and b > 0]):
        return None
    mean = fmean(logs)
    if len(logs) < 2:
        return Ratio(1, math.exp(mean), None, None)
    margin = _critical(len(logs) - 1) * stdev(logs) / math.sqrt(len(logs))
    return Ratio(len(logs), *(math.exp(min(700, each)) for each in (mean, mean - margin, mean + margin)))

"""What two sets of runs did on the tasks that both have a clean run of, and how to say it."""

from collections.abc import Callable
from statistics import fmean

from msgspec import Struct

from served.ledger.trials import Trial
from served.reports.statistics import Effect, Ratio, effect_of, ratio_of
from served.reports.totals import totals_of

Sides = list[list[Trial]]


class Flip(Struct):
    task: str
    a: float  # the mean reward
    b: float


def paired(groups: list[Sides], measure: Callable[[Trial], float | None]) -> dict[str, tuple[float, float]]:
    """By task, the mean of each side. Only like is paired with like, and a task counts once over all the groups."""
    found: dict[str, list[list[float]]] = {}
    for sides in groups:
        values: list[dict[str, list[float]]] = [{}, {}]
        for side, its in zip(sides, values, strict=True):
            for trial in side:
                if trial.task and trial.verdict.word == "clean" and (value := measure(trial)) is not None:
                    its.setdefault(trial.task, []).append(value)
        for task in sorted(values[0].keys() & values[1].keys()):
            found.setdefault(task, []).append([fmean(its[task]) for its in values])
    return {task: (fmean(a for a, _ in pairs), fmean(b for _, b in pairs)) for task, pairs in found.items()}


def effect_on_rewards(groups: list[Sides]) -> Effect | None:
    pairs = paired(groups, lambda trial: trial.reward).values()
    rewards = [0, 1, *(reward for pair in pairs for reward in pair)]
    return effect_of([b - a for a, b in pairs], max(rewards) - min(rewards)) if pairs else None


def flips(groups: list[Sides]) -> list[Flip]:
    return [Flip(task, a, b) for task, (a, b) in paired(groups, lambda trial: trial.reward).items() if a != b]


def ratio_in(groups: list[Sides], figure: str) -> Ratio | None:
    return ratio_of(list(paired(groups, lambda trial: getattr(totals_of([trial.summary.sums]), figure)).values()))


def effect_text(effect: Effect) -> str:
    points = "{:+.1f} points (95%: {:+.1f} to {:+.1f})".format(
        *(100 * n for n in (effect.difference, effect.low, effect.high))
    )
    chance = "That could be chance." if effect.p_value >= 0.05 else "That is unlikely to be chance."
    return f"paired on {effect.tasks} task{'s' * (effect.tasks != 1)}: {points}. {chance}"


def ratio_text(ratio: Ratio, what: str) -> str:
    interval = "" if ratio.low is None else f" ({ratio.low:.2f} to {ratio.high:.2f})"
    return f"Runs {what.format(f'{ratio.value:.2f} times')}{interval}."

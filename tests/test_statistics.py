"""Seeded simulations: intervals cover the truth, and equal set-ups are seldom called different."""

import itertools

import numpy as np
import pytest

from served.reports.statistics import effect_of, rate_of, ratio_of

ROUNDS = 1500
each_design = pytest.mark.parametrize(
    ("tasks", "attempts", "alike"), list(itertools.product((20, 89), (1, 5), (0.5, 4, 1000)))
)


def simulate(random, tasks, attempts, rate, alike, shifts=(0,)):
    """Tasks differ in how hard they are, the less so the more `alike`. Gives each set-up's rewards by task."""
    chances = random.beta(rate * alike, (1 - rate) * alike, (tasks, 1))
    return [(random.random((tasks, attempts)) < chances + shift * (1 - chances)).astype(float) for shift in shifts]


@each_design
def test_a_rates_interval_covers_the_truth(tasks, attempts, alike):
    random = np.random.default_rng(1)
    for rate in (0.05, 0.2, 0.5, 0.95):
        found = (rate_of(simulate(random, tasks, attempts, rate, alike)[0].tolist()) for _ in range(ROUNDS))
        assert sum(each.low <= rate <= each.high for each in found) >= 0.93 * ROUNDS, rate


@each_design
def test_an_effects_interval_covers_the_truth_and_no_effect_is_seldom_called_one(tasks, attempts, alike):
    random = np.random.default_rng(2)
    for rate, shift in itertools.product((0.05, 0.5, 0.95), (0, 0.2)):
        pairs = (simulate(random, tasks, attempts, rate, alike, (0, shift)) for _ in range(ROUNDS))
        found = [effect_of((b - a).mean(axis=1).tolist()) for a, b in pairs]
        assert sum(each.low <= shift * (1 - rate) <= each.high for each in found) >= 0.93 * ROUNDS, (rate, shift)
        assert shift or sum(each.p_value < 0.05 for each in found) <= 0.06 * ROUNDS, rate


def test_one_attempt_at_each_task_gives_clopper_and_pearsons_interval():
    rate = rate_of([[1]] * 9 + [[0]] * 16)
    assert (rate.value, rate.low, rate.high) == pytest.approx((0.36, 0.1797, 0.5748), abs=1e-4)


def test_five_attempts_that_agree_are_one_task():
    once, five = (rate_of([[1] * attempts] * 9 + [[0] * attempts] * 16) for attempts in (1, 5))
    assert (five.low, five.high, five.tasks, five.trials) == (once.low, once.high, 25, 125)


def test_a_rate_of_0_or_1_has_an_interval_and_a_reward_may_be_any_number():
    assert rate_of([[0, 0]] * 20).high == pytest.approx(0.1684, abs=1e-4)
    assert rate_of([[1, 1]] * 20).low == pytest.approx(0.8316, abs=1e-4)
    rate = rate_of([[-2], [7.5], [3]])
    assert rate.low < rate.value == pytest.approx(8.5 / 3)
    assert rate.value < rate.high


def test_a_clear_gain_is_found_and_a_ratio_is_a_geometric_mean():
    assert effect_of([1] * 12 + [0] * 76 + [-1]).p_value < 0.01
    assert ratio_of([(10, 5), (10, 20), (8, 1)]).value == pytest.approx(0.5)

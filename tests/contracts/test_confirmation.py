from fractions import Fraction

import numpy as np
import pytest
from scipy.stats import binom

from entire.contracts.confirmation import Confirmation, SignedItems
from entire.contracts.money import Terms, budget_units, exact_price
from entire.contracts.spend import independent_spend
from entire.server.schedules import SCHEDULES, Schedule


def confirmed_scale(signed, **rule):
    return Confirmation(**rule).scales(signed).menu


def exact_overrun(levels, prices, draws, budget):
    """Convolve the binomials on the lattice of whole prices."""
    spend = np.ones(1)
    for level, price, count in zip(levels, prices, draws, strict=True):
        own = np.zeros(price * count + 1)
        own[::price] = binom.pmf(np.arange(count + 1), count, level)
        spend = np.convolve(spend, own)
    return spend[budget + 1 :].sum()


@pytest.mark.parametrize("seed", range(150))
def test_the_exact_chance_of_overrun_is_within_the_risk_and_the_scale_is_nearly_the_largest(seed):
    rng = np.random.default_rng(seed)
    items, rounds, risk = rng.integers(1, 5), int(rng.integers(1, 30)), rng.choice([0.2, 0.01, 1e-4])
    levels = np.sort(rng.uniform(0, 1, items) ** 2 + 1e-3).clip(max=1)
    prices, counts = rng.integers(1, 25, items), rng.integers(1, 12, items)
    signed = SignedItems(levels, prices * levels * rounds, counts)
    budget = max(1, int(counts @ signed.reward * rng.uniform(0.5, 1.2)))
    for proven in (True, False):
        scale = confirmed_scale(
            signed, budget=budget, rounds=rounds, cost_exponent=1, spend=independent_spend, risk=risk, proven=proven
        )
        assert exact_overrun(scale * levels, prices, counts * rounds, budget) <= risk
    if scale < 1 and budget > 2 * prices.max():  # What it gives away is under two updates.
        assert exact_overrun(scale * levels, prices, counts * rounds, budget - 2 * prices.max()) > risk


def test_the_systematic_schedule_keeps_its_risk_and_spends_more_of_the_budget():
    levels, rewards = np.repeat([0.11, 0.23, 0.47], [9, 5, 3]), np.repeat([1.0, 1.4, 1.7], [9, 5, 3])
    signed, budget, rounds = SignedItems.of(levels, rewards), rewards.sum(), 30
    scales = {
        schedule: confirmed_scale(
            signed, budget=budget, rounds=rounds, cost_exponent=1, spend=SCHEDULES[schedule]().spend, risk=0.1
        )
        for schedule in ("independent", "systematic")
    }
    assert scales["independent"] < scales["systematic"] < 1
    schedule, draws = SCHEDULES["systematic"](), np.random.default_rng(0).random((rounds * 600, 18))
    schedule.start(levels * scales["systematic"], rewards)
    pay = np.array([(rewards / levels / rounds)[schedule.invite(own)].sum() for own in draws])
    assert 0.005 < np.mean(pay.reshape(600, rounds).sum(axis=1) > budget) <= 0.1


@pytest.mark.parametrize("schedule", ["independent", "systematic"])
def test_a_certain_spend_that_just_fits_is_not_scaled(schedule):
    signed = SignedItems.of(np.ones(100), np.full(100, 10.0))
    assert (
        confirmed_scale(signed, budget=1000, rounds=7, cost_exponent=1, spend=SCHEDULES[schedule]().spend, risk=0.01)
        == 1
    )


def test_money_is_exact():
    assert budget_units(0.29, 2) == 29
    assert budget_units(10.999, 2) == 1099
    assert exact_price(0.1 + 0.2, 12.53 * 0.3 * 50, 50, 2) == 1253
    thirds = Terms(1, 10, exact_price(1, 10, 3, 2))
    assert thirds.price == Fraction(1000, 3)
    assert [thirds.earned(updates) for updates in range(4)] == [0, 333, 666, 1000]
    assert [thirds.instalment(updates) for updates in range(4)] == [333, 333, 334, 333]


def test_a_schedule_that_says_nothing_of_its_spend_is_confirmed_for_the_worst():
    class Together(Schedule):
        def invite(self, draws):
            return np.flatnonzero(draws[0] < self.levels)

    levels, rewards = np.repeat([0.11, 0.23, 0.47], [9, 5, 3]), np.repeat([1.0, 1.4, 1.7], [9, 5, 3])
    schedule, budget, draws = Together(), rewards.sum(), np.random.default_rng(0).random((30 * 600, 1))
    signed = SignedItems.of(levels, rewards)
    scale = confirmed_scale(signed, budget=budget, rounds=30, cost_exponent=1, spend=schedule.spend, risk=0.1)
    schedule.start(levels * scale, rewards)
    pay = np.array([(rewards / levels / 30)[schedule.invite(own)].sum() for own in draws])
    assert 0.005 < np.mean(pay.reshape(600, 30).sum(axis=1) > budget) <= 0.1

import itertools

import numpy as np
import pytest

from entire import Market, audit, design
from entire.contracts import estimation
from entire.contracts.estimation import estimate
from entire.contracts.rounding import quote
from support import random_market


def variance(observed, costs, exponent=1):
    shares = np.diff([0, *(np.mean(observed <= cost) for cost in costs)])
    return design(Market(costs, 100, shares=shares, cost_exponent=exponent), 1e-4).variance_factor


@pytest.mark.parametrize("seed", range(40))
def test_the_grouping_matches_brute_force(seed):
    rng = np.random.default_rng(seed)
    observed, items, exponent = rng.lognormal(size=11).round(1) + 0.1, 1 + seed % 4, 1 + seed % 3 / 2
    distinct = np.unique(observed)
    groupings = [
        [*cuts, distinct[-1]] for count in range(items) for cuts in itertools.combinations(distinct[:-1], count)
    ]
    best = min(variance(observed, costs, exponent) for costs in groupings)
    found = estimate(observed, items, cost_exponent=exponent)
    assert len(found.costs) <= items
    assert variance(observed, found.costs, exponent) == pytest.approx(best)
    assert found.loss == pytest.approx(best / variance(observed, distinct, exponent) - 1, abs=1e-9)


def test_the_coarse_search_for_large_inputs_finds_the_exact_one(monkeypatch):
    observed = np.linspace(1, 30, 1500) ** 2
    exact = estimate(observed, 6)
    monkeypatch.setattr(estimation, "_EXACT_CUTS", 100)
    assert estimate(observed, 6).loss == pytest.approx(exact.loss, rel=1e-4)


def test_the_coverage_that_a_warning_suggests_removes_the_outliers():
    observed = np.array([8, 9, 10, 11, 12, 13, 14, 15, 18, 22, 900, 1000.0])
    (warning,) = estimate(observed, 3).warnings
    assert "2 of 12" in warning
    covered = estimate(observed, 3, coverage=float(warning.split()[-1].rstrip(".")))
    assert (covered.costs[-1], covered.warnings) == (22, [])
    assert (covered.left_out, covered.chance_dearer) == pytest.approx((2 / 12, 1 / 13))


@pytest.mark.parametrize("seed", range(60))
def test_a_rounded_menu_is_in_whole_coins_and_still_honest(seed):
    rng = np.random.default_rng(seed)
    tastes, rounds = random_market(rng), int(rng.integers(1, 300))
    costs = tastes.costs * 10.0 ** rng.integers(2, 5)
    market = Market(costs, 40, shares=tastes.shares, sensitivity=tastes.sensitivity, cost_exponent=tastes.cost_exponent)
    menu = design(market, market.full_budget * rng.uniform(0.05, 1.2), ["optimal", "pooled", "uniform"][seed % 3])
    quoted = quote(menu, rounds, 2)
    joined = menu.participation > 0
    levels, rewards = quoted.menu.participation[joined], quoted.menu.reward[joined]
    assert audit(quoted.menu).passed
    assert rewards == pytest.approx(rewards.round(2), abs=1e-9)
    assert rewards / levels / rounds == pytest.approx(
        (rewards / levels / rounds).round(quoted.price_decimals), rel=1e-12
    )
    assert market.shares[joined] @ (1 / levels) <= 1.02 * market.shares[joined] @ (1 / menu.participation[joined])

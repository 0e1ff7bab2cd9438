import cvxpy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar

from entire import EntireError, Market, Menu, audit, design
from entire.contracts.mechanisms import MECHANISMS
from support import random_market

REFERENCE = Market(range(1, 11), 100)


def solve(market, budget, *, screening=True, floor=0):
    """The full programme, with all K² constraints, in the variables qᵃ and α·r."""
    effort, value = cvxpy.Variable(len(market.costs)), cvxpy.Variable(len(market.costs))
    own = value - cvxpy.multiply(market.costs, effort)
    constraints = [effort <= 1, effort >= floor**market.cost_exponent, own >= 0]
    constraints += [market.clients * market.shares @ value / market.sensitivity <= budget]
    if screening:
        constraints += [own[k] >= value - cost * effort for k, cost in enumerate(market.costs)]
    noise = (market.shares * market.importance) @ cvxpy.power(effort, -1 / market.cost_exponent)
    best = cvxpy.Problem(cvxpy.Minimize(noise), constraints).solve(solver=cvxpy.CLARABEL)
    return best, effort.value ** (1 / market.cost_exponent)


@pytest.mark.parametrize("seed", range(40))
def test_optimal_and_complete_solve_their_full_programmes(seed):
    rng = np.random.default_rng(seed)
    market = random_market(rng)
    budget = market.full_budget * rng.uniform(0.03, 1.1)
    floor = rng.uniform(0.6, 1) * min(1, budget / market.full_budget) ** (1 / market.cost_exponent)
    for menu, (best, levels) in (
        (design(market, budget), solve(market, budget)),
        (design(market, budget, min_participation=floor), solve(market, budget, floor=floor)),
        (design(market, budget, "complete"), solve(market, budget, screening=False)),
    ):
        assert menu.variance_factor == pytest.approx(best, rel=1e-5)
        assert menu.participation == pytest.approx(levels, abs=2e-3)
        assert audit(menu).passed


@pytest.mark.parametrize("seed", range(30))
def test_no_stackelberg_client_gains_by_deviating(seed):
    rng = np.random.default_rng(seed)
    tastes, costs = random_market(rng), rng.lognormal(size=rng.integers(2, 12)).round(1) + 0.1
    market = Market(costs, len(costs), sensitivity=tastes.sensitivity, cost_exponent=tastes.cost_exponent)
    budget = market.full_budget * rng.uniform(0.01, 3)
    menu = design(market, budget, "stackelberg")
    total = market.clients * market.shares @ menu.participation
    assert menu.expected_spend == pytest.approx(budget)
    for cost, level in zip(market.costs, menu.participation, strict=True):

        def loss(q, cost=cost, others=total - level):
            return cost * q**market.cost_exponent - market.sensitivity * budget * q / (q + others)

        best = min(minimize_scalar(loss, bounds=(0, 1), method="bounded").fun, loss(0), loss(1))
        assert loss(level) <= best + 1e-9 * budget


@given(st.sampled_from(sorted(MECHANISMS)), st.integers(-9, 9), st.integers(0, 10**6))
def test_scale_order_and_repeats_of_costs_change_nothing(mechanism, power, seed):
    rng = np.random.default_rng(seed)
    market = random_market(rng)
    budget, order = market.full_budget * rng.uniform(0.01, 1.2), rng.permutation(2 * len(market.costs))
    messy = Market(
        np.tile(market.costs * 10.0**power, 2)[order],
        market.clients,
        shares=np.tile(market.shares / 2, 2)[order],
        importance=np.tile(market.importance, 2)[order],
        sensitivity=market.sensitivity,
        cost_exponent=market.cost_exponent,
    )
    clean, scaled = design(market, budget, mechanism), design(messy, budget * 10.0**power, mechanism)
    assert scaled.participation == pytest.approx(clean.participation, abs=1e-9)
    assert scaled.reward / 10.0**power == pytest.approx(clean.reward, rel=1e-7, abs=1e-9)
    assert audit(scaled).passed == audit(clean).passed
    assert audit(scaled).passed or mechanism == "paper"


@pytest.mark.parametrize("mechanism", ["optimal", "complete", "pooled", "uniform", "stackelberg"])
@pytest.mark.parametrize("budget", [1e-9, 1, 1e9])
def test_one_market_may_span_eighteen_orders_of_magnitude(mechanism, budget):
    menu = design(Market([1e9, 1e-9, 1, 1e-3], 100), budget, mechanism)
    assert audit(menu).passed
    assert mechanism == "uniform" or menu.expected_spend == pytest.approx(budget, rel=1e-9)


def test_paper_is_optimal_while_the_budget_is_scarce_and_then_freezes():
    assert design(REFERENCE, 100, "paper").participation == pytest.approx(solve(REFERENCE, 100)[1], abs=1e-3)
    frozen = design(REFERENCE, 800, "paper")
    assert frozen.participation == pytest.approx((2 * np.arange(1, 11) - 1) ** -0.5)
    assert frozen.expected_spend == pytest.approx(299, abs=0.2)
    assert design(REFERENCE, 1000, "paper").reward.tolist() == [10] * 10


def test_paper_breaks_incentive_compatibility_where_virtual_costs_fall():
    market = Market([1, 2, 3], 100, shares=[0.45, 0.1, 0.45])
    assert audit(design(market, 60, "paper")).incentive_compatible is False
    assert audit(design(market, 60)).incentive_compatible is True


def test_the_single_item_mechanisms():
    uniform = design(REFERENCE, 100, "uniform")
    assert uniform.reward.tolist() == [3] * 3 + [0] * 7
    assert uniform.variance_factor == np.inf
    assert design(REFERENCE, 5, "uniform").participation == pytest.approx([0.5] + [0] * 9)
    assert design(REFERENCE, 100, "pooled").participation == pytest.approx([0.1] * 10)
    assert design(REFERENCE, 1, "full").expected_spend == pytest.approx(1000)


def test_equal_costs_merge_and_empty_types_are_dropped():
    market = Market([2, 1, 2, 9], 4, shares=[0.125, 0.5, 0.375, 0], importance=[1, 1, 5, 1])
    assert (market.costs.tolist(), market.shares.tolist(), market.importance.tolist()) == ([1, 2], [0.5, 0.5], [1, 4])


def test_a_users_mechanism_gets_its_options_and_its_faults_are_named():
    def flat(market, budget, level):
        return Menu([level] * 10, [budget / market.clients] * 10)

    assert design(REFERENCE, 100, flat, level=0.1).variance_factor == pytest.approx(10)
    for mechanism, options, cause in (
        (flat, {"height": 1}, "cannot be called"),
        (flat, {"level": 2}, "from 0 to 1"),
        (lambda market, budget: Menu([1], [1]), {}, "10 types"),
        (lambda market, budget: None, {}, "Return entire.Menu"),
        ("optimal", {"min_participation": 0.2}, "costs at least 200"),
    ):
        with pytest.raises(EntireError, match=cause):
            design(REFERENCE, 100, mechanism, **options)

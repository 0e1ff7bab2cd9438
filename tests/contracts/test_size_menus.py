"""A menu for each size, against a general solver and against every report that a client could make."""

from dataclasses import replace

import cvxpy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from entire import Market, design
from entire.contracts.audit import audit_sizes
from entire.contracts.market import altered
from entire.contracts.size_menus import FLOOR, design_by_size, least_rewards, noise_weight
from entire.contracts.sizes import Sizes
from entire.reporting.menus import audit_lines
from support import random_market

AIRLINES = {"a": 120, "b": 1300, "c": 2480, "d": 6100}


def random_case(seed, clients=None):
    """Some clients may have no vouched size."""
    rng = np.random.default_rng(seed)
    market = random_market(rng, 4, clients or int(rng.integers(2, 7)))
    market = altered(market, size_exponent=rng.choice([0, 0, 0.5, 1]))
    budget = market.full_budget * rng.uniform(0.1, 1.05) ** 2
    floor = rng.choice([0, 0.7]) * min(1, budget / market.full_budget) ** (1 / market.cost_exponent)
    sizes = rng.lognormal(5, 1.5, max(2, market.clients - rng.integers(2))).astype(int) + 2
    return design(market, budget, min_participation=floor), dict(enumerate(sizes.tolist())), floor


@pytest.mark.parametrize("seed", range(12))
def test_it_solves_the_full_programme(seed):
    common, vouched, floor = random_case(seed)
    market, menus = common.market, design_by_size(common, Sizes.of(vouched), floor)
    typical = np.mean(list(vouched.values()))
    sizes = np.array([vouched.get(client, typical) for client in range(market.clients)]) / typical
    shape, exponent = (market.clients, len(market.costs)), market.cost_exponent
    effort, value, costs = (
        cvxpy.Variable(shape),
        cvxpy.Variable(shape),
        np.outer(sizes**market.size_exponent, market.costs),
    )
    own = value - cvxpy.multiply(costs, effort)
    constraints = [effort <= 1, effort >= np.maximum(floor, FLOOR * common.participation)[None] ** exponent, own >= 0]
    constraints += [own[:, [k]] >= value - cvxpy.multiply(costs[:, [k]], effort) for k in range(shape[1])]
    constraints += [cvxpy.sum(value @ market.shares) / market.sensitivity <= common.budget]
    weights = noise_weight(sizes) / noise_weight(sizes).sum()
    noise = weights @ cvxpy.power(effort, -1 / exponent) @ (market.shares * market.importance)
    best = cvxpy.Problem(cvxpy.Minimize(noise), constraints).solve(solver=cvxpy.CLARABEL)
    assert menus.variance_factor == pytest.approx(best, rel=1e-5)
    assert audit_sizes(menus, floor).passed


@given(st.integers(0, 10**6), st.sampled_from([None, None, None, 201]))
def test_no_report_of_cost_or_size_beats_the_truth_though_it_changes_everyones_menu(seed, clients):
    common, vouched, floor = random_case(seed, clients)
    market, true = common.market, Sizes.of(vouched)
    costs = market.costs * (true.size_of(0) / true.typical) ** market.size_exponent

    def offered(report):
        sizes = Sizes.of(vouched | {0: min(report, vouched[0])})
        menus = design_by_size(common, sizes, floor)
        place = menus.place(sizes.size_of(0))
        effort, reward = menus.participation[place] ** market.cost_exponent, menus.reward[place]
        return reward, market.sensitivity * reward - np.outer(costs, effort)

    honest_pay, honest = offered(vouched[0])
    for report in (1, vouched[0] // 2, vouched[0] - 1, vouched[1], 10 * vouched[0]):
        pay, utilities = offered(report)
        assert (utilities.max(axis=1) <= honest.diagonal() + 1e-9 * honest_pay).all()
        signs = utilities.max(axis=1) >= 0
        assert (signs * pay[(utilities - 1e-9 * pay).argmax(axis=1)] <= honest_pay * (1 + 1e-9)).all()


@given(st.integers(0, 10**6))
def test_a_larger_client_never_earns_less_and_no_price_is_under_the_one_that_an_invitation_promises(seed):
    common, vouched, floor = random_case(seed)
    menus, exponent = design_by_size(common, Sizes.of(vouched), floor), common.market.cost_exponent
    assert (np.diff(menus.reward, axis=0) >= -1e-12).all()
    assert menus.expected_spend <= common.budget * (1 + 1e-12)
    promised = np.outer(menus.cost_factors, least_rewards(common) / common.participation**exponent)
    assert (menus.reward / menus.participation**exponent >= promised * (1 - 1e-9)).all()


def test_the_saving_and_the_gain_from_splitting_are_those_of_designing_again():
    market = Market([1, 2, 5], 4)
    menus = design_by_size(design(market, 6), Sizes.of(AIRLINES))
    assert design(market, 6 / (1 - menus.saving)).variance_factor == pytest.approx(menus.variance_factor)
    assert (menus.split.examples, menus.split.pay) == (120, pytest.approx(2))  # Each half is at the floor.


def test_the_audit_finds_each_kind_of_fault():
    menus = design_by_size(design(Market([1, 2, 5], 4), 6), Sizes.of(AIRLINES))

    def checks(**changes):
        found = audit_sizes(replace(menus, **changes), 0)
        return found.budget_feasible, found.individually_rational, found.incentive_compatible

    assert checks(reward=menus.reward + 0.01) == (False, True, True)
    assert checks(reward=menus.reward - 0.01) == (True, False, True)
    swapped = replace(menus, participation=menus.participation[::-1], reward=menus.reward[::-1])
    assert "6,100 examples gains" in audit_lines(audit_sizes(swapped, 0))[2]
    assert audit_sizes(menus, 0.2).violations[0].check == "min_participation"


def test_many_clients_share_few_sizes_none_of_which_is_rounded_up():
    vouched = dict(enumerate(range(1, 100_001, 7)))
    counted = np.array(list(Sizes.of(vouched).counted.values()))
    ratios = counted / list(vouched.values())
    assert (len(set(counted)) < 200, ratios.min() > 0.94, ratios.max()) == (True, True, 1)

import itertools

import numpy as np
import pytest

from entire.core.randomness import Randomness
from entire.server.aggregators import AGGREGATORS
from entire.server.method import Method
from entire.server.schedules import systematic
from support import simple_config

LEVELS, SHARES = np.array([0.15, 0.5, 0.15, 0.9]), np.array([0.1, 0.2, 0.3, 0.4])
EARLIER, UPDATES = np.random.default_rng(0).normal(size=(2, 4, 3))


def subsets(members, chances):
    for taken in itertools.product([False, True], repeat=len(members)):
        mask = np.array(taken, dtype=bool)
        yield members[mask], np.prod(np.where(mask, chances[members], 1 - chances[members]))


def cohorts(schedule):
    """Every cohort, with its exact probability."""
    if schedule == "independent":
        yield from subsets(np.arange(4), LEVELS)
        return
    for order in map(np.array, ([0, 2, 1, 3], [2, 0, 1, 3])):
        edges = np.unique([0, 1, *np.cumsum(LEVELS[order]) % 1])
        for low, high in itertools.pairwise(edges):
            yield systematic(LEVELS, order, (low + high) / 2), (high - low) / 2


def started(name):
    aggregator = AGGREGATORS[name]()
    aggregator.start(SHARES, np.zeros(3), {})
    return aggregator


def expected_step(name, schedule, availability):
    expected, total = 0, 0
    for invited, chance in cohorts(schedule):
        for delivered, luck in subsets(invited, availability):
            aggregator = started(name)
            for client in (0, 1, 3):
                aggregator.add(client, EARLIER[client], 0.5)
            aggregator.finish()
            aggregator.forget(1)
            for client in delivered:
                aggregator.add(client, UPDATES[client], LEVELS[client] * availability[client])
            expected, total = expected + chance * luck * aggregator.finish(), total + chance * luck
    assert total == pytest.approx(1)
    return expected


@pytest.mark.parametrize("availability", [np.ones(4), np.array([0.3, 1, 0.8, 0.5])])
@pytest.mark.parametrize("schedule", ["independent", "systematic"])
@pytest.mark.parametrize("name", AGGREGATORS)
def test_the_expected_step_is_that_of_full_participation_except_for_average_and_kinds(name, schedule, availability):
    error = np.abs(expected_step(name, schedule, availability) - SHARES @ UPDATES).max()
    assert error > 0.05 if name in ("average", "kinds") else error < 1e-12


def test_drift_corrections_cancel_over_the_federation():
    aggregator = started("drift")
    for client in (0, 2):
        aggregator.add(client, EARLIER[client], 0.5)
    aggregator.finish()
    corrections = np.array([aggregator.correction(client) for client in range(4)])
    assert SHARES @ corrections == pytest.approx(0, abs=1e-12)
    assert corrections[0] == pytest.approx(0.1 * EARLIER[0] + 0.3 * EARLIER[2] - EARLIER[0])


@pytest.mark.parametrize("name", ["independent", "systematic"])
def test_schedules_invite_at_the_signed_rates_with_no_memory(name):
    method, draws = Method.of(simple_config(1, schedule=name)), Randomness.from_seed(1)
    method.schedule.start(LEVELS, np.ones(4))
    invited = np.array([np.isin(range(4), method.invite(draws, number)) for number in range(8000)])
    assert invited.mean(axis=0) == pytest.approx(LEVELS, abs=0.02)
    assert (invited[1:] & invited[:-1]).mean(axis=0) == pytest.approx(LEVELS**2, abs=0.02)
    assert set(invited.sum(axis=1)) == ({1, 2} if name == "systematic" else {0, 1, 2, 3, 4})


def test_spread_keeps_each_rounds_rates_and_reaches_more_clients_in_a_cycle():
    levels = np.linspace(0.05, 0.2, 16)  # Two a round, so a cycle has eight rounds.

    def cycles(name):
        method, draws = Method.of(simple_config(1, schedule=name)), Randomness.from_seed(1)
        method.schedule.start(levels, np.ones(16))
        invited = [np.isin(range(16), method.invite(draws, number)) for number in range(1, 4801)]
        return np.reshape(invited, (-1, 8, 16))

    spread, afresh = cycles("spread"), cycles("systematic")
    assert spread.mean(axis=(0, 1)) == pytest.approx(levels, abs=0.01)
    assert spread[:, 0].mean(axis=0) == pytest.approx(levels, abs=0.05)
    assert spread.any(axis=1).mean() > afresh.any(axis=1).mean() + 0.1
    assert (spread @ levels).sum(axis=1).std() < (afresh @ levels).sum(axis=1).std()


def test_a_rota_keeps_each_rounds_rates_and_gives_each_client_the_turns_that_it_signed_for():
    levels, config = np.array([0.7, 0.3, 0.14, 0.07]), simple_config(20, schedule="rota")
    method = Method.of(config.model_copy(update={"training": config.training.model_copy(update={"rounds_before": 7})}))
    method.schedule.start(levels, np.ones(4))
    draws = map(Randomness.from_seed, range(400))
    invited = np.array([[np.isin(range(4), method.invite(own, number)) for number in range(8, 28)] for own in draws])
    assert invited.mean(axis=0) == pytest.approx(np.tile(levels, (20, 1)), abs=0.08)
    assert np.abs(invited.sum(axis=1) - 20 * levels).max() < 2


def test_kinds_evens_out_a_kind_that_was_drawn_thrice_and_goes_on_from_its_state():
    def kinds(state):
        aggregator = AGGREGATORS["kinds"]()
        aggregator.start(SHARES * 0 + 0.25, np.zeros(2), state)
        return aggregator

    aggregator = kinds(state := {})
    for client, update in enumerate(np.eye(2)[[0, 0, 0, 1]]):
        aggregator.add(client, update, 0.5)
    step = aggregator.finish()
    assert (step.sum(), 0.5 < step[0] < 0.6) == (pytest.approx(1), True)
    resumed = kinds(dict(state))
    assert resumed.finish() == pytest.approx(aggregator.finish())
    resumed.forget(3)
    assert resumed.finish() == pytest.approx([1, 0])

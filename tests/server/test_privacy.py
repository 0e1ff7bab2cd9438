import math

import numpy as np
import pytest
from opacus.accountants import PRVAccountant
from scipy.optimize import brentq
from scipy.stats import norm

from entire.core.weights import Weights
from entire.server.privacy.accountant import Guarantee
from support import ScriptedFleet, coordinate, simple_config, simple_terms


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("epsilon", [1, 8])
def test_each_items_epsilon_agrees_with_opacus(cli, epsilon):
    items = cli("design", "--json", privacy__epsilon=epsilon).json["items"]
    assert max(item["epsilon"] for item in items) == pytest.approx(epsilon, rel=1e-3)
    for item in items:
        accountant = PRVAccountant()
        accountant.history = [(item["noise_multiplier"], item["participation"], 200)]
        assert item["epsilon"] <= epsilon
        assert item["epsilon"] == pytest.approx(accountant.get_epsilon(1e-5, eps_error=0.005 * epsilon), rel=0.02)


def test_at_level_one_epsilon_is_the_exact_gaussian_one():
    guarantee = Guarantee(3, 1e-5, 50)
    shift = math.sqrt(50) / guarantee.least_sigma({1.0: 3})

    def delta(epsilon):
        return norm.cdf(shift / 2 - epsilon / shift) - math.exp(epsilon) * norm.cdf(-shift / 2 - epsilon / shift)

    assert brentq(lambda epsilon: delta(epsilon) - 1e-5, 0, 20) == pytest.approx(3, rel=0.003)
    assert delta(3) + (1 + math.exp(3)) * guarantee.overrun_risk <= 1e-5


def test_every_round_is_noised_afresh_even_an_empty_one(tmp_path):
    fleet = ScriptedFleet(lambda *_: None)
    plan = simple_config(4, privacy={"epsilon": 1})
    result, _ = coordinate(tmp_path, simple_terms([1e-9]), plan, fleet, Weights(np.zeros(20_000)), noise=0.3)
    steps = np.diff([current.weights.parameters for current in fleet.rounds], axis=0)
    assert result.statement.clients[0].invited == 0
    assert steps.std(axis=1) == pytest.approx([0.3] * 3, rel=0.02)
    assert np.abs(np.corrcoef(steps) - np.eye(3)).max() < 0.03
    assert np.mean(np.abs(steps) > 0.6) == pytest.approx(0.0455, abs=0.004)


def test_one_clients_effect_is_the_clip_over_level_and_count_whatever_its_size_and_record(tmp_path):
    """Another step gets other noise, so there is next to none."""

    def run(name, last_update):
        fleet = ScriptedFleet(lambda client, current: last_update if (client, current.number) == ("0", 9) else None)
        plan = simple_config(9, privacy={"epsilon": 1, "clip": 2})
        return coordinate(tmp_path / name, simple_terms([1, 0.5], examples=[1000, 1]), plan, fleet, noise=1e-9)[
            1
        ].parameters

    assert run("with", [3e6, 4e6]) - run("without", [0, 0]) == pytest.approx([0.6, 0.8])


def test_under_privacy_the_cap_falls_where_it_would_if_everyone_delivered(tmp_path):
    plan = simple_config(50, privacy={"epsilon": 1, "insecure_repeatable": True})  # For the same invitations.
    fleets = {"all": ScriptedFleet(), "none": ScriptedFleet(lambda *_: None)}
    everyone, nobody = (
        coordinate(tmp_path / name, simple_terms([0.5] * 4), plan, fleet, cap=100, noise=1)[0]
        for name, fleet in fleets.items()
    )
    assert (everyone.stop_reason, nobody.spent) == ("budget", 0)
    assert nobody.rounds_completed == everyone.rounds_completed

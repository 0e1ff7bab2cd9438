import numpy as np
import pytest

from entire import EntireError, convergence_bound
from entire.core.randomness import Randomness
from entire.core.weights import Weights
from entire.simulation.fleet import Dropouts
from support import ScriptedFleet, coordinate, simple_config, simple_terms


@pytest.mark.parametrize("rate", [0.02, 0.1, 0.4])
@pytest.mark.slow
def test_the_bound_holds_and_is_not_idle_on_a_quadratic(tmp_path, rate):
    """f_n(x) = ‖x − c_n‖² / 2 with the c_n on a unit circle: β = ε = 1, and ∇f(x) = x."""
    levels, rounds, start, rng = np.array([0.1, 0.2, 0.4, 0.8] * 2), 150, np.array([3.0, 0]), np.random.default_rng(0)
    centres = np.column_stack([np.cos(np.arange(8) * np.pi / 4), np.sin(np.arange(8) * np.pi / 4)])
    fleet = ScriptedFleet(lambda n, now: -rate * (now.weights.parameters - centres[int(n)] + rng.normal(0, 0.5, 2)))
    for seed in range(8):
        coordinate(tmp_path / str(seed), simple_terms(levels), simple_config(rounds, seed=seed), fleet, Weights(start))
    measured = np.mean([current.weights.parameters @ current.weights.parameters for current in fleet.rounds])
    problem = {"variance_factor": np.mean(1 / levels), "clients": 8, "rounds": rounds, "smoothness": 1}
    problem |= {"initial_gap": 4.5, "gradient_variance": 0.5, "heterogeneity": 1}
    bound = convergence_bound(learning_rate=rate, **problem)
    assert bound / 5 < measured <= bound
    with pytest.raises(EntireError, match="holds only up to"):
        convergence_bound(learning_rate=0.6, **problem)


@pytest.mark.slow
@pytest.mark.parametrize("outage_rounds", [1, 4])
@pytest.mark.parametrize(("floor", "expected"), [(0.2, [1 / 3] * 3), (1, [1 / 3, 0.2, 0.1])])
def test_estimated_availability_removes_the_bias_of_dropouts(tmp_path, outage_rounds, floor, expected):
    dropouts = Dropouts(np.array([1, 0.6, 0.3]), outage_rounds, Randomness.from_seed(3))
    fleet = ScriptedFleet(lambda n, now: np.eye(3)[int(n)] if dropouts.reachable(now.number)[int(n)] else None)
    plan = simple_config(3000, availability_floor=floor)
    _, weights = coordinate(tmp_path, simple_terms([0.5, 0.7, 0.9]), plan, fleet, Weights(np.zeros(3)))
    assert weights.parameters / 3000 == pytest.approx(expected, abs=0.04)


def test_outages_last_whole_spells_at_the_stated_availability():
    dropouts = Dropouts(np.full(200, 0.7), 5, Randomness.from_seed(0))
    up = np.array([dropouts.reachable(number) for number in range(300)])
    assert up.mean() == pytest.approx(0.7, abs=0.02)
    assert all((np.diff(np.flatnonzero(np.diff(column))) % 5 == 0).all() for column in up.T)


def test_a_client_that_never_delivers_is_named_and_unpaid(tmp_path):
    fleet = ScriptedFleet(lambda client, _: None if client == "1" else [0, 0])
    result, _ = coordinate(tmp_path, simple_terms([1, 1], examples=[70, 30]), simple_config(9), fleet)
    assert (result.never_delivered, result.missing_data_share, result.missed) == (("1",), 0.3, 9)
    assert (result.statement.clients[1].earned, result.unspent_by_dropouts * 10**6) == (0, 30)


def test_a_client_that_returns_cannot_blow_up_the_step(tmp_path):
    fleet = ScriptedFleet(lambda _, current: [1, 1] if current.number == 200 else None)
    _, weights = coordinate(tmp_path, simple_terms([1]), simple_config(200), fleet)
    assert weights.parameters == pytest.approx([5, 5])


@pytest.mark.parametrize("aggregator", ["memory", "drift"])
def test_a_client_that_leaves_stops_steering_the_model(tmp_path, aggregator):
    fleet = ScriptedFleet(lambda _, current: [1, 1] if current.number == 1 else None)
    _, weights = coordinate(tmp_path, simple_terms([1]), simple_config(50, aggregator, forget_after=3), fleet)
    assert weights.parameters == pytest.approx([4, 4])


@pytest.mark.parametrize(
    ("update", "evaluate", "rounds"),
    [([1e308, 0], lambda _: {}, 2), ([np.nan, 0], lambda _: {}, 3), ([1, 0], lambda _: {"loss": np.inf}, 1)],
)
def test_divergence_ends_the_run_with_finite_weights(tmp_path, update, evaluate, rounds):
    fleet = ScriptedFleet(lambda *_: update)
    result, weights = coordinate(tmp_path, simple_terms([1, 1]), simple_config(50), fleet, evaluate=evaluate)
    assert (result.stop_reason, result.rounds_completed) == ("diverged", rounds)
    assert np.isfinite(weights.parameters).all()


def test_a_checkpoint_writes_only_the_stored_updates_that_changed(tmp_path):
    logs = []

    def evaluate(_):
        logs.append((tmp_path / "ledger.sqlite-wal").stat().st_size)
        return {}

    fleet = ScriptedFleet(
        lambda client, current: np.full(20_000, current.number) if current.number == 1 or client == "0" else None
    )
    coordinate(tmp_path, simple_terms([1] * 60), simple_config(3, "memory"), fleet, Weights(np.zeros(20_000)), evaluate)
    everyone, one_client = logs[1], logs[2] - logs[1]
    assert everyone > 60 * 160_000
    assert 160_000 < one_client < 8 * 160_000

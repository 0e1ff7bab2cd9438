import numpy as np
import pytest
import torch

from entire.core.weights import Weights, split
from entire.screening.update import Update
from entire.server.global_model import GlobalModel, initial_state
from entire.server.method import Method
from entire.server.optimisers.base import Adam, parameter_change
from entire.server.optimisers.muon import Muon
from entire.server.optimisers.whitened import Whitened
from entire.torch.learner import TorchLearner
from support import VectorLearner, simple_config


def server(start, aggregator="unbiased", shares=(0.25, 0.75), **training):
    config, learner = (
        simple_config(10, aggregator, **training),
        VectorLearner({"w": start.parameters.shape}, start.buffers),
    )
    return GlobalModel(Method.of(config), config.training, learner, np.array(shares), initial_state(start))


def started(optimiser, shapes):
    optimiser.start(shapes, {})
    return optimiser


def test_adam_with_decay_matches_pytorch():
    steps, optimiser, ours = np.random.default_rng(0).normal(size=(10, 5)), started(Adam(), {"w": (5,)}), np.zeros(5)
    training = simple_config(10, server_learning_rate=0.1, server_momentum=0.5, server_decay=0.5).training
    theirs = torch.zeros(5, dtype=torch.float64)
    adam = torch.optim.Adam([theirs], betas=(0.5, 0.99), eps=1e-12, maximize=True)
    for number, (step, factor) in enumerate(zip(steps, [1] * 6 + [0.8, 0.6, 0.4, 0.2], strict=True), 1):
        ours += parameter_change(optimiser, training, step, number)
        theirs.grad, adam.param_groups[0]["lr"] = torch.tensor(step), 0.1 * factor
        adam.step()
    assert ours == pytest.approx(theirs.numpy())


def test_muon_takes_each_layers_polar_factor():
    shapes = {
        "a.weight": (3, 2, 2),
        "a.bias": (3,),
        "b.weight": (6, 2),
        "norm.weight": (4,),
        "scale": (),
        "idle": (2, 2),
    }
    step = np.append(np.random.default_rng(0).normal(size=32), np.zeros(4))
    given, change = (split(v, shapes) for v in (step, started(Muon(), shapes).direction(step, step, 1)))
    for layer in (lambda p: np.column_stack([p["a.weight"].reshape(3, 4), p["a.bias"]]), lambda p: p["b.weight"]):
        left, _, right = np.linalg.svd(layer(given), full_matrices=False)
        assert layer(change) == pytest.approx(left @ right, abs=1e-4)
    assert change["norm.weight"] == pytest.approx(0.25 * given["norm.weight"] / np.linalg.norm(given["norm.weight"]))
    assert not change["idle"].any()


def test_buffers_take_the_plain_mean_and_keep_their_types():
    def buffers(variance, count):
        return {"running_var": np.float32([variance]), "count": np.array(count), "mask": np.float32([-np.inf])}

    model = server(Weights(np.zeros(1), buffers(1, 0)))
    for client, own in enumerate([buffers(0.1, 3), buffers(0.5, 7)]):
        assert model.flaw(Weights(np.ones(1), own)) is None
        model.add(client, Weights(np.ones(1), own), chance=0.01)
    assert model.advance(1, None)
    assert model.weights.parameters == pytest.approx([100])
    assert model.weights.buffers["running_var"] == pytest.approx([0.4])
    assert repr(model.weights.buffers["count"]) == repr(np.array(7))
    assert TorchLearner.flaw(None, Weights(np.ones(1), buffers(-1, 3)), model.weights) == "a negative variance"


def test_the_norm_bound_tames_a_faulty_client_and_leaves_others_alone():
    model = server(Weights(np.zeros(2, np.float32)), max_update_norm=1)
    model.add(0, Weights(np.float32([3e37, 4e37])), chance=0.25)
    model.add(1, Weights(np.float32([0.1, 0])), chance=0.75)
    model.advance(1, None)
    assert model.weights.parameters == pytest.approx([0.7, 0.8])


def test_drift_stores_the_update_less_its_correction():
    model = server(Weights(np.zeros(1)), "drift")
    for number in (1, 2, 3):
        for client, own in enumerate([4.0, -8.0]):
            sent = Weights(own + model.correction(client))
            model.add(client, Update(client, sent, model.correction(client)).content, chance=1)
        model.advance(number, None)
    assert model.weights.parameters == pytest.approx([-15])
    assert model.correction(0) == pytest.approx([-9])


def test_the_order_of_replies_does_not_show_in_the_model():
    updates, models = np.random.default_rng(0).standard_normal((50, 100), np.float32), []
    for order in (range(50), reversed(range(50))):
        model = server(Weights(np.zeros(100, np.float32)), "drift", shares=np.full(50, 0.02))
        for client in order:
            model.add(client, Weights(updates[client]), chance=0.3)
        model.advance(1, None)
        models.append((model.weights.parameters.tobytes(), model.correction(0).tobytes()))
    assert models[0] == models[1]


def test_the_released_model_is_the_running_average():
    model = server(Weights(np.zeros(1)), model_average=0.9)
    for number in (1, 2, 3):
        model.add(1, Weights(np.ones(1)), chance=0.75)
        model.advance(number, None)
    assert (model.weights.parameters[0], model.released.parameters[0]) == pytest.approx((3, 2))


@pytest.mark.parametrize("shape", [(3, 20), (20, 3), (6, 6)])
def test_whitened_is_a_flattened_step_between_two_powers_of_all_steps_gram_matrix(shape):
    steps = np.random.default_rng(0).normal(size=(4, *shape)) * np.geomspace(1, 10, shape[1])
    optimiser = started(Whitened(), {"w": shape})
    *_, found = (optimiser.direction(step.ravel(), steps[0].ravel(), 3) for step in steps)
    squares, axes = np.linalg.eigh(sum(step.T @ step for step in steps))
    damping = axes * (1 + squares / (0.002 * squares[-1])) ** -0.4 @ axes.T
    left, values, right = np.linalg.svd(steps[0] @ damping, full_matrices=False)
    expected = left * values**0.16 @ right @ damping
    assert found == pytest.approx(expected.ravel() * np.sqrt(min(shape)) / np.linalg.norm(expected), abs=1e-3)


@pytest.mark.parametrize(("round_number", "share"), [(1, 1 / 3), (2, 2 / 3), (3, 1), (50, 1)])
def test_whitened_warms_up_and_takes_vectors_and_layers_that_never_move(round_number, share):
    shapes, step = {"idle": (2, 2), "norm": (4,), "scale": ()}, np.append(np.zeros(4), np.ones(5))
    found = started(Whitened(), shapes).direction(step, step, round_number)
    assert found == pytest.approx(share * started(Muon(), shapes).direction(step, step, 1))


def test_a_rejected_step_leaves_no_trace_in_the_state():
    config, start = simple_config(10, "unbiased", server_momentum=0.5), Weights(np.zeros(2))
    state = initial_state(start)
    model = GlobalModel(Method.of(config), config.training, VectorLearner({"w": (2,)}), np.ones(1), state)
    for is_sound in (False, True):
        model.add(0, Weights(np.ones(2)), chance=1)
        assert model.advance(1, None)
        (model.keep if is_sound else model.take_back)()
        assert model.weights.parameters.any() == is_sound
        assert ("optimiser/momentum" in state) == is_sound
    assert state["optimiser/momentum"] == pytest.approx([0.5, 0.5])

import numpy as np
import pytest
import torch
from pydantic import ValidationError

from entire.core.weights import Weights
from entire.server.optimisers.shrinkage.axes import Axes
from entire.server.optimisers.shrinkage.fit import Fit, FitPool
from entire.server.optimisers.shrinkage.linear_decomposition import LinearDecomposition, Parts
from entire.server.optimisers.shrinkage.optimiser import Shrinkage
from entire.torch.models import ModelSpec, linear, mlp
from entire.torch.network import Network


@pytest.mark.parametrize("make", [linear, mlp])
@pytest.mark.parametrize("outputs", [1, 2, 5, 45])
def test_the_network_computes_its_parts_and_autograd_agrees_on_their_gradient(make, outputs):
    rng, network = np.random.default_rng(0), Network(make(ModelSpec((4,), outputs)).double(), torch.device("cpu"))
    anatomy = LinearDecomposition(network.shapes)
    rows = rng.normal(0, 0.5, (anatomy.scores + anatomy.bends, 5))
    rows[: anatomy.scores] *= anatomy.lanes > 0
    parts = Parts(rows, rng.normal(0, 0.2, (anatomy.scores, anatomy.bends)))
    network.load(Weights(anatomy.model(parts)))
    inputs, labels = torch.tensor(rng.normal(size=(30, 4))), torch.tensor(rng.integers(outputs, size=30))

    def loss(scores):
        return scores.square().mean() if outputs == 1 else torch.nn.functional.cross_entropy(scores, labels)

    ours, mix = (torch.tensor(part, requires_grad=True) for part in (parts.rows, parts.mix))
    sums = torch.hstack([inputs, torch.ones(30, 1)]) @ ours.T
    scores = sums[:, : anatomy.scores] * (anatomy.lanes > 0) + sums[:, anatomy.scores :].relu() @ mix.T
    wanted, got = loss(torch.hstack([0 * scores, scores]) if outputs == 2 else scores), loss(network.module(inputs))
    assert got.item() == pytest.approx(wanted.item())

    (wanted + got).backward()
    flat = torch.cat([parameter.grad.ravel() for parameter in network.trainable.values()]).numpy()
    assert anatomy.of_gradient(flat).rows == pytest.approx(ours.grad.numpy())
    assert anatomy.of_gradient(flat).mix == pytest.approx(mix.grad.numpy())
    assert anatomy.of_model(anatomy.model(parts)).rows == pytest.approx(parts.rows)


def test_the_axes_of_a_wide_layer_are_orthogonal_and_their_state_grows_with_the_width_alone():
    state, gradients = {}, np.random.default_rng(0).normal(size=(8, 700))
    axes = Axes(700, state)
    axes.learn(gradients, 1, np.zeros_like(gradients))
    turned = axes.along(gradients)
    assert axes.back(turned) == pytest.approx(gradients)
    assert (np.abs(turned).max(axis=0) > 1e-3).sum() == 3 * 8
    assert sum(array.size for array in state.values()) < 2 * 256 * 700
    assert np.array_equal(Axes(700, state).along(gradients), turned)


def test_one_client_cannot_set_the_pooled_fit():
    pool = FitPool(inputs=10, state={})
    assert pool.finish() is None
    pool.add(Fit(size=10.0, curvature=2.0, scatter=2.0), fraction=0.99, chance=1)
    pool.add(Fit(size=1e300, curvature=1e300, scatter=1e300), fraction=0.01, chance=1)
    fit = pool.finish()
    assert fit.size < 11
    assert fit.scatter < 30
    assert pool.finish() == fit
    for figure in ("-1", "NaN", '"1"'):
        with pytest.raises(ValidationError):
            Fit.model_validate_json(f'{{"size": 1, "curvature": 1, "scatter": {figure}}}')


def test_without_reports_the_prior_is_that_of_scikit_learns_default():
    from sklearn.linear_model import LogisticRegression

    from entire.server.optimisers.base import parameter_change
    from support import simple_config

    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(40, 3))
    labels = (inputs[:, 0] + rng.logistic(size=40) > 0).astype(float)
    shapes, optimiser = {"weight": (2, 3), "bias": (2,)}, Shrinkage()
    pace = simple_config(300, server_learning_rate=0.1, server_momentum=0.6, server_decay=1).training
    optimiser.start(shapes, {})
    parameters = optimiser.first_parameters(shapes, 0)
    for number in range(1, 301):
        slope, bias = parameters[3:6] - parameters[:3], parameters[7] - parameters[6]
        residuals = (labels - 1 / (1 + np.exp(-inputs @ slope - bias))) / 40
        descent = np.concatenate([-residuals @ inputs, residuals @ inputs, [-residuals.sum(), residuals.sum()]])
        parameters += parameter_change(optimiser, pace, optimiser.with_prior(descent, parameters, 40, number), number)
    theirs = LogisticRegression(tol=1e-8).fit(inputs, labels)
    assert [*slope, bias] == pytest.approx([*theirs.coef_[0], *theirs.intercept_], abs=0.003)

"""The model that a client would have on its own: the run's method, for a federation of one."""

import numpy as np

from entire.config.resolved import LocalTraining
from entire.core.arrays import Array
from entire.core.seeding import seeded
from entire.core.weights import Assignment, Shapes, Weights, split
from entire.data.examples import AnyDataset, batch, size
from entire.evaluation.assessment import Alone
from entire.evaluation.predictions import softmax
from entire.server.learner import Turn
from entire.server.optimisers import OPTIMISERS
from entire.server.optimisers.base import parameter_change
from entire.server.optimisers.shrinkage.optimiser import Shrinkage
from entire.torch.client_statistics import Rows, statistics_of
from entire.torch.fast.trainer_selection import choose_trainer
from entire.torch.losses import Loss
from entire.torch.network import Network
from entire.torch.objective import Objective
from entire.torch.own_loop import OwnLoop


def trained_alone(
    network: Network, dataset: AnyDataset, loss: Loss, local: LocalTraining, alone: Alone, own_loop: OwnLoop | None
) -> Weights | None:
    """From the weights that `network` holds, unless the optimiser has a start of its own. None if it diverges."""
    weights, optimiser = network.read(), OPTIMISERS[alone.optimiser]()
    optimiser.start(network.shapes, {})
    local = local.model_copy(update={"personalise": False})
    if isinstance(optimiser, Shrinkage):
        parameters = _regularised(optimiser, Objective(network, loss), dataset, local, alone)
        return None if parameters is None else Weights(parameters.astype(weights.parameters.dtype))
    trainer = choose_trainer(network, [dataset], loss, own_loop)
    for number in range(1, alone.rounds + 1):
        (update,) = trainer.train(weights, local, [Turn(0, Assignment(alone.seed + number))])
        step = update.parameters
        if step.shape != weights.parameters.shape or not np.isfinite(step).all():
            return None
        weights = Weights(weights.parameters + parameter_change(optimiser, alone, step, number), update.buffers)
    return weights


def _regularised(
    optimiser: Shrinkage, objective: Objective, dataset: AnyDataset, local: LocalTraining, alone: Alone
) -> Array | None:
    """In NumPy, since on a client's few rows nearly all of PyTorch's time would go on its calls."""
    examples, shapes = size(dataset), optimiser.shapes
    device = objective.network.device
    with seeded(alone.seed, device):
        parts = objective.split_batch(batch(dataset, np.arange(examples), device))
    inputs, targets = parts.inputs.numpy(force=True), parts.targets.numpy(force=True)
    inputs = inputs.reshape(examples, -1)
    sizes = np.square(inputs, dtype=np.float64).sum(axis=1)
    parameters = optimiser.first_parameters(shapes, alone.seed).astype(inputs.dtype)
    for number in range(1, alone.rounds + 1):
        with np.errstate(over="ignore", invalid="ignore"):
            outputs, descent = _descent(shapes, parameters, inputs, targets, local.class_weights)
        if not np.isfinite(descent).all():
            return None
        if fit := statistics_of(Rows(outputs, targets, sizes), local).fit:
            optimiser.fits.add(fit, fraction=1, chance=1)
        step = optimiser.with_prior(descent, parameters, examples, number)
        parameters = parameters + parameter_change(optimiser, alone, step, number)
    return parameters


def _descent(
    shapes: Shapes, parameters: Array, inputs: Array, targets: Array, class_weights: list[float] | None
) -> tuple[Array, Array]:
    """The outputs, and the negative gradient of the mean loss."""
    *hidden_layer, weight, bias = split(parameters, shapes).values()
    hidden = np.maximum(inputs @ hidden_layer[0].T + hidden_layer[1], 0) if hidden_layer else inputs
    outputs = (hidden @ weight.T + bias).astype(np.float64)
    if targets.dtype.kind == "f":
        pull = 2 * (targets.reshape(outputs.shape) - outputs)
    else:
        pull = (targets[:, None] == np.arange(len(bias))) - softmax(outputs)
        pull *= np.array(class_weights)[targets, None] if class_weights else 1
    pull = (pull / len(inputs)).astype(inputs.dtype)
    pieces = [pull.T @ hidden, pull.sum(axis=0)]
    if hidden_layer:
        earlier = pull @ weight * (hidden > 0)
        pieces = [earlier.T @ inputs, earlier.sum(axis=0), *pieces]
    return outputs, np.concatenate([piece.ravel() for piece in pieces])

"""The model that a client would have on its own: the run's method, for a federation of one."""

import numpy as np

from entire.config.resolved import LocalTraining
from entire.core.weights import Assignment, Weights
from entire.data.examples import AnyDataset, size
from entire.evaluation.assessment import Alone
from entire.server.learner import Turn
from entire.server.optimisers import OPTIMISERS
from entire.server.optimisers.base import parameter_change, with_ridge
from entire.torch.fast.trainer_selection import choose_trainer
from entire.torch.losses import Loss
from entire.torch.network import Network
from entire.torch.own_loop import OwnLoop


def trained_alone(
    network: Network, dataset: AnyDataset, loss: Loss, local: LocalTraining, alone: Alone, own_loop: OwnLoop | None
) -> Weights | None:
    """From the weights that `network` holds. None if it diverges."""
    weights, optimiser = network.read(), OPTIMISERS[alone.optimiser]()
    optimiser.start(network.shapes, {})
    local = local.model_copy(update={"personalise": False})
    trainer = choose_trainer(network, [dataset], loss, own_loop)
    for number in range(1, alone.rounds + 1):
        (update,) = trainer.train(weights, local, [Turn(0, Assignment(alone.seed + number))])
        step = update.parameters
        if step.shape != weights.parameters.shape or not np.isfinite(step).all():
            return None
        step = with_ridge(step, weights.parameters, network.shapes, alone.ridge, size(dataset))
        weights = Weights(weights.parameters + parameter_change(optimiser, alone, step, number), update.buffers)
    return weights

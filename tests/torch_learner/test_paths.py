import copy
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import TensorDataset

from entire.config.resolved import LocalTraining
from entire.core.weights import Assignment
from entire.data.examples import packed
from entire.server.learner import Turn
from entire.torch.fast import kernel
from entire.torch.fast.trainer import CompiledTrainer
from entire.torch.fast.trainer_selection import choose_trainer
from entire.torch.models import ModelSpec, cnn, mlp
from entire.torch.network import Network
from entire.torch.trainer import shuffles

SPEC = ModelSpec((1, 8, 8), 3)


class Own(nn.Module):
    def __init__(self, between=functional.relu):
        super().__init__()
        self.last, self.first, self.between = nn.Linear(7, 3), nn.Linear(64, 7, bias=False), between

    def forward(self, inputs):
        return self.last(self.between(self.first(inputs.view(inputs.shape[0], -1))))


class Within(Own):
    """Its first layer runs in a `with` block."""

    def __init__(self, block):
        super().__init__()
        self.block = block

    def forward(self, inputs):
        with self.block():
            hidden = self.first(inputs.flatten(1))
        return self.last(hidden)


class Doubling(Own):
    def __call__(self, inputs):
        return 2 * super().__call__(inputs)


def altered(change):
    model = mlp(SPEC)
    change(model)
    return model


def twice():
    shared = nn.Linear(64, 64)
    return nn.Sequential(nn.Flatten(), shared, nn.ReLU(), shared, nn.Linear(64, 3))


COMPILED = {
    "built-in": lambda: mlp(SPEC),
    "own": Own,
    "own, with a method": lambda: Own(lambda hidden: hidden.relu()),
    "linear": lambda: nn.Sequential(nn.Flatten(), nn.Linear(64, 3)),
    "cnn": lambda: cnn(SPEC),
}
OTHERS = {
    "smooth": lambda: nn.Sequential(nn.Flatten(), nn.Linear(64, 9), nn.Sigmoid(), nn.Linear(9, 3), nn.Tanh()),
    "reflected padding": lambda: nn.Sequential(
        nn.Conv2d(1, 2, 3, padding=1, padding_mode="reflect"), nn.Flatten(), nn.Linear(128, 3)
    ),
    "residual": lambda: Own(lambda hidden: hidden + hidden.relu()),
    "branching": lambda: Own(lambda hidden: hidden.relu() if hidden.sum() > 0 else hidden),
    "dropout": lambda: Own(nn.Dropout(0.5)),
    "coin": lambda: Own(lambda hidden: hidden.relu() if random.random() < 0.5 else hidden),
    "frozen": lambda: altered(lambda model: model[1].bias.requires_grad_(False)),
    "hooked": lambda: altered(lambda model: model[1].register_forward_hook(lambda _, __, output: 2 * output)),
    "tied": twice,
    "frozen by a block": lambda: Within(torch.no_grad),
    "with its own call": Doubling,
}


def textbook_update(model, dataset, local, assignment):
    model = copy.deepcopy(model)
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    before = nn.utils.parameters_to_vector(trainable).detach()
    batches = [rows for order in shuffles(len(dataset), 2, assignment.seed) for rows in torch.tensor(order).split(10)]
    optimiser = torch.optim.SGD(
        trainable, lr=local.learning_rate * (local.reference_steps or len(batches)) / len(batches)
    )
    torch.manual_seed(assignment.seed)
    random.seed(assignment.seed)
    for rows in batches:
        optimiser.zero_grad()
        functional.cross_entropy(model(dataset[rows][0]), dataset[rows][1]).backward()
        optimiser.step()
        if assignment.correction is not None:
            nudged = nn.utils.parameters_to_vector(trainable) + torch.tensor(assignment.correction) / len(batches)
            nn.utils.vector_to_parameters(nudged.detach(), trainable)
    return (nn.utils.parameters_to_vector(trainable).detach() - before).numpy()


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
)
@pytest.mark.parametrize("drift", [False, True])
@pytest.mark.parametrize("name", COMPILED | OTHERS)
def test_every_path_gives_the_textbook_loops_update(name, drift, device):
    if (name, device) == ("dropout", "cuda"):
        pytest.skip("a GPU draws other masks")
    torch.manual_seed(0)
    model = (COMPILED | OTHERS)[name]()
    datasets = [TensorDataset(torch.randn(size, 1, 8, 8), torch.randint(3, (size,))) for size in (11, 47, 1, 30, 4, 47)]
    network = Network(model, torch.device(device))
    weights, local = (
        network.read(),
        LocalTraining(local_epochs=2, batch_size=10, learning_rate=0.05, reference_steps=6 if drift else None),
    )
    corrections = np.random.default_rng(0).normal(0, 0.01, (6, len(weights.parameters))).astype(np.float32)
    turns = [Turn(index, Assignment(100 + index, corrections[index] if drift else None)) for index in range(6)]

    trainer = choose_trainer(network, packed(datasets), functional.cross_entropy, None)
    assert isinstance(trainer, CompiledTrainer) == (name in COMPILED and device == "cpu" and bool(kernel.descend))
    for turn, update in zip(turns, trainer.train(weights, local, turns), strict=True):
        expected = textbook_update(model, datasets[turn.dataset], local, turn.assignment)
        assert np.abs(expected).max() > 1e-3
        np.testing.assert_allclose(update.parameters, expected, atol=5e-6 if device == "cpu" else 1e-3)


def test_a_model_with_mixed_precision_takes_the_plain_path():
    datasets, model = packed([TensorDataset(torch.randn(4, 1, 8, 8), torch.randint(3, (4,)))]), Own()

    class Mixed(nn.Sequential):
        @torch.autocast("cpu")
        def forward(self, inputs):
            return super().forward(inputs)

    trainer = choose_trainer(Network(Mixed(model), torch.device("cpu")), datasets, functional.cross_entropy, None)
    assert not isinstance(trainer, CompiledTrainer)


@pytest.mark.parametrize("loss", [nn.CrossEntropyLoss(label_smoothing=0.1), functional.multi_margin_loss])
def test_another_loss_takes_the_plain_path(loss):
    datasets = packed([TensorDataset(torch.randn(4, 1, 8, 8), torch.randint(3, (4,)))])
    assert not isinstance(
        choose_trainer(Network(mlp(SPEC), torch.device("cpu")), datasets, loss, None), CompiledTrainer
    )

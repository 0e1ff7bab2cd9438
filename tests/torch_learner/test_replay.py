import copy
import random
import threading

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
from entire.torch.fast.replay import ReplayTrainer
from entire.torch.losses import cox_loss
from entire.torch.network import Network
from entire.torch.trainer import PlainTrainer
from support import train

SIZES = (11, 27, 1, 27)
SETTINGS = {"scale": 1.0, "calls": 0}


class Own(nn.Module):
    """`between` is given the model and its hidden units."""

    def __init__(self, between=lambda model, hidden: hidden.tanh(), **parts):
        super().__init__()
        self.first, self.last, self.between = nn.Linear(16, 8), nn.Linear(8, 3), between
        self.register_buffer("seen", torch.zeros(8))
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, inputs):
        return self.last(self.between(self, self.first(inputs.flatten(1))))


class Reversal(torch.autograd.Function):
    forward = staticmethod(lambda _, hidden: hidden.view_as(hidden))
    backward = staticmethod(lambda _, gradient: -gradient.clamp(-0.01, 0.01))


class Leaky(Reversal):
    """It reads values on the way back, where nothing watches."""

    backward = staticmethod(lambda _, gradient: torch.from_numpy(gradient.numpy() * 2))


class Scaling(Own):
    def forward(self, inputs):
        return super().forward(inputs.div_(2))


def in_sequence(layer):
    def through(model, hidden):
        made = model.layer(hidden.view(-1, 2, 4))
        return (made[0] if isinstance(made, tuple) else made).flatten(1)

    return Own(through, layer=layer)


def averaging(model, hidden):
    model.seen.lerp_(hidden.detach().mean(0), 0.1)
    return hidden - model.seen


def from_a_literal(model, hidden):
    total = torch.tensor(1.0)
    total += hidden.mean()
    return hidden * total


def counting(model, hidden):
    model.calls += 1
    return hidden * (model.calls > 12)


def counting_globally(model, hidden):
    SETTINGS["calls"] += 1
    return hidden * (SETTINGS["calls"] > 12)


def replacing(model, hidden):
    model.seen = model.seen + hidden.detach().mean(0)
    return hidden + model.seen


def constraining(model, hidden):
    model.last.weight.data = model.last.weight.data.clamp(-0.3, 0.3)
    return hidden


def rarely(is_large):
    """The branch is taken by one example of the last client."""
    return lambda: Own(lambda model, hidden: hidden.tanh() if is_large(hidden.detach().abs().max()) else hidden)


REPLAYED = {
    "smooth": Own,
    "branching on a shape": lambda: Own(lambda model, hidden: hidden.relu() if len(hidden) > 3 else -hidden),
    "dropout": lambda: Own(lambda model, hidden: functional.dropout(hidden + torch.randn_like(hidden))),
    "BatchNorm": lambda: nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(8, 3)),
    "a buffer of its own": lambda: Own(averaging),
    "an unused and a frozen part": lambda: Own(spare=nn.Linear(2, 2), first=nn.Linear(16, 8).requires_grad_(False)),
    "LSTM": lambda: in_sequence(nn.LSTM(4, 4, batch_first=True)),
    "GRU": lambda: in_sequence(nn.GRU(4, 4, batch_first=True)),
    "transformer": lambda: in_sequence(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)),
    "a gradient of its own": lambda: Own(lambda model, hidden: Reversal.apply(hidden)),
    "a literal that it writes to": lambda: Own(from_a_literal),
    "writing to its inputs": Scaling,
}
PLAIN = {
    "item": (rarely(lambda most: most > 20), "values, by item"),
    "numpy": (rarely(lambda most: most.numpy() > 20), "values, by numpy"),
    "tolist": (rarely(lambda most: most.tolist() > 20), "values, by tolist"),
    "a mask": (lambda: Own(lambda model, hidden: hidden * hidden[hidden > 0].mean()), "values, by index"),
    "a list": (lambda: Own(lambda model, hidden: hidden + torch.tensor([hidden.detach().max()])), "by tensor"),
    "a coin": (lambda: Own(lambda model, hidden: hidden * (random.random() > 0.05)), "Python's or NumPy's generator"),
    "NumPy's coin": (lambda: Own(lambda model, hidden: hidden * (np.random.rand() > 0.05)), "NumPy's generator"),
    "its own coin": (lambda: Own(lambda m, hidden: hidden * (m.coin.random() > 0.2), coin=random.Random(0)), "changes"),
    "a counter": (lambda: Own(counting, calls=0), "changes Python objects"),
    "a global counter": (lambda: Own(counting_globally), "changes Python objects"),
    "a new buffer": (lambda: Own(replacing), "changes Python objects"),
    "new data": (lambda: Own(constraining), "step"),  # By its address, or else by the setter.
    "a lock": (lambda: Own(lambda model, hidden, lock=threading.Lock(): hidden), "cannot be watched"),  # noqa: B008
    "an unseen read": (lambda: Own(lambda model, hidden: Leaky.apply(hidden)), "differs from the plain loop"),
}


def clients(form=TensorDataset, targets=lambda size: torch.randint(3, (size,))):
    torch.manual_seed(0)
    inputs = [torch.randn(size, 1, 4, 4) for size in SIZES]
    inputs[-1][5] *= 100
    return packed([form(own, targets(len(own))) for own in inputs])


def compared(make, datasets, loss=functional.cross_entropy, **settings):
    """The replaying trainer, once it has given the plain loop's bytes for every client. The scale changes halfway."""
    local, made = LocalTraining(local_epochs=2, batch_size=5, learning_rate=0.01, **settings), []
    for kind in (PlainTrainer, lambda *given: ReplayTrainer(*given, patience=2)):
        torch.manual_seed(1)
        SETTINGS.update(scale=1.0, calls=0)
        network = Network(make(), torch.device("cpu"))
        trainer, weights = kind(network, datasets, loss), network.read()
        turns = [Turn(n, Assignment(n, weights.parameters / 100)) for n in range(len(SIZES))]
        made.append(trainer.train(weights, local, turns[:2]))
        SETTINGS["scale"] = 0.5
        made[-1] += trainer.train(weights, local, turns[2:])
    for expected, update in zip(*made, strict=True):
        assert 0 < np.abs(expected.parameters).max() < np.inf
        np.testing.assert_array_equal(update.parameters, expected.parameters)
        np.testing.assert_equal(update.buffers, expected.buffers)
    return trainer


@pytest.mark.parametrize("name", REPLAYED)
def test_a_replay_gives_the_plain_loops_bytes(name):
    trainer = compared(REPLAYED[name], clients())
    assert (trainer.obstacle, trainer.replayed) == ("", 23)  # Of 32. Three forms each take three plain steps.


@pytest.mark.parametrize("name", PLAIN)
def test_what_a_replay_would_get_wrong_stays_plain(name):
    make, reason = PLAIN[name]
    trainer = compared(make, clients())
    assert (reason in trainer.obstacle, trainer.replayed) == (True, 0), trainer.obstacle


@pytest.mark.parametrize(
    "settings", [{"local_optimiser": "adamw"}, {"class_weights": [0.2, 1, 3]}, {"personalise": True}]
)
def test_it_replays_under_every_local_setting(settings):
    assert compared(REPLAYED["BatchNorm"], clients(), **settings).replayed == 23


def test_a_users_loss_is_recorded_again_when_a_value_that_it_reads_changes():
    def loss(outputs, targets):
        return SETTINGS["scale"] * functional.multi_margin_loss(outputs, targets)

    trainer = compared(Own, clients(), loss)
    assert (trainer.obstacle, trainer.replayed) == ("", 11 + 5)


def test_a_loss_that_is_worked_out_in_numpy_stays_plain():
    datasets = clients(targets=lambda size: torch.stack([torch.rand(size), torch.ones(size)], 1))
    assert "numpy" in compared(lambda: Own(last=nn.Linear(8, 1)), datasets, cox_loss).obstacle


def test_any_data_set_is_replayed():
    def dicts(inputs, targets):
        return [{"inputs": one, "label": label} for one, label in zip(inputs, targets, strict=True)]

    assert compared(REPLAYED["dropout"], clients(dicts)).replayed == 23


@pytest.mark.parametrize(
    ("make", "path"), [(REPLAYED["dropout"], "replayed"), (PLAIN["item"][0], "plain, since the step depends on a")]
)
def test_a_run_says_which_path_it_took_and_gives_one_model_for_any_number_of_workers(tmp_path, make, path):
    datasets, model = [own.given for own in clients()], make()
    for workers in (1, 2):
        result = train(copy.deepcopy(model), datasets, tmp_path / str(workers), rounds=4, batch_size=5, workers=workers)
        assert result.training_path.startswith(path)
    assert (tmp_path / "1/model.safetensors").read_bytes() == (tmp_path / "2/model.safetensors").read_bytes()

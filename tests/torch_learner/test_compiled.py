import itertools
import threading
import time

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
from entire.torch.fast import compiled, kernel
from entire.torch.fast.trainer import CompiledTrainer
from entire.torch.fast.trainer_selection import choose_trainer
from entire.torch.losses import squared_error
from entire.torch.models import ModelSpec, cnn
from entire.torch.network import Network
from entire.torch.trainer import PlainTrainer
from entire.torch.workers import Threads

SIZES = (11, 47, 1, 30, 4)


def chain(*widths, bias=True):
    layers = [part for pair in itertools.pairwise(widths) for part in (nn.Linear(*pair, bias), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


class LastFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.last, self.middle, self.first = nn.Linear(5, 3), nn.Linear(17, 5), nn.Linear(300, 17, bias=False)

    def forward(self, inputs):
        return self.last(self.middle(self.first(inputs).relu()))


class Convolving(nn.Module):
    """For images of 2 by 13 by 18. An odd side loses its last row to the pooling."""

    def __init__(self, pool=lambda images: functional.max_pool2d(images, 2), **settings):
        super().__init__()
        self.pool, self.first = pool, nn.Conv2d(2, 7, **{"kernel_size": 3, "padding": 1} | settings)
        self.second = nn.Conv2d(7, 11, 2, bias=False)
        with torch.no_grad():
            self.last = nn.Linear(self.features(torch.zeros(1, 2, 13, 18)).shape[1], 60)

    def features(self, images):
        images = functional.max_pool2d(self.second(self.pool(self.first(images).relu())), kernel_size=(2, 2))
        return images.view(images.size(0), -1)

    def forward(self, images):
        return self.last(self.features(images))


def one_window(window, padding, features):
    pooled = nn.Conv2d(1, 2, window, padding=padding), nn.MaxPool2d(2)
    return nn.Sequential(*pooled, nn.Flatten(), nn.ReLU(), nn.Linear(features, 99))


# Widths on both sides of the padding to 80 floats and to 4 units.
MODELS = {
    "reference": (lambda: chain(784, 50, 10), 784, 10),
    "linear": (lambda: chain(1439, 3), 1439, 3),
    "just a block": (lambda: chain(319, 79, 80), 319, 80),
    "just over a block": (lambda: chain(320, 80, 81, 2), 320, 2),
    "no biases": (lambda: chain(257, 21, 7, 4, bias=False), 257, 4),
    "in another order": (LastFirst, 300, 3),
    "regression": (lambda: chain(256, 18, 1), 256, None),
    "LeNet": (lambda: cnn(ModelSpec((3, 32, 32), 10)), (3, 32, 32), 10),
    "padded LeNet": (lambda: cnn(ModelSpec((5, 8, 9), 10)), (5, 8, 9), 10),
    "own convolutions": (Convolving, (2, 13, 18), 60),
    "widest window": (lambda: one_window(8, 0, 50), (1, 17, 17), 99),
    "narrowest window": (lambda: one_window(1, 1, 162), (1, 16, 16), 99),
}


def set_up(name, make=None):
    torch.manual_seed(1)
    usual, shape, classes = MODELS[name]
    make, shape = make or usual, np.atleast_1d(shape).tolist()
    datasets = packed(
        [
            TensorDataset(
                torch.randn(size, *shape), torch.randint(classes, (size,)) if classes else torch.randn(size, 1)
            )
            for size in SIZES
        ]
    )
    network, loss = Network(make(), torch.device("cpu")), functional.cross_entropy if classes else squared_error
    return network.read(), choose_trainer(network, datasets, loss, None), PlainTrainer(network, datasets, loss)


@pytest.fixture(params=kernel.BUILDS)
def calls(request, monkeypatch):
    made, descend = [], kernel.load(request.param) or pytest.skip("no C compiler, or another processor")
    monkeypatch.setattr(kernel, "descend", lambda *given: made.append(given) or descend(*given))
    return made


def assert_same_updates(weights, trainer, plain, local, *, drift):
    corrections = np.random.default_rng(0).normal(0, 0.01, (len(SIZES), len(weights.parameters))).astype(np.float32)
    turns = [Turn(index, Assignment(index, corrections[index] if drift else None)) for index in range(len(SIZES))]
    for update, expected in zip(trainer.train(weights, local, turns), plain.train(weights, local, turns), strict=True):
        assert np.abs(expected.parameters).max() > 1e-4
        np.testing.assert_allclose(update.parameters, expected.parameters, atol=2e-6)


@pytest.mark.parametrize(("batch_size", "drift"), [(10, True), (30, False), (1, False)])
@pytest.mark.parametrize("name", [name for name in MODELS if name != "regression"])
def test_it_gives_autograds_update(name, batch_size, drift, calls):
    local = LocalTraining(
        local_epochs=2, batch_size=batch_size, learning_rate=0.01, reference_steps=6 if drift else None
    )
    assert_same_updates(*set_up(name), local, drift=drift)
    assert len(calls) == len(SIZES)


@pytest.mark.parametrize(
    ("name", "extras"),
    [
        ("linear", {"class_weights": [0.2, 1, 3]}),
        ("reference", {"personalise": True}),
        ("regression", {"personalise": True}),
    ],
)
def test_it_weighs_classes_and_personalises_and_regresses(name, extras, calls):
    local = LocalTraining(local_epochs=2, batch_size=8, learning_rate=1e-3 if name != "regression" else 1e-4, **extras)
    assert_same_updates(*set_up(name), local, drift=True)
    assert len(calls) == len(SIZES)


@pytest.mark.parametrize("name", ["reference", "LeNet"])
def test_a_client_with_a_gap_in_its_data_sends_nan_and_spoils_no_other(name, calls):
    weights, trainer, plain = set_up(name)
    plain.datasets[1].inputs[plain.datasets[1].rows[5]].view(-1)[70] = np.nan
    local, turns = (
        LocalTraining(local_epochs=1, batch_size=10, learning_rate=0.01),
        [Turn(n, Assignment(0)) for n in (1, 0)],
    )
    spoilt, sound = trainer.train(weights, local, turns)
    assert np.isnan(spoilt.parameters).any()
    np.testing.assert_allclose(sound.parameters, plain.train(weights, local, turns[1:])[0].parameters, atol=2e-6)


@pytest.mark.parametrize(
    ("place", "spoil"),
    [
        (0, lambda forms: forms * 2),
        (0, lambda forms: -forms),
        (0, lambda forms: forms[:0]),
        *(
            (0, lambda forms, column=column: forms + 10**5 * np.eye(9, dtype=int)[column])
            for column in (0, 1, 2, 4, 7, 8)
        ),
        *((place, lambda array: array[:-1]) for place in (1, 2, 5, 6, 8, 9)),
        (3, lambda inputs: inputs[:5]),
        (4, lambda rows: -rows),
        (7, lambda _: np.zeros(9, np.float32)),
        (10, lambda _: 0),
    ],
)
@pytest.mark.parametrize("name", ["reference", "own convolutions"])
def test_arrays_that_do_not_fit_are_refused(name, place, spoil, calls):
    weights, trainer, _ = set_up(name)
    local = LocalTraining(local_epochs=1, batch_size=10, learning_rate=0.01)
    trainer.train(weights, local, [Turn(0, Assignment(0, weights.parameters))])
    arguments = list(calls[0])
    arguments[place] = spoil(arguments[place])
    with pytest.raises(ValueError, match="do not fit"):
        kernel.descend(*arguments)


def test_work_in_several_calls_gives_the_same_bytes(calls, monkeypatch):
    weights, trainer, _ = set_up("reference")
    local, turns = (
        LocalTraining(local_epochs=2, batch_size=10, learning_rate=0.01),
        [Turn(1, Assignment(0, weights.parameters))],
    )
    (whole,) = trainer.train(weights, local, turns)
    monkeypatch.setattr(compiled, "_AT_ONCE", 30)
    np.testing.assert_array_equal(trainer.train(weights, local, turns)[0].parameters, whole.parameters)
    assert len(calls) == 1 + 4


def test_stopped_threads_leave_a_client_unfinished(calls, monkeypatch):
    (weights, trainer, _), begun = set_up("reference"), threading.Event()
    local, threads = LocalTraining(local_epochs=100, batch_size=1, learning_rate=0.01), Threads(trainer, 1)
    monkeypatch.setattr(compiled, "_AT_ONCE", 1)
    monkeypatch.setattr(kernel, "descend", lambda *given: (calls.append(given), begun.set(), time.sleep(0.01)))
    threads.train(weights, local, [Turn(1, Assignment(0))], 1)
    begun.wait()
    threads.stop()
    assert (len(calls) < local.steps(SIZES[1]), trainer.kernel.halted) == (True, False)


@pytest.mark.parametrize(("shape", "units"), [((1, 4, 5000), 2), ((1, 16, 16), 64), ((24, 8, 8), 24)])
def test_large_images_and_many_channels_are_left_to_pytorch(shape, units):
    pooled = nn.Conv2d(shape[0], units, 3, padding=1), nn.MaxPool2d(2), nn.Flatten()
    network = Network(nn.Sequential(*pooled, nn.Linear(units * shape[1] * shape[2] // 4, 9)), torch.device("cpu"))
    datasets = packed([TensorDataset(torch.randn(2, *shape), torch.arange(2))])
    assert isinstance(choose_trainer(network, datasets, functional.cross_entropy, None), PlainTrainer)


@pytest.mark.parametrize(
    "settings",
    [
        {"stride": 2},
        {"dilation": 2},
        {"padding": "same"},
        {"padding": (1, 0)},
        {"padding_mode": "reflect"},
        {"kernel_size": (3, 2)},
        {"kernel_size": 9, "padding": 4},
        {"pool": lambda images: images},
        {"pool": nn.AvgPool2d(2)},
        {"pool": nn.MaxPool2d(2, ceil_mode=True)},
        {"pool": nn.MaxPool2d(2, padding=1)},
        {"pool": lambda images: functional.max_pool2d(images, 2, 1)},
        {"pool": lambda images: functional.max_pool2d(images, 2).tanh()},
        {"pool": lambda images: functional.max_pool2d(images, 2).reshape(-1, 7, 9, 6)},
    ],
)
def test_other_convolutions_are_left_to_pytorch(settings):
    assert not isinstance(set_up("own convolutions", lambda: Convolving(**settings))[1], CompiledTrainer)


@pytest.mark.parametrize("name", ["reference", "LeNet"])
def test_without_it_pytorch_gives_the_update(name, monkeypatch):
    monkeypatch.setattr(kernel, "descend", None)
    assert_same_updates(*set_up(name), LocalTraining(local_epochs=2, batch_size=10, learning_rate=0.01), drift=True)

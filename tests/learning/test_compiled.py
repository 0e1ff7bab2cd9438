import itertools

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import TensorDataset

from entire.data.examples import packed
from entire.learning import compiled
from entire.learning.local import PlainTrainer, Turn
from entire.learning.losses import squared_error
from entire.learning.network import Network
from entire.learning.paths import choose_trainer
from entire.local_work import Assignment
from entire.settings.resolved import LocalTraining

needs_it = pytest.mark.skipif(not compiled.IS_BUILT, reason="no C compiler, or no AVX2")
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


# Widths on both sides of the padding to 80 floats and to 4 units.
MODELS = {
    "reference": (lambda: chain(784, 50, 10), 784, 10),
    "linear": (lambda: chain(1439, 3), 1439, 3),
    "just a block": (lambda: chain(319, 79, 80), 319, 80),
    "just over a block": (lambda: chain(320, 80, 81, 2), 320, 2),
    "no biases": (lambda: chain(257, 21, 7, 4, bias=False), 257, 4),
    "in another order": (LastFirst, 300, 3),
    "regression": (lambda: chain(256, 18, 1), 256, None),
}


def set_up(name):
    torch.manual_seed(1)
    make, features, classes = MODELS[name]
    datasets = packed(
        [
            TensorDataset(
                torch.randn(size, features), torch.randint(classes, (size,)) if classes else torch.randn(size, 1)
            )
            for size in SIZES
        ]
    )
    network, loss = Network(make(), torch.device("cpu")), functional.cross_entropy if classes else squared_error
    return network.read(), choose_trainer(network, datasets, loss, None), PlainTrainer(network, datasets, loss)


@pytest.fixture
def calls(monkeypatch):
    made, descend = [], compiled._descent.descend
    monkeypatch.setattr(compiled._descent, "descend", lambda *given: made.append(given) or descend(*given))
    return made


def assert_same_updates(weights, trainer, plain, local, *, drift):
    corrections = np.random.default_rng(0).normal(0, 0.01, (len(SIZES), len(weights.parameters))).astype(np.float32)
    turns = [Turn(index, Assignment(index, corrections[index] if drift else None)) for index in range(len(SIZES))]
    for update, expected in zip(trainer.train(weights, local, turns), plain.train(weights, local, turns), strict=True):
        assert np.abs(expected.parameters).max() > 1e-4
        np.testing.assert_allclose(update.parameters, expected.parameters, atol=2e-6)


@needs_it
@pytest.mark.parametrize(("batch_size", "drift"), [(10, True), (30, False), (1, False)])
@pytest.mark.parametrize("name", [name for name in MODELS if name != "regression"])
def test_it_gives_autograds_update(name, batch_size, drift, calls):
    local = LocalTraining(epochs=2, batch_size=batch_size, learning_rate=0.01, reference_steps=6 if drift else None)
    assert_same_updates(*set_up(name), local, drift=drift)
    assert len(calls) == len(SIZES)


@needs_it
@pytest.mark.parametrize(
    ("name", "extras"),
    [
        ("linear", {"class_weights": [0.2, 1, 3]}),
        ("reference", {"personalise": True}),
        ("regression", {"reports_fit": True, "personalise": True}),
    ],
)
def test_it_weighs_classes_and_personalises_and_regresses(name, extras, calls):
    local = LocalTraining(epochs=2, batch_size=8, learning_rate=1e-3 if name != "regression" else 1e-4, **extras)
    assert_same_updates(*set_up(name), local, drift=True)
    assert len(calls) == len(SIZES)


@needs_it
def test_a_client_with_a_gap_in_its_data_sends_nan_and_spoils_no_other():
    weights, trainer, plain = set_up("reference")
    trainer._datasets[1].inputs[trainer._datasets[1].rows[5], 7] = np.nan
    local, turns = LocalTraining(epochs=1, batch_size=10, learning_rate=0.01), [Turn(n, Assignment(0)) for n in (1, 0)]
    spoilt, sound = trainer.train(weights, local, turns)
    assert np.isnan(spoilt.parameters).any()
    np.testing.assert_allclose(sound.parameters, plain.train(weights, local, turns[1:])[0].parameters, atol=2e-6)


@needs_it
@pytest.mark.parametrize(
    ("place", "spoil"),
    [
        (0, lambda forms: forms * 2),
        (0, lambda forms: -forms),
        (0, lambda forms: forms[:0]),
        *((place, lambda array: array[:-1]) for place in (1, 2, 5, 6)),
        (3, lambda inputs: inputs[:5]),
        (4, lambda rows: -rows),
        (7, lambda _: np.zeros(9, np.float32)),
        (8, lambda _: 0),
    ],
)
def test_arrays_that_do_not_fit_are_refused(place, spoil, calls):
    weights, trainer, _ = set_up("reference")
    local = LocalTraining(epochs=1, batch_size=10, learning_rate=0.01)
    trainer.train(weights, local, [Turn(0, Assignment(0, weights.parameters))])
    arguments = list(calls[0])
    arguments[place] = spoil(arguments[place])
    with pytest.raises(ValueError, match="do not fit"):
        compiled._descent.descend(*arguments)


def test_without_it_pytorch_gives_the_update(monkeypatch):
    monkeypatch.setattr(compiled, "IS_BUILT", False)
    monkeypatch.delattr(compiled, "_descent", raising=False)
    assert_same_updates(*set_up("reference"), LocalTraining(epochs=2, batch_size=10, learning_rate=0.01), drift=True)

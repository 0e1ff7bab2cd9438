"""Whole runs: the simulated cheats lose their pay, and honest clients of any kind lose nothing."""

import copy

import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import TensorDataset

from entire.core.randomness import Randomness
from entire.simulation.cheats import cast_cheats
from support import blobs, train

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
DIGITS = load_digits(return_X_y=True)
INPUTS, TARGETS = torch.tensor(DIGITS[0] / 16).float(), torch.tensor(DIGITS[1])


def digits(sizes, start=300):
    rows = torch.arange(start, start + sum(sizes)).split(sizes)
    return [TensorDataset(INPUTS[own], TARGETS[own]) for own in rows]


def mlp(*between, inputs=64, outputs=10):
    return nn.Sequential(nn.Linear(inputs, 32), *between or [nn.ReLU()], nn.Linear(32, outputs))


def frozen():
    model = mlp()
    model[0].requires_grad_(False)
    return model


def own_loop(optimiser, **keywords):
    """It ignores the settings, and draws no random number."""

    def local_train(model, dataset, settings):
        descent = optimiser(model.parameters(), **keywords)
        for inputs, targets in zip(*(tensor.split(64) for tensor in dataset.tensors), strict=True):
            descent.zero_grad()
            nn.functional.cross_entropy(model(inputs), targets).backward()
            descent.step()

    return local_train


@pytest.mark.parametrize("kinds", [("noise", "zero", "copy"), ("replay", "echo", "scale")])
def test_the_plain_cheats_keep_next_to_nothing(tmp_path, kinds):
    torch.manual_seed(0)
    cheats, (reference,) = dict.fromkeys(kinds, 1 / 12), digits([300], 0)
    result = train(mlp(), digits([100] * 12), tmp_path, rounds=40, cheats=cheats, reference=reference, test=reference)
    cast = cast_cheats(cheats, 12, Randomness.from_seed(0))
    for place, account in enumerate(result.statement.clients):
        if place in cast:
            assert (account.status, account.earned < 0.1 * account.reward) == ("suspended", True), cast[place]
        else:
            assert (account.held, account.status) == (0, "active")
    assert result.accuracy > 0.85


HONEST = {
    "two clients": (mlp, digits([90, 90]), {}),
    "a linear model": (lambda: nn.Linear(64, 10), digits([60] * 5), {"recipe": "paper"}),
    "identical data": (mlp, digits([60]) * 3 + digits([60] * 4, 400), {}),
    "separable data": (lambda: mlp(inputs=6, outputs=3), blobs([20] * 5), {"rounds": 60}),
    "identical data and a fixed loop": (
        mlp,
        digits([60]) * 3 + digits([60] * 4, 400),
        {"local_train": own_loop(torch.optim.SGD, lr=0.1)},
    ),
    "unequal sizes with momentum": (
        mlp,
        digits([2, 10, 40, 40, 900]),
        {"local_train": own_loop(torch.optim.SGD, lr=0.05, momentum=0.9, weight_decay=1e-3)},
    ),
    "Adam": (mlp, digits([100] * 5), {"local_train": own_loop(torch.optim.Adam, lr=1e-3)}),
    "BatchNorm and dropout": (lambda: mlp(nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(0.3)), digits([50] * 5), {}),
    "a frozen layer": (frozen, digits([60] * 5), {}),
}


@pytest.mark.parametrize(
    "case", [case if place < 5 else pytest.param(case, marks=pytest.mark.slow) for place, case in enumerate(HONEST)]
)
def test_honest_clients_get_the_same_model_and_pay_as_without_the_screen(tmp_path, case):
    torch.manual_seed(0)
    make, datasets, keywords = HONEST[case]
    plain = make()
    screened, referenced = copy.deepcopy(plain), copy.deepcopy(plain)
    spent = train(plain, datasets, tmp_path / "plain", screening={"enabled": False}, **keywords).spent
    assert train(screened, datasets, tmp_path / "screened", **keywords).spent == spent
    torch.testing.assert_close(screened.state_dict(), plain.state_dict(), rtol=0, atol=0)

    (reference,) = blobs([200], seed=1) if case == "separable data" else digits([300], 0)
    result = train(referenced, datasets, tmp_path / "referenced", reference=reference, **keywords)
    assert (result.spent, result.suspended) == (spent, ())

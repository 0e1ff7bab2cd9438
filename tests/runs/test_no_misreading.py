"""Batches, losses and resumed runs are taken as they were meant, or refused with the reason."""

import hashlib
from collections import UserDict, deque
from dataclasses import dataclass
from types import MappingProxyType, SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import TensorDataset

import entire
from entire.data.examples import data_digest, prepared
from entire.ledger.migrations import is_same_data
from entire.torch.evaluation import Evaluator
from entire.torch.fast import kernel
from entire.torch.network import Network
from entire.torch.objective import Objective
from support import blobs, train

CPU = torch.device("cpu")


class Masked(nn.Linear):
    def forward(self, inputs, mask=None):
        return super().forward(inputs)


def squares(outputs, targets):
    return (outputs - targets).square().mean()


@pytest.mark.filterwarnings("ignore:Using a target size")
@pytest.mark.parametrize("kind", [Masked, nn.Linear])
@pytest.mark.parametrize(
    ("outputs", "labels", "weights", "loss"),
    [
        (1, torch.randn(8, 1), torch.rand(8, 1), functional.mse_loss),
        (1, torch.randn(8), torch.rand(8), functional.l1_loss),
        (1, torch.randn(8, 1), torch.rand(8), squares),
        (3, torch.arange(8) % 3, torch.ones(8).long(), functional.cross_entropy),
        (3, torch.arange(8) % 3, torch.rand(8), functional.cross_entropy),
    ],
)
def test_a_weight_is_never_taken_for_the_label(tmp_path, kind, outputs, labels, weights, loss):
    with pytest.raises(entire.EntireError, match=r"For \(x, y, weight\), pass a loss that takes both"):
        train(kind(4, outputs), [TensorDataset(torch.randn(8, 4), labels, weights)] * 2, tmp_path / "run", loss=loss)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("kind", [Masked, nn.Linear])
def test_a_loss_that_takes_label_and_weight_gets_both(kind):
    def weighted(outputs, targets):
        return (targets[1] * (outputs - targets[0]).square()).mean()

    model, (inputs, labels, weights) = kind(1, 1), torch.rand(3, 8, 1)
    applied = Objective(Network(model, CPU), weighted)([inputs, labels, weights])
    assert applied.loss(weighted).item() == pytest.approx((weights * (model(inputs) - labels) ** 2).mean().item())


@pytest.mark.parametrize(
    ("labels", "loss"), [(torch.arange(8) % 3, functional.cross_entropy), (torch.rand(8, 1), squares)]
)
def test_a_mask_before_the_label_is_still_an_input(labels, loss):
    network = Network(Masked(4, 1 if loss is squares else 3), CPU)
    assert Objective(network, loss).split_batch([torch.randn(8, 4), torch.ones(8, 4), labels]).targets is labels


def test_an_error_in_a_loss_is_raised_wherever_it_comes():
    def small_only(outputs, targets):
        if len(targets) > 500:
            raise ZeroDivisionError("too many")
        return functional.cross_entropy(outputs, targets)

    def misspelt(outputs, targets):
        logs = outputs.log_softmax(1)
        return logs.maen()

    with pytest.raises(entire.EntireError, match="too many"):
        Evaluator(Network(nn.Linear(6, 3), CPU), blobs([700])[0], small_only).check()
    with pytest.raises(entire.EntireError, match="maen"):
        Evaluator(Network(nn.GRU(6, 3), CPU), blobs([9])[0], misspelt).check()


@dataclass(slots=True)
class Slotted:
    values: object


HOLDERS = {
    "UserDict": lambda values: UserDict(x=values),
    "proxy": lambda values: MappingProxyType({"x": values}),
    "namespace": lambda values: SimpleNamespace(x=values),
    "slots": Slotted,
    "set": lambda values: {"x": set(map(str, values.tolist()))},
    "deque": lambda values: Slotted(deque(values.tolist())),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_the_digest_sees_into_any_object(name):
    same, again, other = (data_digest([("a", [HOLDERS[name](torch.arange(3.0) + step)])]) for step in (0, 0, 1))
    assert same == again != other


def test_what_no_digest_can_see_into_is_known_by_its_batches():
    def closed(value):
        return prepared("a", [lambda: torch.tensor(value)], lambda examples: torch.stack([one() for one in examples]))

    same, again, other = (data_digest([("a", closed(value))]) for value in (0.0, 0.0, 1.0))
    assert same == again != other


def cut(progress):
    raise KeyboardInterrupt


def as_user_dicts(seed):
    return [[UserDict(x=x, y=y) for x, y in own] for own in blobs([8, 8], seed)]


def test_other_examples_in_user_dicts_are_refused_on_resuming(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(nn.Linear(6, 3), as_user_dicts(0), tmp_path, rounds=3, on_round=cut)
    with pytest.raises(entire.EntireError, match="data has changed"):
        train(nn.Linear(6, 3), as_user_dicts(1), tmp_path, rounds=3, resume=True)
    assert train(nn.Linear(6, 3), as_user_dicts(0), tmp_path, rounds=3, resume=True).rounds_completed == 3


def test_an_earlier_format_whose_digest_saw_the_keys_alone_is_taken_at_its_word():
    keys = "xy".encode("utf-32-le") * 8
    stored = hashlib.sha256(b"c0\x008\x00" + keys + b"c1\x008\x00" + keys).hexdigest()
    today = data_digest([(f"c{n}", prepared("", own, None)) for n, own in enumerate(as_user_dicts(0))])
    periods = [SimpleNamespace(data_digest=stored, format=number) for number in (2, 3)]
    assert [is_same_data(period, today) for period in periods] == [True, False]


@pytest.mark.skipif(kernel.descend is None, reason="The kernel is not built.")
@pytest.mark.filterwarnings("ignore:The run was trained by")
@pytest.mark.parametrize(("last", "is_told"), [((), True), ((nn.Tanh(),), False)])
def test_resuming_with_another_kernel_is_told_where_it_matters(tmp_path, monkeypatch, last, is_told):
    job = nn.Sequential(nn.Linear(6, 3), *last), blobs([8, 8]), tmp_path
    with pytest.raises(KeyboardInterrupt):
        train(*job, rounds=3, on_round=cut)
    monkeypatch.setattr(kernel, "descend", None)
    told = " ".join(train(*job, rounds=3, resume=True).warnings)
    assert ("trained by the compiled kernel" in told and "goes on with PyTorch" in told) == is_told

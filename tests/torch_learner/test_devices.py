"""What a GPU needs, as far as it can be shown without one."""

import collections
import contextlib
import dataclasses
import os
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_sequence
from torch.utils.data import TensorDataset

from entire.core.seeding import seeded
from entire.data.examples import batch, prepared
from support import blobs, train

META = torch.device("meta")
Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Record:
    values: object


def test_every_tensor_of_a_batch_is_moved_and_its_containers_stay_what_they_are():
    def collate(examples):
        one = torch.stack(examples)
        return collections.UserDict(pair=Pair(one, [one, "text"]), record=Record(one), packed=pack_sequence(examples))

    made = batch(prepared("data", list(torch.ones(3, 2)), collate), np.arange(2), META)
    assert (type(made), made["pair"].right[1]) == (collections.UserDict, "text")
    assert {one.device for one in (made["pair"].left, made["pair"].right[0], made["record"].values)} == {META}
    assert (made["packed"].data.device, made["packed"].batch_sizes.tolist()) == (META, [2, 2])


def test_a_loop_may_leave_its_model_on_another_device(tmp_path):
    def local_train(model, dataset, settings):
        state = {name: tensor + 0.1 for name, tensor in model.state_dict().items()}
        model.to(META)
        return state

    model, (*datasets, test) = nn.Linear(6, 3), blobs([5, 5, 5])
    start = model.bias.detach().clone()
    train(model, datasets, tmp_path, test=test, local_train=local_train, recipe="paper", rounds=2, budget=4)
    torch.testing.assert_close(model.bias, start + 0.2)


class LikeCudnn(nn.Linear):
    """cuDNN's recurrent layers refuse a backward pass in evaluation mode."""

    def forward(self, inputs):
        outputs = super().forward(inputs)
        if outputs.requires_grad and not self.training:
            outputs.register_hook(lambda _: pytest.fail("backward in evaluation mode"))
        return outputs


def test_no_backward_pass_runs_in_evaluation_mode(tmp_path):
    assert train(LikeCudnn(6, 3), blobs([5, 5]), tmp_path, rounds=2, budget=4).updates == 4


@pytest.fixture
def gpu_host(monkeypatch):
    """As in PyTorch there: once a process has run a backward pass, its forks can run none."""
    first, run = [], torch.autograd._engine_run_backward

    def backward(*arguments, **keywords):
        first.append(os.getpid())
        if first[0] != os.getpid():
            raise RuntimeError("Unable to handle autograd's threading in combination with fork-based multiprocessing")
        return run(*arguments, **keywords)

    monkeypatch.setattr(torch.autograd, "_engine_run_backward", backward)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)


def trainers(folder):
    """The processes in which a convolution trains."""

    def loss(outputs, targets):
        if outputs.requires_grad and (folder / "ledger.sqlite").exists():
            (folder / f"process-{os.getpid()}").touch()
        return nn.functional.cross_entropy(outputs, targets)

    *datasets, reference = (TensorDataset(torch.randn(n, 1, 4, 4), torch.arange(n) % 2) for n in (4, 4, 100))
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(8, 2))
    train(model, datasets, folder, loss=loss, reference=reference, workers=2, rounds=2, budget=4)
    return {int(path.name.partition("-")[2]) for path in folder.glob("process-*")}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_on_a_host_with_a_gpu_a_run_on_the_cpu_keeps_its_workers_or_says_why_not(tmp_path, gpu_host):
    assert trainers(tmp_path / "fresh") - {os.getpid()}
    torch.ones(1, requires_grad=True).sum().backward()
    with pytest.warns(UserWarning, match="fresh process"):
        assert trainers(tmp_path / "spoilt") == {os.getpid()}


def test_one_gpu_is_seeded_and_restored_and_its_kernels_are_deterministic(monkeypatch):
    def flags():
        cudnn = torch.backends.cudnn
        return torch.are_deterministic_algorithms_enabled(), cudnn.deterministic, cudnn.benchmark

    device, calls = torch.device("cuda:1"), mock.Mock()
    calls.device.side_effect = lambda _: contextlib.nullcontext()
    for name in ("device", "manual_seed", "manual_seed_all", "get_rng_state", "set_rng_state"):
        monkeypatch.setattr(torch.cuda, name, getattr(calls, name))
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    # The public switch imports the compiler, which takes seconds.
    monkeypatch.setattr(torch, "use_deterministic_algorithms", torch._C._set_deterministic_algorithms)
    with seeded(5, device):
        assert flags() == (True, True, False)
    assert flags() == (False, False, True)
    saved = calls.get_rng_state.return_value
    steps = mock.call.get_rng_state(device), mock.call.device(device), mock.call.manual_seed(5)
    assert calls.mock_calls == [*steps, mock.call.set_rng_state(saved, device)]

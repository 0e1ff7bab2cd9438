"""Whole runs on a real GPU, against the same runs on the CPU."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import entire
from entire.torch.models import ModelSpec, cnn, mlp
from support import posted, train

pytestmark = [
    pytest.mark.skipif(not torch.cuda.device_count(), reason="no GPU"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]
SPEC = ModelSpec((3, 32, 32), 4)
SHORT = {"rounds": 4, "budget": 8, "batch_size": 20}


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.memory, self.last = kind(96, 64, batch_first=True), nn.Linear(64, 4)

    def forward(self, images):
        return self.last(self.memory(images.transpose(1, 2).flatten(2))[0][:, -1])


def wide_convolutions():
    """Wide enough for cuDNN to use its tensor cores."""
    layers = [
        layer for channels in (3, 64, 64) for layer in (nn.Conv2d(channels, 64, 3, 2), nn.BatchNorm2d(64), nn.ReLU())
    ]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(576, 4))


MODELS = {
    "mlp": lambda: mlp(SPEC),
    "cnn": lambda: cnn(SPEC),
    "wide": wide_convolutions,
    "lstm": lambda: Recurrent(nn.LSTM),
    "gru": lambda: Recurrent(nn.GRU),
    "dropout": lambda: nn.Sequential(nn.Dropout(0.3), *mlp(SPEC)),
}


def built(name):
    torch.manual_seed(0)
    return MODELS[name]()


def pictures(count=4, size=100):
    generator = torch.Generator().manual_seed(0)
    patterns, labels = torch.randn(4, 3, 32, 32, generator=generator), torch.arange(size) % 4
    return [
        TensorDataset(torch.randn(size, 3, 32, 32, generator=generator) + patterns[labels], labels)
        for _ in range(count)
    ]


def run(name, out, **keywords):
    *datasets, reference, test = pictures(6)
    return train(built(name), datasets, out, **{"test": test, "reference": reference} | SHORT | keywords)


def vector(state):
    return torch.cat([state[name].flatten() for name in sorted(state) if state[name].is_floating_point()])


@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"dropout"}))
def test_a_run_pays_as_on_the_cpu_and_gives_nearly_its_model(tmp_path, name):
    results = [run(name, tmp_path / device, device=device, recipe="paper") for device in ("cpu", "cuda")]
    here, there = (vector(load_file(tmp_path / device / "model.safetensors")) for device in ("cpu", "cuda"))
    assert (here - there).norm() < 0.01 * (here - vector(built(name).state_dict())).norm()
    assert results[0].spent == results[1].spent > 0
    assert posted(tmp_path / "cpu", "invited") == posted(tmp_path / "cuda", "invited") != []


@pytest.mark.parametrize("name", MODELS)
def test_an_interrupted_run_ends_with_the_same_bytes(tmp_path, name):
    def interrupt(progress):
        if progress.round == 2:
            raise KeyboardInterrupt

    run(name, tmp_path / "whole", device="cuda")
    with pytest.raises(KeyboardInterrupt):
        run(name, tmp_path / "cut", device="cuda", on_round=interrupt)
    run(name, tmp_path / "cut", device="cuda", resume=True)
    assert len({(tmp_path / folder / "model.safetensors").read_bytes() for folder in ("whole", "cut")}) == 1


@pytest.mark.parametrize(("worked_on", "repeated_on"), [("cuda", "cpu"), ("cpu", "cuda"), ("cuda", "cuda")])
@pytest.mark.parametrize("name", MODELS)
def test_honest_work_matches_wherever_it_is_repeated(cli, name, worked_on, repeated_on):
    run(name, "run", device=worked_on, screening={"enabled": False, "spot_checks": 2}, reference=None)
    assert cli("spot-check", "run", "c1", "--out", "work").code == 0
    found = entire.replay("work", built(name), pictures()[1], device=repeated_on)
    if name == "dropout" and worked_on != repeated_on:
        assert "differ between a CPU and a GPU" in found.reason
    else:
        assert found, found.reason


@pytest.mark.parametrize(("device", "moved_to"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_loop_may_move_its_model(tmp_path, device, moved_to):
    def local_train(model, dataset, settings):
        optimiser = torch.optim.SGD(model.to(moved_to).parameters(), 0.01)
        for images, labels in DataLoader(dataset, 20):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(images.to(moved_to)), labels.to(moved_to)).backward()
            optimiser.step()

    assert run("mlp", tmp_path, device=device, local_train=local_train).accuracy > 0.9


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_model_and_data_that_are_on_the_gpu_already_are_taken_and_stay_there(tmp_path, device):
    *datasets, test = (TensorDataset(*(part.cuda() for part in one.tensors)) for one in pictures(5))
    model = built("mlp").cuda()
    assert train(model, datasets, tmp_path, test=test, device=device, workers=2, **SHORT).accuracy > 0.9
    assert (model(test.tensors[0]).argmax(1) == test.tensors[1]).float().mean() > 0.9


def test_a_run_leaves_the_gpus_generator_and_flags_as_they_were(tmp_path):
    def settings():
        cudnn = torch.backends.cudnn
        return torch.are_deterministic_algorithms_enabled(), cudnn.deterministic, cudnn.allow_tf32

    model, datasets = built("dropout"), pictures()
    state, before = torch.cuda.get_rng_state(), settings()
    train(model, datasets, tmp_path, device="cuda", **SHORT)
    np.testing.assert_array_equal(torch.cuda.get_rng_state(), state)
    assert settings() == before


def test_a_fresh_run_on_the_cpu_forks_its_workers(tmp_path):
    script = "import sys, pathlib, test_devices; print(len(test_devices.trainers(pathlib.Path(sys.argv[1])) - {PID}))"
    here = Path(__file__).parent
    code = f"import os, sys; sys.path[:0] = {[str(here), str(here.parent)]}; {script.replace('PID', 'os.getpid()')}"
    assert int(subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, check=True).stdout) > 0

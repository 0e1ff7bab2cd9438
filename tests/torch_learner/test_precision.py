"""Work is done in full float32, whatever PyTorch's switches say, so that another device can repeat it."""

from operator import attrgetter

import pytest
import torch
from torch import backends, nn

from entire.core.seeding import deterministic
from support import blobs, train

if not hasattr(backends.cudnn, "conv"):
    pytest.skip("this PyTorch has no switches for single operations", allow_module_level=True)
OPERATIONS = {
    "cpu": attrgetter("mkldnn.conv", "mkldnn.rnn", "mkldnn.matmul")(backends),
    "cuda": attrgetter("cudnn.conv", "cudnn.rnn", "cuda.matmul")(backends),
}
CHOICES = {
    "none": lambda: None,
    "high": lambda: torch.set_float32_matmul_precision("high"),
    "medium": lambda: torch.set_float32_matmul_precision("medium"),
    "products": lambda: setattr(backends.cuda.matmul, "allow_tf32", True),
    "cudnn off": lambda: setattr(backends.cudnn, "allow_tf32", False),
    "one operation on": lambda: setattr(backends.cuda.matmul, "fp32_precision", "tf32"),
    "one operation off": lambda: setattr(backends.cudnn.conv, "fp32_precision", "ieee"),
    "bfloat16": lambda: setattr(backends.mkldnn.conv, "fp32_precision", "bf16"),
}


def precisions(*devices):
    return {one: one.fp32_precision for device in devices or OPERATIONS for one in OPERATIONS[device]}


def older_switches():
    return backends.cudnn.allow_tf32, backends.cuda.matmul.allow_tf32, torch.get_float32_matmul_precision()


@pytest.fixture(autouse=True)
def defaults_afterwards(monkeypatch):
    # The public switch imports the compiler, which takes seconds.
    monkeypatch.setattr(torch, "use_deterministic_algorithms", torch._C._set_deterministic_algorithms)
    before = precisions()
    yield
    backends.cudnn.allow_tf32 = True
    torch.set_float32_matmul_precision("highest")
    for operation, precision in before.items():
        operation.fp32_precision = precision


@pytest.mark.parametrize("device", OPERATIONS)
@pytest.mark.parametrize("choice", CHOICES)
def test_no_operation_rounds_and_the_users_choice_comes_back(choice, device):
    CHOICES[choice]()
    before = precisions()
    with deterministic(torch.device(device)):
        assert set(precisions(device).values()) == {"ieee"}
    assert precisions() == before


@pytest.mark.parametrize("choice", ["none", "high", "medium", "products", "cudnn off"])
def test_a_model_can_still_read_the_older_switches(choice):
    CHOICES[choice]()
    before = older_switches()
    with deterministic(torch.device("cuda")):
        assert older_switches() == (False, False, "highest")
    assert older_switches() == before


@pytest.mark.parametrize("personalise", [False, True])
def test_a_runs_model_never_works_with_less(tmp_path, personalise):
    seen = set()

    class Watched(nn.Linear):
        def forward(self, inputs):
            seen.update(precisions("cpu").values())
            return super().forward(inputs)

    CHOICES["medium"]()
    *datasets, reference, test = blobs([20, 20, 100, 20])
    keywords = {"test": test, "reference": reference, "personalise": personalise}
    train(nn.Sequential(Watched(6, 20), nn.Linear(20, 3)), datasets, tmp_path, rounds=2, budget=4, **keywords)
    assert seen == {"ieee"}

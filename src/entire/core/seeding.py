"""Repeatable randomness and arithmetic for users' models and data sets, which follow global generators and flags."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from operator import attrgetter

import numpy as np
import torch

_PRODUCTS, _LAYERS = attrgetter("cuda.matmul", "mkldnn.matmul"), attrgetter("conv", "rnn")


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators for the block, and put them back afterwards. Other GPUs are left alone."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []), deterministic(device):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


@contextmanager
def deterministic(device: torch.device) -> Iterator[None]:
    """Keep all 32 bits, and on a GPU use kernels that repeat their results. PyTorch warns of one that does not."""
    with ExitStack() as after:
        _keep_full_precision(after, on_gpu=device.type == "cuda")
        if device.type == "cuda":
            cudnn, was_on = torch.backends.cudnn, torch.are_deterministic_algorithms_enabled()
            only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
            after.callback(torch.use_deterministic_algorithms, was_on, warn_only=only_warned)
            torch.use_deterministic_algorithms(True, warn_only=only_warned or not was_on)
            _set(after, cudnn, "deterministic", to=True)
            _set(after, cudnn, "benchmark", to=False)
        yield


def _keep_full_precision(after: ExitStack, *, on_gpu: bool) -> None:
    """TF32, which is cuDNN's default, moves an update further than a spot check allows."""
    cudnn, operations = torch.backends.cudnn, []
    if hasattr(cudnn, "conv"):  # From PyTorch 2.9 each operation has a switch of its own.
        operations = [*_PRODUCTS(torch.backends), *_LAYERS(cudnn if on_gpu else torch.backends.mkldnn)]
    for operation in operations:
        after.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
    # The older switches must agree with those, or reading them raises. It does already if the user set only those.
    with suppress(RuntimeError):
        after.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
    if on_gpu:
        with suppress(RuntimeError):
            _set(after, cudnn, "allow_tf32", to=False)
    for operation in operations:
        operation.fp32_precision = "ieee"


def _set(after: ExitStack, backend: object, flag: str, *, to: bool) -> None:
    after.callback(setattr, backend, flag, getattr(backend, flag))
    setattr(backend, flag, to)


def generator_states() -> tuple[object, ...]:
    """A value that changes when any global generator is drawn from."""
    return random.getstate(), repr(np.random.get_state()), torch.get_rng_state().numpy().tobytes()

"""Keep trials of autograd out of a process that is still to fork its workers.

On a host with a GPU the first backward pass starts threads, even for a model on the CPU, and PyTorch refuses
autograd in every fork after that.
"""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

import torch

from entire.core.processes import can_fork, exit_with_parent

Value = TypeVar("Value")
_inherited: Callable[[], Any]


def autograd_works() -> bool:
    try:
        with torch.enable_grad():
            torch.autograd.backward(torch.ones(1, requires_grad=True).sum())
    except RuntimeError:
        return False
    return True


def in_clean_process(work: Callable[[], Value], device: torch.device) -> Value:
    """Do it in a fork where that matters and is still possible, and else here."""
    if device.type == "cpu" and _has_gpu() and can_fork() and (done := _in_a_fork(work)):
        return done[0]
    return work()


def forks_are_spoilt() -> bool:
    """Whether this process has run a backward pass on a host with a GPU."""
    return _has_gpu() and can_fork() and not _in_a_fork(bool)


def _has_gpu() -> bool:
    return torch.cuda.device_count() > 0  # Unlike `is_available`, it does not start the driver.


def _in_a_fork(work: Callable[[], Value]) -> list[Value]:
    """Nothing if the fork has no autograd."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), _start, (work,)) as pool:
        return pool.submit(_run).result()


def _start(work: Callable[[], Any]) -> None:
    global _inherited
    _inherited = work
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
    exit_with_parent()


def _run() -> list[Any]:
    return [_inherited()] if autograd_works() else []

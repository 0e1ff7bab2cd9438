"""Local training in forked processes."""

import itertools
import math
import mmap
import multiprocessing
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from entire.config.resolved import LocalTraining
from entire.core.arrays import Array
from entire.core.errors import EntireError
from entire.core.processes import exit_with_parent, interrupts_held
from entire.core.weights import Assignment, Weights
from entire.server.learner import Turn
from entire.torch.fork_safety import autograd_works
from entire.torch.trainer import Trainer

Buffers: TypeAlias = Mapping[str, Array]
_IN_THE_SLOT = np.empty(0)  # Stands for a vector that crosses in shared memory.

# Set in each worker. A fork inherits the data, the model and users' closures without copying them.
_inherited: "Forks"


@dataclass(frozen=True)
class _Made:
    """A worker's update. Its parameters cross in shared memory unless they have the wrong size."""

    update: Weights
    in_the_slot: bool


class Forks:
    """Training processes, one a core. Weights and updates cross in a fixed amount of shared memory."""

    def __init__(self, trainer: Trainer, like: Array, count: int) -> None:
        self._trainer, self._count = trainer, count
        shape = (2 * count, trainer.group_size, len(like))
        shared = np.frombuffer(mmap.mmap(-1, (math.prod(shape[:2]) + 1) * like.nbytes), like.dtype)
        self._parameters, self._slots = shared[: shape[2]], shared[shape[2] :].reshape(shape)
        self._pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _start, (self,))
        self._sent: deque[Future[list[_Made]]] = deque()

    def start(self) -> bool:
        """Whether they can train."""
        with suppress(BrokenProcessPool):
            with interrupts_held():
                tried = self._pool.submit(autograd_works)
            return tried.result()
        return False

    def stop(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def train(self, weights: Weights, local: LocalTraining, turns: Iterable[Turn], count: int) -> Iterator[Weights]:
        groups = grouped(turns, count, self._trainer.group_size, self._count)
        wait(self._sent)  # They read and write the shared memory.
        self._sent.clear()
        self._parameters[:] = weights.parameters
        send = partial(self._send, weights.buffers, local)
        for slot, group in zip(range(len(self._slots)), groups, strict=False):
            send(slot, group)
        return self._collected(groups, send)

    def _send(self, buffers: Buffers, local: LocalTraining, slot: int, group: list[Turn]) -> None:
        for row, turn in zip(self._slots[slot], group, strict=False):
            if turn.assignment.correction is not None:
                row[:] = turn.assignment.correction
        brief = [_corrected(turn, _IN_THE_SLOT) for turn in group]
        with _deaths_explained():
            self._sent.append(self._pool.submit(_work, slot, buffers, local, brief))

    def _collected(self, unsent: Iterator[list[Turn]], send: Callable[[int, list[Turn]], None]) -> Iterator[Weights]:
        """A slot that has been read takes the next group."""
        for slot in itertools.cycle(range(len(self._slots))):
            if not self._sent:
                return
            with _deaths_explained():
                results = self._sent.popleft().result()
            for row, made in zip(self._slots[slot], results, strict=False):
                yield replace(made.update, parameters=row) if made.in_the_slot else made.update
            if group := next(unsent, None):
                send(slot, group)


def grouped(turns: Iterable[Turn], count: int, largest: int, lanes: int = 1) -> Iterator[list[Turn]]:
    """In even groups, as many for each lane."""
    groups, turns = min(count, lanes * math.ceil(count / (lanes * largest))), iter(turns)
    return (list(itertools.islice(turns, (count + place) // groups)) for place in range(groups))


@contextmanager
def _deaths_explained() -> Iterator[None]:
    try:
        yield
    except BrokenProcessPool as error:
        raise EntireError(
            "A training process died, perhaps for lack of memory. Every committed round is safe: "
            "resume the run, with a lower training.workers if it happens again."
        ) from error


def _start(forks: Forks) -> None:
    global _inherited
    _inherited = forks
    exit_with_parent()


def _corrected(turn: Turn, correction: Array) -> Turn:
    """The turn as it can cross to another process: with another correction, if it has one."""
    seed, own = turn.assignment.seed, turn.assignment.correction
    return Turn(turn.dataset, Assignment(seed, None if own is None else correction))


def _work(slot: int, buffers: Buffers, local: LocalTraining, brief: list[Turn]) -> list[_Made]:
    rows = _inherited._slots[slot]
    turns = [_corrected(turn, row) for row, turn in zip(rows, brief, strict=False)]
    results = []
    updates = _inherited._trainer.train(Weights(_inherited._parameters, buffers), local, turns)
    for row, update in zip(rows, updates, strict=False):
        fits = update.parameters.shape == row.shape
        if fits:
            row[:] = update.parameters
        results.append(_Made(replace(update, parameters=_IN_THE_SLOT) if fits else update, fits))
    return results

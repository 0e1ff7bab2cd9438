"""Spread local training over the cores, and give the updates back in order."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from threadpoolctl import threadpool_limits

from entire.arrays import Array
from entire.fleets.simulated.forks import Forks, grouped
from entire.fleets.simulated.threads import Threads
from entire.learning.local import Trainer, Turn
from entire.learning.stacked import StackedTrainer
from entire.processes import can_fork
from entire.settings.resolved import LocalTraining
from entire.weights import Weights


class Workers:
    """Threads for the C kernel, and processes for PyTorch. Where forking is unsafe, this process trains alone."""

    def __init__(self, trainer: Trainer, like: Array, count: int, threads: int | None = None, *, sgd: bool) -> None:
        """`threads` are PyTorch's in this process, and by default as many as there are workers."""
        self._trainer, self._like, self._count, self._threads = trainer, like, count, threads or count
        self._threaded = trainer if sgd and isinstance(trainer, StackedTrainer) and trainer.compiled else None
        self._crew: Forks | Threads | None = None

    @property
    def would_fork(self) -> bool:
        return self._count > 1 and not self._threaded and can_fork()

    @property
    def are_beside(self) -> bool:
        """Whether they begin at once, and work while the caller does."""
        return self._crew is not None

    @contextmanager
    def running(self) -> Iterator[None]:
        with threadpool_limits(1, "blas"), ExitStack() as after:
            after.callback(torch.set_num_threads, torch.get_num_threads())
            after.callback(setattr, self, "_crew", None)
            torch.set_num_threads(1)
            if crew := self._hired():
                after.callback(crew.stop)
                self._crew = crew if crew.start() else None
            # The workers keep one each, and idle during evaluation. On a model small enough to stack, threads
            # gain little, and on a busy machine they wait for each other far longer than they work.
            torch.set_num_threads(1 if self._crew and self._trainer.group_size > 1 else self._threads)
            yield

    def train(self, weights: Weights, local: LocalTraining, turns: Iterable[Turn], count: int) -> Iterator[Weights]:
        """Each of the `count` updates is valid until the next is asked for. An earlier call's rest is dropped."""
        if self._crew:
            return self._crew.train(weights, local, turns, count)
        groups = grouped(turns, count, self._trainer.group_size)
        return (update for group in groups for update in self._trainer.train(weights, local, group))

    def _hired(self) -> Forks | Threads | None:
        if self.would_fork:
            return Forks(self._trainer, self._like, self._count)
        return Threads(self._threaded, self._count) if self._threaded and self._count > 1 else None

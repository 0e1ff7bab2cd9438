"""Spread local training over the cores, and give the updates back in order."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import torch

from entire.config.resolved import LocalTraining
from entire.config.training import TrainingSection
from entire.core.processes import available_cores, can_fork
from entire.core.weights import Weights
from entire.server.learner import Turn
from entire.torch.fast import kernel
from entire.torch.fast.trainer import CompiledTrainer
from entire.torch.forks import Forks, grouped
from entire.torch.network import Network
from entire.torch.trainer import Trainer

_AHEAD = 8  # Groups for each thread: enough to last through a commit.


class Threads:
    """One group of clients at a time in each, so that the server can take an update in while the next are made."""

    def __init__(self, trainer: CompiledTrainer, count: int) -> None:
        self._trainer, self._count, self._pool = trainer, count, ThreadPoolExecutor(count)
        self._sent: deque[Future[list[Weights]]] = deque()

    def start(self) -> bool:
        return True

    def stop(self) -> None:
        self._trainer.kernel.halted = True
        self._pool.shutdown(cancel_futures=True)
        self._trainer.kernel.halted = False

    def train(self, weights: Weights, local: LocalTraining, turns: Iterable[Turn], count: int) -> Iterator[Weights]:
        for dropped in self._sent:
            dropped.cancel()
        groups = grouped(turns, count, self._trainer.group_size, self._count)
        sending = (self._pool.submit(_made, self._trainer.planned(weights, local, group), group) for group in groups)
        self._sent = deque(itertools.islice(sending, _AHEAD * self._count))
        return _collected(self._sent, sending)


def _made(work: Callable[[], list[Weights]], turns: list[Turn]) -> list[Weights]:
    updates = work()
    for turn, update in zip(turns, updates, strict=True):
        if turn.on_made:
            turn.on_made(update)
    return updates


def _collected(sent: deque[Future[list[Weights]]], sending: Iterator[Future[list[Weights]]]) -> Iterator[Weights]:
    while sent:
        yield from sent.popleft().result()
        sent.extend(itertools.islice(sending, 1))


class Workers:
    """Threads for the C kernel, and processes for PyTorch. Where forking is unsafe, this process trains alone."""

    def __init__(self, trainer: Trainer, network: Network, training: TrainingSection, *, has_own_loop: bool) -> None:
        # A user's loop may have side effects, which a forked process would lose.
        # A pretrained model keeps all cores busy with one client, and each worker would need room for a batch.
        fine_tunes = training.recipe == "finetune"
        usual = 1 if has_own_loop or fine_tunes else available_cores()
        self.count = 1 if network.device.type == "cuda" else training.workers or usual
        self._threads = torch.get_num_threads() if fine_tunes and self.count == 1 else self.count
        self.trainer, self._network = trainer, network
        self._threaded = trainer if training.local_optimiser == "sgd" and isinstance(trainer, CompiledTrainer) else None
        self._crew: Forks | Threads | None = None

    @property
    def arithmetic(self) -> str:
        if self._threaded:
            return f"the compiled kernel for {kernel.build}"
        device = self._network.device.type
        unit = torch.backends.cpu.get_cpu_capability() if device == "cpu" else device
        return f"PyTorch {torch.__version__} for {unit.lower()}"

    @property
    def would_fork(self) -> bool:
        return self.count > 1 and not self._threaded and can_fork()

    @property
    def are_beside(self) -> bool:
        """Whether they begin at once, and work while the caller does."""
        return self._crew is not None

    @contextmanager
    def running(self) -> Iterator[None]:
        with ExitStack() as after:
            after.callback(torch.set_num_threads, torch.get_num_threads())
            after.callback(setattr, self, "_crew", None)
            torch.set_num_threads(1)
            if crew := self._hired():
                after.callback(crew.stop)
                self._crew = crew if crew.start() else None
            # Evaluation runs beside the workers, and on busy cores threads wait for each other longer than they work.
            torch.set_num_threads(1 if self._crew else self._threads)
            yield

    def train(self, weights: Weights, local: LocalTraining, turns: Iterable[Turn], count: int) -> Iterator[Weights]:
        """Each of the `count` updates is valid until the next is asked for. An earlier call's rest is dropped."""
        if self._crew:
            return self._crew.train(weights, local, turns, count)
        groups = grouped(turns, count, self.trainer.group_size)
        return (update for group in groups for update in self.trainer.train(weights, local, group))

    def _hired(self) -> Forks | Threads | None:
        if self.would_fork:
            return Forks(self.trainer, self._network.read().parameters, self.count)
        return Threads(self._threaded, self.count) if self._threaded and self.count > 1 else None

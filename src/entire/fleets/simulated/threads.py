"""Local training in threads, for the C kernel, which works without Python's lock."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from entire.learning.local import Turn
from entire.learning.stacked import StackedTrainer
from entire.settings.resolved import LocalTraining
from entire.weights import Weights

_AHEAD = 8  # Updates for each thread: enough to last through a commit.


class Threads:
    """One client at a time in each, so that the server can take an update in while the next are made."""

    def __init__(self, trainer: StackedTrainer, count: int) -> None:
        self._trainer, self._count, self._pool = trainer, count, ThreadPoolExecutor(count)
        self._sent: deque[Future[list[Weights]]] = deque()

    def start(self) -> bool:
        return True

    def stop(self) -> None:
        kernel = self._trainer.compiled
        assert kernel is not None
        kernel.halted = True
        self._pool.shutdown(cancel_futures=True)
        kernel.halted = False

    def train(self, weights: Weights, local: LocalTraining, turns: Iterable[Turn], count: int) -> Iterator[Weights]:
        for dropped in self._sent:
            dropped.cancel()
        sending = (self._pool.submit(self._trainer.planned(weights, local, [turn])) for turn in turns)
        self._sent = deque(itertools.islice(sending, _AHEAD * self._count))
        return _collected(self._sent, sending)


def _collected(sent: deque[Future[list[Weights]]], sending: Iterator[Future[list[Weights]]]) -> Iterator[Weights]:
    while sent:
        yield from sent.popleft().result()
        sent.extend(itertools.islice(sending, 1))

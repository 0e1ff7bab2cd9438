"""The local work of several clients, laid out for a dense network to do it in step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from entire.arrays import Array


@dataclass(frozen=True)
class Stack:
    """Clients' batches, the longest client first, so that those still training are always a leading slice.

    `rows` is by (step, client, place). `labels` and `pulls` are by (step, client, 1, place), a pull being the rate over
    the batch's length, or 0 where a batch is padded. `shifts`, by (client, output, 1), are added to the outputs, and
    `nudges`, by (client, parameter), to the weights after each step.
    """

    steps: Sequence[int]
    rows: Array
    labels: Array
    pulls: Array
    shifts: Array | None
    nudges: Array | None

    def stretches(self) -> Iterator[tuple[int, slice]]:
        """How many clients are still training, and for which steps."""
        done = 0
        for active in range(len(self.steps), 0, -1):
            if (until := self.steps[active - 1]) > done:
                yield active, slice(done, until)
                done = until


class Kernel(Protocol):
    """Takes a stack's steps, for up to `group_size` clients, with batches padded to a multiple of `lanes`."""

    group_size: int
    lanes: int

    def changes(self, parameters: Array, stack: Stack) -> Array:
        """A new array, with a row for each client."""

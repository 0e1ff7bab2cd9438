"""What a client is asked to do in a round."""

import math
from dataclasses import dataclass

from entire.arrays import Array


@dataclass(frozen=True)
class LocalTraining:
    """Settings for local SGD. With `reference_steps`, every client's rate × steps is the same."""

    epochs: int
    batch_size: int
    learning_rate: float
    reference_steps: float | None = None

    def steps(self, examples: int) -> int:
        return self.epochs * math.ceil(examples / self.batch_size)

    def rate(self, examples: int) -> float:
        if self.reference_steps is None:
            return self.learning_rate
        return self.learning_rate * self.reference_steps / self.steps(examples)


@dataclass(frozen=True)
class Assignment:
    """One client's part: its seed, and a correction to spread evenly over its local steps."""

    seed: int
    correction: Array | None = None

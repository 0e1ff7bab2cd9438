"""A model's state as plain arrays, and what else a client is sent with it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from entire.core.arrays import Array

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class Weights:
    """Trainable parameters, end to end in one vector, and buffers by name."""

    parameters: Array
    buffers: Mapping[str, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class PersonalUpdate(Weights):
    """An update, with the intercept that its client had at the model from which it trained."""

    intercept: Array | None = None


@dataclass(frozen=True)
class Layout:
    """What a model's `Weights` hold: the trainable parameters' shapes, in order, and the buffers' names.

    The last shape may have −1 rows. That array takes the rest of the vector, and so the model can grow.
    """

    shapes: Shapes
    buffers: Sequence[str] = ()

    @property
    def grows(self) -> bool:
        return any(-1 in shape for shape in self.shapes.values())

    def holds(self, parameters: Array) -> bool:
        """Whether a vector can be split into these shapes."""
        sizes = list(map(math.prod, self.shapes.values()))
        rest = parameters.size - sum(size for size in sizes if size > 0)
        return parameters.ndim == 1 and (rest >= 0 and not rest % sizes[-1] if self.grows else not rest)


def split(vector: Array, shapes: Shapes) -> dict[str, Array]:
    """Views of each parameter in a vector, or in every row of a stack of vectors."""
    parts, start = {}, 0
    for name, shape in shapes.items():
        end = vector.shape[-1] if -1 in shape else start + math.prod(shape)
        parts[name] = vector[..., start:end].reshape((*vector.shape[:-1], *shape))
        start = end
    return parts


@dataclass(frozen=True)
class Assignment:
    """One client's part: its seed, and a correction to spread evenly over its local steps."""

    seed: int
    correction: Array | None = None

"""Simulated clients that send something else than the work that they were asked for."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.core.randomness import Randomness
from entire.core.state import State
from entire.learning.simulation import Substitute

_NOISE = 0.01
_DISGUISE = 0.1  # Of a repeated update's length.


@dataclass(frozen=True)
class CheatContext:
    """What a cheat has to work with. Each change is a client's own, without the correction that it was sent.

    `train()` does the local work, on the cheat's substitute data if it has any.
    """

    train: Callable[[], Array]
    last_step: Array
    overheard: Array
    correction: Array
    memory: State
    rng: np.random.Generator


class Cheat(ABC):
    """One way to fake a round."""

    def substitute(self, client: int, sizes: Sequence[int], batch_size: int, rng: np.random.Generator) -> Substitute:
        """The examples that it trains on, if it trains. `sizes` has each client's number of them."""
        return Substitute(client)

    @abstractmethod
    def fake(self, context: CheatContext) -> Array:
        """The change that it passes off as its own."""


class Noise(Cheat):
    """Gaussian noise."""

    def fake(self, context: CheatContext) -> Array:
        return context.rng.normal(0, _NOISE, len(context.last_step))


class Zero(Cheat):
    """The model back as it came."""

    def fake(self, context: CheatContext) -> Array:
        return -context.correction


class Replay(Cheat):
    """One real update, and then that one again and again with a little noise."""

    def fake(self, context: CheatContext) -> Array:
        first = context.memory.get("first")
        if first is None:
            first = context.memory["first"] = context.train()
            return first
        first = fitted(first, context.last_step)
        return np.asarray(first + context.rng.normal(0, _DISGUISE * np.sqrt(np.mean(first**2)), len(first)))


class Echo(Cheat):
    """The global model's last step. For a model that grows, that is an honest update of the round before."""

    def fake(self, context: CheatContext) -> Array:
        return context.last_step


class Copy(Cheat):
    """The latest update of an honest client, which is often of the same round."""

    def fake(self, context: CheatContext) -> Array:
        return context.overheard


@dataclass(frozen=True)
class Scaled(Cheat):
    """Its real update times a factor."""

    factor: float

    def fake(self, context: CheatContext) -> Array:
        return self.factor * context.train()


class Lazy(Cheat):
    """Training on one batch of its examples, and at most half of them, at a rate that hides it."""

    def substitute(self, client: int, sizes: Sequence[int], batch_size: int, rng: np.random.Generator) -> Substitute:
        return Substitute(client, rng.permutation(sizes[client])[: max(1, min(batch_size, sizes[client] // 2))])

    def fake(self, context: CheatContext) -> Array:
        return context.train()


class RandomLabels(Cheat):
    """Training on its inputs, with targets drawn from those of all the clients."""

    def substitute(self, client: int, sizes: Sequence[int], batch_size: int, rng: np.random.Generator) -> Substitute:
        donors = rng.integers(len(sizes), size=sizes[client]).tolist()
        return Substitute(client, labels_from=[(donor, int(rng.integers(sizes[donor]))) for donor in donors])

    def fake(self, context: CheatContext) -> Array:
        return context.train()


CHEATS = {
    "noise": Noise(),
    "zero": Zero(),
    "replay": Replay(),
    "echo": Echo(),
    "scale": Scaled(-100),
    "flip": Scaled(-1),
    "copy": Copy(),
    "lazy": Lazy(),
    "random-labels": RandomLabels(),
}


def fitted(array: Array, like: Array) -> Array:
    """Cut or filled up with zeros, since the updates of a model that grows change their length."""
    return array if len(array) == len(like) else np.pad(array[: len(like)], (0, max(0, len(like) - len(array))))


def cast_cheats(shares: Mapping[str, float], clients: int, randomness: Randomness) -> dict[int, str]:
    """Who cheats how, by the clients' places. The same clients cheat whichever the kind, so that runs compare."""
    kinds = sorted(kind for kind, share in shares.items() if share)
    ends = np.floor(clients * np.cumsum([shares[kind] for kind in kinds]) + 0.5).astype(int)
    groups = np.split(randomness.permutation(clients, "cheats"), ends)
    for kind, group in zip(kinds, groups, strict=False):
        if not len(group):
            raise InputError(
                f"population.cheats gives {kind} a share of {shares[kind]:g}, which is none of the {clients:,} "
                f"clients. Give at least {1 / clients:.3g}, or 0."
            )
    return {place: kind for kind, group in zip(kinds, groups, strict=False) for place in sorted(group.tolist())}

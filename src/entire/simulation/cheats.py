"""Simulated clients that send something else than the work that they were asked for."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.core.randomness import Randomness
from entire.core.state import State
from entire.data.examples import AnyDataset, Collated, Examples, size, subset_of
from entire.torch.batch_calls import TARGET_NAMES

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

    def substitute(self, dataset: AnyDataset, batch_size: int, rng: np.random.Generator) -> AnyDataset:
        """The examples that it trains on, if it trains."""
        return dataset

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
        return np.asarray(first + context.rng.normal(0, _DISGUISE * np.sqrt(np.mean(first**2)), len(first)))


class Echo(Cheat):
    """The global model's last step."""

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

    def substitute(self, dataset: AnyDataset, batch_size: int, rng: np.random.Generator) -> AnyDataset:
        rows = rng.permutation(size(dataset))[: max(1, min(batch_size, size(dataset) // 2))]
        return subset_of(dataset, rows)

    def fake(self, context: CheatContext) -> Array:
        return context.train()


@dataclass(frozen=True)
class RandomLabels(Cheat):
    """Training on its inputs, with targets drawn from those of all the clients."""

    everyone: Sequence[AnyDataset]

    def substitute(self, dataset: AnyDataset, batch_size: int, rng: np.random.Generator) -> AnyDataset:
        donors = [self.everyone[donor] for donor in rng.integers(len(self.everyone), size=size(dataset))]
        drawn = [donor[int(rng.integers(size(donor)))] for donor in donors]
        targets = [example[_target_place(example)] for example in drawn]
        if isinstance(dataset, Examples):
            return Examples(dataset.inputs[dataset.rows], torch.stack(targets))
        relabelled = _Relabelled(dataset, targets)
        return Collated(relabelled, dataset.collate, relabelled) if isinstance(dataset, Collated) else relabelled

    def fake(self, context: CheatContext) -> Array:
        return context.train()


@dataclass(frozen=True)
class _Relabelled(Dataset[Any]):
    """A data set's inputs with other targets."""

    dataset: AnyDataset
    targets: Sequence[object]

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: int) -> Any:
        example, target = self.dataset[index], self.targets[index]
        return {**example, _target_place(example): target} if isinstance(example, Mapping) else (*example[:-1], target)


def _target_place(example: Any) -> str | int:
    if isinstance(example, list | tuple) and len(example) > 1:
        return -1
    for name in TARGET_NAMES if isinstance(example, Mapping) else ():
        if name in example and np.ndim(example[name]) == 0:
            return name
    raise InputError("The cheat random-labels needs pairs (input, target), or dicts with one label. Choose another.")


def cheats_by_kind(everyone: Sequence[AnyDataset]) -> dict[str, Cheat]:
    return {
        "noise": Noise(),
        "zero": Zero(),
        "replay": Replay(),
        "echo": Echo(),
        "scale": Scaled(-100),
        "flip": Scaled(-1),
        "copy": Copy(),
        "lazy": Lazy(),
        "random-labels": RandomLabels(everyone),
    }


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

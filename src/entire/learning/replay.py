"""Repeat a client's sampled work on its examples, and say whether it comes out as it was sent."""

import math
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import nn

from entire.arrays import Array
from entire.data.examples import AnyDataset, Collate, packed, prepared, size
from entire.data.signed_rows import signed_part
from entire.errors import InputError
from entire.home import given_path
from entire.learning.local import OwnLoop, PlainTrainer, Trainer, Turn
from entire.learning.losses import Loss
from entire.learning.network import Network, device_named
from entire.screening.sample_file import SampleFile
from entire.screening.samples import Sample
from entire.seeding import seeded
from entire.settings.resolved import LocalTraining
from entire.weights import Weights

# Distances are shares of the length of the client's own change.
_PLAINLY_SAME = 1e-4
_OTHER_PROCESSOR = 0.01
_SPREADS = 3
_STEADY_SHARE = 0.8
_WIDEST = 0.75  # Sending nothing is at a distance of 1.
_OTHER_DRAWS = (
    " The model draws random numbers, which differ between a CPU and a GPU. Before you rule, make sure that the "
    "client trained on a device of the same kind as {}."
)


@dataclass(frozen=True)
class Repeat:
    """How far one round's update lies from its repetition, and how far it may, as shares of the update's length."""

    round: int
    distance: float
    tolerance: float

    @property
    def match(self) -> bool:
        return self.distance <= self.tolerance


@dataclass(frozen=True)
class Finding:
    """The outcome of a spot check. It is true if the work matches, and `reason` says why or why not."""

    match: bool
    reason: str
    repeats: tuple[Repeat, ...] = field(default=(), repr=False)

    def __bool__(self) -> bool:
        return self.match

    def __str__(self) -> str:
        return f"{'match' if self.match else 'mismatch'}: {self.reason}"


def replay(
    file: str | os.PathLike[str],
    model: nn.Module | None = None,
    dataset: AnyDataset | None = None,
    *,
    loss: Loss = nn.functional.cross_entropy,
    local_train: OwnLoop | None = None,
    collate: Collate | None = None,
    device: str = "cpu",
    table: str | os.PathLike[str] | None = None,
) -> Finding:
    """Repeat the work in `file`, which `entire spot-check` wrote, on the client's `dataset`.

    `model` is any instance of the run's architecture, and is left as it is. Large frozen weights must be the
    run's. `loss`, `local_train` and `collate` are those that the client agreed to use: take them from the agreement,
    not from the client. Examples that were added since sign-up are left out.
    If the client trained on a table, give that file as `table` in place of all those.
    """
    work = SampleFile.read(given_path(file))
    heading, path = work.heading, None if table is None else given_path(table)
    if path and heading.table:
        from entire.learning.table_job import TableJob  # It loads pandas.

        job = TableJob(heading.table)
        model, dataset, loss = model or job.model(), job.examples(path).train, job.loss
    if model is None or dataset is None:
        raise InputError("Give the model and the client's dataset; or, if the run was on tables, table=FILE alone.")
    network = Network(model, device_named(str(device)))
    dataset = prepared("dataset", dataset, collate)
    same_frozen = heading.frozen_digest or network.frozen.shapes == {
        name: one.shape for name, one in work.frozen.items()
    }
    same_trained = network.shapes == heading.shapes
    if not (same_trained and same_frozen and set(network.layout.buffers) == set(heading.buffers)):
        raise InputError(f"The model has other tensors than the one that {heading.client!r} trained. Use the run's.")
    if heading.frozen_digest and network.frozen.digest() != heading.frozen_digest:
        raise InputError(f"The model has other frozen weights than {heading.client!r} trained with. Load the run's.")
    if (signed := signed_part(dataset, heading.commitment, heading.examples, path)) is None:
        return Finding(
            False,
            f"these are not the examples, in their order, that {heading.client!r} committed to. If some were changed "
            "or removed since it signed, repeat the check on a copy from that time.",
        )
    dataset, added = signed, size(dataset) - size(signed)
    if size(dataset) < heading.examples:
        return Finding(
            False, f"{heading.client!r} signed with {heading.examples:,} examples, and has {size(dataset):,}."
        )
    network.frozen.load(work.frozen)
    trainer = PlainTrainer(network, packed([dataset]), loss, local_train)
    repeats = tuple(sorted(repeat_all(trainer, 0, heading.local, work.samples), key=lambda one: one.round))
    worst = max(repeats, key=lambda one: one.distance / one.tolerance)
    figures = (
        f"{100 * worst.distance:.3g}% of its length from its repetition, where {100 * worst.tolerance:.3g}% is allowed"
    )
    if not worst.match:
        caution = _OTHER_DRAWS.format(network.device) if _draws_at_random(trainer, dataset, heading.local) else ""
        return Finding(False, f"the update of round {worst.round} lies {figures}.{caution}", repeats)
    basis = f" on the {size(dataset):,} examples of sign-up, without {added:,} others" if added else ""
    return Finding(
        True, f"the updates of {len(repeats)} sampled rounds were repeated{basis}. The worst lies {figures}.", repeats
    )


def _draws_at_random(trainer: PlainTrainer, dataset: AnyDataset, local: LocalTraining) -> bool:
    losses = []
    with suppress(Exception), torch.no_grad():  # A user's loop may call the model in a way of its own.
        for seed in range(2):
            trainer.put_in_training(local)
            with seeded(seed, trainer.objective.network.device):
                losses.append(float(trainer.loss_on(dataset, np.arange(min(2, size(dataset))), local)))
    return len(set(losses)) > 1


def repeat_all(trainer: Trainer, dataset: int, local: LocalTraining, samples: Iterable[Sample]) -> list[Repeat]:
    return [_Work(trainer, dataset, local, sample).repeat() for sample in samples]


@dataclass(frozen=True)
class _Work:
    """One sample, with the means to do its work again."""

    trainer: Trainer
    dataset: int
    local: LocalTraining
    sample: Sample

    def repeat(self) -> Repeat:
        """The tolerance is measured on the work itself: above what rounding does to it, below a skipped epoch."""
        sample = self.sample
        again = self._trained(sample.weights, self.local)
        distance = self._distance(again, sample.update)
        if distance <= _PLAINLY_SAME or distance > _WIDEST:
            return Repeat(sample.round, distance, _PLAINLY_SAME if distance <= _PLAINLY_SAME else _WIDEST)
        shorter = self._trained(sample.weights, self.local.less_one_epoch())
        first, *others = (self._trained(_rounded_otherwise(sample.weights, seed), self.local) for seed in range(3))

        def among(part: Array | None) -> Repeat:
            skipped, spread = (
                self._distance(again, shorter, part),
                max(self._distance(again, one, part) for one in others),
            )
            usual = min(_OTHER_PROCESSOR, skipped / 2) if skipped else _OTHER_PROCESSOR  # A loop may ignore its epochs.
            tolerance = min(_WIDEST, max(_PLAINLY_SAME, usual, _SPREADS * spread))
            return Repeat(sample.round, self._distance(again, sample.update, part), tolerance)

        # Under Adam, rounding alone steers a parameter without a gradient, and that would hide a skipped epoch.
        moved = np.abs(first.parameters - again.parameters)
        whole, steady = among(None), among(moved <= np.quantile(moved, _STEADY_SHARE))
        return steady if whole.match and not steady.match else whole

    def _trained(self, weights: Weights, local: LocalTraining) -> Weights:
        (update,) = self.trainer.train(weights, local, [Turn(self.dataset, self.sample.assignment)])
        return Weights(update.parameters.astype(np.float64), update.buffers)

    def _distance(self, true: Weights, other: Weights, part: Array | None = None) -> float:
        """In a part of the parameters; or in all of them or a buffer, whichever is larger."""
        start, correction = self.sample.weights.parameters, self.sample.assignment.correction
        if true.parameters.shape != other.parameters.shape:
            return math.inf
        own = true.parameters if correction is None else true.parameters - correction
        rounding = float(np.finfo(start.dtype).eps) * _length(start)  # A change that small counts as none.
        apart = true.parameters - other.parameters
        shares = [_length(apart if part is None else apart[part]) / (max(_length(own), 100 * rounding) or 1)]
        for name, buffer in true.buffers.items() if part is None else ():
            differs = buffer != other.buffers[name]  # Masks may hold -inf.
            gap = buffer[differs].astype(np.float64) - other.buffers[name][differs]
            shares.append(_length(gap) / max(1, _length(buffer[np.isfinite(buffer)])))
        return max(shares) if np.isfinite(shares).all() else math.inf


def _length(array: Array) -> float:
    return float(np.linalg.norm(array.astype(np.float64)))


def _rounded_otherwise(weights: Weights, seed: int) -> Weights:
    parameters = weights.parameters
    directions = np.random.default_rng(seed).choice(np.array([-np.inf, np.inf], parameters.dtype), len(parameters))
    return replace(weights, parameters=np.nextafter(parameters, directions))

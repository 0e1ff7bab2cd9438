"""`entire.replay`: a spot check, run where the client's examples are."""

import os
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import nn

from entire.config.resolved import LocalTraining
from entire.core.errors import InputError
from entire.core.files import given_path
from entire.core.seeding import seeded
from entire.data.commitments import signed_part
from entire.data.examples import AnyDataset, Collate, packed, prepared, size
from entire.screening.repetition import Repeat, repeat_all
from entire.screening.sample_file import SampleFile
from entire.torch.losses import Loss
from entire.torch.models import MODELS
from entire.torch.network import Network, device_named
from entire.torch.own_loop import OwnLoop
from entire.torch.trainer import PlainTrainer

_OTHER_DRAWS = (
    " The model draws random numbers, which differ between a CPU and a GPU. Before you rule, make sure that the "
    "client trained on a device of the same kind as {}."
)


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
        from entire.torch.table_job import TableJob  # It loads pandas.

        if model is None and heading.table.model not in MODELS:
            raise InputError(
                f"The work names the operator's own model, {heading.table.model!r:.80}, and a file runs no code. "
                "Pass an instance as model=, or give `entire replay` the partner's --home, which has the approved code."
            )
        job = TableJob(heading.table)
        model, dataset, loss = model or job.model(), dataset or job.tensors(job.examples(path).train), job.loss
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
    repeats = tuple(sorted(repeat_all(trainer.work, heading.local, work.samples), key=lambda one: one.round))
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

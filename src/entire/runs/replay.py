"""`entire.replay`: a spot check, run where the client's examples are."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from entire.config.resolved import TableTask
from entire.core.errors import InputError
from entire.core.files import given_path
from entire.learning.choice import BUILT_IN_MODELS, kind_of
from entire.learning.worker import Worker
from entire.screening.repetition import Repeat, repeat_all
from entire.screening.sample_file import SampleFile

if TYPE_CHECKING:
    from torch import nn

    from entire.data.examples import AnyDataset, Collate
    from entire.torch.losses import Loss
    from entire.torch.own_loop import OwnLoop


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
    model: "nn.Module | None" = None,
    dataset: "AnyDataset | None" = None,
    *,
    loss: "Loss | None" = None,
    local_train: "OwnLoop | None" = None,
    collate: "Collate | None" = None,
    device: str = "cpu",
    table: str | os.PathLike[str] | None = None,
) -> Finding:
    """Repeat the work in `file`, which `entire spot-check` wrote, on the client's `dataset`.

    `model` is any instance of the run's architecture, and is left as it is. Large frozen weights must be the
    run's. `loss` (cross-entropy by default), `local_train` and `collate` are those that the client agreed to use:
    take them from the agreement, not from the client. Examples that were added since sign-up are left out.
    If the client trained on a table, give that file as `table` in place of all those.
    """
    work = SampleFile.read(given_path(file))
    task, path = work.heading.table, None if table is None else given_path(table)
    if path and task and model is None and task.model not in BUILT_IN_MODELS:
        raise InputError(
            f"The work names the operator's own model, {task.model!r:.80}, and a file runs no code. "
            "Pass an instance as model=, or give `entire replay` the partner's --home, which has the approved code."
        )
    if path and task and all(given is None for given in (model, dataset, local_train, collate)):
        return repeated(work, _worker_on_table(task, path, str(device)), path)

    from entire.data.examples import prepared  # These load PyTorch.
    from entire.torch.network import Network, device_named
    from entire.torch.worker import NetworkWorker

    if path and task:
        from entire.torch.table_job import TableJob

        job = TableJob(task)
        model, dataset, loss = model or job.model(), dataset or job.tensors(job.examples(path).train), job.loss
    if model is None or dataset is None:
        raise InputError("Give the model and the client's dataset; or, if the run was on tables, table=FILE alone.")
    network, examples = Network(model, device_named(str(device))), prepared("dataset", dataset, collate)
    return repeated(work, NetworkWorker(network, lambda: examples, loss=loss, own_loop=local_train), path)


def _worker_on_table(task: TableTask, path: Path, device: str) -> Worker:
    from entire.data.tabular.client_table import ClientTable  # It loads pandas.

    table = ClientTable(task)
    return kind_of(task.model).load().worker(table, table.examples(path), None, device)


def repeated(work: SampleFile, worker: Worker, table: Path | None) -> Finding:
    """`table` is the file of the worker's examples, if they come from one."""
    heading = work.heading
    _refuse_other_model(work, worker)
    if (signed := worker.signed(heading.commitment, heading.examples, table)) is None:
        return Finding(
            False,
            f"these are not the examples, in their order, that {heading.client!r} committed to. If some were changed "
            "or removed since it signed, repeat the check on a copy from that time.",
        )
    examples, added = signed.count(), worker.count() - signed.count()
    if examples < heading.examples:
        return Finding(False, f"{heading.client!r} signed with {heading.examples:,} examples, and has {examples:,}.")
    signed.load_frozen(work.frozen)
    found = repeat_all(signed.work, heading.local, work.samples, signed.distance)
    repeats = tuple(sorted(found, key=lambda one: one.round))
    worst = max(repeats, key=lambda one: (not one.match, one.distance / one.tolerance))
    figures = (
        f"{100 * worst.distance:.3g}% of its length from its repetition, where {100 * worst.tolerance:.3g}% is allowed"
    )
    if not worst.match:
        caution = signed.caution(heading.local)
        return Finding(False, f"the update of round {worst.round} lies {figures}.{caution}", repeats)
    basis = f" on the {examples:,} examples of sign-up, without {added:,} others" if added else ""
    return Finding(
        True, f"the updates of {len(repeats)} sampled rounds were repeated{basis}. The worst lies {figures}.", repeats
    )


def _refuse_other_model(work: SampleFile, worker: Worker) -> None:
    heading, layout = work.heading, worker.layout
    ours, theirs = ({} if heading.frozen_digest else worker.frozen()), work.frozen
    same_frozen = ours.keys() == theirs.keys() and all(ours[name].shape == theirs[name].shape for name in ours)
    if not (layout.shapes == heading.shapes and same_frozen and set(layout.buffers) == set(heading.buffers)):
        raise InputError(f"The model has other tensors than the one that {heading.client!r} trained. Use the run's.")
    if heading.frozen_digest and worker.frozen_digest() != heading.frozen_digest:
        raise InputError(f"The model has other frozen weights than {heading.client!r} trained with. Load the run's.")

"""Try the clients' side of a round before anyone signs: their examples fit the model, and training moves it."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from entire.config.resolved import LocalTraining
from entire.core.errors import InputError, cannot_train, error_context
from entire.core.seeding import seeded
from entire.core.weights import Assignment, Weights, split
from entire.data.batches import moved
from entire.data.examples import AnyDataset, Collated, batch, size, subset_of
from entire.torch.fast.replay import ReplayTrainer
from entire.torch.labels import compared_rows
from entire.torch.losses import Loss, cox_loss, ignored_label
from entire.torch.network import Network
from entire.torch.own_loop import OwnLoop
from entire.torch.preflight.probe_batches import BatchScanner, ProbeBatch
from entire.torch.trainer import PlainTrainer

_MOST_TRIED, _MOST_SUSPECTS = 20, 2
_IN_TRAINING = "That is in training mode. Check the model's forward, its number of outputs, the labels and the loss."
_MEND_THE_LOOP = "It is called as local_train(model, dataset, settings). Mend the loop, or those examples."


@dataclass(frozen=True)
class LocalWork:
    """What clients train on, and how. Each data set stands under the words by which a message names its owner."""

    datasets: Mapping[str, AnyDataset]
    loss: Loss
    own_loop: OwnLoop | None = None


@dataclass(frozen=True)
class Rehearsed:
    """An update that was made on trial, the seconds that one step or the user's loop took, and any warnings."""

    update: Weights
    seconds: float
    warnings: list[str] = field(default_factory=list)


class Rehearsal:
    """It works on `network`, a twin of the `real` one, and raises `InputError` if the work cannot be done.

    One client that rehearses `alone` must have no gaps in its data. Among many, it would just go unpaid.
    """

    def __init__(self, real: Network, network: Network, work: LocalWork, local: LocalTraining, *, alone: bool) -> None:
        self._real, self._network, self._work, self._local, self._alone = real, network, work, local, alone
        self._weights = network.read()
        self._datasets: list[AnyDataset] = []  # The one that is being tried.
        self._trainer = PlainTrainer(network, self._datasets, work.loss, work.own_loop)

    def run(self) -> Rehearsed:
        before = self._marks_of_frozen()
        with seeded(0, self._network.device):
            rehearsed = self._built_in_loop() if self._work.own_loop is None else self._own_loop()
        if changed := [name for name, mark in self._marks_of_frozen().items() if mark != before[name]]:
            raise InputError(
                f"Training changes the model's frozen {changed[0]!r}, which all clients share with your model. Load "
                "the model afresh, and make that tensor a buffer."
            )
        return rehearsed

    def obstacle_to_replay(self) -> str:
        """Nothing if a step can be replayed. It is tried on a few batches of the largest client."""
        dataset, local = max(self._work.datasets.values(), key=size), self._local
        batches = min(2, max(1, size(dataset) // local.batch_size))
        few = subset_of(dataset, np.arange(min(batches * local.batch_size, size(dataset))))
        trainer = ReplayTrainer(self._network, [few], self._work.loss, patience=2)
        if not trainer.obstacle:
            with suppress(Exception):  # Whether the job can be trained is for `run` to say.
                trainer.work(self._weights, local.model_copy(update={"local_epochs": 4 // batches}), Assignment(0))
        return trainer.obstacle or ("" if trainer.replayed else "its batches differ too much in form")

    def _built_in_loop(self) -> Rehearsed:
        datasets, local = self._work.datasets, self._local
        probes = self._survey(local.batch_size, self._labels)
        # A last batch of one example meets code that no other does.
        lone = [owner for owner, dataset in datasets.items() if (size(dataset) - 1) % local.batch_size == 0]
        probes += [ProbeBatch(owner, np.arange(1)) for owner in lone[:1]]
        for one in probes:
            with error_context(cannot_train(one.owner), _IN_TRAINING), torch.no_grad():
                loss = self._loss_on(one)
            if self._alone and not loss.isfinite() and self._is_labelled(one):
                raise InputError(f"The loss is NaN or infinite on some examples of {one.owner}. Fill their gaps.")
        with error_context(cannot_train(probes[0].owner), _IN_TRAINING), torch.enable_grad():
            leaves = _leaves(self._loss_on(probes[0]))
        warnings = self._strays(leaves)

        one_step, failures = local.model_copy(update={"local_epochs": 1, "reference_steps": None}), []
        owners = list(datasets)
        if self._work.loss is cox_loss:
            owners = self._with_events()
        for owner in owners[:: -(-len(owners) // _MOST_TRIED)]:
            self._datasets[:] = [self._one_batch(owner)]
            with error_context(cannot_train(owner), _IN_TRAINING):
                # The first step of a process is slow, and a module may keep something from it that fails the second.
                *_, (update, seconds) = (self._timed(one_step) for _ in range(2))
            if not (failure := self._failure(update)):
                return Rehearsed(update, seconds, warnings)
            failures.append(f"A step on the examples of {owner} {failure}")
        raise InputError(failures[0])

    def _with_events(self) -> list[str]:
        """The owners from whose examples Cox's loss can learn."""
        if self._local.batch_size < 2:
            raise InputError("Cox's loss compares the examples of a batch. Set training.batch_size to 2 or more.")
        owners = []
        for owner, dataset in self._work.datasets.items():
            with error_context(cannot_train(owner)):
                owners += [owner] * bool(len(compared_rows(self._trainer.objective, dataset)))
        if not owners:
            raise InputError("No training example has an event that another outlasts, so there is nothing to learn.")
        return owners

    def _own_loop(self) -> Rehearsed:
        """It gets whole data sets, since it may need them as they are. A second call shows what a first left behind."""
        datasets, failures = self._work.datasets, []
        by_size = sorted(datasets, key=lambda owner: size(datasets[owner]))
        smallest = next((owner for owner in by_size if size(datasets[owner]) >= self._local.batch_size), by_size[-1])
        for owner in [] if self._alone else self._suspects() or [smallest]:
            self._loop_on(owner)
        for owner in dict.fromkeys([smallest, by_size[-1], *by_size[:2]]):
            update, seconds = self._loop_on(owner)
            if not (failure := self._failure(update)):
                return Rehearsed(update, seconds, self._frozen_warnings())
            failures.append(f"On the examples of {owner}, local_train {failure}")
        raise InputError(failures[0])

    def _loop_on(self, owner: str) -> tuple[Weights, float]:
        self._datasets[:] = [dataset := self._work.datasets[owner]]
        with error_context(f"local_train fails on the examples of {owner}", _MEND_THE_LOOP):
            made = self._timed(self._local)
            is_stream = isinstance(dataset, Collated) and dataset.examples is not dataset.given
            if is_stream and not any(True for _ in dataset.given):  # type: ignore[attr-defined]
                raise InputError("They can be read only once. Let the data set's __iter__ start again each time.")
        return made

    def _suspects(self) -> list[str]:
        """Those whom the built-in loop would fail on. Whether the user's does, only running it can tell."""
        for batch_size in (self._local.batch_size, 1):
            with suppress(InputError):
                probes = self._survey(batch_size, lambda owner, examples: None)
                return list(dict.fromkeys(one.owner for one in probes if not self._fits(one)))[:_MOST_SUSPECTS]
        return []

    def _fits(self, probe: ProbeBatch) -> bool:
        with suppress(Exception), torch.no_grad():
            self._loss_on(probe)
            return True
        return False

    def _survey(self, batch_size: int, labels: Any) -> list[ProbeBatch]:
        return BatchScanner(batch_size, labels, ignored_label(self._work.loss), self._alone).probes(self._work.datasets)

    def _labels(self, owner: str, examples: Any) -> Any:
        with error_context(cannot_train(owner)):
            return self._trainer.objective.split_batch(moved(examples, self._network.device)).targets

    def _loss_on(self, probe: ProbeBatch) -> Tensor:
        self._trainer.put_in_training(self._local)
        return self._trainer.loss_on(self._work.datasets[probe.owner], probe.rows, self._local, checked=True)

    def _is_labelled(self, probe: ProbeBatch) -> bool:
        """A batch whose labels are all ignored has no finite loss, and does no harm."""
        dataset = self._work.datasets[probe.owner]
        targets = self._labels(probe.owner, batch(dataset, probe.rows, self._network.device))
        return not (isinstance(targets, Tensor) and bool((targets == ignored_label(self._work.loss)).all()))

    def _one_batch(self, owner: str) -> AnyDataset:
        """The first with a label."""
        dataset, length = self._work.datasets[owner], self._local.batch_size
        if self._work.loss is cox_loss:  # A batch may well have no event.
            pair = compared_rows(self._trainer.objective, dataset)
            return subset_of(dataset, np.union1d(pair, np.arange(min(length - 2, size(dataset)))))
        batches = np.split(np.arange(size(dataset)), range(length, size(dataset), length))
        return subset_of(
            dataset, next((rows for rows in batches if self._is_labelled(ProbeBatch(owner, rows))), batches[0])
        )

    def _timed(self, local: LocalTraining) -> tuple[Weights, float]:
        start = time.perf_counter()
        update = self._trainer.work(self._weights, local, Assignment(0))
        return update, time.perf_counter() - start

    def _failure(self, update: Weights) -> str | None:
        """What the server would hold against an update, as the end of a sentence."""
        start = self._weights
        if update.parameters.shape != start.parameters.shape:
            return "changes the shapes of the model's parameters. Keep them as they are."
        for name, buffer in update.buffers.items():
            if (buffer.shape, buffer.dtype) != (start.buffers[name].shape, start.buffers[name].dtype):
                return f"changes the shape or type of the buffer {name!r}. Keep both, or give it persistent=False."
        changes = split(update.parameters, self._network.shapes) | {
            name: buffer[buffer != start.buffers[name]] for name, buffer in update.buffers.items()
        }
        if broken := [name for name, change in changes.items() if not np.isfinite(change).all()]:
            return f"gives NaN or infinite values in {broken[0]!r}. Check the examples, the loss and the rate."
        if update.parameters.any():
            return None
        if self._work.own_loop is None:
            return "leaves the model as it was, so nothing would be learnt. Check that the loss has a gradient."
        return (
            "leaves the model as it was, so nothing would be learnt. Each call gets a fresh copy: train that one with "
            "an optimiser made in the call, or return the trained model or its state_dict."
        )

    def _strays(self, leaves: list[Tensor]) -> list[str]:
        """Tensors that get a gradient, and are none of the copy's parameters."""
        hers = {id(parameter): name for name, parameter in self._real.original.named_parameters()}
        strays = {id(leaf): leaf for leaf in leaves}.keys() - set(map(id, self._network.trainable.values()))
        if named := sorted(hers[one] for one in strays & hers.keys()):
            raise InputError(
                f"A copy of the model still uses the original's {named[0]!r}, which would never be trained. A lambda "
                "or a closure holds on to it: make that a method or a module."
            )
        if not any(id(leaf) in strays and isinstance(leaf, torch.nn.Parameter) for leaf in leaves):
            return []
        return [
            "The loss depends on parameters that are not among the model's, so they are neither trained nor saved. "
            "Keep layers in an nn.ModuleList, not in a list, and a loss's parameters in the model."
        ]

    def _frozen_warnings(self) -> list[str]:
        name = self._trainer.loop and self._trainer.loop.changed_frozen
        advice = "To train it, set its requires_grad before the run."
        return [f"local_train changes the frozen {name!r}, and that change is dropped. {advice}"] if name else []

    def _marks_of_frozen(self) -> dict[str, tuple[int, str]]:
        """Far quicker than a digest. Writing through `.data` leaves the version as it was."""
        shared = set(map(id, self._network.frozen.shared))
        named = ((name, one) for name, one in self._network.module.named_parameters() if id(one) in shared)
        return {name: (one._version, repr(one.sum().item())) for name, one in named}


def _leaves(loss: Tensor) -> list[Tensor]:
    if loss.grad_fn is None:
        raise InputError("The loss has no gradient. Take no_grad, detach and argmax out of the way to it.")
    return [node.variable for node in _graph(loss.grad_fn) if hasattr(node, "variable")]


def _graph(root: Any) -> Iterator[Any]:
    waiting, seen = [root], {root}
    while waiting:
        yield (node := waiting.pop())
        new = {following for following, _ in node.next_functions if following is not None} - seen
        waiting += new
        seen |= new

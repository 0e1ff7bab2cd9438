"""A model's loss and metrics on a test set."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from entire.core.arrays import Array
from entire.core.errors import InputError, error_context
from entire.core.seeding import seeded
from entire.core.weights import Weights
from entire.data.batches import moved, tensors_of
from entire.data.examples import AnyDataset, batch, group_count, groups_of, has_own_collate, size
from entire.evaluation.outputs import evaluate_outputs
from entire.evaluation.personal import personal_shifts
from entire.evaluation.predictions import EvaluationResult, Intercepts
from entire.torch.eval_batches import eval_batch_size, joined
from entire.torch.eval_totals import Totals, are_readable, read_predictions
from entire.torch.losses import Loss, cox_loss, ignored_label, is_pytorchs, times_and_events
from entire.torch.network import Network
from entire.torch.objective import ModelOutput, Objective, on_outputs, scores_of

Metric: TypeAlias = Callable[[Tensor, Tensor], Any]
_CPU = torch.device("cpu")
_BATCH, _FEW = 500, 2
_MOST_AT_ONCE, _MOST_KEPT = 10_000, 2**25  # Examples, and bytes of outputs.
_RESERVED = ("round", "invited", "accepted", "spent", "loss")


class NoLabelsError(InputError):
    """There is nothing to evaluate."""


@dataclass(frozen=True)
class Evaluator:
    """Measures weights on the test set. Each metric is called once, with all of its outputs and targets.

    `owners` names each example's client, whose intercept is added to the outputs if one is given. In Cox's loss,
    each client has its own baseline.
    """

    network: Network
    test: AnyDataset | None
    loss: Loss
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    owners: Array | None = None

    def check(self, name: str = "test set") -> dict[str, float]:
        """Fail now, before the run starts, if evaluation is going to. Returns the figures of the model as it is."""
        if not isinstance(self.metrics, Mapping) or not all(map(callable, self.metrics.values())):
            raise InputError("metrics must map each name to a function (outputs, targets) -> number.")
        if taken := [name for name in self.metrics if name in _RESERVED]:
            raise InputError(f"The metric name {taken[0]!r} is a column of metrics.csv already. Choose another.")
        remedy = "Check the model's input shape and number of outputs, the data's types, the loss and the metrics."
        with error_context(f"The model cannot be evaluated on the {name}", remedy):
            return self(self.network.read())

    def __call__(self, weights: Weights, intercepts: Intercepts | None = None) -> dict[str, float]:
        """What is cheap enough for every round."""
        return {} if self.test is None else self.examine(weights, intercepts, predictions=False).measured

    @property
    def clients_examples(self) -> int:
        """How many examples there are, if any of them is a client's."""
        return len(self.owners) if self.owners is not None and (self.owners != "").any() else 0

    def are_too_few(self, min_count: int) -> bool:
        """Whether a figure on the examples would give away a few of the clients' rows."""
        return self.test is not None and self.clients_examples > 0 and group_count(self.test) < min_count

    @cached_property
    def _objective(self) -> Objective:
        return Objective(self.network, self.loss)

    @cached_property
    def _batch_size(self) -> int:
        assert self.test is not None
        return eval_batch_size(self._objective, self.test, _BATCH) if size(self.test) > _FEW else _FEW

    @torch.no_grad()
    def examine(
        self, weights: Weights, intercepts: Intercepts | None = None, *, predictions: bool = True
    ) -> EvaluationResult:
        """Outputs are dropped batch by batch, unless a metric or the predictions need them all."""
        assert self.test is not None
        self.network.load(weights, as_saved=True)
        self.network.module.eval()
        examples, totals, kept = size(self.test), Totals(self.loss), _Kept(ignored_label(self.loss))
        # Nothing says that a user's loss is a mean over examples, so it is given them all if they fit.
        is_survival = self.loss is cox_loss
        at_once = not (is_pytorchs(self.loss) or is_survival) and examples <= _MOST_AT_ONCE
        with seeded(0, self.network.device):
            for applied, count in self._applied(intercepts):
                totals.add(applied, count)
                predictions = predictions and are_readable(applied.scores, applied.targets)
                at_once = at_once and kept.size <= _MOST_KEPT
                if self.metrics or at_once or is_survival:
                    kept.add(applied.outputs, applied.targets, count)
                elif predictions:
                    kept.add(applied.scores, applied.targets, count)
                del applied  # Before the next batch's outputs are made.
            if totals.is_empty:
                raise NoLabelsError(
                    f"Every label is {ignored_label(self.loss)}, which stands for none. Give real ones."
                )
            measured = totals.measured()
            if at_once and len(kept.lengths) > 1 and kept.is_as_one_batch:
                measured["loss"] = float(on_outputs(self.loss, *moved(kept.whole, self.network.device)))
            read = read_predictions(*kept.scored, self.loss) if predictions else None
            if is_survival:
                risks, targets = kept.scored
                whole = evaluate_outputs(risks.double().numpy(), times_and_events(targets), owners=self.owners)
                measured, read = whole.measured, whole.predictions
            measured |= {name: float(on_outputs(metric, *kept.whole)) for name, metric in self.metrics.items()}
        return EvaluationResult(measured, totals.labelled_examples, read, groups_of(self.test))

    def _applied(self, intercepts: Intercepts | None) -> Iterator[tuple[ModelOutput, int]]:
        assert self.test is not None
        for indices, examples in _batches(self.test, self._batch_size, self.network.device):
            parts = self._objective.split_batch(examples)
            if intercepts and self.owners is not None:
                applied = self._objective.apply(parts)
                assert applied.scores is not None
                yield (
                    applied.shifted(_shifts(intercepts, self.owners[indices], parts.inputs, applied.scores)),
                    len(indices),
                )
            else:
                yield self._objective.apply(parts), len(indices)


def _batches(dataset: AnyDataset, length: int, device: torch.device) -> Iterator[tuple[Array, Any]]:
    """Examples of unlike shapes go one at a time, unless the user has said how to pad them."""
    for indices in np.split(np.arange(size(dataset)), range(length, size(dataset), length)):
        try:
            examples = batch(dataset, indices, device)
        except RuntimeError:
            if has_own_collate(dataset):
                raise
            yield from ((one, batch(dataset, one, device)) for one in indices[:, None])
        else:
            yield indices, examples


class _Kept:
    """The outputs and targets of the batches so far, on the CPU."""

    def __init__(self, padding: int) -> None:
        self._padding, self._outputs, self._targets = padding, list[Any](), list[Any]()
        self.lengths, self.size = list[int](), 0

    def add(self, outputs: Any, targets: Any, examples: int) -> None:
        self._outputs.append(moved(outputs, _CPU))
        self._targets.append(moved(targets, _CPU))
        self.lengths.append(examples)
        self.size += sum(tensor.numel() * tensor.element_size() for _, tensor in tensors_of(outputs))

    @cached_property
    def whole(self) -> tuple[Any, Any]:
        return joined(self._outputs, self.lengths, 0), joined(self._targets, self.lengths, self._padding)

    @property
    def scored(self) -> tuple[Any, Any]:
        return joined(list(map(scores_of, self._outputs)), self.lengths, 0), joined(self._targets, self.lengths, 0)

    @property
    def is_as_one_batch(self) -> bool:
        """Whether joining loses and pads nothing: each tensor has one row an example, or is a single number."""
        forms = set()
        for *pair, length in zip(self._outputs, self._targets, self.lengths, strict=True):
            tensors = list(tensors_of(pair))
            if any(tensor.ndim and len(tensor) != length for _, tensor in tensors):
                return False
            forms.add(tuple((path, tensor.shape[1:]) for path, tensor in tensors))
        return len(forms) == 1


def _shifts(parts: Intercepts, owners: Array, inputs: Any, outputs: Tensor) -> Tensor:
    """A client that did not sign has no personal part. Only a table's inputs, which are one tensor, have slopes."""
    shifts = np.zeros((len(owners), outputs[0].numel()))
    values = inputs.numpy(force=True) if isinstance(inputs, Tensor) else shifts
    for owner in parts.keys() & set(owners.tolist()):
        shifts[owners == owner] = personal_shifts(parts[owner], values[owners == owner], shifts.shape[1])
    return torch.tensor(shifts).to(outputs).view_as(outputs)

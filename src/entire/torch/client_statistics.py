"""What a client works out from the model that it was sent, before it trains: its intercept, and the model's fit.

Neither is kept between rounds, so resuming and repeating a client's work need nothing more.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from entire.config.resolved import LocalTraining
from entire.core.arrays import Array
from entire.core.seeding import deterministic, seeded
from entire.core.weights import Weights
from entire.data.examples import AnyDataset, Examples, batch, size
from entire.evaluation.predictions import softmax
from entire.server.optimisers.shrinkage.fit import Fit
from entire.torch.objective import Objective

_BATCH = 2048
# An intercept's prior, as the number of examples that it outweighs in regression, and its precision on a score.
EXAMPLES_OUTWEIGHED, PRECISION = 4.0, 2.0
_SAFE_REACH = 0.05  # Of rate × steps × curvature.
_NEWTON_STEPS, _LONGEST_STEP, _SOLVED = 50, 2.0, 1e-7


@dataclass(frozen=True)
class ClientStatistics:
    """Each is None unless the local settings ask for it. `intercept` is added to the model's outputs."""

    intercept: Array | None = None
    fit: Fit | None = None

    def caution(self, travel: float) -> float:
        """What a client's steps are multiplied by, and its update divided by.

        An update is to stand for a gradient. On rows that lie far out, steps of the usual length would overshoot.
        """
        return 1.0 if self.fit is None else _SAFE_REACH / max(_SAFE_REACH, travel * self.fit.curvature)


@dataclass(frozen=True)
class Rows:
    """Examples as the model sees them. `sizes` holds each |x|²."""

    outputs: Array
    targets: Array
    sizes: Array


def client_statistics(objective: Objective, dataset: AnyDataset, local: LocalTraining) -> ClientStatistics:
    """At the weights that the network holds."""
    if not (local.personalise or local.reports_fit):
        return ClientStatistics()
    if isinstance(dataset, Examples):
        return statistics_of(_read(objective, dataset, local), local)
    with seeded(0, objective.network.device):  # A data set may augment its examples at random.
        return statistics_of(_read(objective, dataset, local), local)


def stacked_statistics(
    objective: Objective, weights: Weights, datasets: Sequence[Examples], local: LocalTraining
) -> list[ClientStatistics]:
    """For clients whose examples are rows of the same tensors, in one pass."""
    if not (local.personalise or local.reports_fit):
        return [ClientStatistics()] * len(datasets)
    objective.network.load(weights)
    joined = Examples(datasets[0].inputs, datasets[0].targets, np.concatenate([own.rows for own in datasets]))
    whole, ends = _read(objective, joined, local), np.cumsum([len(own) for own in datasets]).tolist()
    spans = map(slice, [0, *ends], ends)
    return [statistics_of(Rows(whole.outputs[own], whole.targets[own], whole.sizes[own]), local) for own in spans]


@torch.no_grad()
def _read(objective: Objective, dataset: AnyDataset, local: LocalTraining) -> Rows:
    network, examples, pieces = objective.network, size(dataset), []
    network.module.eval()
    length = _BATCH if local.reports_fit else local.batch_size  # A large model may have room for no more.
    with deterministic(network.device):
        for start in range(0, examples, length):
            parts = objective.split_batch(
                batch(dataset, np.arange(start, min(start + length, examples)), network.device)
            )
            targets, scores = parts.targets, objective.apply(parts).scores
            assert scores is not None
            sizes = parts.inputs.flatten(1).double().square().sum(1) if local.reports_fit else torch.zeros(len(targets))
            columns = scores.double().view(len(targets), -1), targets, sizes
            pieces.append([part.numpy(force=True) for part in columns])
    return Rows(*map(np.concatenate, zip(*pieces, strict=True)))


def statistics_of(rows: Rows, local: LocalTraining) -> ClientStatistics:
    examples, outputs = rows.outputs.shape
    intercept = np.zeros(outputs)
    if not all(np.isfinite(part).all() for part in (rows.outputs, rows.targets)):  # The update will show it.
        return ClientStatistics(intercept.astype(np.float32) if local.personalise else None)
    if rows.targets.dtype.kind == "f":
        residuals = rows.targets.reshape(examples, outputs) - rows.outputs
        if local.personalise:
            intercept = residuals.sum(axis=0) / (examples + EXAMPLES_OUTWEIGHED)
        curvatures, squares = np.ones(examples), np.square(residuals - intercept).sum(axis=1)
    else:
        weights = np.array(local.class_weights)[rows.targets] if local.class_weights else np.ones(examples)
        if local.personalise:
            intercept = _class_intercept(rows, weights)
        chances = softmax(rows.outputs + intercept)
        purity = np.square(chances).sum(axis=1)
        curvatures = weights * (1 - purity).clip(min=0)
        squares = weights**2 * (purity + 1 - 2 * chances[np.arange(examples), rows.targets]).clip(min=0)
    fit = None
    if local.reports_fit:
        mean = rows.sizes / examples
        fit = Fit(size=float(mean.sum()), curvature=float(mean @ curvatures), scatter=float(mean @ squares))
    return ClientStatistics(intercept.astype(np.float32) if local.personalise else None, fit)


def _class_intercept(rows: Rows, weights: Array) -> Array:
    """The most probable one under a normal prior, by Newton's method with steps that shorten once they overshoot."""
    classes = rows.outputs.shape[1]
    intercept, counts = np.zeros(classes), np.bincount(rows.targets, weights, classes)
    longest, last = _LONGEST_STEP, intercept
    for _ in range(_NEWTON_STEPS):
        chances = softmax(rows.outputs + intercept)
        expected = weights @ chances
        curvature = np.diag(expected + PRECISION) - (weights * chances.T) @ chances
        step = np.linalg.solve(curvature, counts - expected - PRECISION * intercept)
        if (length := np.abs(step).max()) < _SOLVED:
            break
        if step @ last < 0:
            longest /= 2
        intercept, last = intercept + step * min(1, longest / length), step
    return intercept

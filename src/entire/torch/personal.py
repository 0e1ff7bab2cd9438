"""A client's own part of the saved model: an intercept and, on a table, a small correction to each input's slope.

It is one flat array, whose rows hold a value for each output: first the intercept, then a row for each input.
"""

import numpy as np
from torch import nn

from entire.config.resolved import LocalTraining
from entire.core.arrays import Array
from entire.core.weights import Weights
from entire.data.examples import AnyDataset, batch, size
from entire.torch.client_statistics import EXAMPLES_OUTWEIGHED, PRECISION, client_statistics
from entire.torch.network import Network
from entire.torch.objective import Objective

_SLOPE_STIFFNESS = 20  # A slope's prior is so many times as tight as the intercept's.
_MOST_VALUES = 2000


def personal_part(
    objective: Objective, dataset: AnyDataset, local: LocalTraining, *, slopes: bool, min_count: int = 1
) -> Array | None:
    """The most probable one at the network's present weights. Slopes need inputs on one scale, as a table's are."""
    network, intercept = objective.network, client_statistics(objective, dataset, local).intercept
    if intercept is None or not (slopes and local.reports_fit):
        return intercept
    parts = objective.split_batch(batch(dataset, np.arange(size(dataset)), network.device))
    inputs, targets = parts.inputs, parts.targets
    if len(intercept) * inputs[0].numel() > _MOST_VALUES:
        return intercept
    outputs = network.module.eval()(inputs).numpy(force=True).astype(float).reshape(len(targets), -1)
    design, labels = _with_ones(inputs.numpy(force=True)), targets.numpy(force=True)
    # The slope of an input in which a few rows alone stand out would be their residuals.
    unusual = np.count_nonzero(design != np.median(design, axis=0), axis=0)
    design[:, (unusual > 0) & (unusual < min_count)] = 0
    stiffness = np.append(1, np.full(design.shape[1] - 1, _SLOPE_STIFFNESS))
    if not np.isfinite(outputs).all():
        return intercept
    if labels.dtype.kind == "f":
        curvature = design.T @ design + np.diag(EXAMPLES_OUTWEIGHED * stiffness)
        part = np.linalg.solve(curvature, design.T @ (labels.reshape(outputs.shape) - outputs))
    else:
        weights = np.array(local.class_weights)[labels] if local.class_weights else np.ones(len(labels))
        part = _for_classes(design, outputs, np.eye(outputs.shape[1])[labels], weights, PRECISION * stiffness)
    return part.astype(np.float32).ravel()


def shifted(network: Network, weights: Weights, shift: Array) -> Weights | None:
    """With `shift` added to the outputs. None unless the last parameter is the bias of a `Linear` layer as wide."""
    name, shape = list(network.shapes.items())[-1]
    layer, _, kind = name.rpartition(".")
    if kind != "bias" or shape != shift.shape or not isinstance(dict(network.module.named_modules())[layer], nn.Linear):
        return None
    parameters = weights.parameters.copy()
    parameters[-len(shift) :] += shift
    return Weights(parameters, weights.buffers)


def personal_shifts(part: Array, inputs: Array, outputs: int) -> Array:
    """What the part adds to the outputs of each of these examples."""
    rows = part.reshape(-1, outputs)
    return np.asarray(_with_ones(inputs) @ rows if len(rows) > 1 else np.repeat(rows, len(inputs), axis=0))


def _with_ones(inputs: Array) -> Array:
    return np.column_stack([np.ones(len(inputs)), inputs.reshape(len(inputs), -1)])


def _for_classes(design: Array, outputs: Array, truth: Array, weights: Array, precisions: Array) -> Array:
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    def objective(flat: Array) -> tuple[float, Array]:
        part = flat.reshape(len(precisions), -1)
        logs, pull = log_softmax(outputs + design @ part, axis=1), precisions[:, None] * part
        value = np.sum(pull * part) / 2 - weights @ np.sum(truth * logs, axis=1)
        return float(value), (pull + (weights * design.T) @ (np.exp(logs) - truth)).ravel()

    start = np.zeros(len(precisions) * outputs.shape[1])
    return np.asarray(minimize(objective, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-12}).x)

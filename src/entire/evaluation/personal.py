"""A client's own part of a model: an intercept and, on a table, a small correction to each input's slope.

It is one flat array, whose rows hold a value for each output: first the intercept, then a row for each input.
`outputs` has the shared model's, a row for each example. `targets` are classes, or floats for regression.
"""

from collections.abc import Sequence

import numpy as np

from entire.core.arrays import Array
from entire.core.groups import count_groups
from entire.evaluation.predictions import softmax

# An intercept's prior, as the number of examples that it outweighs in regression, and its precision on a score.
_EXAMPLES_OUTWEIGHED, _PRECISION = 4.0, 2.0
_SLOPE_STIFFNESS = 20  # A slope's prior is so many times as tight as the intercept's.
_MOST_VALUES = 2000
_NEWTON_STEPS, _LONGEST_STEP, _SOLVED = 50, 2.0, 1e-7


def personal_part(
    outputs: Array,
    targets: Array,
    class_weights: Sequence[float] | None = None,
    inputs: Array | None = None,
    min_count: int = 1,
    groups: Array | None = None,
) -> Array:
    """The most probable one under a normal prior. It has slopes for any `inputs`, which must be on one scale."""
    if not (np.isfinite(outputs).all() and np.isfinite(targets).all()):  # The update will show it.
        return np.zeros(outputs.shape[1], np.float32)
    design = np.ones((len(outputs), 1))
    if inputs is not None and outputs.shape[1] * inputs[0].size <= _MOST_VALUES:
        design = _with_ones(inputs)
        # The slope of an input in which a few rows alone stand out would be their residuals.
        unusual = np.array([count_groups(groups, rows) for rows in (design != np.median(design, axis=0)).T])
        design[:, (unusual > 0) & (unusual < min_count)] = 0
    stiffness = np.append(1, np.full(design.shape[1] - 1, _SLOPE_STIFFNESS))
    if targets.dtype.kind == "f":
        curvature = design.T @ design + np.diag(_EXAMPLES_OUTWEIGHED * stiffness)
        part = np.linalg.solve(curvature, design.T @ (targets.reshape(outputs.shape) - outputs))
    else:
        weights = np.array(class_weights)[targets] if class_weights else np.ones(len(targets))
        if design.shape[1] == 1:
            part = _class_intercept(outputs, targets, weights)
        else:
            part = _class_slopes(design, outputs, np.eye(outputs.shape[1])[targets], weights, _PRECISION * stiffness)
    return part.astype(np.float32).ravel()


def personal_shifts(part: Array, inputs: Array, outputs: int) -> Array:
    """What the part adds to the outputs of each of these examples."""
    rows = part.reshape(-1, outputs)
    return np.asarray(_with_ones(inputs) @ rows if len(rows) > 1 else np.repeat(rows, len(inputs), axis=0))


def _with_ones(inputs: Array) -> Array:
    return np.column_stack([np.ones(len(inputs)), inputs.reshape(len(inputs), -1)])


def _class_intercept(outputs: Array, targets: Array, weights: Array) -> Array:
    """By Newton's method, which is quick enough for every round, with steps that shorten once they overshoot."""
    classes = outputs.shape[1]
    intercept, counts = np.zeros(classes), np.bincount(targets, weights, classes)
    longest, last = _LONGEST_STEP, intercept
    for _ in range(_NEWTON_STEPS):
        chances = softmax(outputs + intercept)
        expected = weights @ chances
        curvature = np.diag(expected + _PRECISION) - (weights * chances.T) @ chances
        step = np.linalg.solve(curvature, counts - expected - _PRECISION * intercept)
        if (length := np.abs(step).max()) < _SOLVED:
            break
        if step @ last < 0:
            longest /= 2
        intercept, last = intercept + step * min(1, longest / length), step
    return intercept


def _class_slopes(design: Array, outputs: Array, truth: Array, weights: Array, precisions: Array) -> Array:
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    def objective(flat: Array) -> tuple[float, Array]:
        part = flat.reshape(len(precisions), -1)
        logs, pull = log_softmax(outputs + design @ part, axis=1), precisions[:, None] * part
        value = np.sum(pull * part) / 2 - weights @ np.sum(truth * logs, axis=1)
        return float(value), (pull + (weights * design.T) @ (np.exp(logs) - truth)).ravel()

    start = np.zeros(len(precisions) * outputs.shape[1])
    return np.asarray(minimize(objective, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-12}).x)

"""A network with at most one ReLU layer, seen as a linear model plus bends.

    scores = linear·[x, 1] + mix·relu(bends·[x, 1])

A few hidden units, the lanes, carry the linear part to the outputs unchanged. One score passes through two, as
z = relu(z) − relu(−z). Several pass through one each, lifted so far that only hopeless classes are cut off.
"""

from dataclasses import dataclass

import numpy as np

from entire.core.arrays import Array
from entire.core.weights import Shapes, split

_FEWEST_BENDS = 8
_LIFT, _LANE_GAIN = 7.0, 0.5


@dataclass(frozen=True)
class Parts:
    """`rows` has the linear part's rows and then the bends', each with its bias last."""

    rows: Array
    mix: Array

    @property
    def linear(self) -> Array:
        return self.rows[: len(self.mix)]

    @property
    def bends(self) -> Array:
        return self.rows[len(self.mix) :]


class LinearDecomposition:
    """Translates between a flat vector and `Parts`. Two classes have one score, the log odds of the second."""

    def __init__(self, shapes: Shapes) -> None:
        self._shapes, forms = shapes, list(shapes.values())
        (units, self.inputs), (self.outputs,) = forms[0], forms[-1]
        self._is_deep = len(forms) > 2
        self._to_outputs = np.array([[-0.5], [0.5]]) if self.outputs == 2 else np.eye(self.outputs)
        self.scores, self._lift = self._to_outputs.shape[1], 0.0
        if not self._is_deep:
            self._to_lanes = self._to_outputs
        elif units < max(2, self.outputs) + _FEWEST_BENDS:
            self._to_lanes, self._from_lanes = np.zeros((0, self.scores)), np.zeros((self.outputs, 0))
        elif self.scores == 1:
            self._to_lanes = np.array([[-1.0], [1.0]])
            self._from_lanes = np.eye(2) if self.outputs == 2 else self._to_lanes.T
        else:
            self._to_lanes, self._from_lanes = _LANE_GAIN * np.eye(self.scores), np.eye(self.scores) / _LANE_GAIN
            self._lift = _LANE_GAIN * _LIFT
        self.lanes = len(self._to_lanes)
        self.bends = units - self.lanes
        self._lanes_back, self._outputs_back = np.linalg.pinv(self._to_lanes), np.linalg.pinv(self._to_outputs)

    def model(self, parts: Parts) -> Array:
        """The parameters of the network that computes `parts`."""
        vector = self.change(parts)
        if self._is_deep:
            _, bias, last, _ = split(vector, self._shapes).values()
            bias[: self.lanes] += self._lift
            last[:, : self.lanes] = self._from_lanes
        return vector

    def of_model(self, parameters: Array) -> Parts:
        parts = self.of_change(parameters)
        parts.linear[:, -1] -= self._lift / _LANE_GAIN
        return parts

    def change(self, parts: Parts) -> Array:
        """The change in the parameters that changes the parts by so much."""
        first = np.vstack([self._to_lanes @ parts.linear, parts.bends])
        pieces = [first[:, :-1].ravel(), first[:, -1]]
        if self._is_deep:
            last = np.hstack([np.zeros((self.outputs, self.lanes)), self._to_outputs @ parts.mix])
            pieces += [last.ravel(), np.zeros(self.outputs)]
        return np.concatenate(pieces)

    def of_change(self, change: Array) -> Parts:
        return self._read(change, self._lanes_back, self._outputs_back)

    def of_gradient(self, gradient: Array) -> Parts:
        """The chain rule."""
        return self._read(gradient, self._to_lanes.T, self._to_outputs.T)

    def _read(self, vector: Array, from_lanes: Array, from_outputs: Array) -> Parts:
        weight, bias, *rest = split(vector.astype(np.float64), self._shapes).values()
        first = np.hstack([weight, bias[:, None]])
        mix = from_outputs @ rest[0][:, self.lanes :] if rest else np.zeros((self.scores, 0))
        return Parts(np.vstack([from_lanes @ first[: self.lanes], first[self.lanes :]]), mix)

"""Three numbers from each client on how the model fits its rows. A prior needs them to choose its own strength."""

from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from entire.core.arrays import Array
from entire.core.state import State
from entire.core.weights import Weights

# What honest figures on standardised rows hardly reach, so that no client's word counts for much more.
_MOST_SIZE, _MOST_SHARE = 10, 25


class Fit(BaseModel):
    """Means over a client's rows x, at the model that it was sent.

    `size` is that of |x|². `curvature` and `scatter` weigh each |x|² by the trace of the loss's second derivative
    in the outputs, and by the squared residual.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    size: float = Field(ge=0)
    curvature: float = Field(ge=0)
    scatter: float = Field(ge=0)


@dataclass(frozen=True)
class FittedUpdate(Weights):
    """An update, with the fit of the model from which it was trained, and the intercept that it had there."""

    fit: Fit | None = None
    intercept: Array | None = None


class FitPool:
    """The fit on all clients' rows: a running mean, in which a round counts by its share of the data."""

    def __init__(self, inputs: int, state: State) -> None:
        self._most_size, self._state = _MOST_SIZE * inputs, state
        self._news, self._share = np.zeros(4), 0.0

    def add(self, fit: Fit, fraction: float, chance: float) -> None:
        size = min(fit.size, self._most_size)
        curvature, scatter = (min(figure, _MOST_SHARE * size) for figure in (fit.curvature, fit.scatter))
        self._news += fraction / chance * np.array([1, size, curvature, scatter])
        self._share += fraction

    def finish(self) -> Fit | None:
        """End the round. None until some client has reported on rows that are not all zero."""
        totals = self._state.get("totals")
        if self._share:
            totals = self._state["totals"] = self._news + (0 if totals is None else max(0, 1 - self._share) * totals)
            self._news, self._share = np.zeros(4), 0.0
        if totals is None or not totals[1]:
            return None
        size, curvature, scatter = (totals[1:] / totals[0]).tolist()
        return Fit(size=size, curvature=curvature, scatter=scatter)

"""The principal axes of a layer's inputs, as far as its gradients show them."""

import itertools

import numpy as np

from entire.core.arrays import Array
from entire.core.state import Scope, State

_BLOCK = 256  # Wider layers are cut into blocks, so that time and state grow only in proportion to the width.
_MEMORY = 0.98
_TIE_BREAK = 1e-7  # Or rounding would choose the axes that no gradient has shown yet.
_EARLY_ROUNDS, _TURN_EVERY = 4, 10


class Axes:
    """An orthogonal basis in which the gradients' columns are uncorrelated (after SOAP, Vyas et al. 2024)."""

    def __init__(self, width: int, state: State) -> None:
        ends = np.linspace(0, width, -(-width // _BLOCK) + 1).astype(int)
        self._columns = [slice(start, end) for start, end in itertools.pairwise(ends)]
        self._states = [Scope(state, str(block)) for block in range(len(self._columns))]
        self._bases = [
            np.eye(own.stop - own.start) if (basis := block.get("basis")) is None else basis
            for own, block in zip(self._columns, self._states, strict=True)
        ]
        self._state = state
        spectrum = state.get("spectrum")
        #: Each axis's share of the inputs' variance.
        self.spectrum = np.full(width, 1 / width) if spectrum is None else spectrum

    def learn(self, gradients: Array, round_number: int, squares: Array) -> Array:
        """Take in a round's gradients. Returns `squares`, mean squares along the axes, for the axes as they are now."""
        if not (length := np.linalg.norm(gradients)):
            return squares
        turns = round_number <= _EARLY_ROUNDS or round_number % _TURN_EVERY == 1
        squares, spreads = squares.copy(), []
        for place, (own, block) in enumerate(zip(self._columns, self._states, strict=True)):
            before, unit = block.get("moments"), gradients[:, own] / length
            moments = block["moments"] = unit.T @ unit + (0 if before is None else _MEMORY * before)
            if turns:
                basis = np.linalg.eigh(moments + np.diag(np.linspace(0, _TIE_BREAK, len(moments))))[1]
                variances = (moments @ basis * basis).sum(axis=0)
                squares[:, own] = squares[:, own] @ (self._bases[place].T @ basis) ** 2
                self._bases[place] = block["basis"] = np.ascontiguousarray(basis)
                spreads.append(np.sqrt(np.abs(variances)))  # Gradients vary as the square of the inputs' covariance.
        if turns:
            self.spectrum = self._state["spectrum"] = np.concatenate(spreads) / sum(map(np.sum, spreads))
        return squares

    def along(self, rows: Array) -> Array:
        return np.hstack([rows[:, own] @ basis for own, basis in zip(self._columns, self._bases, strict=True)])

    def back(self, rows: Array) -> Array:
        return np.hstack([rows[:, own] @ basis.T for own, basis in zip(self._columns, self._bases, strict=True)])

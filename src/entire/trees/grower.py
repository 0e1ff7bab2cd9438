"""The server's round: from the clients' messages to the next model."""

import math
from dataclasses import replace

import numpy as np

from entire.core.arrays import Array
from entire.core.state import State
from entire.trees import ridge
from entire.trees.bins import edges_of, no_sketch, with_quantiles
from entire.trees.forest import MOST_NEW_TREES, Forest
from entire.trees.growing import Pace, first_root, grown
from entire.trees.message import LINE_LOSS, LOSS, Message

_FIRST_ROUNDS = 5
_LINE_SHARE = 0.4
_FORGETTING = 6
_RATE = 1.0
_DECAY = 0.3
_NEW = 1
_CAUTION_POWER = 1.5
_LEAST_CAUTION = 0.25
_FADE, _LEAST_WEIGHT, _OFF, _UNTIL = 0.1, 0.3, 0.1, 0.6


class Grower:
    def __init__(self, fractions: Array, rows: float, rounds: int, state: State) -> None:
        self._fractions, self._rows, self._rounds, self._state = fractions, rows, rounds, state
        self._reset()

    def _reset(self):
        self._mass = self._spread = 0.0
        self._pictures = 0.0
        self._quantiles = {}

    def hear(self, forest: Forest, index: int, update: Array, chance: float) -> Array:
        message, weight = Message.of(update, forest), self._fractions[index] / chance
        if forest.fits_line:
            self._pictures = self._pictures + weight * ridge.picture(message, forest)
        if not forest.has_bins:
            self._quantiles[index] = weight, message.quantiles.copy()
        self._mass += weight
        self._spread += weight / chance
        return update / message.rows

    def combine(self, forest: Forest, step: Array, number: int) -> Forest:
        mass, spread, pictures, quantiles, st, after = self._mass, self._spread, self._pictures, self._quantiles, self._state, forest
        self._reset()
        if not mass:
            return forest
        st["m1"], st["m2"] = st.get("m1", 0) + mass, st.get("m2", 0) + mass**2
        if forest.has_bins:
            sums = Message.of(step * np.float32(self._rows * mass / spread), forest)
            st["losses"] = 0.5 * st.get("losses", 0) + sums.heading[[LOSS, LINE_LOSS]]
            left = st["rho"] = min(st.get("rho", 1), st["losses"][0] / st["losses"][1])
            rate = _RATE * min(1, math.sqrt(50 / self._rounds)) * mass * st["m1"] / st["m2"]
            rate *= min(1, (self._rounds - number + 1) / (_DECAY * self._rounds))
            pace = Pace(rate, max(_LEAST_CAUTION, left**_CAUTION_POWER), int(_NEW))
            after = grown(forest, sums, pace, self._rows, np.random.default_rng(number))
            if number < _UNTIL * self._rounds:
                weight = max(min(forest.line_weight, _OFF + left), _LEAST_WEIGHT, forest.line_weight - _FADE)
                after = replace(after, line_weight=weight)
        else:
            sketch = st.get("sketch", no_sketch(forest.shape))
            for _, (weight, told) in sorted(quantiles.items()):
                sketch = with_quantiles(sketch, told, weight)
            st["sketch"] = sketch
            if number >= _FIRST_ROUNDS:
                after = replace(after, edges=edges_of(sketch, forest.shape), has_bins=True, nodes=first_root(forest))
        if forest.fits_line:
            st["pic"] = st.get("pic", 0) * (1 - 1 / number) ** _FORGETTING + pictures
            fit = ridge.fitted(st["pic"], forest, self._rows, st.get("ridge", 1.0))
            st["ridge"], st["mean"] = fit.ridge, fit.mean
            after = replace(after, linear=fit.linear, fits_line=number < _LINE_SHARE * self._rounds)
        return replace(after, level=(1 - after.line_weight) * st["mean"])

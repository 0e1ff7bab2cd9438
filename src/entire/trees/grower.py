"""The server's round: from the clients' messages to the next model.

The first rounds fit the linear part and gather quantiles. Once there are bins, trees grow on what the line leaves.
The constants were chosen on the development tables of the benchmark.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from entire.core.arrays import Array
from entire.core.state import State
from entire.server.combiners import Combiner
from entire.trees import ridge
from entire.trees.bins import edges_of, no_sketch, with_quantiles
from entire.trees.forest import MOST_NEW_TREES, Forest, read_forest
from entire.trees.growing import Pace, first_root, grown
from entire.trees.message import LINE_LOSS, LOSS, ROWS, Message
from entire.trees.objective import LEAST_CURVATURE
from entire.trees.shape import Shape

_BINS_AFTER, _BINS_HEARD = 5, 0.8  # Rounds, and the share of the rows whose quantiles have come.
_LINE_SHARE, _FORGETTING = 0.4, 6  # Of the rounds. A picture of the round t weighs t to this power.
_TREES, _CELLS_A_ROUND = 150, 2_500_000  # Wanted in a period, and the most new trees × a client's rows × columns.
_RATE, _USUAL_ROUNDS, _DECAY = 1.4, 50, 0.3
_LONGEST = 2.0  # Times Newton's step. Beyond it, the loss would rise.
_CAUTION_POWER, _LEAST_CAUTION = 2, 0.25
_DOUBT, _DOUBT_POWER = 300, 6  # Rows, while bends and trees have removed none of a straight line's loss.
_AMOUNTS = 2.2  # A squared error is harder to lower by learning rows by heart, so its fall proves more.
_FADE, _FADE_SHARE, _LEAST_WEIGHT, _SPARE_WEIGHT = 0.1, 0.6, 0.3, 0.1


@dataclass
class _Heard:
    """What a round's messages give beside their sum. `mass` is Σ ω / π, and `spread` Σ ω / π²."""

    mass: float = 0
    spread: float = 0
    pictures: Array | float = 0
    quantiles: dict[int, Array] = field(default_factory=dict)


class Grower(Combiner):
    """It has each client's fraction of all the `rows`, and the `rounds` of a period that follows `rounds_before`.

    `class_weight` is the largest.
    """

    def __init__(
        self,
        shape: Shape,
        fractions: Array,
        rows: float,
        state: State,
        rounds: int,
        rounds_before: int = 0,
        class_weight: float = 1,
        luck: int = 0,
    ) -> None:
        self._most_curvature = class_weight * (LEAST_CURVATURE + (shape.classes != 2))  # Of a row.
        self._shape, self._fractions, self._rows, self._state = shape, fractions, rows, state
        self._rounds, self._rounds_before, self._luck, self._heard = rounds, rounds_before, luck, _Heard()
        affordable = _CELLS_A_ROUND / (fractions.max() * rows * len(shape.categories))
        self._new_trees = int(np.clip(min(_TREES / rounds, affordable), 1, MOST_NEW_TREES))

    def hear(self, parameters: Array, index: int, update: Array, chance: float) -> Array:
        """Sums become means, so that a client weighs what it signed with, whatever it claims now."""
        forest, heard, weight = read_forest(self._shape, parameters), self._heard, self._fractions[index] / chance
        message = Message.of(update, forest)
        if message.rows < 1:  # Without the screen, anything comes here.
            return 0 * update
        # Newton's step weighs by curvature, so sums with more of it than so many rows have count as more rows.
        curvature = max(message.curvatures[:, :1].sum(), message.leaves[-1:, 1 + self._shape.outputs :].sum())
        message.heading[ROWS] = max(message.rows, curvature / self._most_curvature)
        heard.mass, heard.spread = heard.mass + weight, heard.spread + weight / chance
        if forest.fits_line:
            heard.pictures += weight * ridge.picture(message, forest)
        if not forest.has_bins:
            heard.quantiles[index] = message.quantiles.copy()
        update /= message.rows
        loss, line_loss = message.heading[[LOSS, LINE_LOSS]].tolist()
        message.heading[[LOSS, LINE_LOSS]] = (np.clip(loss / line_loss, 0, 2), 1) if line_loss > 0 else 0
        return update

    def combine(self, parameters: Array, step: Array, round_number: int) -> Array:
        forest, heard, self._heard = read_forest(self._shape, parameters), self._heard, _Heard()
        if not heard.mass:
            return parameters
        done = round_number - self._rounds_before
        after = self._with_trees(forest, step, heard, done) if forest.has_bins else self._with_bins(forest, heard, done)
        if forest.fits_line:
            after = replace(after, linear=self._line(forest, np.asarray(heard.pictures)))
        # What the line's weight takes away must not shift the mean.
        level = (1 - after.line_weight) * self._stored("line mean", np.zeros(self._shape.outputs))
        return replace(after, level=level, fits_line=done < max(_LINE_SHARE * self._rounds, _BINS_AFTER)).vector()

    def _line(self, forest: Forest, pictures: Array) -> Array:
        count, _ = self._stored("line", np.array([0.0, 1.0]))
        pictures = pictures + self._stored("pictures", 0) * (count / (count + 1)) ** _FORGETTING
        fit = ridge.fitted(pictures, forest, self._rows, self._stored("ridges", ridge.first_ridges(self._shape)))
        self._state["line"], self._state["line mean"] = np.array([count + 1, fit.left]), fit.mean
        self._state["pictures"], self._state["ridges"] = pictures, fit.ridges
        return fit.linear

    def _with_bins(self, forest: Forest, heard: _Heard, done: int) -> Forest:
        sketch, known = self._stored("sketch", no_sketch(self._shape)), self._stored("sketched", np.zeros(0, np.int64))
        for index in sorted(heard.quantiles.keys() - set(known.tolist())):
            sketch = with_quantiles(sketch, heard.quantiles[index], self._fractions[index])
        self._state["sketch"] = sketch
        self._state["sketched"] = known = np.union1d(known, list(heard.quantiles))
        if done < self._rounds / 4 and (done < _BINS_AFTER or self._fractions[known].sum() < _BINS_HEARD):
            return forest
        return replace(forest, edges=edges_of(sketch, self._shape), has_bins=True, nodes=first_root(forest))

    def _with_trees(self, forest: Forest, step: Array, heard: _Heard, done: int) -> Forest:
        """The less straight the table proves, the less a split must show, and the less the line weighs."""
        # So many rows are about as noisy as the weighted sums.
        sums = Message.of(step * np.float32(self._rows * heard.mass / heard.spread), forest)
        masses = self._state["masses"] = self._stored("masses", 0) + heard.mass ** np.array([1, 2])
        losses = self._state["losses"] = self._stored("losses", 0) / 2 + sums.heading[[LOSS, LINE_LOSS]].astype(float)
        left = min(float(self._stored("left", 1)), losses[0] / losses[1] if losses[1] > 0 else 1)
        self._state["left"] = np.array(left)
        # A leaf's step is a ratio of sums. Times the mass, it is unbiased again.
        rate = _RATE * heard.mass * masses[0] / masses[1] * min(1, (self._rounds - done + 1) / (_DECAY * self._rounds))
        rate *= min(1, math.sqrt(_USUAL_ROUNDS / (self._rounds_before + self._rounds)))
        of_straight = (left * self._stored("line", np.ones(2))[1]) ** (
            _AMOUNTS if self._shape.task == "regression" else 1
        )
        caution, doubt = max(_LEAST_CAUTION, of_straight**_CAUTION_POWER), _DOUBT * of_straight**_DOUBT_POWER
        pace = Pace(min(rate, _LONGEST), caution, self._new_trees, doubt)
        after = grown(forest, sums, pace, self._rows, np.random.default_rng([self._rounds_before + done, self._luck]))
        if done >= _FADE_SHARE * self._rounds:  # The trees need time to make up for it.
            return after
        weight = max(min(forest.line_weight, left + _SPARE_WEIGHT), forest.line_weight - _FADE, _LEAST_WEIGHT)
        return replace(after, line_weight=weight)

    def _stored(self, name: str, first: Array | float) -> Array:
        return np.asarray(first if (stored := self._state.get(name)) is None else stored)


def how_fitted(shape: Shape, state: State) -> tuple[Array, float]:
    """The line's ridges, and the share of its loss that the trees leave on the training rows."""
    ridges, left = state.get("ridges"), state.get("left")
    return ridge.first_ridges(shape) if ridges is None else ridges, 1.0 if left is None else float(left)

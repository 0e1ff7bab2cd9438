"""The model: a linear part and trees, as one vector of numbers."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.core.weights import Shapes, split
from entire.trees.kernel import Routes, leaves_of
from entire.trees.shape import BINS, DEPTH, Shape

MOST_NEW_TREES = 3  # In a round.
MOST_GROWING = MOST_NEW_TREES * DEPTH + 1
NO_EDGE = float(np.finfo(np.float32).max)
# A node's fields. Its left child lies `STEP` rows on, and a leaf has 0 there. `SHARE` is of all rows. `AGE` counts the
# rounds that its tree has grown. An `OPEN` leaf gets a histogram. `PROVEN` is the share of a split's gain that chance
# does not explain. Its outputs follow, and then its mask.
STEP, COLUMN, LEVEL, SHARE, AGE, OPEN, PROVEN, FIELDS = range(8)
_LEAVES_AT_ONCE = 2**22


def shapes_of(shape: Shape) -> Shapes:
    return {
        "stage": (4,),
        "level": (shape.outputs,),
        "edges": (len(shape.numbers), BINS - 2),
        "linear": (shape.inputs, shape.outputs),
        "nodes": (-1, FIELDS + shape.outputs + shape.words),
    }


@dataclass(frozen=True)
class Forest:
    """The outputs are `level` + `line_weight` × the linear part's + a leaf of each tree.

    The trees from the row `grown` of `nodes` on still grow.

    A number's code is 1 + how many of its column's `edges` it reaches, a category's 1 + its place, and a gap's 0.
    """

    shape: Shape
    level: Array
    edges: Array
    linear: Array
    nodes: Array
    fits_line: bool = True
    has_bins: bool = False
    grown: int = 0
    line_weight: float = 1.0

    @classmethod
    def first(cls, shape: Shape) -> "Forest":
        shapes = shapes_of(shape)
        level, linear, nodes = (np.zeros(one) for one in (shape.outputs, shapes["linear"], (0, shapes["nodes"][1])))
        linear[0] = shape.first_outputs
        return cls(shape, level, np.full(shapes["edges"], NO_EDGE), linear, nodes)

    def vector(self) -> Array:
        stage = np.array([self.fits_line, self.has_bins, self.grown, self.line_weight], float)
        return np.concatenate([part.ravel() for part in (stage, self.level, self.edges, self.linear, self.nodes)])

    @property
    def values(self) -> Array:
        return self.nodes[:, FIELDS : FIELDS + self.shape.outputs]

    @cached_property
    def cells(self) -> Array:
        """How many codes each column has."""
        cells = self.shape.categories + 1
        cells[self.shape.numbers] = 2 + (self.edges < NO_EDGE).sum(axis=1)
        return np.asarray(cells)

    @cached_property
    def offsets(self) -> Array:
        """Where each column's cells begin in a histogram."""
        return np.asarray(np.cumsum(self.cells) - self.cells, np.int32)

    @cached_property
    def leaves(self) -> Array:
        return np.flatnonzero(self.nodes[:, STEP] == 0)

    @cached_property
    def open(self) -> Array:
        return np.flatnonzero(self.nodes[:, OPEN])

    @cached_property
    def growing(self) -> "Forest":
        return self.part(self.grown, None)

    def part(self, start: int, end: int | None) -> "Forest":
        """With the trees of these rows alone."""
        return replace(self, nodes=self.nodes[start:end], grown=0)

    @cached_property
    def routes(self) -> Routes:
        nodes, roots = self.nodes, np.flatnonzero(self.nodes[:, LEVEL] == 0)
        masks = nodes[:, -self.shape.words :] * (nodes[:, STEP, None] > 0)
        depths = np.maximum.reduceat(nodes[:, LEVEL], roots) if len(roots) else roots
        lefts, columns = np.arange(len(nodes)) + nodes[:, STEP], nodes[:, COLUMN]
        return Routes(
            lefts.astype(np.int32),
            columns.astype(np.int32),
            masks.astype(np.uint32),
            roots.astype(np.int32),
            depths.astype(np.int32),
        )

    def codes(self, columns: Array) -> Array:
        """Numbers are compared in single precision, as XGBoost compares them."""
        codes = np.empty(columns.shape, np.uint16)
        for place in np.flatnonzero(self.shape.categories):
            codes[:, place] = columns[:, place] + 1
        for place, edges in zip(self.shape.numbers, self.edges.astype(np.float32), strict=True):
            numbers = columns[:, place].astype(np.float32)
            reached = np.searchsorted(edges[edges < NO_EDGE], numbers, side="right")
            codes[:, place] = np.where(np.isnan(numbers), 0, 1 + reached)
        return codes

    def bends(self, column: int) -> Array:
        """For a column of numbers, by (code, bend): a mark for a gap, and then ever fainter cosines over the bins."""
        bins, waves = self.cells[column] - 1, np.arange(1, self.shape.bends)
        inputs = np.zeros((1 + bins, self.shape.bends), np.float32)
        inputs[0, :1] = 1
        if bins > 2:  # Two are told apart by the number itself.
            inputs[1:, 1:] = np.cos(np.outer(np.arange(bins) + 0.5, waves) * np.pi / bins) / waves * (waves < bins)
        return inputs

    def add_trees(self, outputs: Array, codes: Array) -> None:
        """One tree after another, so that adding them in several goes gives the same to the last bit."""
        length, values = _LEAVES_AT_ONCE // (1 + len(self.routes.roots)), np.ascontiguousarray(self.values)
        for start in range(0, len(codes), length):
            for leaves in leaves_of(codes[start : start + length], self.routes):
                outputs[start : start + length] += values.take(leaves, axis=0)

    def is_sound(self) -> bool:
        """Each tree's nodes are its root and its splits' children, and it is no deeper and no wider than ours."""
        nodes, fields = self.nodes, self.nodes[:, [STEP, COLUMN, LEVEL]]
        if not (0 <= self.grown <= len(nodes)) or (fields % 1).any() or ((fields < 0) | (fields > 2**20)).any():
            return False
        splits, roots = np.flatnonzero(nodes[:, STEP]), np.flatnonzero(nodes[:, LEVEL] == 0)
        lefts = splits + nodes[splits, STEP].astype(np.int64)
        children, parents = np.concatenate([lefts, lefts + 1]), np.tile(splits, 2)
        trees, growing = np.cumsum(nodes[:, LEVEL] == 0), self.growing
        return bool(
            np.array_equal(np.sort(np.concatenate([roots, children])), np.arange(len(nodes)))
            and (trees[children] == trees[parents]).all()
            and (nodes[children, LEVEL] == nodes[parents, LEVEL] + 1).all()
            and (nodes[:, LEVEL] <= DEPTH).all()
            and (nodes[:, COLUMN] < len(self.shape.categories)).all()
            and (self.grown == len(nodes) or self.grown in roots)
            and len(growing.routes.roots) <= MOST_GROWING
            and len(growing.open) <= self.shape.most_open
            and not growing.nodes[growing.open, STEP].any()
            and (np.diff(self.edges, axis=1) >= 0).all()
        )


def read_forest(shape: Shape, vector: Array) -> Forest:
    """It may come from a stranger. A round asks for one model many times, so the last is kept."""
    return _read(shape, vector.astype(np.float64, copy=False).tobytes())


@lru_cache(maxsize=1)
def _read(shape: Shape, content: bytes) -> Forest:
    try:
        parts = split(vector := np.frombuffer(content), shapes_of(shape))
        stage, level, edges, linear, nodes = parts.values()
        forest = Forest(shape, level, edges, linear, nodes, bool(stage[0]), bool(stage[1]), int(stage[2]), stage[3])
        if np.isfinite(vector).all() and forest.is_sound():
            return forest
    except (ValueError, IndexError, OverflowError):
        pass
    raise InputError("The model is damaged, or is no forest of this table's columns.")


def mask_of(goes_right: Array, words: int) -> Array:
    return np.packbits(np.pad(goes_right, (0, 32 * words - len(goes_right))), bitorder="little").view("<u4")


def sides_of(mask: Array, cells: int) -> Array:
    """Whether each code goes right."""
    return np.unpackbits(mask.astype("<u4").view(np.uint8), count=cells, bitorder="little").astype(bool)

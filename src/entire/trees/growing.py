"""One round of the trees that grow side by side: their leaves move, the open ones split, and new trees start."""

from dataclasses import dataclass, replace

import numpy as np

from entire.core.arrays import Array
from entire.trees.forest import AGE, COLUMN, FIELDS, LEVEL, OPEN, SHARE, STEP, Forest, mask_of
from entire.trees.message import Message
from entire.trees.shape import DEPTH
from entire.trees.splits import LEAST_LEAF, Split, best_splits

_LEAF_RIDGE = 1.0


@dataclass(frozen=True)
class Pace:
    """`rate` multiplies Newton's step, and `caution` what a split must show. `new_trees` start in the round.

    A leaf moves as if it had `doubt` more rows, which the model fits already.
    """

    rate: float
    caution: float
    new_trees: int
    doubt: float


def first_root(forest: Forest) -> Array:
    root = np.zeros((1, forest.nodes.shape[1]))
    root[0, [SHARE, OPEN]] = 1
    return root


def grown(forest: Forest, sums: Message, pace: Pace, rows: float, rng: np.random.Generator) -> Forest:
    """The last growing tree is a bare root, whose histogram starts all the new ones."""
    growing, twins = forest.growing, np.arange(1, pace.new_trees)
    nodes = _moved(growing, sums.leaves, pace)
    roots, places = (np.append(own, len(nodes) - 1 + twins) for own in (growing.routes.roots, growing.open))
    slots = np.minimum(np.arange(len(places)), len(growing.open) - 1)
    found = dict(zip(places.tolist(), best_splits(sums.histograms[slots], forest, pace.caution, rng), strict=True))
    trees = np.split(np.vstack([nodes, *[nodes[-1]] * len(twins)]), roots[1:])
    trees = [_deepened(tree, int(root), found, forest.shape.words) for root, tree in zip(roots, trees, strict=True)]
    done = [forest.nodes[: forest.grown], *(tree for tree in trees if tree[0, AGE] > DEPTH)]
    nodes = np.vstack([*(tree for tree in trees if len(tree) > 1 and tree[0, AGE] <= DEPTH), first_root(forest)])
    nodes[:-1, OPEN] *= (nodes[:-1, AGE] < DEPTH) & (nodes[:-1, SHARE] * rows >= 2 * LEAST_LEAF)
    nodes[np.argsort(-nodes[:, OPEN] * nodes[:, SHARE], kind="stable")[forest.shape.most_open :], OPEN] = 0
    return replace(forest, nodes=np.vstack([*done, nodes]), grown=sum(map(len, done)))


def _moved(growing: Forest, sums: Array, pace: Pace) -> Array:
    """Every tree sees the same errors, so they share one step."""
    nodes, outputs, leaves = growing.nodes.copy(), growing.shape.outputs, growing.leaves[:-1]
    ridge = _LEAF_RIDGE + pace.doubt * sums[-1, 1 + outputs :] / max(sums[-1, 0], 1e-30)
    steps = -sums[:-1, 1 : 1 + outputs] / (sums[:-1, 1 + outputs :] + ridge)
    share = (1 - 1 / outputs if outputs > 1 else 1) / max(2, len(growing.routes.roots) - 1)
    nodes[leaves, FIELDS : FIELDS + outputs] += pace.rate * share * steps
    return nodes


def _deepened(tree: Array, root: int, found: dict[int, Split | None], words: int) -> Array:
    """A leaf has one chance to split. More would let noise through."""
    children: list[Array] = []
    for place, node in enumerate(tree):
        if split := found.get(root + place):
            pair = np.array([node, node])
            pair[:, LEVEL] += 1
            pair[:, SHARE] *= 1 - split.share, split.share
            node[STEP], node[COLUMN] = len(tree) + len(children) - place, split.column
            node[-words:] = mask_of(split.goes_right, words)
            children += list(pair)
    tree[:, OPEN] = 0
    tree = np.vstack([tree, *children])
    tree[:, AGE] += 1
    return tree

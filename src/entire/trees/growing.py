"""One round of the trees that grow side by side: their leaves move, the open ones split, and new trees start."""

from dataclasses import dataclass, replace

import numpy as np

from entire.core.arrays import Array
from entire.trees.forest import AGE, COLUMN, FIELDS, LEVEL, MOST_GROWING, OPEN, PROVEN, SHARE, STEP, Forest, mask_of
from entire.trees.message import Message
from entire.trees.shape import DEPTH
from entire.trees.splits import LEAST_LEAF, Split, best_splits

_LEAF_RIDGE = 1.0
_ROOT_SHARE, _SPLIT_SHARES, _TRUSTED_ROWS = 0.7, (1, 1.5, 2, 3, 4, 4), 150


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


def _moved(growing: Forest, leaf_sums: Array, pace: Pace) -> Array:
    """Every tree sees the same errors, so they share one step.

    They overlap less further down. So a deep split takes more than its share, if it has the rows to trust.
    A split that barely beat chance barely moves, so a few rows more or less change the model little.
    """
    nodes, outputs, leaves = growing.nodes.copy(), growing.shape.outputs, growing.leaves[:-1]
    sums, trees = np.zeros((len(nodes), leaf_sums.shape[1])), max(2, len(growing.routes.roots) - 1)
    sums[growing.leaves], lefts = leaf_sums, growing.routes.lefts
    levels = [np.flatnonzero((nodes[:, STEP] > 0) & (nodes[:, LEVEL] == level)) for level in range(DEPTH)]
    for parents in reversed(levels):
        sums[parents] = sums[lefts[parents]] + sums[lefts[parents] + 1]
    ridge = _LEAF_RIDGE + pace.doubt * sums[-1, 1 + outputs :] / max(sums[-1, 0], 1e-30)
    newton, counts = -sums[:, 1 : 1 + outputs] / (sums[:, 1 + outputs :] + ridge), sums[:, :1]
    steps, trust = _ROOT_SHARE * newton, trees / (MOST_GROWING - 1) * counts / (counts + _TRUSTED_ROWS)
    for parents, most in zip(levels, _SPLIT_SHARES, strict=True):
        for children in (lefts[parents], lefts[parents] + 1):
            contrasts = (newton[children] - newton[parents]) * (counts[children] > 0) * nodes[parents, PROVEN, None]
            steps[children] = steps[parents] + (1 + (most - 1) * trust[parents]) * contrasts
    share = (1 - 1 / outputs if outputs > 1 else 1) / trees
    nodes[leaves, FIELDS : FIELDS + outputs] += pace.rate * share * steps[leaves]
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
            node[PROVEN], node[-words:] = split.proven, mask_of(split.goes_right, words)
            children += list(pair)
    tree[:, OPEN] = 0
    tree = np.vstack([tree, *children])
    tree[:, AGE] += 1
    return tree

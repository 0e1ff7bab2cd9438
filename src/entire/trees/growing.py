"""The server's round: from the clients' messages to the next model."""

import math
from dataclasses import replace

import numpy as np

from entire.core.arrays import Array
from entire.core.state import Scope, State
from entire.server.aggregators import Memory
from entire.trees import ridge, splits
from entire.trees.forest import AGE, COLUMN, DEPTH, FIELDS, LEVEL, NO_EDGE, OPEN, SHARE, STEP, Forest, mask_of
from entire.trees.message import Message, most_histograms
from entire.trees.shape import BINS, Shape

K = dict(until=.6, slope=1.0, gmin=.25, gp=0.0, M=1, fade=0.0, low=.3, off=.25, pw=1.0, alpha=1.0, rate=1.0, lam=1.0, start=5, forget=3, rough=0.01, stop=.4, decay=0.3, mean=1.0, clip=2.0, cap=0.5)


class Grower:
    def __init__(self, shape: Shape, fractions: Array, rows: float, rounds: int, state: State) -> None:
        self._shape, self._fractions, self._rows, self._rounds, self._state = shape, fractions, rows, rounds, state
        self._pictures = Memory()
        self._pictures.start(fractions, np.zeros(ridge.picture_size(shape)), Scope(state, "pictures"))
        self._mass = self._spread = self._pic = 0.0
        self._q, self._l, self._line = {}, {}, np.zeros(len(fractions))

    def hear(self, forest: Forest, index: int, update: Array, chance: float) -> Array:
        message = Message.of(update, forest)
        if forest.fits_line:
            self._pic = self._pic + self._fractions[index] / chance * ridge.picture(message, forest)
        self._l[index] = message.heading[1] / message.rows
        if forest.fits_line:
            self._line[index] = message.heading[2] / message.rows
        if not forest.has_bins:
            self._q[index] = message.quantiles.copy()
        self._mass += self._fractions[index] / chance
        self._spread += self._fractions[index] / chance**2
        return update / message.rows

    def combine(self, forest: Forest, step: Array, number: int) -> Forest:
        mass, spread, self._mass, self._spread = self._mass, self._spread, 0.0, 0.0
        if not mass:
            return forest
        st = self._state
        st["m1"], st["m2"] = st.get("m1", 0) + mass, st.get("m2", 0) + mass**2
        after = forest
        if forest.has_bins:
            sums = Message.of(step.astype(np.float64) * self._rows * mass / spread, forest)
            rate = K["rate"] * min(1, math.sqrt(50 / self._rounds)) * mass * st["m1"] / st["m2"]
            rate *= min(1, (self._rounds - number + 1) / (K["decay"] * self._rounds))
            splits.K['g'] = max(K['gmin'], st.get('rho', 1) ** K['gp'])
            after = grown(forest, sums, rate, self._rows, np.random.default_rng(number))
        if not forest.fits_line:
            st["losses"] = st.get("losses", np.zeros(len(self._fractions)))
            for i, l in self._l.items():
                st["losses"][i] = l
            seen = (st["losses"] > 0) & (self._line > 0)
            st["rho"] = min(st.get("rho", 1), (self._fractions * st["losses"])[seen].sum() / (self._fractions * self._line)[seen].sum())
            if number < K["until"] * self._rounds:
                was = st.get("alpha", 1.0)
                want = max(K["low"], min(1, K["off"] + K["slope"] * st["rho"]))
                st["alpha"] = max(min(was, want), was - K["fade"])
                after = replace(after, linear=after.linear * st["alpha"] / was)
        self._l = {}
        if forest.fits_line:
            st["pic"] = st.get("pic", 0) * (1 - 1 / number) ** K["forget"] + self._pic
            self._pic = 0.0
            fit = ridge.fitted(st["pic"] / st["pic"][0], forest, self._rows, st.get("ridge", 1.0))
            st["ridge"] = fit.ridge
            done = number >= K["stop"] * self._rounds
            after = replace(after, linear=fit.linear, fits_line=not done)
            if done and K["alpha"] < 1:
                after = replace(after, linear=K["alpha"] * fit.linear)
            st["line_loss"] = fit.loss
            if done:
                st["done"] = number
            if not forest.has_bins and (number >= K["start"]):
                root = np.zeros((1, forest.nodes.shape[1]))
                root[0, [SHARE, OPEN]] = 1
                st["began"] = number
                after = replace(after, edges=self._edges(), has_bins=True, nodes=root)
        return after

    def _edges(self) -> Array:
        shape, told = self._shape, np.array(list(self._q.values()), float)
        edges, weights = np.full((len(shape.numbers), BINS - 2), NO_EDGE), self._fractions[list(self._q)]
        for place, column in enumerate(shape.numbers):
            has = told[:, place, -1] > 0
            values, own = np.unique(told[has, place, :-1].round(4), return_inverse=True)
            if len(values) < 2:
                continue
            mass = np.bincount(own.ravel(), np.repeat(weights[has], BINS))
            mass = np.minimum(mass, mass.sum() / BINS)
            cuts = np.unique(np.searchsorted(np.cumsum(mass) / mass.sum(), np.arange(1, BINS - 1) / (BINS - 1)))
            cuts = np.arange(len(values) - 1) if len(values) < BINS else cuts[cuts < len(values) - 1]
            mean, deviation = shape.scales[column, :2]
            own = np.unique((mean + deviation * (values[cuts] + values[cuts + 1]) / 2).astype(np.float32))
            edges[place, : len(own)] = own
        return edges


def grown(forest: Forest, sums: Message, rate: float, rows: float, rng) -> Forest:
    shape, growing = forest.shape, forest.growing
    nodes, outputs, roots = growing.nodes.copy(), shape.outputs, growing.routes.roots
    gradients, curvatures = sums.leaves[:, 1 : 1 + outputs], sums.leaves[:, 1 + outputs :]
    gradients = gradients - (1 - K["mean"]) * curvatures * gradients.sum(axis=0) / (curvatures.sum(axis=0) + 1e-30)
    steps = (-gradients / (curvatures + K["lam"])).clip(*(np.array([-1, 1]) * (K["clip"] if shape.classes else 1e9)))
    moving = nodes[growing.leaves, LEVEL] > 0
    if outputs > 1:
        steps *= (outputs - 1) / outputs
    nodes[growing.leaves[moving], FIELDS : FIELDS + outputs] += rate * min(K["cap"], 1 / max(1, len(roots) - 1) ** K["pw"]) * steps[moving]
    more = int(K["M"]) - 1
    slots = np.append(np.arange(len(growing.open)), np.full(more, len(growing.open) - 1))
    places = np.append(growing.open, len(nodes) + np.arange(more))
    roots = np.append(roots, len(nodes) + np.arange(more))
    nodes = np.vstack([nodes, *[nodes[-1:]] * more])
    found = dict(zip(places.tolist(), splits.best_splits(sums.histograms[slots], nodes[places, LEVEL], forest, rng), strict=True))
    done, trees = [forest.nodes[: forest.grown]], []
    for root, tree in zip(roots, np.split(nodes, roots[1:]), strict=True):
        children = []
        for place, node in enumerate(tree):
            if split := found.get(root + place):
                pair = np.array([node, node])
                pair[:, LEVEL] += 1
                pair[:, SHARE] *= 1 - split.share, split.share
                node[STEP], node[COLUMN] = len(tree) + len(children) - place, split.column
                node[-shape.words :] = mask_of(split.goes_right, shape.words)
                children += list(pair)
        tree = np.vstack([tree, *children])
        tree[:, AGE] += len(tree) > 1
        tree[:, OPEN] = (tree[:, STEP] == 0) & (tree[:, AGE] < DEPTH) & (tree[:, SHARE] * rows >= 2 * splits.K["leaf"])
        (done if tree[0, AGE] > DEPTH else trees).append(tree)
    trees = [tree for tree in trees if len(tree) > 1] + [np.zeros((1, nodes.shape[1]))]
    trees[-1][0, [SHARE, OPEN]] = 1
    return replace(forest, nodes=np.vstack(done + trees), grown=sum(map(len, done)))

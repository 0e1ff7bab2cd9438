"""Small tables of every task, and forests grown on them."""

import functools

import numpy as np

from entire.data.rows import Rows
from entire.data.tabular.encoding import Encoding, Preprocessing
from entire.trees.client import Client
from entire.trees.forest import Forest, read_forest
from entire.trees.grower import Grower
from entire.trees.shape import Shape

LABELS = {
    "two": Encoding(column="y", categories=["no", "yes"]),
    "three": Encoding(column="y", categories=list("abc")),
    "seven": Encoding(column="y", categories=list("abcdefg")),
    "amount": Encoding(column="y", mean=100, deviation=20, range=[0, 200]),
    "survival": Encoding(column="y", time="days"),
}
FEATURES = [
    Encoding(column="wave", mean=0, deviation=1, range=[-4, 4]),
    Encoding(column="gappy [mg]", mean=50, deviation=10, range=[10, 90]),
    Encoding(column="kind", categories=list("pqrstu")),
    Encoding(column="seldom", mean=0.05, deviation=0.2, range=[0, 1]),
]


def encoding_of(task):
    return Preprocessing(features=FEATURES, label=LABELS[task])


def rows_of(task, count, seed=0, *, groups=None):
    rng = np.random.default_rng(seed)
    wave, gappy = rng.normal(size=count).clip(-4, 4), rng.normal(50, 10, count).clip(10, 90)
    gappy[rng.random(count) < 0.15] = np.nan
    kind = rng.choice([-1, 0, 1, 2, 3, 4, 5], count, p=[0.05, 0.4, 0.25, 0.2, 0.07, 0.02, 0.01])
    signal = np.sin(2 * wave) + 0.5 * wave + np.isnan(gappy) + (kind == 1) * (gappy > 50) + rng.normal(0, 0.3, count)
    if task == "amount":
        targets = np.float32(signal[:, None])
    elif task == "survival":
        targets = np.float32(np.c_[np.ceil(20 * rng.exponential(np.exp(-signal))), rng.random(count) < 0.7])
    else:
        targets = np.searchsorted(np.linspace(-2, 2.5, LABELS[task].width + 1)[1:-1], signal)
    columns = np.column_stack([wave, gappy, kind, rng.random(count) < 0.02])
    return Rows(columns, targets, groups=None if groups is None else rng.integers(groups, size=count))


@functools.cache
def forests(task, rounds=14):
    """The model before each round, and after the last."""
    shape, rows = Shape.of(encoding_of(task)), rows_of(task, 800)
    client, grower = Client(shape, rows, 1), Grower(shape, np.ones(1), len(rows), {}, rounds)
    grown = [Forest.first(shape)]
    for number in range(1, rounds + 1):
        parameters = grown[-1].vector()
        step = grower.hear(parameters, 0, client.message(grown[-1]), 1)
        grown.append(read_forest(shape, grower.combine(parameters, step, number)))
    return grown

"""A client's round of the trees learner, beside one tree of XGBoost's `hist` of the same depth. Each has one thread.

python benchmarks/tree_speed.py [--rows 100000 1000000] [--columns 50]

The two alternate. Only the mean has the rounds that sort and bin the rows. It needs `xgboost`.
"""

import argparse
import time

import numpy as np
import xgboost
from threadpoolctl import threadpool_limits

from entire.data.rows import Rows
from entire.data.tabular.encoding import Encoding, Preprocessing
from entire.trees.client import Client
from entire.trees.forest import Forest, read_forest
from entire.trees.grower import Grower
from entire.trees.message import most_bytes
from entire.trees.shape import DEPTH, Shape

ROUNDS = 50


def timed(work, *arguments):
    started = time.process_time()
    return work(*arguments), time.process_time() - started


def table(rows, columns):
    """Two classes, by products of neighbouring columns' waves, so that trees grow to their full depth."""
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(rows, columns)).clip(-5, 5)
    waves = np.sin(2 * inputs[:, :12])
    signal = waves.sum(axis=1) + 2 * (waves[:, :-1] * waves[:, 1:]).sum(axis=1)
    features = [Encoding(column=f"x{place}", mean=0, deviation=1, range=[-5, 5]) for place in range(columns)]
    encoding = Preprocessing(features=features, label=Encoding(column="y", categories=["0", "1"]))
    return Shape.of(encoding), Rows(inputs, (signal + rng.logistic(size=rows) > 0).astype(np.int64))


def measure(count, columns):
    shape, rows = table(count, columns)
    client, forest = Client(shape, rows, 5), Forest.first(shape)
    grower, parameters = Grower(shape, np.ones(1), count, {}, ROUNDS), forest.vector()
    matrix = xgboost.QuantileDMatrix(rows.inputs, rows.targets, nthread=1)
    settings = {"objective": "binary:logistic", "tree_method": "hist", "max_depth": DEPTH, "nthread": 1}
    booster, ours, theirs, sizes = xgboost.Booster(settings, [matrix]), [], [], []
    for number in range(1, ROUNDS + 1):
        message, seconds = timed(client.message, forest)
        ours.append(seconds), sizes.append(message.nbytes)
        theirs.append(timed(booster.update, matrix, number - 1)[1])
        parameters = grower.combine(parameters, grower.hear(parameters, 0, message, 1), number)
        forest = read_forest(shape, parameters)
    ours, theirs = np.array(ours), np.median(theirs)
    phases = np.median(ours), np.median(ours[12:20]), ours.mean()
    cells = [f"{count:,}", f"{1e3 * theirs:.1f}", *(f"{1e3 * own:.1f} ({own / theirs:.2f}×)" for own in phases)]
    print("|", " | ".join([*cells, f"{max(sizes) / 1e6:.1f}", f"{most_bytes(shape) / 1e6:.1f}"]), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--columns", type=int, default=50)
    given = parser.parse_args()
    print("| rows | XGBoost, ms | median round, ms | while the line is fitted | mean | largest message, MB | limit |")
    print("|---" * 7 + "|")
    with threadpool_limits(1):
        for count in given.rows:
            measure(count, given.columns)


if __name__ == "__main__":
    main()

"""The model of one holder's rows, grown as by a federation of one."""

from collections.abc import Sequence

import numpy as np

from entire.data.rows import Rows
from entire.trees.client import Client
from entire.trees.forest import Forest, read_forest
from entire.trees.grower import Grower
from entire.trees.shape import Shape

_MOST_ROUNDS = 50  # Its sums have no noise, so more add nothing.


def grown_alone(shape: Shape, rows: Rows, rounds: int, class_weights: Sequence[float] | None = None) -> Forest:
    """Nothing is withheld, since nothing leaves."""
    rounds, client, forest = min(rounds, _MOST_ROUNDS), Client(shape, rows, 1, class_weights), Forest.first(shape)
    grower = Grower(shape, np.ones(1), len(rows), {}, rounds, class_weight=max(class_weights or [1]))
    parameters = forest.vector()
    for number in range(1, rounds + 1):
        parameters = grower.combine(parameters, grower.hear(parameters, 0, client.message(forest), 1), number)
        forest = read_forest(shape, parameters)
    return forest

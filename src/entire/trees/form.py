"""What the server and a client agree on about a table's forest."""

import numpy as np

from entire.core.arrays import Array
from entire.core.weights import Layout, Weights
from entire.data.tabular.encoding import Preprocessing
from entire.server.model_form import ModelForm
from entire.trees.forest import Forest, read_forest, shapes_of
from entire.trees.message import ERRORS, Message
from entire.trees.shape import Shape


class ForestForm(ModelForm):
    """All of it follows from the table's encoding."""

    def __init__(self, encoding: Preprocessing) -> None:
        self.encoding, self.shape = encoding, Shape.of(encoding)
        self.layout = Layout(shapes_of(self.shape))

    def forest(self, weights: Weights) -> Forest:
        return read_forest(self.shape, weights.parameters)

    def distance(self, weights: Weights, true: Weights, told: Weights) -> float:
        """Each kind of sum is compared apart, or the counts would hide the gradients.

        Gradients may cancel to nothing, so their measure is at least the length of the rows' own.
        """
        ours, theirs = (Message.of(one.parameters.astype(np.float64), self.forest(weights)) for one in (true, told))
        least = np.sqrt(ours.heading[ERRORS] * ours.rows) / 100 + 1
        pairs = zip(_kinds(ours), _kinds(theirs), strict=True)
        return max(float(np.linalg.norm(own - other) / (np.linalg.norm(own) + least)) for own, other in pairs)


def _kinds(message: Message) -> list[Array]:
    return [
        *message.heading,
        message.quantiles,
        message.slopes,
        message.curvatures,
        *message.leaves.T,
        *message.histograms.T,
    ]

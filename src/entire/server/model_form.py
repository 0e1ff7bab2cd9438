"""What the server and a client must agree on about a model, whatever its weights are."""

import hashlib
import json
from collections.abc import Mapping

from entire.core.arrays import Array
from entire.core.weights import Layout, Weights
from entire.ledger.entries import TensorForm


class ModelForm:
    """The part that a `Learner` and a `Worker` have in common. A model without frozen weights needs only a layout."""

    #: The names and shapes of the model's arrays.
    layout: Layout

    def tensors(self) -> dict[str, TensorForm]:
        """A run goes on only with a learner that has the same."""
        return {name: TensorForm(shape=list(shape), trained=True) for name, shape in self.layout.shapes.items()}

    def tensors_digest(self) -> str:
        forms = {name: form.model_dump() for name, form in self.tensors().items()}
        return hashlib.sha256(json.dumps([forms, list(self.layout.shapes)], sort_keys=True).encode()).hexdigest()

    def frozen(self) -> Mapping[str, Array]:
        """The parameters that are never trained."""
        return {}

    def frozen_digest(self) -> str | None:
        return None

    def distance(self, weights: Weights, true: Weights, told: Weights) -> float | None:
        """For a spot check of work that repeats exactly: how far an update lies from the true one, as a share of it.

        With None, the tolerance is measured by repeating the work from weights that are rounded otherwise.
        """
        return None

"""The one place where `model.name` decides the learner. A family's code is loaded only when it is chosen."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from entire.learning.family import Family


@dataclass(frozen=True)
class ModelKind:
    """A model in a partner's `words`, and the name of its `Family`.

    If a round is one pass over a client's rows, and no training, `sums` says what the client sends.
    """

    words: str
    family: str = "entire.torch.family:Networks"
    sums: str | None = None
    network: str | None = None  # The function that makes its module.

    def load(self) -> "Family":
        family: Family = resolve_name(self.family)()
        return family


OWN_MODEL = ModelKind("the operator's model")
BUILT_IN_MODELS = {
    "linear": ModelKind("a linear model", network="entire.torch.models:linear"),
    "mlp": ModelKind("a neural network with one hidden layer", network="entire.torch.models:mlp"),
    "cnn": ModelKind("a small convolutional network", network="entire.torch.models:cnn"),
}


def kind_of(name: str) -> ModelKind:
    return BUILT_IN_MODELS.get(name, OWN_MODEL)

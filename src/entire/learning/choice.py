"""The one place where `model.name` decides the learner. A family's code is loaded only when it is chosen."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from entire.config.loading import changed
from entire.config.schema import Config
from entire.config.training import TrainingSection
from entire.ledger.past_periods import settings_of

if TYPE_CHECKING:
    from entire.learning.family import Family
    from entire.ledger.books import Books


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
    "trees": ModelKind(
        "boosted trees", "entire.trees.family:Trees", sums="sums of gradients, by leaf and by bin of each column"
    ),
    "linear": ModelKind("a linear model", network="entire.torch.models:linear"),
    "mlp": ModelKind("a neural network with one hidden layer", network="entire.torch.models:mlp"),
    "cnn": ModelKind("a small convolutional network", network="entire.torch.models:cnn"),
}


def kind_of(name: str) -> ModelKind:
    return BUILT_IN_MODELS.get(name, OWN_MODEL)


_OF_NETWORKS = (
    *("recipe", "local_epochs", "batch_size", "learning_rate", "local_optimiser", "equalise_steps", "max_update_norm"),
    *("server_optimiser", "server_learning_rate", "server_momentum", "server_decay", "model_average", "device"),
)


def network_setting(config: Config) -> str | None:
    """The first of the settings that only a network can follow."""
    training, usual = config.training, TrainingSection()
    needs: dict[str, object] = {"[privacy]": config.privacy, "model.start": config.model.start}
    needs |= {f"training.{key}": getattr(training, key) not in (getattr(usual, key), "sgd") for key in _OF_NETWORKS}
    needs["training.aggregator"] = training.aggregator in ("memory", "drift", "kinds")
    return next((key for key, is_set in needs.items() if is_set), None)


def for_a_table(config: Config, books: "Books | None" = None, need: str | None = None) -> tuple[Config, list[str]]:
    """With the model named, and a warning if that is not the usual one. A run with `books` keeps its own.

    The `need` is what else the caller gave that only a network can use.
    """
    if "name" in config.model.model_fields_set:
        return config, []
    stored = books and settings_of(books.period).model.name
    need = None if stored else need or network_setting(config)
    told = [f'{need} needs a network, so the model is "mlp". Boosted trees often do better on a table.'] if need else []
    return changed(config, {"model.name": stored or ("mlp" if need else "trees")}), told

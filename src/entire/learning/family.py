"""A family of models, such as PyTorch's networks: all that the doors ask of it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from entire.config.schema import Config
from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.data import row_digests
from entire.data.rows import Corpus, Rows
from entire.evaluation.personal import personal_shifts
from entire.learning.holdings import Holdings
from entire.learning.simulation import Simulation, simulation_of_rows
from entire.learning.worker import Worker
from entire.ledger.model_files import FrozenNote
from entire.server.learner import Learner

if TYPE_CHECKING:  # It loads pandas.
    from entire.data.tabular.client_table import ClientExamples, ClientTable


@dataclass(frozen=True)
class Saved:
    """A model's file, and what else is known of it in its `folder`. `code` is where a user's own is to be found.

    A user may pass a PyTorch `model`, to be given the weights.
    """

    content: bytes
    config: Config
    encoding: dict[str, Any] | None
    folder: Path
    code: Path | None = None
    frozen: FrozenNote | None = None
    model: Any = None


class Predictor(ABC):
    """A trained model. `model` is what `entire.load` shows of it."""

    model: Any

    def inputs(self, columns: Array) -> Array:
        """What the model reads of a table's columns, which are as in `Rows`."""
        return columns

    @abstractmethod
    def outputs(self, inputs: Array) -> Array:
        """A new array of floats, with a row for each input: a score for each class, or else one number."""

    def shifts(self, part: Array, inputs: Array, outputs: int) -> Array:
        """What a client's personal part adds to those."""
        return personal_shifts(part, inputs, outputs)

    def xgboost_json(self) -> str:
        raise InputError('Only boosted trees have XGBoost\'s format. For them, train with model.name = "trees".')


class Family(ABC):
    """It makes what each door needs."""

    @abstractmethod
    def simulation(self, config: Config, held: Holdings, corpus: Corpus) -> Simulation:
        """`held` was dealt from the `corpus`."""

    @abstractmethod
    def server(
        self, config: Config, held: Holdings, own: Mapping[str, Any], metrics: Mapping[str, Any], collate: Any
    ) -> tuple[Learner, str | None]:
        """The learner of a real server, and the digest of the examples that steer it.

        `own` has the server's `test`, `reference` and `validation`: the rows of a table, or else what the user gave.
        """

    @abstractmethod
    def worker(self, table: "ClientTable", examples: "ClientExamples", code: Path | None, device: str) -> Worker:
        """`code` is the folder of a model that the client has approved."""

    @abstractmethod
    def predictor(self, saved: Saved) -> Predictor:
        """It refuses a damaged file."""

    def check_device(self, name: str) -> None:  # noqa: B027
        """Refuse one that is needed and is not here."""


class RowsFamily(Family):
    """One that works on `Rows` as they are."""

    @abstractmethod
    def learner(self, config: Config, held: Holdings) -> Learner:
        """A turn's `dataset` is a place among `held.clients`."""

    def simulation(self, config: Config, held: Holdings, corpus: Corpus) -> Simulation:
        return simulation_of_rows(config, held, self.learner)

    def server(
        self, config: Config, held: Holdings, own: Mapping[str, Any], metrics: Mapping[str, Any], collate: Any
    ) -> tuple[Learner, str | None]:
        others = {name: None if isinstance(given, Rows) else given for name, given in own.items()}
        for name, given in (others | {"metrics": metrics or None, "collate": collate}).items():
            if given is not None:
                raise InputError(
                    f"model.name = {config.model.name!r} takes none of PyTorch's objects, such as this {name}. Give "
                    "tables by their paths, or choose a network."
                )
        steering = [(name, rows) for name, rows in own.items() if rows is not None and name != "test"]
        return self.learner(config, replace(held, **own)), row_digests.data_digest(steering) if steering else None

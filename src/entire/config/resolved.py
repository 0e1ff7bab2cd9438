"""Settings with nothing left open: those of a signed period, and the part of them that a client is told."""

from typing import Any

from pydantic import Field

from entire.config.data import DataSection
from entire.config.schema import PATHS, Config
from entire.config.section import BelowOne, Positive, Section, Share
from entire.config.training import LocalSection, TrainingSection


class LocalTraining(LocalSection):
    """What a client is told about its local training.

    With `reference_steps`, every client's rate × steps is the same. The BatchNorm layers named in
    `fixed_statistics` normalise by what they have learnt, and learn no more.
    """

    learning_rate: Positive
    reference_steps: float | None = None
    class_weights: list[Positive] | None = None
    fixed_statistics: list[str] = Field(default=[])

    def rate(self, examples: int) -> float:
        if self.reference_steps is None:
            return self.learning_rate
        return self.learning_rate * self.reference_steps / self.steps(examples)

    def less_one_epoch(self) -> "LocalTraining":
        """At the same rate. The only epoch stays."""
        epochs = max(1, self.local_epochs - 1)
        steps = self.reference_steps and self.reference_steps * epochs / self.local_epochs
        return self.model_copy(update={"local_epochs": epochs, "reference_steps": steps})


class ResolvedTraining(TrainingSection):
    """`[training]` with the recipe's choices filled in. `rounds_before` were run in earlier periods.

    The server takes `ridge` / √examples times the weights off each step.
    """

    learning_rate: Positive
    server_learning_rate: Positive
    server_momentum: BelowOne
    server_decay: Share
    evaluate_every: int
    reference_steps: float | None = None
    class_weights: list[Positive] | None = None
    fixed_statistics: list[str] = Field(default=[])
    ridge: float = 0.0
    rounds_before: int = 0

    @property
    def local(self) -> LocalTraining:
        return LocalTraining.model_validate(self.model_dump(include=set(LocalTraining.model_fields)))


class ResolvedConfig(Config):
    """All the settings of a period. They are stored, so that a change of defaults cannot alter a run."""

    training: ResolvedTraining


class TableTask(Section):
    """How to read and split a table, and the model's name. `encoding` is None until it has been agreed."""

    data: DataSection
    seed: int
    model: str
    encoding: dict[str, Any] | None = None

    @classmethod
    def of(cls, config: Config, encoding: dict[str, Any] | None) -> "TableTask":
        """The server's paths stay with it. If it has a test file, clients hold no test rows back."""
        changes: dict[str, Any] = {key.removeprefix("data."): None for key in PATHS if key.startswith("data.")}
        changes |= {"test_share": 0.0} if config.data.test_file else {}
        if config.training.selects:  # The server's own examples choose the model, and the test rows report on it.
            changes["validation_share"] = 0.0
        return cls(
            data=config.data.model_copy(update=changes), seed=config.seed, model=config.model.name, encoding=encoding
        )

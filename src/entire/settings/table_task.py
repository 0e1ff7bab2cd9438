"""What a client needs to know to train on a table of its own, with no code of its own."""

from typing import Any

from entire.settings.data import DataSection
from entire.settings.schema import Config
from entire.settings.section import Section


class TableTask(Section):
    """How to read and split a table, and the model's name. `encoding` is None until it has been agreed."""

    data: DataSection
    seed: int
    model: str
    encoding: dict[str, Any] | None = None

    @classmethod
    def of(cls, config: Config, encoding: dict[str, Any] | None) -> "TableTask":
        """The server's paths stay with it. If it has a test file, clients hold no test rows back."""
        changes: dict[str, Any] = dict.fromkeys(("file", "path", "preprocessing", "test_file"))
        changes |= {"test_share": 0.0} if config.data.test_file else {}
        if config.training.selects:  # The server's own examples choose the model, and the test rows report on it.
            changes["validation_share"] = 0.0
        return cls(
            data=config.data.model_copy(update=changes), seed=config.seed, model=config.model.name, encoding=encoding
        )

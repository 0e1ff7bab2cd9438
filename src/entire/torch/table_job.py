"""The model, the loss and the examples that follow from a table's agreed encoding."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from entire.config.data import DataSection, TableFormat
from entire.config.resolved import TableTask
from entire.data.examples import Examples
from entire.data.tabular.client_table import ClientExamples, examples_of_file, summarise_file
from entire.data.tabular.encoding import Preprocessing
from entire.data.tabular.summary import TableSummary
from entire.torch.losses import Loss, squared_error
from entire.torch.models import ModelSpec, model_named

_DELIMITERS = (",", ";", "|", "\t", "\\t")


class TableJob:
    """A `TableTask`, put to work. `options` may say how one client's file is written, with keys such as `decimal`."""

    def __init__(self, task: TableTask, options: Mapping[str, Any] | None = None, min_count: int = 1) -> None:
        asked = task.data.model_dump() | {"min_count": max(min_count, task.data.min_count)}
        # Headers are sent. By moving them, a server could have a row's cells taken for headers.
        asked["header_row"] = asked["header_row"] and None
        asked["delimiter"] = asked["delimiter"] if asked["delimiter"] in _DELIMITERS else None
        own = {key: value for key, value in (options or {}).items() if key in TableFormat.model_fields}
        self._task, self.data = task, DataSection.model_validate(asked | own)

    @property
    def _encoding(self) -> Preprocessing:
        return Preprocessing.model_validate(self._task.encoding)

    @property
    def loss(self) -> Loss:
        return nn.functional.cross_entropy if self._encoding.label.categories else squared_error

    def model(self, folder: Path | None = None) -> nn.Module:
        encoding = self._encoding
        return model_named(
            self._task.model, ModelSpec((encoding.width,), encoding.label.width), self._task.seed, folder
        )

    def summary(self, path: Path) -> TableSummary:
        return summarise_file(path, self.data, self._task.seed)

    def examples(self, path: Path) -> ClientExamples:
        return examples_of_file(path, self.data, self._task.seed, self._encoding)

    def all_rows(self, path: Path) -> Examples:
        whole = self.data.model_copy(update={"test_share": 0.0, "validation_share": 0.0})
        return examples_of_file(path, whole, self._task.seed, self._encoding).train

"""What a client does with its own table, on a node and in a simulation alike. No step needs another's rows.

summarise_file at each client → `agreement.agree` at the server → examples_of_file at each client
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from entire.config.data import DataSection, TableFormat
from entire.config.resolved import TableTask
from entire.core.errors import InputError
from entire.data.rows import Rows
from entire.data.tabular.encoding import Preprocessing
from entire.data.tabular.file_rows import FileRows, following
from entire.data.tabular.summarising import summarise
from entire.data.tabular.summary import TableSummary

_OWN_OPTIONS = {*TableFormat.model_fields, "day_first"}
_DELIMITERS = (",", ";", "|", "\t", "\\t")


@dataclass(frozen=True)
class ClientExamples:
    """A client's rows to train on, and those to evaluate on: its validation rows if `[data]` asks for any."""

    train: Rows
    held_out: Rows | None
    notes: list[str]


class ClientTable:
    """A `TableTask`, put to work. `options` may say how one client's file is written, with keys such as `decimal`."""

    def __init__(self, task: TableTask, options: Mapping[str, Any] | None = None, min_count: int = 1) -> None:
        asked = task.data.model_dump() | {"min_count": max(min_count, task.data.min_count)}
        # Headers are sent. By moving them, a server could have a row's cells taken for headers.
        asked["header_row"] = asked["header_row"] and None
        asked["delimiter"] = asked["delimiter"] if asked["delimiter"] in _DELIMITERS else None
        own = {key: value for key, value in (options or {}).items() if key in _OWN_OPTIONS}
        self.task, self.data = task, DataSection.model_validate(asked | own)

    @cached_property
    def encoding(self) -> Preprocessing:
        return Preprocessing.model_validate(self.task.encoding)

    def summary(self, path: Path) -> TableSummary:
        return summarise_file(path, self.data, self.task.seed)

    def examples(self, path: Path) -> ClientExamples:
        return examples_of_file(path, self.data, self.task.seed, self.encoding)

    def all_rows(self, path: Path) -> Rows:
        whole = self.data.model_copy(update={"test_share": 0.0, "validation_share": 0.0})
        return examples_of_file(path, whole, self.task.seed, self.encoding, for_testing=True).train


def summarise_file(path: Path, data: DataSection, seed: int) -> TableSummary:
    rows = FileRows(path, data, seed)
    if not (summaries := summarise(rows, {"": np.arange(len(rows.keys))})):
        raise InputError(
            f"{path} has fewer training {data.counted} than min_count = {data.min_count}, so nothing is told of it."
        )
    return summaries[""]


def examples_of_file(
    path: Path, data: DataSection, seed: int, encoding: Preprocessing, *, for_testing: bool = False
) -> ClientExamples:
    rows = FileRows(path, following(data, encoding), seed, for_testing=for_testing)
    encoded = rows.encoded(encoding, [np.arange(len(rows.keys))])
    whole = Rows(encoded.inputs, encoded.targets, groups=rows.groups)
    held = ~rows.training & ~rows.tested if data.validation_share else rows.tested
    train = whole.subset(np.flatnonzero(rows.training & encoded.usable))
    return ClientExamples(train, whole.where(held & encoded.usable), encoded.notes)

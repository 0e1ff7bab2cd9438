"""One file's rows: read as `[data]` says, split, and encoded once an encoding is agreed."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np

from entire.config.data import DataSection
from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.data.partitions import rows_by_owner
from entire.data.splitting import digits, drawn_share, row_keys
from entire.data.tabular.cells import Cells, read_cells
from entire.data.tabular.encoding import OTHER, Encoding, Preprocessing, numbers_in
from entire.data.tabular.identifiers import FEW_VALUES
from entire.tables.options import header_key
from entire.tables.reader import read_table
from entire.tables.table import Table

CORRECT_IT = "Correct it, or list the column in data.categorical or data.ignore"
LABEL_REMEDY = 'Correct it, or set data.task = "classification"'
_FILL_IT = "is a gap. Fill it in, or remove data.fill_missing = false to use the mean"


@dataclass(frozen=True)
class Encoded:
    """The arrays of `Rows`. Only the `usable` have a label that it can learn.

    `notes` are about single rows, and so are for the file's owner alone.
    """

    inputs: Array
    targets: Array
    usable: Array
    notes: list[str]


class FileRows:
    """The labelled rows of one file. `tested` and `training` are masks of them; the rest are for validation.

    `features` holds every column that is neither the label, the client nor ignored, by its `header_key`.
    """

    def __init__(self, path: Path, data: DataSection, seed: int, *, for_testing: bool = False) -> None:
        whole = read_table(path, data.options("data."))
        if data.label is None:
            raise InputError(f"data.label is missing. Name the column to predict: one of {whole.columns}.")
        label = whole.column(data.label, "data.label")
        if header_key(label) == header_key(data.client or ""):
            raise InputError(f"data.label and data.client both name {label!r}. Give each a column of its own.")
        labels = read_cells(whole, label)
        labelled = _labelled(whole, labels.with_gaps(data.codes(label)), data)
        self.data, self.headers, self.unlabelled = data, whole.columns, int((~labelled).sum())
        self.table = table = whole.only(labelled)

        self.written_label = labels = labels.at(labelled)
        self.label = labels if data.label_threshold is None else labels.above(data.label_threshold)
        self.owners: Array | None = None
        if data.client and (not for_testing or table.find([data.client])):
            self.owners = table.text(table.column(data.client, "data.client"))
        skipped = {header_key(name) for name in (label, data.client or "", *data.ignore)}
        written = [read_cells(table, name) for name in table.columns if header_key(name) not in skipped]
        self.features = {header_key(cells.column): cells.with_gaps(data.codes(cells.column)) for cells in written}

        # From the cells as they are written, so that runs with other codes or another threshold test the same rows.
        contents = reduce(np.add, (cells.digest() for cells in (labels, *written)))
        detail = reduce(np.add, (digits(cells.numbers) for cells in (labels, *written)))
        self.keys = row_keys(contents, detail, self.owners)
        share = 0 if data.test_file else data.test_share
        self.tested = drawn_share(self.keys, share, seed, "test split", self.owners)
        self.training = ~self.tested
        owners = None if self.owners is None else self.owners[self.training]
        validating = drawn_share(self.keys[self.training], data.validation_share, seed, "validation", owners)
        self.training[~self.tested] = ~validating

    def by_client(self, name: str) -> dict[str, Array]:
        """Each client's rows. Without a column of clients, they are all those of `name`."""
        if self.owners is None:
            return {name: np.arange(len(self.keys))}
        return dict(zip(*rows_by_owner(self.owners), strict=True))

    def encoded(self, encoding: Preprocessing, members: Collection[Array]) -> Encoded:
        """`members` has the rows of each client that trains, which must fit the encoding."""
        notes: list[str | None] = []
        inputs = encoding.columns(len(self.keys), self._columns(encoding, members, notes))
        label = encoding.label
        if label.categories is None:
            numbers = numbers_in(self.table, self.label, LABEL_REMEDY)
            usable = ~self._slips(label, self.label, numbers, members)
            targets, why = label.standardised(np.where(usable, numbers, np.nan)), "is far outside the label's range"
        else:
            targets = label.or_other(places := label.places(self.label))
            for rows in members:
                self._check_classes(label, rows[places[rows] < 0])
            usable, why = targets >= 0, "is a class with too few rows to be learnt"
        notes.append(self._note(self.label, ~usable, f"{why}, so the row is left out"))
        return Encoded(inputs, targets, usable, list(filter(None, notes)))

    def _columns(self, encoding: Preprocessing, members: Collection[Array], notes: list[str | None]) -> Iterator[Array]:
        for feature in encoding.features:
            column = self.table.column(feature.column, "A feature of the encoding")
            cells = self.features.get(header_key(column)) or read_cells(self.table, column)
            cells = cells.with_gaps(feature.missing or ())
            if feature.categories is not None:
                yield feature.places(cells)
                continue
            self.table.require(column, ~cells.is_gap | (self.data.fills or bool(feature.missing)), _FILL_IT)
            numbers = numbers_in(self.table, cells, CORRECT_IT)
            slips = self._slips(feature, cells, numbers, members)
            notes.append(self._note(cells, slips, "is far outside the column's range, and counts as a gap"))
            yield numbers

    def _slips(self, encoding: Encoding, cells: Cells, numbers: Array, members: Collection[Array]) -> Array:
        slips = encoding.is_slip(numbers)
        for rows in members if slips.any() else ():
            if (far := rows[slips[rows]]).size >= max(FEW_VALUES, np.count_nonzero(~cells.is_gap[rows]) / 2):
                self._refuse(cells, far, "is far outside the range of the encoding. Check the column's unit")
        return slips

    def _check_classes(self, label: Encoding, unknown: Array) -> None:
        """A common class that the encoding lacks is another coding of the label."""
        counts = self.label.at(unknown[self.training[unknown]]).counts()
        shared = counts.total() if OTHER not in (label.categories or ()) else max(counts.values(), default=0)
        if shared >= self.data.min_count:
            self._refuse(self.label, unknown, "is not one of the classes that are trained. Correct it")

    def _note(self, cells: Cells, marked: Array, remark: str) -> str | None:
        """It quotes no cell, since it may be logged."""
        if not (rows := np.flatnonzero(marked)).size:
            return None
        more = f" So it is in {len(rows) - 1:,} more rows." if rows[1:].size else ""
        return f"{self.table.path}, row {self.table.row_number(rows[0])}: the cell in {cells.column!r} {remark}.{more}"

    def _refuse(self, cells: Cells, rows: Array, complaint: str) -> None:
        self.table.require(cells.column, ~np.isin(np.arange(len(cells)), rows), complaint)


def following(data: DataSection, encoding: Preprocessing) -> DataSection:
    """`data` with what an encoding has settled: the label, the task, the categories and the codes for gaps."""
    columns, threshold = [*encoding.features, encoding.label], encoding.label.threshold
    if threshold is not None and data.label_threshold not in (None, threshold):
        raise InputError(f"data.label_threshold is {data.label_threshold:g}, but the encoding has {threshold:g}.")
    missing = dict(data.missing) if isinstance(data.missing, dict) else {"*": data.missing}
    missing |= {column.column: [*data.codes(column.column), *column.missing] for column in columns if column.missing}
    settled = {
        "label": data.label or encoding.label.column,
        "label_threshold": data.label_threshold if threshold is None else threshold,
        "categorical": [feature.column for feature in encoding.features if feature.categories is not None],
        "task": data.task if encoding.task == "classification" and _counted(encoding) else encoding.task,
        "missing": missing,
    }
    return data.model_copy(update=settled)


def _counted(encoding: Preprocessing) -> bool:
    """Whether the classes are plain numbers, among which `NA` is a gap rather than a class."""
    return all(name.lstrip("-").isdecimal() for name in encoding.label.categories or () if name != OTHER)


def _labelled(table: Table, labels: Cells, data: DataSection) -> Array:
    """A label is never filled in. With `data.missing` its row is left out, and without it refused."""
    column = labels.column
    table.text(column, empty_allowed=True)  # It refuses formulas that failed.
    must_be_numbers = data.task == "regression" or data.label_threshold is not None
    are_numbers = must_be_numbers or (data.task is None and labels.is_number.any() and not labels.is_text.any())
    gaps = labels.is_gap if are_numbers else labels.spellings.written.isin(["", "#N/A"]).to_numpy(bool)[labels.places]
    if gaps.all() or not data.has_codes:
        table.require(column, ~gaps, "is no label. Fill it in, or remove the row, or name the mark in data.missing")
    if are_numbers:
        remedy = LABEL_REMEDY if data.label_threshold is None else "Correct it, or remove data.label_threshold"
        table.numbers(column, excused=gaps, remedy=remedy)
    return np.asarray(~gaps)

"""One file's rows: read as `[data]` says, split, and encoded once an encoding is agreed."""

import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd

from entire.config.data import DataSection
from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.core.groups import groups_at, rows_by_owner
from entire.data.splitting import digests, digits, drawn_share, row_keys
from entire.data.tabular.cells import Cells, read_cells
from entire.data.tabular.dates import NO_DATE, Dates, read_dates
from entire.data.tabular.encoding import LARGEST_INPUT, OTHER, Encoding, Preprocessing, numbers_in
from entire.data.tabular.identifiers import FEW_VALUES
from entire.data.tabular.spelling import value_key
from entire.tables.options import header_key
from entire.tables.reader import read_table
from entire.tables.table import Table

CORRECT_IT = "Correct it, or list the column in data.categorical or data.ignore"
LABEL_REMEDY = 'Correct it, or set data.task = "classification"'
_GIVE_A_TIME = "Give the time until the event or the censoring, as a number"
_NO_EVENT = (
    "is neither an event (1, true or yes) nor censoring (0, false or no). Recode it, or set data.label_threshold, "
    "above which a label is an event"
)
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

    `features` holds every column that has no other role and is not ignored, by its `header_key`. With `data.group`,
    `groups` numbers the rows' groups, and a group's rows share their key. `unlabelled` is 0 if too few to tell.
    """

    def __init__(self, path: Path, data: DataSection, seed: int, *, for_testing: bool = False) -> None:
        whole = read_table(path, data.options("data."))
        if data.label is None:
            raise InputError(f"data.label is missing. Name the column to predict: one of {whole.columns}.")
        label = whole.column(data.label, "data.label")
        for (one, name), (other, same) in itertools.combinations(data.roles.items(), 2):
            if header_key(name) == header_key(same):
                raise InputError(f"data.{one} and data.{other} both name {name!r}. Give each a column of its own.")
        is_grouped = data.group and (not for_testing or whole.find([data.group]))
        group_keys = _group_keys(whole, whole.column(data.group or "", "data.group")) if is_grouped else None
        groups = None if group_keys is None else pd.factorize(group_keys)[0]
        labels = read_cells(whole, label, groups)
        labelled = _labelled(whole, labels.with_gaps(data.codes(label)), data)
        times = _times(whole, whole.column(data.time, "data.time"), data) if data.time else None
        if times is not None:
            labelled = labelled & ~np.isnan(times)
        self.data, self.headers, self._for_testing = data, whole.columns, for_testing
        self.unlabelled = int((~labelled).sum()) * (labels.count(~labelled) >= data.min_count)
        self.table = table = whole.only(labelled)
        self.groups, self.times = groups_at(groups, labelled), None if times is None else times[labelled]

        self.written_label = labels = labels.at(labelled)
        if data.label_threshold is not None:
            self.label = labels.above(data.label_threshold)
        else:
            self.label = labels.as_truths() if data.time else labels
        if data.time:
            table.require(label, self.label.is_number, _NO_EVENT)
        self.owners: Array | None = None
        if data.client and (not for_testing or table.find([data.client])):
            self.owners = table.text(table.column(data.client, "data.client"))
        skipped = {header_key(name) for name in (*data.roles.values(), *data.ignore)}
        written = [read_cells(table, name, self.groups) for name in table.columns if header_key(name) not in skipped]
        self.features = {header_key(cells.column): cells.with_gaps(data.codes(cells.column)) for cells in written}
        self._dates: dict[str, Dates] = {}

        if group_keys is None:
            # From the cells as they are written, so that runs with other codes or another threshold test the same rows.
            written += [labels, read_cells(table, table.column(data.time, "data.time"))] if data.time else [labels]
            contents = reduce(np.add, (cells.digest() for cells in written))
            self.keys = row_keys(contents, reduce(np.add, (digits(cells.numbers) for cells in written)), self.owners)
        else:
            self.keys = group_keys[labelled]
        share = 0 if data.test_file else data.test_share
        self.tested = drawn_share(self.keys, share, seed, "test split", self.owners)
        self.training = ~self.tested
        owners = None if self.owners is None else self.owners[self.training]
        validating = drawn_share(self.keys[self.training], data.validation_share, seed, "validation", owners)
        self.training[~self.tested] = ~validating

    def count(self, rows: Array) -> int:
        """What these rows count towards `min_count`."""
        return len(rows) if self.groups is None else len(np.unique(self.groups[rows]))

    def dates(self, cells: Cells, day_first: bool | None = None) -> Dates:
        """Of one of the `features`, read once. `day_first` holds if neither the column nor `[data]` says."""
        if cells.column not in self._dates:
            said = self.data.day_first
            self._dates[cells.column] = read_dates(self.table, cells, day_first if said is None else said)
        return self._dates[cells.column]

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
        if self.times is not None:
            targets = np.column_stack([self.times, self.label.numbers]).astype(np.float32)
            return Encoded(inputs, targets, np.ones(len(targets), bool), list(filter(None, notes)))
        if label.categories is None:
            numbers = numbers_in(self.table, self.label, LABEL_REMEDY)
            usable = ~self._slips(label, self.label, numbers, members)
            if label.long_tail and not self._for_testing:  # No single row steers the model, but all count in its test.
                numbers = np.where(self.tested, numbers, label.bounded(numbers))
            targets, why = label.standardised(np.where(usable, numbers, np.nan)), "is far outside the label's range"
        else:
            targets = label.or_other(places := label.places(self.label))
            for rows in members:
                self._check_classes(label, rows, rows[places[rows] < 0])
            usable, why = targets >= 0, "is a class with too few rows to be learnt"
        notes.append(self._note(self.label, ~usable, f"{why}, so the row is left out"))
        return Encoded(inputs, targets, usable, list(filter(None, notes)))

    def _columns(self, encoding: Preprocessing, members: Collection[Array], notes: list[str | None]) -> Iterator[Array]:
        for feature in encoding.features:
            column = self.table.column(feature.column, "A feature of the encoding")
            cells = self.features.get(header_key(column)) or read_cells(self.table, column)
            cells = cells.with_gaps(feature.missing or ())
            if feature.categories is not None and not feature.part:
                yield feature.places(cells)
                continue
            self.table.require(column, ~cells.is_gap | (self.data.fills or bool(feature.missing)), _FILL_IT)
            if feature.part:
                dates = self.dates(cells, encoding.day_first)
                if (note := self._note(cells, dates.unread, NO_DATE)) not in notes:
                    notes.append(note)
                yield dates.parts[feature.part]
                continue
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

    def _check_classes(self, label: Encoding, own: Array, unknown: Array) -> None:
        """A common class that the encoding lacks is another coding of the label. So are rare ones in most rows."""
        cells = self.label.at(rows := unknown[self.training[unknown]])
        counts = map(len, groups.values()) if (groups := cells.groups_by_name()) else cells.counts().values()
        are_most = OTHER not in (label.categories or ()) and 2 * len(rows) > self.training[own].sum()
        if (self.count(rows) if are_most else max(counts, default=0)) >= self.data.min_count:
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
    if encoding.label.time and not data.time:
        raise InputError(f"The encoding is for survival times in {encoding.label.time!r}. Name them in data.time.")
    missing = dict(data.missing) if isinstance(data.missing, dict) else {"*": data.missing}
    missing |= {column.column: [*data.codes(column.column), *column.missing] for column in columns if column.missing}
    settled = {
        "label": data.label or encoding.label.column,
        "label_threshold": data.label_threshold if threshold is None else threshold,
        "categorical": [feature.column for feature in encoding.features if feature.categories and not feature.part],
        "task": data.task if data.time or (encoding.task == "classification" and _counted(encoding)) else encoding.task,
        "day_first": encoding.day_first if data.day_first is None else data.day_first,
        "missing": missing,
    }
    return data.model_copy(update=settled)


def _counted(encoding: Preprocessing) -> bool:
    """Whether the classes are plain numbers, among which `NA` is a gap rather than a class."""
    return all(name.lstrip("-").isdecimal() for name in encoding.label.categories or () if name != OTHER)


def _group_keys(table: Table, column: str) -> Array:
    """From the group's value alone, so that it falls on one side in every file, and however its rows change."""
    cells = read_cells(table, column)
    table.text(column, empty_allowed=True)  # It refuses formulas that failed.
    table.require(column, ~cells.is_gap, "names no group. Fill it in, or remove the row")
    return np.asarray(digests(value_key(name).encode() for name in cells.spellings.names)[cells.places])


def _times(table: Table, column: str, data: DataSection) -> Array:
    """With NaN for a gap, which is treated as one in the label."""
    gaps = read_cells(table, column).with_gaps(data.codes(column)).is_gap
    if gaps.all() or not data.has_codes:
        table.require(column, ~gaps, "is no time. Fill it in, or remove the row, or name the mark in data.missing")
    times = np.where(gaps, np.nan, table.numbers(column, excused=gaps, remedy=_GIVE_A_TIME, largest=LARGEST_INPUT))
    table.require(column, ~(times < 0), f"is negative. {_GIVE_A_TIME}; or name the code in data.missing")
    return times


def _labelled(table: Table, labels: Cells, data: DataSection) -> Array:
    """A label is never filled in. With `data.missing` its row is left out, and without it refused."""
    column = labels.column
    table.text(column, empty_allowed=True)  # It refuses formulas that failed.
    must_be_numbers = data.task == "regression" or data.label_threshold is not None
    are_numbers = must_be_numbers or (data.task is None and labels.is_number.any() and not labels.is_text.any())
    gaps = (
        labels.is_gap
        if are_numbers or data.time
        else labels.spellings.written.isin(["", "#N/A"]).to_numpy(bool)[labels.places]
    )
    if gaps.all() or not data.has_codes:
        table.require(column, ~gaps, "is no label. Fill it in, or remove the row, or name the mark in data.missing")
    if are_numbers:
        remedy = LABEL_REMEDY if data.label_threshold is None else "Correct it, or remove data.label_threshold"
        table.numbers(column, excused=gaps, remedy=remedy)
    return np.asarray(~gaps)

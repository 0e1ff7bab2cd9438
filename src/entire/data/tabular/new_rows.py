"""Rows that a model has not seen, through the encoding that it was trained with."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.data.tabular.cells import Cells, read_cells
from entire.data.tabular.dates import NO_DATE, Dates, read_dates
from entire.data.tabular.encoding import LARGEST_INPUT, OTHER, Encoding, Preprocessing, numbers_in
from entire.tables.table import Table


@dataclass(frozen=True)
class NewRows:
    """A column for each feature, as in `Rows`, and what their owner should know about them."""

    inputs: Array
    warnings: list[str]


def encode_table(table: Table, encoding: Preprocessing, *, gaps_expected: bool) -> NewRows:
    """Columns may come in any order, and others may stand among them."""
    if absent := [name for name in dict.fromkeys(one.column for one in encoding.features) if not table.find([name])]:
        raise InputError(
            f"{table.path} lacks the column{'s' * (len(absent) > 1)} {', '.join(map(repr, absent[:20]))}, which the "
            f"model needs. Its columns are {table.columns[:20]}. Add or rename {'them' if absent[1:] else 'it'}."
        )
    warnings: list[str | None] = []
    dates: dict[str, Dates] = {}

    def column_of(feature: Encoding) -> Array:
        cells = read_cells(table, table.column(feature.column, "A feature")).with_gaps(feature.missing or ())
        if feature.part:
            if cells.column not in dates:
                dates[cells.column] = read_dates(table, cells, encoding.day_first, is_new=True)
                warnings.append(table.fault(cells.column, ~dates[cells.column].unread, NO_DATE))
            return dates[cells.column].parts[feature.part]
        if feature.categories is not None:
            warnings.append(_unseen(table, cells, (places := feature.places(cells)) < 0))
            return places
        numbers = numbers_in(table, cells, "Correct it, or leave the cell empty")
        slips = feature.is_slip(numbers)
        usual = slips | cells.is_gap | (feature.bounded(numbers) == numbers)
        for good, complaint in (
            (~cells.is_gap | gaps_expected, "is a gap, and counts as the training mean"),
            (~slips, "is far outside the range of the training rows, and counts as a gap"),
            (usual, "is outside the range of the training rows, and counts as its end"),
        ):
            warnings.append(table.fault(cells.column, good, complaint))
        return numbers

    inputs = encoding.columns(len(table), map(column_of, encoding.features))
    return NewRows(inputs, [warning for warning in warnings if warning])


def encode_array(inputs: Array, notes: Mapping[str, Any], *, keep_integers: bool) -> Array:
    """Pixels are scaled as in training. `notes` is the run's encoding."""
    if inputs.ndim < 2 or not len(inputs) or inputs.dtype.kind not in "fiub":
        raise InputError(f"The inputs have shape {inputs.shape} and type {inputs.dtype}. Give one row of numbers each.")
    if inputs.dtype.kind == "f" and (bad := ~(np.abs(inputs) <= np.float64(LARGEST_INPUT))).any():
        raise InputError(f"The input at {np.argwhere(bad)[0].tolist()} is NaN or too large. Correct it.")
    if pixels := notes.get("pixels"):
        if inputs.dtype.kind == "f" and (inputs % 1).any():
            raise InputError("The model takes raw pixels, and scales them as in training. These are scaled already.")
        shape = (-1, *[1] * (inputs.ndim - 2))
        mean, deviation = (np.array(pixels[key], np.float32).reshape(shape) for key in ("mean", "deviation"))
        return np.asarray((inputs.astype(np.float32) - mean) / deviation)
    return inputs.astype(np.int64 if keep_integers and inputs.dtype.kind in "iu" else np.float32)


def _unseen(table: Table, cells: Cells, unknown: Array) -> str | None:
    if not unknown.any():
        return None
    values = list(cells.at(unknown).counts())
    names = ", ".join(repr(value[:40]) for value in values[:10]) + (" and more" if values[10:] else "")
    return (
        f"{table.path}, column {cells.column!r}: training never saw {names}, or seldom "
        f"({int(unknown.sum()):,} of the rows, from row {table.row_number(int(unknown.argmax()))}). "
        f"Such a cell counts as {OTHER}."
    )

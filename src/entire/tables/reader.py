"""From a CSV, Excel or Parquet file to a `Table`."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet

from entire.core.errors import EntireError, InputError
from entire.tables.delimited import find_delimiter, read_delimited
from entire.tables.grid import SAMPLE_ROWS, under_header
from entire.tables.numbers import are_numbers
from entire.tables.options import MAX_CELLS, MAX_COLUMNS, MAX_ROWS, TableOptions, check_file, check_size, header_key
from entire.tables.summary_rows import refuse_summaries
from entire.tables.table import Table

__all__ = ["MAX_CELLS", "MAX_COLUMNS", "MAX_ROWS", "check_file", "read_rows", "read_table", "table_of_frame"]

_HEADERS_COMPARED = 9


def read_table(path: Path, options: TableOptions, *, of_money: bool = False) -> Table:
    """Empty rows and a title above the header are skipped. No other row ever is: a summary row is refused."""
    table = read_rows(path, options, of_money=of_money)
    _refuse_repeated_header(table)
    refuse_summaries(table)
    return table


def read_rows(path: Path, options: TableOptions, *, columns_in_place: bool = False, of_money: bool = False) -> Table:
    """As `read_table`, but any row under the header is taken for data.

    Without a header, only filled columns are numbered. `columns_in_place` refuses a file in which that moves one.
    Measurements often have three decimals and money seldom, so a table `of_money` must show what 1.250 means.
    """
    if options.decimal not in (None, ".", ","):
        raise InputError(f"{options.spelt('decimal')} is {options.decimal!r}. Give '.' or ','.")
    check_file(path)
    delimiter = None
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            frame = _parquet(path)
        elif path.suffix.lower() in (".xlsx", ".xlsm"):
            from entire.tables.workbook import read_sheet  # openpyxl is slow to load, and most tables are CSV.

            frame = under_header(path, read_sheet(path, options), options, columns_in_place=columns_in_place)
        else:
            grid = read_delimited(path, options, delimiter := find_delimiter(path, options))
            frame = under_header(path, grid, options, columns_in_place=columns_in_place)
    except EntireError:
        raise
    except Exception as error:  # The parsers of three formats share no exception.
        raise InputError(
            f"Cannot read {path}: {str(error).strip()}. Check that it is a whole CSV, .xlsx or Parquet file."
        ) from error
    return _checked(path, frame, options, point_is_usual=delimiter != ";" and not of_money)


def table_of_frame(frame: pd.DataFrame, options: TableOptions) -> Table:
    """Its rows are counted from 1, whatever its index."""
    rows = frame.rename(columns=str).set_axis(pd.RangeIndex(1, len(frame) + 1))
    return _checked(Path("The DataFrame"), rows, options, point_is_usual=True)


def _checked(path: Path, frame: pd.DataFrame, options: TableOptions, *, point_is_usual: bool) -> Table:
    keys = pd.Index([header_key(name) for name in frame.columns])
    if (twice := keys.duplicated(keep=False)).any():
        raise InputError(f"{path} has two columns named {frame.columns[twice][0]!r}. Rename one.")
    if not len(frame) or not any(frame.columns):
        raise InputError(f"{path} has a header but no rows under it.")
    return Table(path, frame, options, point_is_usual=point_is_usual)


def _parquet(path: Path) -> pd.DataFrame:
    stated = pyarrow.parquet.read_metadata(path)
    check_size(path, stated.num_rows, stated.num_columns)
    frame = pd.read_parquet(path, dtype_backend="numpy_nullable").rename(columns=str)
    if frame.index.names != [None]:
        frame = frame.reset_index().rename(columns=str)
    elif not pd.api.types.is_numeric_dtype(frame.index.dtype) and "" not in frame.columns:
        frame = frame.reset_index(names="")
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def _refuse_repeated_header(table: Table) -> None:
    """Files that are joined end to end bring their headers along, perhaps spelt or ordered in another way."""
    keys = set(_bare(pd.Series(table.columns, dtype="string[pyarrow]")[~are_numbers(table.columns)]))
    matches = np.zeros(len(table), dtype=int)
    for cells in itertools.islice(table.words(), _HEADERS_COMPARED):
        distinct = cells.drop_duplicates()
        matches[cells.index[cells.isin(distinct[_bare(distinct).isin(keys)])]] += 1
    for index in np.flatnonzero(2 * matches > min(len(keys), _HEADERS_COMPARED))[:SAMPLE_ROWS]:
        if 2 * len(keys & set(_bare(pd.Series(table.row(index), dtype="string[pyarrow]")))) > len(keys):
            raise InputError(f"{table.path}, row {table.row_number(index)}, repeats the header. Remove it.")


def _bare(names: "pd.Series[str]") -> "pd.Series[str]":
    return names.str.lower().str.replace('[\ufeff" _-]+', "", regex=True)

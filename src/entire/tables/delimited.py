"""A CSV file's cells, with no row swallowed by a stray quote and none cut short."""

import csv
import itertools
import re
import statistics
from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from entire.core.errors import InputError
from entire.tables.grid import SAMPLE_ROWS, Grid
from entire.tables.numbers import are_numbers
from entire.tables.options import TableOptions, check_size, most_rows
from entire.tables.table import MISSING, as_text

_LONGEST_LINE = 10_000_000
_BATCH_CELLS = 1_000_000  # As Python's strings, cells take several times the room that they take in Arrow.
_NUMBER = re.compile(r"\W*\d[\W\d]*")


def find_delimiter(path: Path, options: TableOptions) -> str:
    """`csv.Sniffer` is misled by titles and by decimal commas, so the typical row decides."""
    if options.delimiter:
        return options.delimiter.replace("\\t", "\t")
    lines = [line for line in itertools.islice(_lines(path, options), SAMPLE_ROWS) if line.strip()]
    if not lines:
        raise InputError(f"{path} is empty.")
    unquoted = re.sub(r'"[^"]*"', "", "".join(lines)).removesuffix("\n").split("\n")
    for delimiter in "\t;|":
        if statistics.median_high(line.count(delimiter) for line in unquoted):
            return delimiter
    one_column = all(are_numbers([line.strip()])[0] for line in lines if "," in line)  # Its commas lie inside numbers.
    return "\t" if one_column else ","


def read_delimited(path: Path, options: TableOptions, delimiter: str) -> Grid:
    sample = itertools.islice(_records(path, options, delimiter), SAMPLE_ROWS)
    width = max((len(cells) for _, _, cells in sample), default=0)
    if not width:
        raise InputError(f"{path} is empty.")
    most = most_rows(width)  # Counting lines is far quicker than parsing them.
    check_size(path, sum(1 for _ in itertools.islice(filter(str.strip, _lines(path, options)), 1, most + 2)), width)

    numbers, lines, lengths = array("q"), array("q"), array("q")
    batch: list[str] = []
    batches = []
    for number, line, cells in _records(path, options, delimiter):
        numbers.append(number)
        lines.append(line)
        lengths.append(len(cells))
        if len(cells) != width:
            if "".join(cells[width:]).strip():
                raise InputError(
                    f"{path}, line {line}, has {len(cells):,} cells, and the lines above it at most {width:,}. "
                    f"Remove the extra ones, or put a value that holds {delimiter!r} in quotes."
                )
            cells = cells[:width] + [""] * (width - len(cells))
        batch += cells
        if len(batch) >= _BATCH_CELLS:
            batches.append(_by_column(batch, width))
            batch = []
    batches.append(_by_column(batch, width))
    columns = (pd.arrays.ArrowStringArray(pa.chunked_array(parts)) for parts in zip(*batches, strict=True))
    frame = pd.DataFrame(dict(enumerate(columns)), index=np.array(numbers), copy=False)
    filled = np.array([(as_text(cells) != "").to_numpy(bool) for _, cells in frame.items()]).T

    def refuse_short_rows(first_row: int, reach: int) -> None:
        short = (np.array(lengths) < reach) & (np.array(numbers) > first_row) & filled.any(axis=1)
        if short.any():
            index = int(short.argmax())
            raise InputError(
                f"{path}, line {lines[index]}, is too short: it has {lengths[index]:,} of the table's {reach:,} cells. "
                f"Complete it, with a {delimiter!r} for each empty cell, or remove it."
            )

    return Grid(frame, filled, refuse_short_rows)


def _by_column(cells: list[str], width: int) -> list[pa.Array]:
    ordered = pa.array(cells, pa.large_string()).take(np.arange(len(cells)).reshape(-1, width).T.ravel())
    height = len(cells) // width
    return [ordered.slice(place * height, height) for place in range(width)]


def _lines(path: Path, options: TableOptions) -> Iterator[str]:
    try:
        with path.open(encoding=options.encoding) as file:
            while line := file.readline(_LONGEST_LINE):
                if "\0" in line:
                    raise InputError(
                        f"{path} holds NUL bytes. Save it as CSV UTF-8, or set {options.spelt('encoding')}."
                    )
                if len(line) == _LONGEST_LINE:
                    raise InputError(f"{path} has a line past the limit of {_LONGEST_LINE:,} characters.")
                yield line
    except (UnicodeError, LookupError) as error:
        cause = str(error).partition(" in position")[0]  # The position is within a buffer, not within the file.
        raise InputError(
            f"{path} is not {options.encoding.removesuffix('-sig')} text ({cause}). Save it as CSV UTF-8, or set "
            f"{options.spelt('encoding')}, for instance to cp1252 or utf-16."
        ) from None


def _records(path: Path, options: TableOptions, delimiter: str) -> Iterator[tuple[int, int, list[str]]]:
    """Each row that is not blank: its number in a spreadsheet, the line that it starts on, and its cells."""
    source, copy = itertools.tee(_lines(path, options))
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True)
    line, width, is_spaced = 1, 0, False  # The last two describe the row above.
    try:
        for number, cells in enumerate(reader, 1):
            text = next(copy)
            if reader.line_num > line:
                lines = [text, *itertools.islice(copy, reader.line_num - line)]
                if not _is_well_quoted(lines, delimiter) or _hides_rows(cells, delimiter, width, is_spaced):
                    raise InputError(
                        f'{path}, line {line}, opens a quote (") that swallows the rows down to line '
                        f"{reader.line_num}. Remove the stray quotes, or the line breaks if it really is one cell."
                    )
            elif len(cells) > 1 and '"' not in text:
                is_spaced = f"{delimiter} " in text
            if not text.isspace():
                width = len(cells)
                yield number, line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{path}, line {line}, has a cell past the limit of {csv.field_size_limit():,} characters. If a stray "
            'quote (") there swallows the rows below, remove it.'
        ) from None


def _is_well_quoted(lines: Iterable[str], delimiter: str) -> bool:
    try:
        return bool(next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)))
    except csv.Error:
        return False


def _hides_rows(cells: list[str], delimiter: str, width: int, is_spaced: bool) -> bool:
    """Whether the lines of a quoted cell would be rows of the table's `width`, if it were not for the quotes."""
    for place, cell in enumerate(cells):
        if "\n" not in cell:
            continue
        if delimiter in cell and not is_spaced and not re.search(rf"{re.escape(delimiter)}(?![ \n])", cell):
            continue  # Prose has a space after each comma, and this file's rows have none.
        first, *others = (line.split(delimiter) for line in cell.split("\n"))
        first, others[-1] = cells[:place] + first, others[-1] + cells[place + 1 :]
        others = [row for row in others if "".join(row).strip()]
        is_row = len(first) == width or (width < 2 and delimiter in cell)  # A header has at most a title above.
        if is_row and 2 * sum(_are_alike(first, row) for row in others) > len(others):
            return True
        whole = sum(len(row) == width > 1 for row in others)  # The line of the quote may be damaged in other ways too.
        if whole >= 2 and 2 * whole > len(others):
            return True
    return False


def _are_alike(one: list[str], other: list[str]) -> bool:
    """Whether two rows are equally long, and have most of their numbers in the same columns."""
    if len(one) != len(other):
        return False
    pairs = [pair for pair in zip(one, other, strict=True) if not any(cell.strip().lower() in MISSING for cell in pair)]
    numbers = [sum(bool(_NUMBER.fullmatch(cell)) for cell in pair) for pair in pairs]
    return numbers.count(2) >= 2 * numbers.count(1)

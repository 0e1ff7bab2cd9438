"""Whether a file's column holds numbers, categories or dates."""

import re

import numpy as np

from entire.config.data import DataSection
from entire.core.arrays import Array
from entire.data.tabular.cells import Cells
from entire.data.tabular.encoding import MAX_CATEGORIES
from entire.data.tabular.identifiers import FEW_VALUES
from entire.data.tabular.spelling import common_values, has_two_spellings
from entire.data.tabular.summary import Kind
from entire.tables.table import Table

RANGE = re.compile(r"(?i)[<>≤≥]=? ?[\d.,]+|[\d.,]+ ?(\+|or (more|less|fewer)|and (over|up)|(-|–|to) ?[\d.,]+)")


def kind_of(table: Table, whole: Cells, rows: Array, data: DataSection, remedy: str) -> Kind:
    """Held-out `rows` decide too, or a rare `3+` would be a category under one seed and a fault under another."""
    cells = whole.at(rows)
    filled, numbers = int((~cells.is_gap).sum()), int(cells.is_number.sum())
    if not filled:
        return "empty"
    if 2 * cells.is_date.sum() > filled:
        return "date"
    may_be_codes = not data.keeps(cells.column)
    if numbers < filled:
        table.text(cells.column, empty_allowed=True)  # It refuses formulas that failed.
    if 2 * numbers <= filled or _is_scale(cells) or (may_be_codes and _is_padded(cells, data.min_count)):
        return "category"
    table.numbers(cells.column, excused=whole.is_gap, remedy=remedy)
    if may_be_codes and len(cells.spellings.numbers) <= MAX_CATEGORIES:
        counts = cells.at(cells.is_number).counts()
        if has_two_spellings(common_values(counts, max(2, data.min_count))):  # As the diagnoses 345.1 and 345.10.
            return "category" if len(counts) <= FEW_VALUES else "unsure"
    return "number"


def _is_scale(cells: Cells) -> bool:
    """Whether its texts go with its few numbers, as in `0, 1, 2, 3+`. A stray text among numbers is a slip."""
    if not (others := ~cells.is_number & ~cells.is_gap).any():
        return False
    texts = cells.at(others).counts()
    distinct = len(np.unique(cells.numbers[cells.is_number])) + len(texts)
    if all(map(RANGE.fullmatch, texts)):
        return distinct <= FEW_VALUES and (distinct <= 6 or 2 * distinct <= len(cells))
    return distinct <= FEW_VALUES // 2 and texts.total() >= 3


def _is_padded(cells: Cells, min_count: int) -> bool:
    """A leading zero marks a code. A stray `07` is a slip, but `06520` is not."""
    padded = cells.places[cells.spellings.is_padded[cells.places]]
    return len(padded) >= max(3, min_count) or any(len(cells.spellings.written.iloc[place]) > 3 for place in padded)

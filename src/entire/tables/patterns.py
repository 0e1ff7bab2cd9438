"""Match a column's cells against a regular expression."""

import re

import numpy as np
import pandas as pd

from entire.core.arrays import Array

# Arrow compiles a pattern for each call, which takes longer than Python does to match a few short cells.
_FEW_CELLS, _SHORT = 500, 200


def contain(cells: "pd.Series[str]", pattern: str, *, case: bool = True) -> Array:
    if (texts := _if_few(cells)) is None:
        return np.asarray(cells.str.contains(pattern, case=case), bool)
    return np.fromiter(map(bool, map(re.compile(pattern, 0 if case else re.IGNORECASE).search, texts)), bool)


def match_whole(cells: "pd.Series[str]", pattern: str) -> Array:
    if (texts := _if_few(cells)) is None:
        return np.asarray(cells.str.fullmatch(pattern), bool)
    return np.fromiter(map(bool, map(re.compile(pattern).fullmatch, texts)), bool)


def _if_few(cells: "pd.Series[str]") -> list[str] | None:
    if len(cells) > _FEW_CELLS:
        return None
    texts = list[str](cells.tolist())
    return texts if max(map(len, texts), default=0) <= _SHORT else None

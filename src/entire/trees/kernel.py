"""The two loops over rows: compiled where `pip` found a C compiler, and otherwise in NumPy."""

import importlib
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np

from entire.core.arrays import Array

_NAME = "entire.trees.compiled"
compiled: Any = importlib.import_module(_NAME) if find_spec(_NAME) else None
_ROWS_AT_ONCE = 2**17  # Sums of so many lose little in single precision.


@dataclass(frozen=True)
class Routes:
    """How rows go down trees. A row goes to its node's `lefts`, or to the next node if its code's bit is in `masks`.

    A leaf leads to itself. The compiled code checks nothing, so every index must be in range.
    """

    lefts: Array
    columns: Array
    masks: Array
    roots: Array
    depths: Array


def leaves_of(codes: Array, routes: Routes) -> Array:
    """The leaf of each (tree, row)."""
    if compiled:
        leaves = np.empty((len(routes.roots), len(codes)), np.int32)
        compiled.walk(codes, *vars(routes).values(), leaves, codes.shape[1], routes.masks.shape[1])
        return leaves
    leaves, rows = np.repeat(routes.roots[:, None], len(codes), axis=1), np.arange(len(codes))
    for _ in range(routes.depths.max(initial=0)):
        code = codes[rows, routes.columns[leaves]]
        leaves = routes.lefts[leaves] + (routes.masks[leaves, code >> 5] >> (code & 31) & 1).astype(np.int32)
    return leaves


def add_histograms(histograms: Array, codes: Array, offsets: Array, slots: Array, terms: Array) -> None:
    """Add each row's four or eight `terms` to its slot's cell in every column. A slot of −1 leaves the row out."""
    count, cells, channels = histograms.shape
    for start in range(0, len(codes), _ROWS_AT_ONCE):
        rows, part = slice(start, start + _ROWS_AT_ONCE), np.zeros_like(histograms) if start else histograms
        if compiled:
            compiled.accumulate(codes[rows], offsets, slots[rows], terms[rows], part, count, cells, channels // 4)
        else:
            kept = start + np.flatnonzero(slots[rows] >= 0)
            places = (slots[kept, None].astype(np.int64) * cells + offsets + codes[kept]).ravel()
            for channel in range(channels):
                sums = np.bincount(places, np.repeat(terms[kept, channel], len(offsets)), count * cells)
                part[:, :, channel] += sums.reshape(count, cells)
        if start:
            histograms += part

"""Find the examples that a client committed to, among those that it has now."""

import hashlib
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np

from entire.arrays import Array
from entire.data.commitments import commitment
from entire.data.examples import AnyDataset, Examples, packed, size, subset_of

_MARK_BYTES = 8


def marks_file(table: Path, digest: str) -> Path:
    """Where a node notes the rows that it signed with. A row could be guessed from its mark, so they stay with it."""
    return table.with_name(f".{table.name}.{digest[:16]}.rows")


def marks(examples: Examples) -> list[bytes]:
    """One for each row, from its content."""
    rows = zip(examples.inputs.numpy()[examples.rows], examples.targets.numpy()[examples.rows], strict=True)
    return [hashlib.blake2b(row.tobytes() + target.tobytes(), digest_size=_MARK_BYTES).digest() for row, target in rows]


def signed_part(dataset: AnyDataset, digest: str, count: int, table: Path | None = None) -> AnyDataset | None:
    """All of it, the rows noted beside its `table`, or its first or last `count`: whichever has the `digest`."""
    if commitment(dataset) == digest:
        return dataset
    whole, added = packed([dataset])[0], size(dataset) - count
    candidates = [np.arange(count), added + np.arange(count)] if added > 0 else []
    if table and isinstance(whole, Examples):
        with suppress(OSError, IndexError):
            candidates.insert(0, _marked(whole, marks_file(table, digest).read_bytes()))
    parts = (subset_of(whole, rows) for rows in candidates)
    return next((part for part in parts if commitment(part) == digest), None)


def _marked(examples: Examples, noted: bytes) -> Array:
    """No row is taken twice. Raises IndexError if one is gone."""
    places = defaultdict(list)
    for place, mark in enumerate(marks(examples)):
        places[mark].append(place)
    starts = range(0, len(noted), _MARK_BYTES)
    return np.array([places[noted[start : start + _MARK_BYTES]].pop() for start in starts], dtype=int)

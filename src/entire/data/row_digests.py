"""The digests by which a run knows its `Rows` again, and by which a client commits to them.

`commitments` and `examples` have the same for PyTorch's data sets.
"""

import dataclasses
import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from numbers import Number
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from entire.core.arrays import Array
from entire.data.digests import DataDigest, tensor_bytes
from entire.data.rows import Rows

_DEEPEST = 8
_MARK_BYTES = 8


def data_digest(parts: Sequence[tuple[str, Rows]]) -> str:
    """A digest of who holds which rows, in which order."""
    digest = DataDigest()
    for name, rows in parts:
        digest.add_name(name, len(rows))
        for piece in rows.pieces():
            digest.add(piece, dict)
    return digest.text()


def commitment(rows: Rows) -> str:
    return digest_of_pieces(rows.pieces(), len(rows))[0]


def digest_of_pieces(pieces: Iterable[Any], examples: int) -> tuple[str, list[str]]:
    """With the types that it could not look into."""
    inputs, targets = _Digest(), _Digest()
    targets.add(examples)
    for item in pieces:
        first, *rest = item if isinstance(item, list | tuple) and item else [item]
        inputs.add(first)
        targets.add(rest)
    return hashlib.sha256(inputs.hash.digest() + targets.hash.digest()).hexdigest(), inputs.opaque + targets.opaque


class _Digest:
    """A hash of values of any form, and the first type among them that it could not look into."""

    def __init__(self) -> None:
        self.hash, self.opaque = hashlib.sha256(), list[str]()

    def add(self, item: Any, depth: int = 0) -> None:
        if (content := tensor_bytes(item)) is not None:
            self.hash.update(content)
        elif isinstance(item, str | bytes | PurePath | None):
            self.hash.update(ascii(item if not isinstance(item, PurePath) else item.as_posix()).encode())
        elif _is_array(item) and (array := np.asarray(item)).dtype != object:
            self.hash.update(array.tobytes())
        elif depth < _DEEPEST and (parts := _parts(item)) is not None:
            for part in parts:
                self.add(part, depth + 1)
        else:
            self.opaque = self.opaque or [type(item).__name__]


def _is_array(item: object) -> bool:
    return isinstance(item, Number) or hasattr(item, "__array__") or hasattr(item, "__array_interface__")


def _parts(item: Any) -> list[Any] | None:
    if isinstance(item, Mapping):
        return list(item.items())
    if isinstance(item, list | tuple):
        return list(item)
    if isinstance(item, np.ndarray):
        return list(item.ravel())
    if dataclasses.is_dataclass(item):
        return [getattr(item, field.name) for field in dataclasses.fields(item)]
    return list(vars(item).values()) if getattr(item, "__dict__", None) and not callable(item) else None


def marks_file(table: Path, digest: str) -> Path:
    """Where a node notes the rows that it signed with. A row could be guessed from its mark, so they stay with it."""
    return table.with_name(f".{table.name}.{digest[:16]}.rows")


def marks(rows: Rows) -> list[bytes]:
    """One for each row, from its content."""
    pairs = zip(rows.inputs[rows.rows], rows.targets[rows.rows], strict=True)
    return [
        hashlib.blake2b(row.tobytes() + target.tobytes(), digest_size=_MARK_BYTES).digest() for row, target in pairs
    ]


def signed_part(rows: Rows, digest: str, count: int, table: Path | None = None) -> Rows | None:
    """All of them, those noted beside their `table`, or the first or last `count`: whichever has the `digest`."""
    if commitment(rows) == digest:
        return rows
    candidates = likely_parts(len(rows), count, rows, marks_file(table, digest) if table else None)
    return next((part for part in map(rows.subset, candidates) if commitment(part) == digest), None)


def likely_parts(examples: int, count: int, rows: Rows | None, noted: Path | None) -> Iterator[Array]:
    """Where the `count` examples of sign-up may lie, now that there are more."""
    if rows is not None and noted:
        with suppress(OSError, IndexError):
            yield _marked(rows, noted.read_bytes())
    if examples > count:
        yield from (np.arange(count), np.arange(examples - count, examples))


def _marked(rows: Rows, noted: bytes) -> Array:
    """No row is taken twice. Raises IndexError if one is gone."""
    places = defaultdict(list)
    for place, mark in enumerate(marks(rows)):
        places[mark].append(place)
    starts = range(0, len(noted), _MARK_BYTES)
    return np.array([places[noted[start : start + _MARK_BYTES]].pop() for start in starts], dtype=int)

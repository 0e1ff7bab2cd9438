"""The digest by which a client commits to its examples, and how they are found again once its data has grown."""

import dataclasses
import hashlib
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from numbers import Number
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch
from torch import Tensor

from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.data.examples import AnyDataset, Examples, packed, pieces_of, repeatably, size, subset_of

_DEEPEST = 8
_MARK_BYTES = 8


def commitment(dataset: AnyDataset, *, checked: bool = False) -> str:
    """It is the same for rows of tensors and for those pairs in a list.

    If it is to be `checked`, examples are refused that it cannot cover or that differ from one reading to the next.
    """
    digest, opaque = _digest(dataset)
    if checked and opaque:
        raise InputError(
            f"Spot checks need a digest of the examples, but one holds a {opaque[0]}, whose content cannot be read. "
            "Use tensors, arrays, text and numbers, in lists, dicts or plain objects."
        )
    if checked and digest != _digest(dataset)[0]:
        raise InputError(
            "Spot checks need examples that can be read again, but these differ each time. Draw any augmentation "
            "from the global generator of torch, numpy or random, which is seeded for you."
        )
    return digest


def _digest(dataset: AnyDataset) -> tuple[str, list[str]]:
    inputs, targets = _Digest(), _Digest()
    targets.add(size(dataset))
    with repeatably([dataset]):
        for item in pieces_of(packed([dataset])[0]):
            first, *rest = item if isinstance(item, list | tuple) and item else [item]
            inputs.add(first)
            targets.add(rest)
    return hashlib.sha256(inputs.hash.digest() + targets.hash.digest()).hexdigest(), inputs.opaque + targets.opaque


class _Digest:
    """A hash of values of any form, and the first type among them that it could not look into."""

    def __init__(self) -> None:
        self.hash, self.opaque = hashlib.sha256(), list[str]()

    def add(self, item: Any, depth: int = 0) -> None:
        if isinstance(item, Tensor):
            self.hash.update(item.detach().to_dense().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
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

"""The digest by which a run knows its examples again."""

import hashlib
import sys
from collections.abc import Mapping, Set
from numbers import Number
from pathlib import PurePath
from typing import Any

import numpy as np

_DEEPEST = 12


class DataDigest:
    """Its first part covers arrays, numbers and text in lists and dicts. Any other object adds a second part."""

    def __init__(self) -> None:
        self._plain, self._inside, self._has_objects = hashlib.sha256(), hashlib.sha256(), False

    def text(self) -> str:
        return self._plain.hexdigest() + (f"+{self._inside.hexdigest()}" if self._has_objects else "")

    def add_name(self, name: str, examples: int) -> None:
        self._plain.update(f"{name}\0{examples}\0".encode())

    def add(self, item: Any, mapping: Any) -> bool:
        """The first part looks into a `mapping` alone. Says whether all of the item could be seen."""
        if (content := tensor_bytes(item)) is not None:
            self._plain.update(content)
            return True
        if isinstance(item, mapping | list | tuple):
            seen = [self.add(part, mapping) for part in (item.items() if isinstance(item, mapping) else item)]
            return all(seen)
        if (array := np.asarray(item)).dtype != object:
            self._plain.update(array.tobytes())
            if isinstance(item, Number | str | bytes) or _is_array(item):
                return True
        self._has_objects = True
        return self.add_inside(item)

    def add_inside(self, item: Any, within: tuple[int, ...] = ()) -> bool:
        """Objects are taken apart as for `copy` and `pickle`, whose bytes would differ between processes."""
        if (content := tensor_bytes(item)) is not None:
            self._inside.update(content)
        elif isinstance(item, Number | str | bytes | None):
            self._inside.update(f"{item!a}\0".encode())
        elif _is_array(item) and (array := np.asarray(item)).dtype != object:
            self._inside.update(array.tobytes())
        elif isinstance(item, Set):
            each = [DataDigest() for _ in item]
            seen = [own.add_inside(part, within) for own, part in zip(each, item, strict=True)]
            return self.add_inside(sorted(own._inside.digest() for own in each)) and all(seen)
        elif id(item) not in within:
            if len(within) == _DEEPEST or (parts := _parts(item)) is None:
                return False
            self._inside.update(f"{len(parts)}\0".encode())
            seen = [self.add_inside(part, (*within, id(item))) for part in parts]
            return all(seen)
        return True


def tensor_bytes(item: Any) -> memoryview | None:
    """None if it is no tensor, as nothing is until PyTorch is loaded."""
    if (torch := sys.modules.get("torch")) is None or not isinstance(item, torch.Tensor):
        return None
    return memoryview(item.detach().to_dense().cpu().contiguous().reshape(-1).view(torch.uint8).numpy())


def _is_array(item: object) -> bool:
    return hasattr(item, "__array__") or hasattr(item, "__array_interface__")


def _parts(item: Any) -> list[Any] | None:
    """None for what keeps its content to itself, such as a closure or an open file."""
    if isinstance(item, Mapping):
        return list(item.items())
    if isinstance(item, list | tuple):
        return list(item)
    if isinstance(item, PurePath):
        return [item.as_posix()]
    if isinstance(item, type):
        return [item.__qualname__]
    if _is_array(item):
        return list(np.asarray(item).ravel())
    try:
        reduced = item.__reduce_ex__(4)
    except Exception:
        return None
    # Past its maker come the arguments, the state, and iterators over its items.
    return None if isinstance(reduced, str) else [*reduced[1:3], *(list(items or ()) for items in reduced[3:5])]

"""Tensors as bytes in the safetensors format, a piece at a time.

The library reads and writes a file whole and needs PyTorch for bfloat16. A pretrained model may not fit memory twice.
"""

import hashlib
import io
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeAlias

import numpy as np
import safetensors.numpy

from entire.core.arrays import Array

_PIECE = 2**22
_LONGEST_HEADER = 10**8  # The format's own limit.

Bytes: TypeAlias = bytes | memoryview


@dataclass(frozen=True)
class RawTensor:
    """A tensor's type as safetensors names it, its shape, its length in bytes, and a way to read those."""

    dtype: str
    shape: tuple[int, ...]
    size: int
    pieces: Callable[[], Iterable[Bytes]]


RawTensors: TypeAlias = Mapping[str, RawTensor]


def tensors_in(source: Path | bytes) -> dict[str, RawTensor]:
    """Raises `OSError` or `ValueError` if it is no such file."""
    with _opened(source) as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(min(length, _LONGEST_HEADER)))
    tensors = {}
    try:
        for name, entry in header.items():
            if name != "__metadata__":
                start, end = entry["data_offsets"]
                read = partial(_read, source, 8 + length + start, end - start)
                tensors[name] = RawTensor(entry["dtype"], tuple(entry["shape"]), end - start, read)
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError("its header is not that of safetensors") from error
    return tensors


def file_of(tensors: RawTensors) -> Iterator[Bytes]:
    """The widest types come first, which keeps every tensor aligned."""
    names = sorted(tensors, key=lambda name: (-tensors[name].size // max(1, math.prod(tensors[name].shape)), name))
    header, start = {}, 0
    for name in names:
        tensor = tensors[name]
        header[name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": [start, start + tensor.size]}
        start += tensor.size
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    yield len(text).to_bytes(8, "little") + text
    for name in names:
        yield from tensors[name].pieces()


def digest_of(tensors: RawTensors) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(json.dumps([name, tensor.dtype, tensor.shape]).encode())
        for piece in tensor.pieces():
            digest.update(piece)
    return digest.hexdigest()


def _opened(source: Path | bytes) -> BinaryIO:
    return io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")


def _read(source: Path | bytes, start: int, size: int) -> Iterator[bytes]:
    with _opened(source) as file:
        file.seek(start)
        while size > 0 and (piece := file.read(min(size, _PIECE))):
            size -= len(piece)
            yield piece


def raw_array(array: Array, dtype: str | None = None) -> RawTensor:
    """In its own type, or in the one that is named. NumPy lacks bfloat16, which is the upper half of a float32."""
    if dtype != "bfloat16":
        return tensors_in(safetensors.numpy.save({"one": np.array(array, dtype, order="C")}))["one"]
    bits = np.array(array, "<f4").view("<u4")
    halves = ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype("<u2")  # To the nearest, and ties to even.
    return RawTensor("BF16", array.shape, halves.nbytes, lambda: [halves.tobytes()])

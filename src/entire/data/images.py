"""The built-in image data sets. Pixels are standardised by fixed constants, so nothing is fitted.

It needs no PyTorch, so the files can be read while that loads.
"""

import math
import os
import tarfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
from zlib_ng import gzip_ng, zlib_ng

from entire.config.schema import Config
from entire.core.arrays import Array
from entire.core.errors import InputError

Split: TypeAlias = tuple[Array, Array]
CLASSES = 10
_IDX_FILES = (
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
)
_CIFAR_RECORD, _CIFAR_BATCH = 1 + 3 * 32 * 32, 10_000


@dataclass(frozen=True)
class Source:
    """Where a built-in data set comes from.

    `mean` and `deviation` are for each channel, in the files' own pixel units.
    """

    url: str
    md5: dict[str, str]
    read: Callable[[Path], tuple[Split, Split]]
    mean: tuple[float, ...]
    deviation: tuple[float, ...]


# What is being read ahead, by the data set's name and folder.
_ahead: dict[tuple[str, Path | None], Future[tuple[Split, Split]]] = {}


@contextmanager
def reading_ahead(config: Config) -> Iterator[None]:
    """Read files that are here already on another core, for a `read_images` in the block. It raises any error."""
    name, folder = config.data.name, images_folder(config)
    files = () if config.data.file else SOURCES[name].md5
    with ThreadPoolExecutor(1) as reader:
        if files and (folder or all((_cache(name) / file).is_file() for file in files)):
            _ahead[name, folder] = reader.submit(_standardised, name, folder)
        reader.shutdown(wait=False)  # Or its thread would still be there when the workers are forked.
        try:
            yield
        finally:
            _ahead.clear()


def images_folder(config: Config) -> Path | None:
    return None if config.data.path is None else config.locate(config.data.path)


def read_images(name: str, folder: Path | None) -> tuple[Split, Split]:
    """The training set and the test set."""
    started = _ahead.pop((name, folder), None)
    return started.result() if started else _standardised(name, folder)


def _standardised(name: str, folder: Path | None) -> tuple[Split, Split]:
    source = SOURCES[name]
    if name != "digits" and folder is not None and not folder.is_dir():
        raise InputError(f"data.path is {str(folder)!r}, which is no folder. Name the folder with {name}'s files.")
    mean, deviation = (np.array(values, np.float32)[:, None, None] for values in (source.mean, source.deviation))

    def standardised(images: Array, labels: Array) -> Split:
        pixels = np.subtract(images, mean, dtype=np.float32)
        return np.divide(pixels, deviation, out=pixels), labels.astype(np.int64)

    train, test = source.read(folder or _download(name, source))
    return standardised(*train), standardised(*test)


def _cache(name: str) -> Path:
    import pooch

    return Path(os.environ.get("ENTIRE_CACHE") or pooch.os_cache("entire")) / name


def _download(name: str, source: Source) -> Path:
    if not source.md5:
        return Path()
    import pooch

    cache = _cache(name)
    try:
        for file, md5 in source.md5.items():
            unpack = pooch.Untar(extract_dir=".") if file.endswith(".tar.gz") else None
            pooch.retrieve(source.url + file, f"md5:{md5}", fname=file, path=cache, processor=unpack)
    except (OSError, ValueError, tarfile.TarError) as error:
        raise InputError(
            f"Cannot download {name} from {source.url}: {error} Try again, or put its standard files in a "
            "folder and name that with data.path."
        ) from error
    return cache


def _content(folder: Path, name: str) -> tuple[Path, bytes]:
    """A standard file, packed or not, in the folder or where its usual archive unpacks it."""
    places = [folder, folder / "raw", folder / "cifar-10-batches-bin"]
    paths = [place / file for place in places for file in (name, name.removesuffix(".gz"))]
    path = next((path for path in paths if path.is_file()), None)
    if path is None:
        raise InputError(
            f"{folder} has no file {name}. Set data.path to the folder with the data set's standard files, "
            "or leave it out to download them."
        )
    try:
        return path, gzip_ng.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (OSError, EOFError, zlib_ng.error) as error:
        raise _damaged(path, str(error)) from error


def _damaged(path: Path, why: str) -> InputError:
    return InputError(f"{path} is truncated or damaged: {why}. Fetch the file again.")


def _idx(folder: Path, name: str, dimensions: int) -> Array:
    path, content = _content(folder, name)
    start = 4 + 4 * dimensions
    if content[:4] != bytes([0, 0, 8, dimensions]) or len(content) < start:
        raise _damaged(path, "it has no IDX header")
    shape = np.frombuffer(content[4:start], ">u4").tolist()
    if len(content) - start != math.prod(shape) or not shape[0]:
        raise _damaged(path, f"it promises {math.prod(shape):,} bytes and has {len(content) - start:,}")
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)


def _labelled(place: Path, images: Array, labels: Array) -> Split:
    if len(images) != len(labels) or labels.max() >= CLASSES:
        raise _damaged(place, f"it has {len(images):,} images and {len(labels):,} labels, up to {labels.max()}")
    return images, labels


def _read_idx(folder: Path) -> tuple[Split, Split]:
    train, test = (
        _labelled(folder / labels, _idx(folder, images, 3)[:, None], _idx(folder, labels, 1))
        for images, labels in (_IDX_FILES[:2], _IDX_FILES[2:])
    )
    return train, test


def _read_cifar(folder: Path) -> tuple[Split, Split]:
    def read(*names: str) -> Split:
        files = [_content(folder, name) for name in names]
        for path, content in files:
            if len(content) != _CIFAR_RECORD * _CIFAR_BATCH:
                raise _damaged(path, f"it has {len(content):,} bytes, not {_CIFAR_RECORD * _CIFAR_BATCH:,}")
        records = np.frombuffer(b"".join(content for _, content in files), np.uint8).reshape(-1, _CIFAR_RECORD)
        return _labelled(folder, records[:, 1:].reshape(-1, 3, 32, 32), records[:, 0])

    return read(*(f"data_batch_{number}.bin" for number in range(1, 6))), read("test_batch.bin")


def _read_digits(_: Path) -> tuple[Split, Split]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images, tested = digits.images[:, None], np.arange(len(digits.target)) % 5 == 4
    return (images[~tested], digits.target[~tested]), (images[tested], digits.target[tested])


def _idx_sums(*sums: str) -> dict[str, str]:
    return dict(zip(_IDX_FILES, sums, strict=True))


SOURCES = {
    "digits": Source("", {}, _read_digits, (4.9,), (6.0,)),
    "mnist": Source(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        _idx_sums(
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ),
        _read_idx,
        (33.3,),
        (78.6,),
    ),
    "fashion-mnist": Source(
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        _idx_sums(
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ),
        _read_idx,
        (72.9,),
        (90.0,),
    ),
    "cifar-10": Source(
        "https://www.cs.toronto.edu/~kriz/",
        {"cifar-10-binary.tar.gz": "c32a1d4ab5d03f1284b67883e8d87530"},
        _read_cifar,
        (125.3, 123.0, 113.9),
        (63.0, 62.1, 66.7),
    ),
}

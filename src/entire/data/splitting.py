"""Hold rows back by their content, so that adding, removing or reordering other rows moves none of them."""

import hashlib
from collections.abc import Iterable

import numpy as np
import pandas as pd

from entire.core.arrays import Array
from entire.core.randomness import Randomness

_DIGITS_OF_A_CELL = 4
_DIGITS_OF_A_RECORD = 6
_COPIES_OF_A_RECORD = 3


def digests(texts: Iterable[bytes]) -> Array:
    return np.frombuffer(b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in texts), dtype="<u8")


def mixed(words: Array) -> Array:
    """The last step of SplitMix64 (Steele, Lea and Flood, 2014), which spreads every bit over the whole word."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(words ^ (words >> np.uint64(31)))


def digits(numbers: Array) -> Array:
    """How many significant digits each has, up to four. A single digit counts as none: it is a code or a flag."""
    sizes = np.where(np.abs(numbers) > 1e-30, np.abs(numbers), 1).astype(float)
    leading = np.rint(sizes / 10 ** np.floor(np.log10(sizes)) * 10 ** (_DIGITS_OF_A_CELL - 1)).astype(int)
    count = 1 + sum(leading % 10**place != 0 for place in range(1, _DIGITS_OF_A_CELL))
    return np.where(count > 1, count, 0)


def row_keys(contents: Array, detail: Array, owners: Array | None) -> Array:
    """What decides each row's side, from a digest of its `contents` and the `digits` in it.

    Equal rows share a key, so that a model is not tested on a record that it was trained on. But many equal rows
    with few digits are different cases that look alike. Together they would take a whole kind of case out of
    training, so from a client's fourth such row on, each has a key of its own.
    """
    groups = [contents] if owners is None else [contents, pd.factorize(owners)[0]]
    copies = pd.Series(contents).groupby(groups, sort=False).cumcount().to_numpy(np.uint64)
    is_one_record = (detail >= _DIGITS_OF_A_RECORD) | (copies < _COPIES_OF_A_RECORD)
    return mixed(contents + mixed(np.where(is_one_record, np.uint64(0), copies)))


def drawn_share(keys: Array, share: float, seed: int, purpose: str, owners: Array | None) -> Array:
    """A mask that holds each row with the chance `share`. A client that it would leave without rows keeps one."""
    draws = _draws(keys, seed, purpose)
    return _sparing_one(draws < share, draws, owners)


def drawn_count(keys: Array, count: int, seed: int, purpose: str, owners: Array | None) -> Array:
    """A mask of the rows with the `count` lowest draws. New rows may push one out of it, but never pull one in."""
    draws = _draws(keys, seed, purpose)
    return _sparing_one(draws <= np.partition(draws, count - 1)[count - 1], draws, owners)


def _draws(keys: Array, seed: int, purpose: str) -> Array:
    salt = np.uint64(Randomness.from_seed(seed).seed(purpose))
    return np.asarray((mixed(keys ^ salt) >> np.uint64(11)) * 2.0**-53)


def _sparing_one(held: Array, draws: Array, owners: Array | None) -> Array:
    groups = np.zeros(len(held), dtype=int) if owners is None else pd.factorize(owners)[0]
    return np.asarray(held & (draws < pd.Series(draws).groupby(groups).transform("max").to_numpy()))

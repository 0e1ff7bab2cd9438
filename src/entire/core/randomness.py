"""Random numbers keyed by purpose and round, so that any round can be drawn again on its own."""

import hashlib
from dataclasses import dataclass, field

import numpy as np

from entire.core.arrays import Array


@dataclass(frozen=True)
class Randomness:
    """A keyed SHAKE-256 stream: unpredictable if the key is secret, and the same in every NumPy."""

    key: bytes = field(repr=False)

    @classmethod
    def from_seed(cls, seed: int) -> "Randomness":
        return cls(str(seed).encode())

    def seed(self, *purpose: str | int) -> int:
        """A seed for another library's generator."""
        return int.from_bytes(self._bytes(8, purpose), "little") >> 1

    def uniform(self, size: int, *purpose: str | int) -> Array:
        """Independent draws from the open interval (0, 1)."""
        return ((self._words(size, purpose) >> 12) + 0.5) * 2.0**-52

    def normal(self, size: int, *purpose: str | int) -> Array:
        from scipy.special import ndtri

        return np.asarray(ndtri(self.uniform(size, *purpose)))

    def permutation(self, size: int, *purpose: str | int) -> Array:
        return np.argsort(self._words(size, purpose))

    def _words(self, count: int, purpose: tuple[str | int, ...]) -> Array:
        return np.frombuffer(self._bytes(8 * count, purpose), dtype="<u8")

    def _bytes(self, count: int, purpose: tuple[str | int, ...]) -> bytes:
        label = "/".join(["", *map(str, purpose)]).encode()
        return hashlib.shake_256(self.key + label).digest(count)

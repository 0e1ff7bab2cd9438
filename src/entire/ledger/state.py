"""Training state kept in the ledger's database, so that it commits together with the pay."""

import json
import sqlite3
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from cachetools import LRUCache
from zlib_ng.zlib_ng import crc32

from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.ledger.database import DamageError, begin_writing

# Every client's stored update has the same shape, and is read and written in every round.
_shape_from_text, _shape_as_text = lru_cache(json.loads), lru_cache(json.dumps)
MODEL_FILE = "model/file"  # What a closed period saved, so that it can be written again without data or code.
_PIECE = 2**28  # A row holds under 10⁹ bytes.
_CACHED_BYTES, _LEAST_CHARGED = 2**25, 2**10  # The second stands for a small array's overhead.
_UNWRITTEN_BYTES = 2**23


class StoredState:
    """Arrays by name, each checked as it is read. Memory holds their checksums, and the arrays used last."""

    def __init__(self, connection: sqlite3.Connection, total: int) -> None:
        """`total` is what the checksums must add up to, which shows an array that is missing or stale."""
        self._connection = connection
        self._checksums: dict[str, int] = dict(connection.execute("SELECT name, checksum FROM arrays"))
        self._cached = LRUCache[str, Array](_CACHED_BYTES, lambda array: max(_LEAST_CHARGED, array.nbytes))
        # Writing waits for the commit, during which simulated clients already train.
        self._unwritten, self._unwritten_bytes, self._total = dict[str, Array](), 0, total
        if any(type(one) is not int for one in self._checksums.values()) or sum(self._checksums.values()) != total:
            raise DamageError("its training state has an array too few, too many, or from another round")

    def get(self, name: str) -> Array | None:
        if name in self._unwritten:
            return self._unwritten[name].view()
        if name not in self._checksums:
            return None
        if (array := self._cached.get(name)) is None:
            self._remember(name, array := self._read(name))
        return array.view()

    def _remember(self, name: str, array: Array) -> None:
        self._cached.pop(name, None)
        if array.nbytes <= _CACHED_BYTES // 4:
            self._cached[name] = array

    def _read(self, name: str) -> Array:
        query = "SELECT dtype, shape, data FROM arrays WHERE name = ?"
        dtype, shape, data = self._connection.execute(query, (name,)).fetchone() or ("", "", None)
        if not isinstance(data, bytes) or _checksum(name, dtype, shape, data) != self._checksums[name]:
            raise DamageError(f"the training state's array {name!r:.80} does not match its checksum")
        return np.frombuffer(data, dtype).reshape(_shape_from_text(shape))

    def __setitem__(self, name: str, array: Array) -> None:
        array = np.asarray(array)
        if array.dtype.kind not in "biufc":
            raise InputError(f"The state {name!r} is an array of {array.dtype}. Store arrays of numbers.")
        begin_writing(self._connection)
        self._unwritten[name] = kept = np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)
        self._unwritten_bytes += max(_LEAST_CHARGED, kept.nbytes)
        if self._unwritten_bytes > _UNWRITTEN_BYTES:
            self.flush()

    def flush(self) -> int:
        """Hand what was stored to the open transaction. Returns the sum of all checksums."""
        for name, array in self._unwritten.items():
            self._write(name, array)
        self._unwritten, self._unwritten_bytes = {}, 0
        return self._total

    def _write(self, name: str, array: Array) -> None:
        dtype, shape, data = array.dtype.str, _shape_as_text(array.shape), array.reshape(-1).view(np.uint8).data
        checksum = _checksum(name, dtype, shape, data)
        if name in self._checksums:
            query = "UPDATE arrays SET checksum = ?2, dtype = ?3, shape = ?4, data = ?5 WHERE name = ?1"
        else:
            query = "INSERT INTO arrays VALUES (?, ?, ?, ?, ?)"
        self._connection.execute(query, (name, checksum, dtype, shape, data))
        self._total += checksum - self._checksums.get(name, 0)
        self._checksums[name] = checksum
        self._remember(name, array)

    def drop(self, prefix: str) -> None:
        """Delete the arrays whose names start so."""
        self.delete([prefix + name for name in self.names(prefix)])

    def delete(self, names: Iterable[str]) -> None:
        begin_writing(self._connection)
        self.flush()
        for name in names:
            self._connection.execute("DELETE FROM arrays WHERE name = ?", (name,))
            self._total -= self._checksums.pop(name)
            self._cached.pop(name, None)

    def names(self, prefix: str) -> list[str]:
        """Those under a prefix, without it."""
        self.flush()
        return [name.removeprefix(prefix) for name in self._checksums if name.startswith(prefix)]

    def check(self) -> None:
        """Read every array now. It finds what nothing would ask for, such as one under a wrong name."""
        self.flush()
        for name in self._checksums:
            self._read(name)

    def read_file(self, name: str) -> bytes | None:
        pieces = self.get(f"{name}/pieces")
        if pieces is None:
            return None
        return b"".join(np.asarray(self.get(f"{name}/{piece}")).data for piece in range(int(pieces)))

    def write_file(self, name: str, content: bytes) -> None:
        self.drop(f"{name}/")
        pieces = np.split(np.frombuffer(content, np.uint8), range(_PIECE, len(content), _PIECE))
        self[f"{name}/pieces"] = np.array(len(pieces))
        for number, piece in enumerate(pieces):
            self[f"{name}/{number}"] = piece


def _checksum(name: str, dtype: str, shape: str, data: bytes | memoryview) -> int:
    return int(crc32(data, crc32(f"{name}\n{dtype}\n{shape}\n".encode())))

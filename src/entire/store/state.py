"""Training state kept in the ledger's database, so that it commits together with the pay."""

import json
import sqlite3
from functools import lru_cache

import numpy as np

from entire.arrays import Array

# Every client's stored update has the same shape, and is read and written in every round.
_shape_from_text, _shape_as_text = lru_cache(json.loads), lru_cache(json.dumps)


class StoredState:
    """Arrays by name. Nothing is held in memory, and only the arrays that are set are written."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def get(self, name: str) -> Array | None:
        query = "SELECT dtype, shape, data FROM state WHERE name = ?"
        row = self._connection.execute(query, (name,)).fetchone()
        return None if row is None else np.frombuffer(row[2], row[0]).reshape(_shape_from_text(row[1]))

    def __setitem__(self, name: str, array: Array) -> None:
        self._connection.execute(
            "INSERT INTO state VALUES (?, ?, ?, ?) ON CONFLICT (name) DO UPDATE "
            "SET dtype = excluded.dtype, shape = excluded.shape, data = excluded.data",
            (name, array.dtype.str, _shape_as_text(array.shape), array.tobytes()),
        )

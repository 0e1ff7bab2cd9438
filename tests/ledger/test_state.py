import sqlite3
from contextlib import closing

import numpy as np
import pytest

from entire.ledger import state
from entire.ledger.database import DamageError, create_tables


@pytest.fixture
def connection():
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as made:
        create_tables(made)
        yield made


def test_what_is_read_is_what_was_last_stored_whatever_memory_holds(connection, monkeypatch):
    monkeypatch.setattr(state, "_CACHED_BYTES", 8000)
    monkeypatch.setattr(state, "_UNWRITTEN_BYTES", 20_000)
    stored, expected, rng = state.StoredState(connection, 0), {}, np.random.default_rng(0)
    for _ in range(600):
        name, action = str(rng.integers(12)), rng.integers(4)
        if action == 0:
            array = rng.normal(size=rng.choice([1, 200, 2000]))
            stored[name], expected[name] = array, array.tolist()
            array += 1  # The caller keeps its own.
        elif action == 1 and expected.pop(name, None):
            stored.delete([name])
        read = stored.get(name)
        assert (None if read is None else read.tolist()) == expected.get(name)
        assert read is None or not read.flags.writeable
    again = state.StoredState(connection, stored.flush())
    assert {name: again.get(name).tolist() for name in again.names("")} == expected


@pytest.mark.parametrize("array", [np.empty((0, 3)), np.array(True), np.eye(3, dtype=">i2")[::2], np.array([1j])])
def test_any_array_of_numbers_comes_back_from_the_file(connection, array):
    (stored := state.StoredState(connection, 0))["one"] = array
    np.testing.assert_array_equal(state.StoredState(connection, stored.flush()).get("one"), array, strict=True)


def test_a_check_reads_the_file_and_not_the_memory(connection):
    stored = state.StoredState(connection, 0)
    stored["one"] = np.ones(2)
    stored.flush()
    connection.execute("UPDATE arrays SET data = zeroblob(16)")
    with pytest.raises(DamageError, match="checksum"):
        stored.check()

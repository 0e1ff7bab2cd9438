"""A reader that comes while a run opens its log."""

from entire.ledger import database


def test_a_log_that_has_no_index_yet_is_read_with_locks(tmp_path, monkeypatch):
    path, log, index = (tmp_path / f"ledger.sqlite{end}" for end in ("", "-wal", "-shm"))
    path.touch()
    log.touch()
    assert database._reading_mode(path) == "mode=rw"
    log.write_bytes(bytes(100))
    monkeypatch.setattr("time.sleep", lambda _: index.touch())
    assert database._reading_mode(path) == "mode=ro&readonly_shm=1"

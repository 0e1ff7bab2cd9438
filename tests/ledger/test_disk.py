"""Who can read the books, and what makes a write outlast a power cut."""

import os
import sqlite3
import stat
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import entire
from entire.core.files import write_whole
from entire.ledger.bookkeeper import keeping_books, reading
from entire.ledger.folder import locked
from entire.ledger.migrations import migrate
from programmes import period

pytestmark = pytest.mark.skipif(os.name != "posix", reason="Modes are POSIX's.")
FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(autouse=True)
def open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def open_to_others(folder):
    return {str(path.relative_to(folder)) for path in (folder, *folder.rglob("*")) if mode(path) & 0o077}


@pytest.mark.parametrize("exists", [False, True])
def test_a_run_is_its_owners_alone_while_it_is_live_and_after(tmp_path, exists):
    def look(_):
        assert {"ledger.sqlite-wal", "ledger.sqlite-shm", "ledger.count"} <= {path.name for path in run.iterdir()}
        assert open_to_others(run) == set()

    run = tmp_path / "runs/first"
    if exists:
        run.mkdir(parents=True)
    period(run, rounds=2, on_round=look)
    entire.pay(run, tmp_path / "paid.csv")
    assert (open_to_others(run), mode(tmp_path / "paid.csv"), mode(run.parent)) == (set(), 0o600, 0o777)


def test_a_folder_with_other_things_keeps_its_mode_and_so_do_they(cli):
    Path("home/figures").mkdir(parents=True)
    theirs = ["notes.txt", "results.csv", "figures/mine.png", "figures/mine.svg"]
    for name in theirs:
        Path("home", name).touch()
    period("home", rounds=2)
    entire.pay("home", "home/paid.csv")
    assert open_to_others(Path("home")) == {".", "figures", *theirs}


def test_a_folder_that_is_for_everyone_stays_so(tmp_path):
    tmp_path.chmod(0o1777)
    period(tmp_path, rounds=2)
    assert (mode(tmp_path), open_to_others(tmp_path)) == (0o1777, {"."})


@pytest.mark.parametrize("archive", ["format-1-kinds.zip", "format-2-532b839-kinds.zip"])
@pytest.mark.parametrize("state", ["finished", "interrupted"])
def test_a_released_run_is_shut_once_it_is_written_to_and_not_by_reading(tmp_path, archive, state):
    with zipfile.ZipFile(FIXTURES / archive) as stored:
        stored.extractall(tmp_path, [name for name in stored.namelist() if name.startswith(f"flower/{state}/run/")])
    run = tmp_path / "flower" / state / "run"
    before = open_to_others(run)
    assert entire.verify(run).holds
    assert open_to_others(run) == before >= {".", "ledger.sqlite"}
    entire.pay(run, tmp_path / "paid.csv")
    assert open_to_others(run) == set()


def test_a_link_in_a_run_does_not_change_what_it_points_to(tmp_path):
    period(tmp_path / "run", rounds=2)
    (tmp_path / "served").touch()
    (tmp_path / "run/model.safetensors").unlink()
    (tmp_path / "run/model.safetensors").symlink_to(tmp_path / "served")
    entire.pay(tmp_path / "run", tmp_path / "paid.csv")
    assert mode(tmp_path / "served") == 0o666


def test_what_is_written_out_of_the_books_is_the_owners_alone(cli):
    period("run", rounds=2, screening={"spot_checks": 1})
    Path("out").mkdir()
    for name in (".work.partial", "page.html"):
        Path("out", name).touch()
    assert cli("spot-check", "run", "a", "--out", "out/work").code == 0
    files = ["--out", "out/page.html", "--receipt", "out/receipt", "--force"]
    assert cli("statement", "run", "--client", "a", *files).code == 0
    assert (open_to_others(Path("out")), open_to_others(Path("run"))) == ({"."}, set())


def test_a_study_is_its_owners_alone(cli):
    Path("study").mkdir()
    assert cli("compare", "--no-train", "--out", "study").code == 0
    assert (open_to_others(Path("study")), Path("study/results.csv").exists()) == (set(), True)


@pytest.mark.parametrize("is_the_run", [False, True])
def test_only_the_run_checkpoints_while_another_connection_is_open(tmp_path, is_the_run):
    """Two that checkpoint are what the WAL-reset bug of SQLite before 3.51.3 takes."""
    period(tmp_path, rounds=2)
    file = tmp_path / "ledger.sqlite"
    size = file.stat().st_size
    with locked(tmp_path) if is_the_run else nullcontext(), keeping_books(tmp_path) as keeper:
        with keeper.transaction():
            keeper.ledger.state["over a thousand pages"] = np.zeros(1100 * 32768, np.uint8)
        assert (file.stat().st_size > size) == is_the_run
    assert (file.stat().st_size > size, entire.verify(tmp_path).holds) == (True, True)


def test_every_connection_to_a_ledger_asks_for_a_full_sync(tmp_path, monkeypatch):
    class Watched(sqlite3.Connection):
        def close(self):
            if "ledger" in self.name:
                asked.append([self.execute(f"PRAGMA {one}fullfsync").fetchone()[0] for one in ("", "checkpoint_")])
            super().close()

    def connect(name, **keywords):
        connection = Watched(name, **keywords)
        connection.name = Path(name).name
        return connection

    asked = []
    monkeypatch.setattr(sqlite3, "connect", connect)
    period(tmp_path, rounds=2)
    with reading(tmp_path):
        pass
    assert len(asked) >= 3  # It is made, written and read.
    assert asked == [[1, 1]] * len(asked)


@pytest.mark.parametrize("supported", [True, False])
def test_on_macos_a_file_and_its_new_folder_are_flushed_from_the_drive(tmp_path, monkeypatch, supported):
    def fcntl(descriptor, command):
        if not supported:
            raise OSError
        flushed[command].add(os.fstat(descriptor).st_ino)

    flushed = {"full": set(), "plain": set()}
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "fcntl", SimpleNamespace(fcntl=fcntl, F_FULLFSYNC="full"))
        patch.setattr(os, "fsync", lambda descriptor: flushed["plain"].add(os.fstat(descriptor).st_ino))
        patch.setattr(sys, "platform", "darwin")
        write_whole(file := tmp_path / "new/file", b"content")
    assert flushed["full" if supported else "plain"] == {one.stat().st_ino for one in (file, file.parent, tmp_path)}


def test_a_ledger_of_format_2_gets_its_new_version_before_any_new_entry_and_keeps_its_hashes(cli):
    def version_and_hashes():
        with closing(sqlite3.connect("run/ledger.sqlite")) as ledger:
            return ledger.execute("PRAGMA user_version").fetchone()[0], ledger.execute(
                "SELECT hash FROM entries"
            ).fetchall()

    for command in (["rule", "run", "b", "--release", "--period", 1], ["spot-check", "run", "b", "--out", "work"]):
        with zipfile.ZipFile(FIXTURES / "format-2-532b839-programme.zip") as stored:
            stored.extractall()
        _, hashes = version_and_hashes()
        if "rule" in command:
            with locked(Path("run")), ThreadPoolExecutor() as other_command:
                assert "earlier release" in str(other_command.submit(migrate, Path("run")).exception())
        assert (entire.verify("run").format, version_and_hashes()) == (2, (2, hashes))
        assert cli(*command).code == 0
        version, now = version_and_hashes()
        assert (version, now[:-1], entire.verify("run", receipts="b").holds) == (3, hashes, True)

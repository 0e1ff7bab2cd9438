"""Whatever happens to a ledger, what is read from it is true, or it is refused."""

import random
import shutil
import sqlite3
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import pytest
import torch
from torch import nn

import entire
from entire.ledger.folder import LEDGER, WITNESS
from entire.ledger.verification import verify
from support import blobs, train

LOG = f"{LEDGER}-wal"


def run(folder, on_loss=lambda: None):
    def loss(outputs, targets):
        on_loss()
        outputs.tolist()  # So every step calls this, and none is replayed.
        return nn.functional.cross_entropy(outputs, targets)

    torch.manual_seed(0)
    settings = {"rounds": 8, "local_epochs": 1, "availability": 0.8, "model_average": 0.5, "resume": True}
    return train(nn.Linear(6, 3), blobs([4] * 6), folder, budget=8, loss=loss, **settings)


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    monkeypatch.setattr("entire.runs.outputs.write_run_files", lambda *_: None)


@pytest.fixture
def folders(tmp_path):
    """One run: finished; interrupted; and crashed, with its rounds still in the log."""
    finished, interrupted, crashed = (tmp_path / name for name in ("finished", "interrupted", "crashed"))

    def fall():
        if (interrupted / LEDGER).exists() and entire.statement(interrupted).rounds_completed == 6:
            shutil.copytree(interrupted, crashed, ignore=shutil.ignore_patterns("*-shm"))
            raise KeyboardInterrupt

    run(finished)
    with pytest.raises(KeyboardInterrupt):
        run(interrupted, fall)
    assert (crashed / LOG).stat().st_size
    return finished, interrupted, crashed


def some_file(folder, rng):
    return folder / (LOG if (folder / LOG).exists() and rng.random() < 0.7 else LEDGER)


def flip_a_bit(folder, rng):
    """Most of a small ledger is empty space, so nine flips in ten aim at bytes that hold something."""
    path = some_file(folder, rng)
    content, aimed = bytearray(path.read_bytes()), rng.random() < 0.9
    while not content[place := rng.randrange(len(content))] and aimed:
        pass
    content[place] ^= 1 << rng.randrange(8)
    path.write_bytes(content)


def cut(folder, rng):
    path = some_file(folder, rng)
    content = path.read_bytes()
    path.write_bytes(content[: -rng.choice([1, rng.randint(2, 200), 32768, rng.randint(1, len(content))])])


def some_row(ledger, rng):
    tables = [name for (name,) in ledger.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
    table = rng.choice(tables)
    return table, rng.choice(ledger.execute(f"SELECT rowid FROM {table}").fetchall())[0]


def edit_a_value(folder, rng):
    with closing(sqlite3.connect(folder / LEDGER)) as ledger, ledger, suppress(sqlite3.IntegrityError):
        table, row = some_row(ledger, rng)
        column = rng.choice(ledger.execute(f"PRAGMA table_info({table})").fetchall())[1]
        (value,) = ledger.execute(f"SELECT {column} FROM {table} WHERE rowid = ?", (row,)).fetchone()
        if rng.random() < 0.2 or value in ("", b""):
            edited = rng.choice([0, 1.5, "", b"\xff"])
        elif isinstance(value, int):
            edited = value + rng.choice([-1, 1, 1000])
        else:
            place, digit = rng.randrange(len(value)), str(rng.randrange(10))
            edited = value[:place] + (digit if isinstance(value, str) else digit.encode()) + value[place + 1 :]
        ledger.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", (edited, row))


def delete_a_row(folder, rng):
    with closing(sqlite3.connect(folder / LEDGER)) as ledger, ledger:
        table, row = some_row(ledger, rng)
        ledger.execute(f"DELETE FROM {table} WHERE rowid = ?", (row,))


def delete_the_last_rows(folder, rng):
    with closing(sqlite3.connect(folder / LEDGER)) as ledger, ledger:
        ledger.execute("DELETE FROM entries WHERE number > (SELECT max(number) FROM entries) - ?", (rng.randint(1, 4),))


def true_or_refused(action, truth):
    try:
        assert action() == truth
    except entire.EntireError as error:
        assert "is damaged" in str(error) or "Upgrade entire" in str(error)
        return "refused"
    return "true"


@pytest.mark.parametrize("trials", [60, pytest.param(1000, marks=pytest.mark.slow)])
def test_damage_gives_the_true_statement_and_model_or_a_refusal(tmp_path, folders, trials):
    rng, copy, seen = random.Random(trials), tmp_path / "copy", Counter()
    statements = {folder: entire.statement(folder) for folder in folders}
    ending = (statements[folders[0]], (folders[0] / "model.safetensors").read_bytes())
    for trial in range(trials):
        folder = rng.choice(folders)
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(folder, copy, ignore=shutil.ignore_patterns("model.safetensors"))
        damage = [flip_a_bit, flip_a_bit, cut, edit_a_value, delete_a_row, delete_the_last_rows][trial % 6]
        damage(copy, rng)
        read = true_or_refused(lambda: entire.statement(copy), statements[folder])
        verified = true_or_refused(lambda: verify(copy) is not None, True) == "true" and verify(copy).holds
        resumed = true_or_refused(lambda: (run(copy).statement, (copy / "model.safetensors").read_bytes()), ending)
        assert verified == (resumed == "true"), damage
        seen[damage.__name__, read, resumed] += 1
    print(sorted(seen.items()))
    assert not [key for key in seen if key[0].startswith("delete") and key[2] == "true"]
    assert sum(count for key, count in seen.items() if key[2] == "refused") > trials / 2


def test_a_lost_log_is_noticed_and_can_be_accepted(folders):
    finished, _, crashed = folders
    (crashed / LOG).unlink()
    with pytest.raises(entire.EntireError, match=f"are lost with .*{LOG}.*delete {WITNESS}"):
        entire.statement(crashed)
    (crashed / WITNESS).unlink()
    assert run(crashed).statement == entire.statement(finished)
    assert sorted(path.name for path in crashed.glob("ledger*")) == [LEDGER]


def test_verify_names_the_first_wrong_entry_and_a_statement_that_was_edited(cli):
    assert cli("run", "--out", "run", training__rounds=4, training__workers=1).code == 0
    rows = cli("statement", "run", "--csv").out.splitlines()
    Path("run/statement.csv").write_text("\n".join(rows))
    assert cli("verify", "run").code == 0
    Path("run/statement.csv").write_text("\n".join([*rows[:2], rows[3], rows[2], *rows[4:]]))
    done = cli("verify", "run")
    assert (done.code, "statement.csv differs from ledger.sqlite at row 3" in done.err) == (1, True)
    with closing(sqlite3.connect(f"run/{LEDGER}")) as ledger, ledger:
        ledger.execute("UPDATE entries SET time = '2001-01-01' WHERE number IN (5, 8)")
    done = cli("verify", "run", "--json")
    assert (done.code, done.json["holds"], "entry 5 does not match" in done.json["problem"]) == (1, False, True)
    assert cli("verify", "absent").code == 2

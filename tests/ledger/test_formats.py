"""Run folders written by released versions must open, whole, for good. `fixtures/make.py` describes the archives."""

import csv
import itertools
import json
import os
import random
import shutil
import signal
import sqlite3
import tempfile
import time
import zipfile
from contextlib import chdir, closing, suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import pytest
import torch
from safetensors.torch import load, load_file

import entire
from fixtures.make import KINDS, command_door, exit_code, finish, launch, resume_until_step

FORMAT = 3
CLOSED = {1: {"private", "flower", "table", "regression"}, 2: {"private", "flower"}}
FIXTURES = Path(__file__).parents[1] / "fixtures"


def holds(document, expected):
    """Later releases may add fields."""
    return only(document, expected) == expected


def only(document, expected):
    if isinstance(expected, dict):
        return {key: only(document[key], value) for key, value in expected.items()}
    if isinstance(expected, list) and len(document) == len(expected):
        return list(map(only, document, expected))
    return document


def leaves(document, path=()):
    if isinstance(document, dict | list):
        for key, part in document.items() if isinstance(document, dict) else enumerate(document):
            yield from leaves(part, (*path, key))
    else:
        yield path, document


def rows(text):
    return list(csv.DictReader(text.decode("utf-8-sig").splitlines()))


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def format_of(run):
    """Read from a copy, since opening a database may replay its log."""
    with tempfile.TemporaryDirectory() as place:
        copy = shutil.copytree(run, Path(place, "run"))
        with closing(sqlite3.connect(copy / "ledger.sqlite")) as ledger:
            return ledger.execute("PRAGMA user_version").fetchone()[0]


@dataclass(frozen=True)
class Stored:
    """One project folder in an archive, with what its release made of it."""

    archive: Path
    kind: str
    state: str

    def __str__(self):
        return f"{self.archive.stem}/{self.kind}/{self.state}"

    def read(self, name):
        return zipfile.Path(self.archive, f"{self.kind}/{name}").read_bytes()

    def unpack(self, place="project"):
        prefix = f"{self.kind}/{self.state}/"
        with zipfile.ZipFile(self.archive) as archive:
            for member in archive.infolist():
                if member.filename.startswith(prefix):
                    path = Path(place, member.filename.removeprefix(prefix))
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(archive.read(member))
                    path.chmod(member.external_attr >> 16 & 0o777)
        return Path(place).resolve()

    @property
    def expected(self):
        return json.loads(self.read("expected.json"))

    @property
    def statement(self):
        return self.expected["statement" if self.state == "finished" else "interrupted_statement"]

    @property
    def history(self):
        return rows(self.read("finished/run/metrics.csv"))

    @property
    def is_closed(self):
        """Whether today's draws, or today's reading of a table, keep it from going on as it began."""
        is_old_and_cut = self.state == "interrupted" and f"format-{FORMAT}" not in self.archive.name
        return is_old_and_cut and self.kind in CLOSED[int(self.archive.name.split("-")[1])]

    def resume(self, project):
        with chdir(project):
            return KINDS[self.kind].door()


STORED = [
    Stored(archive, kind, state)
    for archive in sorted(FIXTURES.glob("format-*-kinds.zip"))
    for kind in KINDS
    for state in ("finished", "interrupted")
    if zipfile.Path(archive, f"{kind}/{state}/run/ledger.sqlite").exists()
]
BY_COMMAND = [stored for stored in STORED if KINDS[stored.kind].door is command_door]


def each(runs):
    return pytest.mark.parametrize("stored", runs, ids=str)


def assert_closed_intact(cli, stored, run, result):
    assert (result["stop_reason"], "money and its model intact" in " ".join(result["warnings"])) == ("stopped", True)
    found = cli("statement", run, "--json").json
    assert only(found, money_of(stored.statement)) == money_of(stored.statement)
    assert load_file(run / "model.safetensors").keys() == load(stored.read("finished/run/model.safetensors")).keys()


def money_of(statement):
    return {key: value for key, value in statement.items() if key != "finished"}


def assert_ends_as_released(cli, stored, run, result):
    if stored.is_closed:
        return assert_closed_intact(cli, stored, run, result)
    expected, tolerance = stored.expected, 0 if stored.state == "finished" else 1e-4
    assert only(cli("statement", run, "--json").json, expected["statement"]) == expected["statement"]
    measured = ("accuracy", "metrics", "train_seconds", "warnings", "by_client", "start_metrics")
    is_floored = stored.state == "interrupted" and "format-2" in str(stored)  # It closes under min_count now.
    measured += ("confusion_matrix",) * is_floored
    counted = {name: value for name, value in expected["result"].items() if name not in measured}
    assert only(result, counted) == counted
    metrics = expected["result"]["metrics"]
    assert only(result["metrics"], metrics) == pytest.approx(metrics, abs=100 * tolerance, rel=0)
    for name in ("by_client", "start_metrics") & expected["result"].keys():
        released = expected["result"][name]
        if name == "by_client" and is_floored:
            listed = {line["client"] for line in result[name]}
            assert listed >= {line["client"] for line in released if line["examples"] >= 10}
            released = [
                {key: line[key] for key in ("client", "shared")} for line in released if line["client"] in listed
            ]
        released = dict(leaves(released))
        assert only(dict(leaves(result[name])), released) == pytest.approx(released, abs=100 * tolerance)
    assert result["accuracy"] == result["metrics"].get("accuracy")
    assert set(result["warnings"]) >= set(expected["result"]["warnings"])

    Path("released.safetensors").write_bytes(stored.read("finished/run/model.safetensors"))
    model = load_file(run / "model.safetensors")
    torch.testing.assert_close(model, load_file("released.safetensors"), atol=tolerance, rtol=0)
    assert holds(rows((run / "statement.csv").read_bytes()), rows(stored.read("finished/run/statement.csv")))
    for row, released in zip(rows((run / "metrics.csv").read_bytes()), stored.history, strict=True):
        for column, cell in released.items():
            exact = column in ("round", "invited", "accepted", "spent")
            assert row[column] == cell or (not exact and abs(float(row[column]) - float(cell)) <= 100 * tolerance)
    if KINDS[stored.kind].door is command_door:
        encoding = json.loads(stored.read("finished/run/preprocessing.json"))
        assert holds(json.loads((run / "preprocessing.json").read_bytes()), encoding)
    assert "</html>" in (run / "report.html").read_text(encoding="utf-8")
    return None


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_every_format_has_its_runs(version):
    kept = {(stored.kind, stored.state) for stored in STORED if stored.archive.name == f"format-{version}-kinds.zip"}
    assert kept == {(name, "finished") for name in KINDS} | {
        (name, "interrupted") for name, kind in KINDS.items() if kind.stop
    }


@pytest.mark.parametrize("kind", ["table", "private", "python", "flower"])
def test_the_killed_runs_of_format_1_have_rounds_in_their_log_an_open_round_and_a_void_attempt(cli, kind):
    stored = Stored(FIXTURES / "format-1-kinds.zip", kind, "interrupted")
    run = stored.unpack() / "run"
    assert (run / "ledger.sqlite-shm").exists() == KINDS[kind].keeps_shm
    with closing(sqlite3.connect(shutil.copy(run / "ledger.sqlite", "without-its-log.sqlite"))) as ledger:
        assert ledger.execute("SELECT count(*) FROM rounds").fetchone()[0] < stored.statement["rounds_completed"]
    with closing(sqlite3.connect(run / "ledger.sqlite")) as ledger:
        assert set(ledger.execute("SELECT outcome FROM invitations")) >= {("open",), ("void",), ("accepted",)}


@each(STORED)
def test_the_statement_opens_whole(cli, stored):
    run = stored.unpack() / "run"
    assert only(cli("statement", run, "--json").json, stored.statement) == stored.statement
    owed = [Decimal(line["earned_exact"]) for line in stored.statement["clients"]]
    assert [account.earned for account in entire.statement(run).clients] == owed
    assert [Decimal(row["earned"]) for row in rows(cli("statement", run, "--csv").out.encode())] == owed


@each(STORED)
def test_reading_changes_no_byte_and_adds_no_file(cli, stored):
    project = stored.unpack()
    before = contents(project)
    for reading in ("statement", "verify"):
        done = cli(reading, project / "run")
        assert done.code == 0, done.err
        assert contents(project) == before, reading
    entire.statement(project / "run")
    assert contents(project) == before


@each(STORED)
def test_a_run_resumes_through_its_own_door_wherever_it_lies_and_ends_as_released(cli, stored):
    project = stored.unpack("some where/élse")
    assert_ends_as_released(cli, stored, project / "run", stored.resume(project))
    assert format_of(project / "run") == FORMAT
    assert cli("verify", project / "run").code == 0


@each([stored for stored in BY_COMMAND if stored.kind == "table"])
def test_a_run_resumes_from_outside_its_project(cli, stored):
    project = stored.unpack()
    assert_ends_as_released(cli, stored, project / "run", cli("resume", "project/run", "--json").json)


@each([stored for stored in BY_COMMAND if stored.state == "finished"])
@pytest.mark.slow
def test_a_finished_run_writes_its_files_again_without_data_model_module_or_secret(cli, stored):
    run = Path(shutil.move(stored.unpack() / "run", "alone"))
    shutil.rmtree("project")
    for name in ("model.safetensors", "statement.csv", "metrics.csv", "private/secret"):
        (run / name).unlink(missing_ok=True)
    done = cli("resume", run, "--json")
    assert done.code == (1 if stored.kind == "diverged" else 0), done.err
    assert_ends_as_released(cli, stored, run, done.json)


@each([stored for stored in STORED if "format-1" in str(stored) and stored.state == "interrupted"])
def test_an_interrupted_run_of_format_1_is_stopped_and_paid(cli, stored):
    run = stored.unpack() / "run"
    done = cli("stop", run, "--json")
    assert done.json["stop_reason"] == "stopped"
    if stored.kind == "python":  # Format 1 did not record which weights are tied.
        assert "needs the model's code" in done.err
        assert stored.resume(run.parent)["stop_reason"] == "stopped"
    assert entire.pay(run, "paid.csv").total == Decimal(stored.statement["spent_exact"])
    assert load_file(run / "model.safetensors")
    assert cli("verify", run).code == 0


@each([stored for stored in BY_COMMAND if stored.is_closed])
def test_a_run_that_was_closed_goes_on_in_a_further_period(cli, stored):
    run = stored.unpack() / "run"
    assert cli("resume", run).code == 0
    done = cli("extend", run, "--budget", 40, "--json")
    assert (done.code, done.json["period"], done.json["spent"] > stored.statement["spent"]) == (0, 2, True), done.err
    assert cli("verify", run).code == 0


@each([stored for stored in BY_COMMAND if "format-1" in str(stored) and stored.state == "finished"])
@pytest.mark.slow
def test_a_run_of_format_1_gets_a_further_period(cli, stored):
    run, changes = stored.unpack() / "run", {"training__learning_rate": 0.01} if stored.kind == "diverged" else {}
    done = cli("extend", run, "--budget", 40, "--json", **changes)
    assert (done.code, done.json["period"]) == (0, 2), done.err
    if stored.kind != "digits":
        assert "split its data otherwise" in done.err
    else:
        assert done.json["start_metrics"]["loss"] == pytest.approx(stored.expected["result"]["metrics"]["loss"], 1e-4)
    now = {account.client: account.earned for account in entire.statement(run).clients}
    assert all(now[line["client"]] >= Decimal(line["earned_exact"]) for line in stored.statement["clients"])
    assert done.json["spent"] > stored.statement["spent"]
    assert cli("verify", run).code == 0


def assert_true_so_far(cli, stored, run):
    """The statement is the released run's after some round, and no earlier one than was stored."""
    found, first, last = cli("statement", run, "--json").json, stored.statement, stored.expected["statement"]
    rounds, lines = found["rounds_completed"], found["clients"]
    assert first["rounds_completed"] <= rounds <= last["rounds_completed"]
    if rounds == first["rounds_completed"]:
        assert only(found, money_of(first)) == money_of(first)
    if found["finished"] and not stored.is_closed:
        assert only(found, last) == last
    history = stored.history[:rounds]
    assert sum(Decimal(line["earned_exact"]) for line in lines) == Decimal(found["spent_exact"])
    assert Decimal(found["spent_exact"]) == Decimal(history[-1]["spent"])
    assert sum(line["invited"] for line in lines) == sum(int(row["invited"]) for row in history)
    assert sum(line["delivered"] for line in lines) == sum(int(row["accepted"]) for row in history)
    for early, line, late in zip(first["clients"], lines, last["clients"], strict=True):
        assert holds(line, {key: late[key] for key in ("client", "participation", "price", "epsilon", "public_key")})
        assert early["earned"] <= line["earned"] <= late["earned"]


def kill_after_changes(stored, project, changes):
    """Watch the run's files from outside, and kill the resume once they have been seen to change so often."""

    def look():
        with suppress(FileNotFoundError), os.scandir(project / "run") as files:
            return {file.name: (file.stat().st_size, file.stat().st_mtime_ns) for file in files}

    seen, process = look(), launch(finish, stored.kind, project, project / "result.json")
    while changes and process.is_alive():
        before, seen = seen, look()
        changes -= seen != before
        time.sleep(0.0001)
    process.kill()
    return exit_code(process)


MIGRATING = [
    Stored(archive, kind, state)
    for archive in (FIXTURES / f"format-{version}-kinds.zip" for version in range(1, FORMAT))
    for kind, state in (("table", "interrupted"), ("python", "interrupted"), ("table", "finished"))
][:4]  # Format 2 changes only its version, whatever the run.


@pytest.mark.slow
@each(MIGRATING)
def test_a_kill_before_any_step_of_the_migration_loses_nothing(cli, stored):
    formats = []
    for step in itertools.count(1):
        project = stored.unpack(f"step-{step}")
        assert exit_code(launch(resume_until_step, stored.kind, project, step)) == -signal.SIGKILL
        formats.append(format_of(project / "run"))
        assert_true_so_far(cli, stored, project / "run")
        assert_ends_as_released(cli, stored, project / "run", stored.resume(project))
        if formats.count(FORMAT) == 2:
            break
    assert formats[0] < FORMAT, "no kill came before the migration's end"


@pytest.mark.slow
@each(MIGRATING)
def test_repeated_kills_while_the_files_change_lose_nothing(cli, stored):
    rng, codes = random.Random(0), []
    for first in (3, 10):
        project = stored.unpack(f"after-{first}")
        for changes in (first, rng.randint(1, 12), rng.randint(1, 24)):
            codes.append(kill_after_changes(stored, project, changes))
            assert_true_so_far(cli, stored, project / "run")
        assert_ends_as_released(cli, stored, project / "run", stored.resume(project))
        assert format_of(project / "run") == FORMAT
    assert set(codes) <= {0, -signal.SIGKILL}
    assert codes.count(-signal.SIGKILL) > len(codes) / 2


def unpack_first_archive():
    """It has one run, `finished` and also `interrupted` midway, and its `statement.json`."""
    with zipfile.ZipFile(FIXTURES / "format-1.zip") as archive:
        archive.extractall()
    return json.loads(Path("statement.json").read_text())


def test_the_first_stored_run_opens_and_resumes(cli):
    expected, model = unpack_first_archive(), load_file("finished/model.safetensors")
    assert holds(cli("statement", "finished", "--json").json, expected)
    assert 0 < cli("statement", "interrupted", "--json").json["rounds_completed"] < expected["rounds_completed"]
    for folder in ("interrupted", "finished"):
        assert cli("resume", folder).code == 0
        assert holds(cli("statement", folder, "--json").json, expected)
        torch.testing.assert_close(load_file(f"{folder}/model.safetensors"), model, atol=1e-4, rtol=0)


def test_a_newer_a_damaged_and_an_absent_ledger_are_told_apart(cli):
    unpack_first_archive()
    with closing(sqlite3.connect("finished/ledger.sqlite")) as ledger:
        ledger.execute("PRAGMA user_version = 999")
    Path("interrupted/ledger.sqlite").write_bytes(Path("interrupted/ledger.sqlite").read_bytes()[:50_000])
    for folder, cause in (("finished", "Upgrade entire"), ("interrupted", "damaged"), ("absent", "holds no run")):
        for command in ("statement", "resume"):
            done = cli(command, folder)
            assert (done.code, cause in done.err) == (2, True)


def test_a_run_that_shrinkage_trained_predicts_resumes_and_extends_and_its_work_is_no_mismatch(cli):
    """Release 0.2.0 made the runs from the archive's entire.toml, and then the predictions and the sampled work."""
    with zipfile.ZipFile(FIXTURES / "format-2-532b839-shrinkage.zip") as archive:
        archive.extractall()
    released = [float(row["probability_yes"]) for row in rows(Path("predictions.csv").read_bytes())]
    assert entire.load("finished").predict("rows.csv")["probability_yes"].tolist() == pytest.approx(released, abs=1e-5)
    assert "cannot repeat" in cli("spot-check", "finished", "n", "--out", "again").err
    with pytest.raises(entire.EntireError, match="cannot repeat"):
        entire.replay("work", table="rows.csv")

    both = cli("resume", "interrupted", "--json"), cli("extend", "finished", "--budget", 30, "--json")
    for done in both:
        assert (done.json["stop_reason"], done.json["suspended"]) == ("completed", [])
        assert 'It goes on with "muon"' in done.err
    resumed, extended = (done.json for done in both)
    assert cli("rule", "interrupted", "n", "--release").code == 0
    assert entire.statement("interrupted").held == resumed["held"] - 10
    assert extended["metrics"]["loss"] < 1.2 * extended["start_metrics"]["loss"]
    assert cli("spot-check", "finished", "n", "--out", "again").code == cli("verify", "interrupted").code == 0

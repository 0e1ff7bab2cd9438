"""A study runs today's code, and reuses only what that code made."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import distributed
import pytest

import entire
from local_federation import listening, wait_until
from local_partners import free_port

MECHANISM = """
import entire
from .levels import LEVEL
def menu(market, budget):
    print("designing")
    return entire.Menu([LEVEL] * 10, [10 * LEVEL] * 10)
"""
MODEL = """
from torch import nn
def make(spec):
    import widths
    return nn.Sequential(nn.Flatten(), nn.Linear(64, widths.HIDDEN), nn.Linear(widths.HIDDEN, spec.outputs))
"""
OWN = {"contracts__mechanism": "pack.flat:menu", "contracts__budget": 1000, "training__rounds": 3}
SHORT = ["--seeds", "1", "--json", "--set", "training.rounds=3"]


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    os.utime(name, (1e9, 1e9))  # As an edit within the second: a .pyc file cannot tell.


def means(done):
    assert done.code == 0, done.err
    return {name: interval["mean"] for name, interval in done.json["groups"][0]["means"].items() if interval}


def copy_of_entire(folder):
    shutil.copytree(Path(entire.__file__).parent, folder / "entire", ignore=shutil.ignore_patterns("__pycache__"))
    return os.environ | {"PYTHONPATH": str(folder)}


def upgrade(folder):
    """The version number stays."""
    file = folder / "entire/contracts/planning.py"
    file.write_text(file.read_text().replace("expected_cohort=float(", "expected_cohort=2 * float("))


@contextmanager
def cluster(environment=None):
    port, dask = free_port(), [sys.executable, "-m", "dask"]
    address = f"tcp://127.0.0.1:{port}"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    Path("elsewhere").mkdir()
    processes = [subprocess.Popen([*dask, "scheduler", "--port", str(port), *local], cwd="elsewhere")]
    try:
        wait_until(lambda: listening(port), "the scheduler")
        worker = [*dask, "worker", address, "--nthreads", "1", "--no-nanny", "--local-directory", ".", *local]
        processes.append(subprocess.Popen(worker, cwd="elsewhere", env=environment))
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(1, timeout=120)
        yield address
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_an_edit_to_what_a_plugin_imports_is_run_and_nothing_else_is(cli):
    write("pack/flat.py", MECHANISM)
    for level, reused in ((0.5, False), (0.2, False), (0.5, True)):
        write("pack/levels.py", f"LEVEL = {level}")
        write("notes.py", f"unrelated = {reused}")
        done = cli("compare", "--no-train", "--out", "study", "--json", **OWN)
        assert (means(done)["expected_cohort"], "Reusing" in done.err) == (pytest.approx(100 * level), reused)


def test_an_edit_during_a_study_does_not_reach_it(cli):
    write("pack/levels.py", "LEVEL = 0.5")
    write("pack/flat.py", MECHANISM.replace('print("designing")', 'open("pack/levels.py", "w").write("LEVEL = 0.2")'))
    done = cli("compare", "--no-train", "--out", "study", "--json", "--vary", "market.clients=10,20", **OWN)
    assert [group["means"]["expected_cohort"]["mean"] for group in done.json["groups"]] == pytest.approx([5, 10])


@pytest.mark.slow
def test_a_cluster_runs_the_edited_code(cli):
    write("pack/flat.py", MECHANISM)
    write("net.py", MODEL)
    study, settings = ("compare", "--seeds", 1, "--json"), OWN | {"model__name": "net:make"}
    with cluster() as address:
        for level, hidden in ((0.5, 2), (0.2, 9)):
            write("pack/levels.py", f"LEVEL = {level}")
            write("widths.py", f"HIDDEN = {hidden}")
            remote = means(cli(*study, "--out", "study", "--scheduler", address, **settings))
            assert remote["expected_cohort"] == pytest.approx(100 * level)
    alone = cli("run", "--out", "run", "--json", training__workers=1, **settings).json
    assert remote["loss"] == pytest.approx(alone["metrics"]["loss"])


@pytest.mark.slow
def test_a_worker_with_another_entire_is_refused_even_if_its_disk_is_up_to_date(cli, tmp_path):
    environment = copy_of_entire(tmp_path / "site")
    upgrade(tmp_path / "site")
    with cluster(environment) as address:
        for _ in range(2):
            done = cli("compare", "--out", "study", "--scheduler", address, *SHORT)
            assert (done.code, "another entire" in done.err, list(Path("study").glob("cells/*"))) == (2, True, [])
            shutil.rmtree(tmp_path / "site")
            copy_of_entire(tmp_path / "site")


@pytest.mark.slow
def test_an_upgrade_of_entire_is_run_although_its_version_is_the_same(tmp_path):
    environment = copy_of_entire(tmp_path / "site")

    def study():
        command = [sys.executable, "-m", "entire", "compare", "--no-train", "--out", "study", "--json"]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)
        return json.loads(done.stdout)["groups"][0]["means"]["expected_cohort"]["mean"], "Reusing" in done.stderr

    cohort, _ = study()
    assert study() == (cohort, True)
    upgrade(tmp_path / "site")
    assert study() == (2 * cohort, False)


@pytest.mark.slow
def test_junk_in_a_cell_is_named_and_its_run_repeated(cli):
    study = ("compare", "--no-train", "--out", "study", "--json", "--vary", "contracts.budget=50,100")
    clean = cli(*study).json
    cell, other = Path("study/cells").iterdir()
    true = cell.read_bytes()
    junk = [b"", b"\xff\xfe\x00", b"[1]", b"7", b"null", b"{}", b'{"a": 1}', b'{"values": "x"}', b'{"error": "x"}']
    for content in [*junk, b"[" * 100_000, true[:-1], true.replace(b"0", b"1", 1), other.read_bytes()]:
        cell.write_bytes(content)
        done = cli(*study)
        assert (done.code, done.json, done.err.count(f"{cell} is damaged")) == (0, clean, 1)
        assert cell.read_bytes() == true
    cell.unlink()
    cell.mkdir()
    done = cli(*study)
    assert (done.code, done.err.count("\n"), str(cell) in done.err) == (2, 1, True)


@pytest.mark.slow
def test_a_cell_that_fails_in_her_code_keeps_her_frames_and_the_json(tmp_path):
    (tmp_path / "net.py").write_text(
        "import sys\ndef leaves(spec):\n    sys.exit(0)\ndef raises(spec):\n    print('noise')\n    1 / 0\n"
    )
    command = ["compare", "--out", "study", "--jobs", "1", "--vary", "model.name=net:leaves,net:raises,mlp", *SHORT]
    done = subprocess.run([sys.executable, "-m", "entire", *command], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, json.loads(done.stdout)["runs"]) == (1, 1)
    assert [line.strip() for line in done.stderr.splitlines() if line.startswith("  File")] == [
        f'File "{tmp_path}/net.py", line 3, in leaves',
        f'File "{tmp_path}/net.py", line 6, in raises',
    ]

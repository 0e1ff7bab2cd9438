import gc
import json
import os
import sys
from dataclasses import dataclass

import pytest
from hypothesis import settings

from entire.flower.versions import OFFLINE

os.environ.update(OFFLINE)
os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # Threads that spin would starve the other test process.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_collection_finish():
    """The imported libraries never die, and each full collection would scan them all."""
    gc.freeze()
    gc.set_threshold(20_000)


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def blank_figures(request, monkeypatch):
    """Drawing is most of a small run's time. Tests of the command and the report draw, as do those marked so."""
    is_elsewhere = request.path.parent.name not in ("cli", "reporting", "studies", "tests")
    if is_elsewhere and not request.node.get_closest_marker("draws"):
        monkeypatch.setattr("entire.reporting.page.render", lambda chart: b"<svg/>")


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Call the command in this process, in an empty folder. Keywords become --set, with __ for the dot."""
    from entire.cli import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def call(*arguments, **changes):
        flags = [part for key, value in changes.items() for part in ("--set", f"{key.replace('__', '.')}={value}")]
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([*map(str, arguments), *flags])
        return Finished(ended.value.code, *capsys.readouterr())

    yield call
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__", "")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def grid(tmp_path, monkeypatch):
    """A Flower grid in this process, with the nodes a and b."""
    from flwr.supercore.task_identity import TaskIdentity

    from flower_grid import Grid

    for name in ("_run_id", "_node_id", "_task_id"):
        monkeypatch.setattr(TaskIdentity, name, 1)
    monkeypatch.setattr("entire.flower.node.job._loaded", {})  # Here all nodes share one process.
    return Grid(tmp_path)


@pytest.fixture(autouse=True)
def brief_training_alone(request, monkeypatch):
    """A client's own model is most of a small table run's time, and these tests do not look at its quality."""
    if request.path.parent.name in ("console", "partners", "data", "screening", "programme"):
        monkeypatch.setattr("entire.server.recipes.MOST_ROUNDS_ALONE", 3)

"""A growing learner in plain NumPy goes through a whole programme, in processes that never load PyTorch."""

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import entire
import numpy_learner
from entire.learning.choice import BUILT_IN_MODELS
from entire.runs.lifecycle import start_or_resume
from support import posted


@pytest.fixture(autouse=True)
def series(cli, monkeypatch):
    monkeypatch.setitem(BUILT_IN_MODELS, "series", numpy_learner.KIND)
    numpy_learner.write_table("rows.csv")


def call(folder, period, killed_after=0):
    command = [sys.executable, numpy_learner.__file__, str(folder), str(period), str(killed_after)]
    return subprocess.run(command, capture_output=True, text=True, cwd=folder.parent)


@pytest.mark.slow
def test_a_numpy_learner_is_killed_resumed_extended_and_paid(tmp_path, cli):
    cut, whole = tmp_path / "cut", tmp_path / "whole"
    assert call(cut, 1, killed_after=7).returncode == -signal.SIGKILL
    assert (entire.status(cut).rounds_completed, entire.status(cut).stop_reason) == (7, None)
    done = call(cut, 1)
    assert (done.returncode, done.stdout) == (0, "completed False\n"), done.stderr
    start_or_resume(numpy_learner.builder(), whole, report=False)
    assert entire.statement(cut) == entire.statement(whole)
    assert (cut / "model.safetensors").read_bytes() == (whole / "model.safetensors").read_bytes()

    first = entire.pay(cut, "first.csv")
    assert call(cut, 2).stdout == "completed False\n"
    second, statement = entire.pay(cut, "second.csv"), entire.statement(cut)
    assert (statement.periods, first.total + second.total) == (2, statement.spent)
    assert 0 < first.total < statement.spent <= 12

    trained, x = entire.load(cut), np.linspace(0.2, 3, 9)
    assert trained.model.shape == (24, 1)
    np.testing.assert_allclose(trained.predict(pd.DataFrame({"x": x}))["prediction"], numpy_learner.truth(x), atol=0.5)
    assert cli("statement", cut, "--client", "client-1", "--receipt", "b.jsonl").code == 0
    assert entire.verify(cut, receipts=Path("b.jsonl")).holds


@pytest.mark.parametrize("kind", ["replay", "copy", "echo", "lazy", "random-labels"])
def test_spot_checks_find_the_cheat_on_a_model_that_grows(kind):
    builder = numpy_learner.builder(**{"population.cheats": {kind: 0.25}, "screening.spot_checks": 3})
    start_or_resume(builder, Path("run"), report=False)
    (found,) = posted(Path("run"), "spot checked")
    assert (len(found["indexes"]), len(found["mismatches"])) == (4, 1)


@pytest.mark.parametrize(
    ("key", "value"), [("aggregator", "memory"), ("server_optimiser", "adam"), ("model_average", 0.5)]
)
def test_what_needs_a_fixed_size_is_refused(key, value):
    with pytest.raises(entire.EntireError, match=f"{key} needs a model of a fixed size"):
        start_or_resume(numpy_learner.builder(**{f"training.{key}": value}), Path("run"))

"""A learner in plain NumPy goes through a whole programme, in processes that never load PyTorch."""

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

import entire
import numpy_learner


def call(folder, period, killed_after=0):
    command = [sys.executable, numpy_learner.__file__, str(folder), str(period), str(killed_after)]
    return subprocess.run(command, capture_output=True, text=True, cwd=folder.parent)


def test_a_numpy_learner_is_killed_resumed_extended_and_paid(tmp_path, cli):
    cut, whole = tmp_path / "cut", tmp_path / "whole"
    assert call(cut, 1, killed_after=7).returncode == -signal.SIGKILL
    assert (entire.status(cut).rounds_completed, entire.status(cut).stop_reason) == (7, None)
    for folder, period in ((cut, 1), (whole, 1)):
        done = call(folder, period)
        assert (done.returncode, done.stdout) == (0, "completed False\n"), done.stderr
    assert entire.statement(cut) == entire.statement(whole)
    assert (cut / "model.safetensors").read_bytes() == (whole / "model.safetensors").read_bytes()

    first = entire.pay(cut, "first.csv")
    assert call(cut, 2).stdout == "completed False\n"
    second, statement = entire.pay(cut, "second.csv"), entire.statement(cut)
    assert (statement.periods, first.total + second.total) == (2, statement.spent)
    assert 0 < first.total < statement.spent <= 12

    pooled = np.linalg.lstsq(np.vstack(numpy_learner.INPUTS), np.hstack(numpy_learner.TARGETS))[0]
    np.testing.assert_allclose(load_file(cut / "model.safetensors")["slopes"], pooled, atol=0.03)
    assert cli("statement", cut, "--client", "b", "--receipt", "b.jsonl").code == 0
    assert entire.verify(cut, receipts=Path("b.jsonl")).holds

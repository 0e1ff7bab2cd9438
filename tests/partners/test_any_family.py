"""Real partners train a model that grows, repeat their work for an auditor, and predict with it."""

from pathlib import Path

import entire
import numpy_learner
from entire.learning.choice import BUILT_IN_MODELS


def test_partners_train_a_model_that_grows(programme, cli, monkeypatch):
    monkeypatch.setitem(BUILT_IN_MODELS, "series", numpy_learner.KIND)
    job = Path("job.toml").read_text().replace('"grade", label_threshold = 0, missing = [-9]', '"y"')
    Path("job.toml").write_text(job + 'model.name = "series"\nscreening.spot_checks = 2\n')
    for seed, name in enumerate("ab"):
        numpy_learner.write_table(f"{name}.csv", 80, seed)
    assert programme.gather().serve().json["updates"] == 6
    assert "In each round: sums of residuals." in programme.join("a", "--check").out
    assert entire.load("a").model.shape == (3, 1)
    assert entire.load("a").predict("b.csv").equals(entire.load("run").predict("b.csv"))
    assert cli("spot-check", "run", "a", "--out", "work").code == 0
    assert [entire.replay("work", table=f"{name}.csv").match for name in "ab"] == [True, False]

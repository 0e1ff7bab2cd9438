"""An honest small table beside large ones."""

import math

import pytest

import entire
from entire.screening.evidence import Evidence, Past
from entire.screening.geometry import Remainder
from entire.screening.peers import Usual
from entire.screening.rules import TESTS, judge
from entire.screening.signs import Signs
from hospitals import patients

JOB = """
market = { costs = [1], costs_per = "round" }
contracts.budget = 1000
training = { rounds = 60, workers = 1 }
data = { file = "sites", label = "grade", missing = [-9], label_threshold = 0, reference = 200 }
"""


@pytest.mark.slow
def test_no_update_of_a_small_honest_table_fails(cli, tmp_path):
    (tmp_path / "sites").mkdir()
    for place, rows in enumerate((25, 500, 500)):
        patients(rows, place + 1).to_csv(f"sites/{place}.csv", index=False)
    (tmp_path / "job.toml").write_text(JOB)
    assert cli("run", "job.toml", "--out", "run").code == 0
    assert [(one.delivered, one.failed, one.held) for one in entire.statement("run").clients] == [(60, 0, 0)] * 3


@pytest.mark.parametrize(
    ("examples", "chance", "outcome"),
    [(13, 0.16, "abstained"), (65, 0.16, "abstained"), (600, 0.16, "failed"), (65, 0.089, "failed")],
)
def test_a_small_table_is_not_held_to_what_large_ones_reach(examples, chance, outcome):
    """The figures are those of an honest update on a table, in which the reference found no news."""
    left = Remainder(0.1, 0.1, 8)
    past = Past(peak=0.0028, norm=0.0022, fit=0.8)
    evidence = Evidence(0, examples, 0.0022, past, [0.0] * len(TESTS), floor=0.001, own=left)
    evidence.fit, evidence.flipped_fit, evidence.freshness = 0.59, 0.5, 0
    usual = Usual(5, math.nan, examples=686, norm=0.0022, peak=0.0028, fit=0.67, freshness=0.48)
    assert judge(Signs(chance, complete=True, linear=False, alone=False), evidence, usual).verdict.outcome == outcome

"""A report claims only what its intervals show, and lists only the settings that had a bearing."""

import re
from types import SimpleNamespace

import pytest

from entire.ledger.entries import ClientScores, Estimate
from entire.reporting.quality import gain_lines
from hospitals import write_sites


def line(*intervals):
    gains = [Estimate(value=(low + high) / 2, low=low, high=high) for low, high in intervals]
    common = {"examples": 9, "metric": "accuracy", "shared": Estimate(value=0.5)}
    scores = [ClientScores(client=f"c{place}", gain=gain, **common) for place, gain in enumerate(gains)]
    return "".join(gain_lines(SimpleNamespace(by_client=scores)))


def test_a_client_is_better_or_worse_off_only_if_its_interval_leaves_zero_out():
    assert "is not shown to be better or worse for any of 3 clients." in line(*[(-0.3, 0.1)] * 3)
    mixed = line((0.1, 0.2), (-0.3, -0.1), (-0.1, 0.3), (-0.3, 0))
    assert "better for 1 and worse for 1 (c1) of 4 clients, by more than chance. For 2, the held-out" in mixed


@pytest.mark.parametrize(
    ("data", "shown", "hidden"),
    [
        (
            '{ file = "sites", label = "grade", label_threshold = 0 }',
            "label test_share",
            "name partition concentration",
        ),
        ('{ file = "sites/east.csv", label = "grade", label_threshold = 0 }', "partition", "name concentration"),
        ('{ partition = "dirichlet" }', "name partition concentration", "test_share encoding"),
    ],
)
def test_the_settings_are_those_that_applied(cli, tmp_path, monkeypatch, data, shown, hidden):
    monkeypatch.setattr("entire.reporting.page.render", lambda chart: b"<svg/>")
    write_sites(tmp_path)
    (tmp_path / "job.toml").write_text(f"data = {data}\nmarket.clients = 3\ntraining = {{ rounds = 1, workers = 1 }}")
    assert cli("run", "job.toml", "--out", "run").code == 0
    keys = set(re.findall(r">([a-z]+\.[a-z_.]+)<", (tmp_path / "run/report.html").read_text()))
    assert keys >= {"training.rounds", *(f"data.{key}" for key in shown.split())}
    unused = {"federation.signup_seconds", "federation.allow_unauthenticated"}
    assert not keys & {*unused, *(f"data.{key}" for key in hidden.split())}

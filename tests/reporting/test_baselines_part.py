import html
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import entire
from entire.reporting.charts import Chart, Series, render

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def run(tmp_path, changes, *, resume=False):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(600, 2)), columns=["noise", "<dose>"]).assign(
        kind=rng.choice(list("pq"), 600)
    )
    frame["y"] = 2 * frame["<dose>"] + (frame.kind == "p") + rng.normal(size=600)
    frame.assign(site=rng.choice(["Oslo", "Bergen"], 600)).to_csv(tmp_path / "table.csv", index=False)
    job = {"data": {"file": str(tmp_path / "table.csv"), "label": "y"}, "training": {"rounds": 4, "workers": 1}}
    job |= {"market": {"costs": [1], "clients": 2}, "contracts": {"budget": 9}}
    return entire.run(job, out=tmp_path / "run", set=changes, resume=resume)


def test_the_report_sets_the_model_beside_others_and_ranks_its_columns(tmp_path):
    result = run(tmp_path, {"data.client": "site"})
    constant, alone, pooled = result.baselines
    assert (constant.kind, alone.kind, pooled.kind, constant.gain.low > 0) == ("constant", "alone", "pooled", True)
    assert pooled.metrics["rmse"] == pytest.approx(result.metrics["rmse"], rel=0.02)
    assert [one.column for one in result.columns] == ["<dose>", "kind", "noise"]
    page = (tmp_path / "run/report.html").read_text()
    assert "the model does better than a constant" in page
    assert html.escape("matter by more than chance: <dose>, kind") in page
    assert ">Bergen<" in Path(tmp_path / "run/figures/shared-against-alone.svg").read_text()


def test_a_network_on_a_table_that_is_dealt_out(tmp_path, monkeypatch):
    monkeypatch.setattr("entire.runs.outputs.write_run_files", lambda *_: None)
    result = run(tmp_path, {"model.name": "linear", "training.rounds": 10})
    assert [one.kind for one in result.baselines] == ["constant", "largest", "pooled"]
    assert result.columns[0].column == "<dose>"


def test_names_of_points_in_one_place_do_not_cover_each_other():
    points = Series(
        "", [0, 0, 0, 1], [0.5, 0.5, 0.5, 1], "points", names=["a$", "b$", "c$", "d"], y_range=([0] * 4, [1] * 4)
    )
    lines = render(Chart("name", "", "", "", [points])).decode().splitlines()
    heights = sorted(float(line.split(' y="')[1].split('"')[0]) for line in lines if "$</text>" in line)
    assert (len(heights), np.diff(heights).min() >= 7.9) == (3, True)

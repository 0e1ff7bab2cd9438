"""A configuration, Python and Flower take the same things and give the same run."""

from pathlib import Path

import pandas as pd
import pytest
import tomli_w

import entire
from flower_grid import make_model
from hospitals import corpus_in, patients

SMALL = {"market": {"clients": 4, "costs": [1, 2]}, "training": {"rounds": 4, "workers": 1}}


def test_run_does_what_the_command_does_with_a_file_or_a_dict(cli):
    Path("job.toml").write_text(tomli_w.dumps(SMALL))
    assert cli("run", "job.toml", "--out", "command", contracts__budget=5).code == 0
    for out, config in (("file", "job.toml"), ("dict", SMALL)):
        result = entire.run(config, out=out, set={"contracts.budget": 5})
        assert (result.budget, result.statement) == (5, entire.statement("command"))
        assert Path(out, "model.safetensors").read_bytes() == Path("command/model.safetensors").read_bytes()
    with pytest.raises(entire.EntireError, match=r"training\.rounds"):
        entire.run(SMALL, out="other", set={"training.round": 5})


def test_an_open_period_can_be_read_and_the_run_resumed_by_either_door(cli):
    seen = []

    def look_and_cut(progress):
        seen.append(entire.status("run"))
        if progress.round == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        entire.run(SMALL, out="run", on_round=look_and_cut)
    assert [(one.rounds_completed, one.last_round, one.stop_reason) for one in seen] == [(1, 4, None), (2, 4, None)]
    assert 0 < seen[0].statement.spent < seen[1].statement.spent
    result = entire.run(SMALL, out="run", resume=True)
    assert (entire.status("run").stop_reason, entire.status("run").metrics) == ("completed", result.metrics)
    assert cli("resume", "run", "--json").json["spent"] == float(result.spent)


@pytest.mark.slow
def test_compare_returns_the_rows_of_its_file(tmp_path):
    rows = entire.compare(SMALL, vary={"contracts.budget": [2, 4]}, seeds=2, out=tmp_path, jobs=1)
    assert rows[["contracts.budget", "seed"]].to_numpy().tolist() == [[2, 0], [2, 1], [4, 0], [4, 1]]
    expected = [entire.design(entire.Market([1, 2], 4), budget).variance_factor for budget in (2, 2, 4, 4)]
    assert rows["variance_factor"].tolist() == pytest.approx(expected)
    assert pd.read_csv(tmp_path / "results.csv")["variance_factor"].tolist() == pytest.approx(expected)


def test_flower_takes_a_menu_and_settings_as_a_dict(grid):
    menu = entire.design(entire.Market([6], 2), 12)
    settings = {"training": {"rounds": 3}, "federation": {"signup_seconds": 0.01, "round_seconds": 0.01}}
    result = entire.flower.serve(grid, make_model(), config=settings, menu=menu, out=grid.folder / "run")
    assert [(one.price, one.earned) for one in result.statement.clients] == [(2, 6), (2, 6)]


def test_a_small_clients_rare_rows_add_no_empty_class(tmp_path):
    (tmp_path / "sites").mkdir()
    patients(200, 0).to_csv(tmp_path / "sites/large.csv", index=False)
    patients(7, 1).assign(grade=[0, 0, 0, 0, 1, 1, 1]).to_csv(tmp_path / "sites/small.csv", index=False)
    assert corpus_in(tmp_path, test_share=0).preprocessing["label"]["categories"] == ["0", "1"]

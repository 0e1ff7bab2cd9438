import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.ensemble import HistGradientBoostingRegressor

import entire
from entire.core.errors import InputError
from forests import rows_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
JOB = {"market": {"costs": [1, 2]}, "contracts": {"budget": 4}, "training": {"rounds": 12}}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("entire.server.recipes.MOST_ROUNDS_ALONE", 1)


def frame_of(task, count=1200, seed=0):
    rows = rows_of(task, count, seed)
    frame = pd.DataFrame(rows.inputs[:, :2], columns=["wave", "dose [mg]"]).round(3)
    site = np.random.default_rng(seed).choice(list("ABCD"), count, p=[0.5, 0.25, 0.15, 0.1])
    frame = frame.assign(kind=np.array(list("pqrstup"))[rows.inputs[:, 2].astype(int)], site=site)
    if task == "survival":
        return frame.assign(days=rows.targets[:, 0], y=rows.targets[:, 1].astype(int))
    return frame.assign(y=rows.targets.ravel())


def run(frame, out="run", *, resume=False, on_round=None, **changes):
    frame.to_csv("table.csv", index=False)
    data = {"file": "table.csv", "label": "y", "client": "site"} | ({"time": "days"} if "days" in frame else {})
    changes = {key.replace("__", "."): value for key, value in changes.items()}
    return entire.run(JOB | {"data": data}, out=out, set=changes, resume=resume, on_round=on_round)


def test_it_matches_pooled_boosted_trees_although_clients_take_part_unequally():
    frame, new = frame_of("amount", 2500), frame_of("amount", 3000, seed=1)
    result = run(frame, training__rounds=40, data__test_share=0, contracts__budget=3)
    inputs = [
        one.drop(columns=["site", "y"]).astype({"kind": pd.CategoricalDtype(list("pqrstu"))}) for one in (frame, new)
    ]
    pooled = HistGradientBoostingRegressor().fit(inputs[0], frame.y).predict(inputs[1])
    ours = entire.load("run").predict(new).prediction
    assert max(client.participation for client in result.statement.clients) < 1
    assert result.failed == 0
    assert np.mean((ours - new.y) ** 2) < 1.05 * np.mean((pooled - new.y) ** 2)


def test_with_a_menu_for_each_size_pay_follows_the_contracts_and_not_the_draws():
    result = run(frame_of("two", 400), contracts__budget=2.5, training__rounds=30, population__costs=[2] * 4)
    clients = result.statement.clients
    assert all(abs(one.delivered - 30 * one.participation) < 2 for one in clients)
    assert [one.earned for one in clients] == sorted((one.earned for one in clients), reverse=True)


@pytest.mark.parametrize("task", ["two", "three", "amount", "survival"])
def test_the_exported_file_predicts_the_same_in_xgboost(task, cli):
    run(frame := frame_of(task, 500), training__rounds=8)
    assert cli("export", "run", "--out", "model.json").code == 0
    model, new = entire.load("run"), frame.head(50).assign(kind=["new", *frame.kind[1:50]])
    matrix = xgboost.DMatrix(model.features(new), enable_categorical=True, nthread=1)
    theirs, ours = xgboost.Booster({"nthread": 1}, model_file="model.json").predict(matrix), model.predict(new)
    expected = np.exp(ours.risk) if task == "survival" else ours.iloc[:, 1:] if task == "three" else ours.iloc[:, -1]
    np.testing.assert_allclose(theirs, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("cut", [2, 9])
def test_a_run_that_was_cut_ends_with_the_same_model(cut, tmp_path):
    def interrupt(progress):
        if progress.round == cut:
            raise KeyboardInterrupt

    frame, options = frame_of("three", 400), {"population__availability": 0.8, "screening__spot_checks": 2}
    whole = run(frame, "whole", **options)
    with pytest.raises(KeyboardInterrupt):
        run(frame, on_round=interrupt, **options)
    resumed = run(frame, resume=True, **options)
    assert (tmp_path / "run/model.safetensors").read_bytes() == (tmp_path / "whole/model.safetensors").read_bytes()
    assert (resumed.spent, resumed.held, resumed.failed) == (whole.spent, 0, 0)


def test_a_later_period_grows_the_model_on_and_stays_with_trees(cli):
    first = run(frame_of("amount", 600), training__rounds=5, training__patience=9)
    later = cli("extend", "run", "--budget", "12", "--json", training__rounds=15)
    assert later.json["metrics"]["loss"] < 0.95 * first.metrics["loss"]
    refused = cli("extend", "run", "--budget", "4", training__learning_rate=0.1)
    assert 'training.learning_rate needs a network, and model.name is "trees"' in refused.err


@pytest.mark.parametrize("kind", ["noise", "zero", "replay", "echo", "scale", "flip", "copy"])
def test_a_cheat_keeps_next_to_nothing_and_the_others_all(kind):
    result = run(frame_of("two", 400), population__cheats={kind: 0.25}, contracts__budget=20)
    (cheat,) = (one for one in result.statement.clients if f": {one.client}." in "".join(result.warnings))
    assert result.suspended == (cheat.client,)
    assert cheat.earned <= 0.2 * float(cheat.reward)
    assert all(one.earned > 0.99 * float(one.reward) for one in result.statement.clients if one is not cheat)


def test_rare_positives_get_calibrated_chances():
    def table(count, seed):
        frame = frame_of("amount", count, seed)
        chances = 1 / (1 + np.exp(5.5 - frame.wave.abs()))
        return frame.assign(y=(np.random.default_rng(seed + 9).random(count) < chances).astype(int)), chances

    run(frame := table(8000, 2)[0], training__rounds=25, data__test_share=0)
    new, chances = table(5000, 1)
    ours = entire.load("run").predict(new).probability_1
    assert ours.mean() == pytest.approx(frame.y.mean(), rel=0.15)
    assert np.mean((ours - chances) ** 2) < chances.var()


def test_a_heavy_tail_gives_a_sane_loss_and_fails_nobody():
    frame, rng = frame_of("amount", 2000), np.random.default_rng(3)
    result = run(frame.assign(y=np.exp(frame.y) * rng.pareto(1.5, 2000)), training__rounds=20)
    assert (result.failed, result.stop_reason) == (0, "completed")
    assert result.metrics["loss"] < 1.1 * result.start_metrics["loss"]


def test_a_client_with_too_few_rows_declines():
    frame = frame_of("two", 300)
    frame.loc[:2, "site"] = "tiny"
    result = run(frame, training__rounds=2)
    assert result.declined == ("tiny",)
    assert any("fewer than data.min_count = 5 training rows, and decline: tiny" in told for told in result.warnings)


def test_what_needs_a_network_gets_one_with_a_warning_unless_trees_are_named():
    result = run(frame := frame_of("two", 200), training__rounds=1, training__local_epochs=1)
    assert any('training.local_epochs needs a network, so the model is "mlp"' in told for told in result.warnings)
    with pytest.raises(InputError, match="Only boosted trees"):
        entire.load("run").to_xgboost("model.json")
    private = {"privacy__epsilon": 8, "data__preprocessing": "run/preprocessing.json", "training__rounds": 1}
    with pytest.raises(InputError, match=r'\[privacy\] needs a network, and model.name is "trees"'):
        run(frame, "refused", model__name="trees", **private)
    with pytest.raises(InputError, match="needs a table"):
        entire.run(out="images", set={"model.name": "trees"})


@pytest.mark.slow
def test_a_run_and_its_predictions_load_no_pytorch():
    frame_of("two", 200).to_csv("table.csv", index=False)
    job = JOB | {"data": {"file": "table.csv", "label": "y", "client": "site"}, "training": {"rounds": 4}}
    code = f"import entire, sys; entire.run({job}, out='run'); entire.load('run').predict('table.csv')"
    subprocess.run([sys.executable, "-W", "ignore", "-c", code + "; sys.exit('torch' in sys.modules)"], check=True)

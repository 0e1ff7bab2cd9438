"""A finished run predicts from raw rows, exactly as it was tested."""

import json
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import load_file
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss, root_mean_squared_error
from torch import nn
from torch.utils.data import TensorDataset

import entire
from entire.config.loading import build_config, load_config
from entire.data.corpus import load_corpus
from entire.runs.builders.configured import ConfiguredBuilder
from entire.runs.lifecycle import start_or_resume
from hospitals import SETTINGS, corpus_in, patients, write_sites
from support import blobs, train

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SMALL = {"market": {"costs": [1]}, "training": {"rounds": 8, "workers": 1}, "screening": {"enabled": False}}


def trained(folder, data, changes=None):
    config = build_config(SMALL | {"data": data}, folder, changes)
    return start_or_resume(ConfiguredBuilder(config), folder / "run", report=False).metrics


def raw_test_rows(folder, sites, **changes):
    merged = pd.concat([frame.assign(site=name) for name, frame in sites.items()], ignore_index=True)
    return merged.iloc[corpus_in(folder, **changes).test.rows]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A run without its data, its raw test rows, and its metrics."""
    folder = tmp_path_factory.mktemp("finished")
    rows = raw_test_rows(folder, write_sites(folder))
    metrics = trained(folder, SETTINGS | {"categorical": ["pain"]})
    shutil.rmtree(folder / "sites")
    return folder / "run", rows, metrics


def test_the_command_reproduces_the_test_metrics_from_raw_rows(cli, finished):
    run, rows, metrics = finished
    assert (rows["chol"] == -9).any()
    given = rows.astype({"pain": float}).iloc[:, ::-1].rename(columns=str.title).assign(note="=1+1")
    given.to_csv("new.csv", index=False, sep=";", decimal=",")
    done = cli("predict", run, "new.csv", "--out", "out.csv")
    assert (done.code, done.err) == (0, "Wrote out.csv.\n")
    out = pd.read_csv("out.csv")
    assert list(out) == [*given, "prediction", "probability_0", "probability_1"]
    assert (out["Chol"].tolist(), set(out["note"])) == (rows["chol"].tolist(), {"'=1+1"})
    assert (out["prediction"] == (out["Grade"] > 0)).mean() == pytest.approx(metrics["accuracy"])
    assert log_loss(out["Grade"] > 0, out["probability_1"]) == pytest.approx(metrics["loss"], rel=1e-5)
    assert "--force" in cli("predict", run, "new.csv", "--out", "out.csv").err


def test_a_row_of_a_data_frame_gets_the_same_alone_as_among_others(finished):
    run, rows, metrics = finished
    model = entire.load(run)
    whole = model.predict(rows)
    assert (whole["prediction"] == (rows["grade"] > 0)).mean() == pytest.approx(metrics["accuracy"])
    pd.testing.assert_frame_equal(model.predict(rows.replace({-9: np.nan})), whole)
    pd.testing.assert_frame_equal(model.predict(rows[3:4].drop(columns="grade")), whole[3:4], rtol=1e-5)


def test_what_is_missing_unseen_or_unreadable_is_named(finished):
    run, rows, _ = finished
    model = entire.load(run)
    with pytest.warns(UserWarning, match="column 'sex': training never saw 'x'.*from row 2"):
        assert len(model.predict(rows[:2].assign(sex=["f", "x"]))) == 2
    for table, message in [
        (rows.drop(columns=["age", "sex"]), "lacks the columns 'age', 'sex'"),
        (rows[:2].assign(age=[50, "fifty"]), "row 2, column 'age'"),
        (rows[:0], "no rows"),
        (np.zeros((2, 9)), "trained on a table"),
    ]:
        with pytest.raises(entire.EntireError, match=message):
            model.predict(table)
    with pytest.raises(entire.EntireError, match="personalise was off"):
        model.predict(rows, client="east")


def test_an_amount_is_predicted_in_its_own_units(tmp_path):
    changes = {"label": "blood pressure", "label_threshold": None}
    rows = raw_test_rows(tmp_path, write_sites(tmp_path), **changes)
    metrics = trained(tmp_path, SETTINGS | changes)
    out = entire.load(tmp_path / "run").predict(rows)
    assert list(out) == ["prediction"]
    assert root_mean_squared_error(rows["blood pressure"], out["prediction"]) == pytest.approx(
        metrics["rmse"], rel=1e-5
    )


def test_a_personalised_model_predicts_for_each_rows_client(tmp_path):
    sites = write_sites(tmp_path)
    sites["west"]["grade"] += sites["west"]["age"] % 5 > 0
    pd.concat([frame.assign(site=name) for name, frame in sites.items()]).to_csv(tmp_path / "all.csv", index=False)
    changes = {"file": "all.csv", "client": "site"}
    rows = raw_test_rows(tmp_path, sites, **changes)
    metrics = trained(tmp_path, SETTINGS | changes, {"training.personalise": True})
    model, west = entire.load(tmp_path / "run"), rows[rows["site"] == "west"]
    out = model.predict(rows)
    assert log_loss(rows["grade"] > 0, out["probability_1"]) == pytest.approx(metrics["personal_loss"], rel=1e-5)
    pd.testing.assert_frame_equal(
        model.predict(west.assign(site="east"), client="west"), out.loc[west.index], rtol=1e-5
    )
    with pytest.warns(UserWarning, match="No client is named"):
        shared = model.predict(west.drop(columns="site"))
    assert (shared["probability_1"] < out["probability_1"][west.index]).all()
    with pytest.warns(UserWarning, match="no personal part for 'south'"):
        pd.testing.assert_frame_equal(model.predict(west.assign(site="south")), shared)
    with pytest.raises(entire.EntireError, match="Did you mean west"):
        model.predict(west, client="wets")


@pytest.mark.parametrize("kind", ["table", "regression"])
def test_a_released_run_predicts_and_is_left_as_it_is(cli, tmp_path, kind):
    with zipfile.ZipFile(Path(__file__).parents[1] / "fixtures/format-1-kinds.zip") as archive:
        archive.extractall(members=[name for name in archive.namelist() if name.startswith(f"{kind}/")])
    project = tmp_path / kind / "finished"
    config, before = load_config(project / "entire.toml"), (project / "run/ledger.sqlite").read_bytes()
    data, weights = config.locate(config.data.file), load_file(project / "run/model.safetensors")
    done = cli("predict", project / "run", data, "--out", "out.csv")
    assert done.code == 0, done.err
    out, encoding = pd.read_csv("out.csv"), json.loads((project / "run/preprocessing.json").read_text())
    inputs = np.column_stack(
        [
            out[[one["column"]]].to_numpy() == np.array(one["categories"])
            if one.get("categories")
            else (out[one["column"]] - one["mean"]) / one["deviation"]
            for one in encoding["features"]
        ]
    )
    if kind == "table":
        scores = np.tanh(inputs @ weights["0.weight"].T + weights["0.bias"]) @ weights["2.weight"].T + weights["2.bias"]
        np.testing.assert_allclose(out["probability_worn"], 1 / (1 + np.exp(scores[:, 0] - scores[:, 1])), atol=1e-5)
    else:
        standard = inputs @ weights["weight"][0] + weights["bias"]
        np.testing.assert_allclose(
            out["prediction"], encoding["label"]["mean"] + encoding["label"]["deviation"] * standard, rtol=1e-5
        )
    assert (project / "run/ledger.sqlite").read_bytes() == before
    assert "not finished" in cli("predict", f"{kind}/interrupted/run", data, "--out", "other.csv").err


@pytest.mark.slow
def test_her_own_model_of_arrays_is_found_in_a_moved_project(cli, tmp_path):
    project, tokens = tmp_path / "p", np.arange(90)[:, None] % 3
    project.mkdir()
    np.savez(project / "data.npz", x=tokens, y=np.array(["a", "b", "c"])[tokens[:, 0]], client=np.arange(90) // 45)
    code = "from torch import nn\ndef make(spec): return nn.Sequential(nn.Embedding(3, spec.outputs), nn.Flatten())\n"
    (project / "tokens_model.py").write_text(code)
    changes = {"model.name": "tokens_model:make", "training.rounds": 30, "training.learning_rate": 1}
    assert trained(project, {"file": "data.npz"}, changes)["accuracy"] == 1
    project = project.rename(tmp_path / "q")
    assert entire.load("q/run").predict(tokens[:4])["prediction"].tolist() == ["a", "b", "c", "a"]
    (project / "tokens_model.py").write_text(code + "EDITED = True\n")
    done = cli("predict", "q/run", "q/data.npz", "--out", "out.csv")
    assert (done.code, "has changed" in done.err, len(pd.read_csv("out.csv"))) == (0, True, 90)
    (project / "tokens_model.py").unlink()
    sys.modules.pop("tokens_model")
    assert "needs its model's code" in cli("predict", "q/run", "q/data.npz", "--out", "other.csv").err


@pytest.mark.slow
def test_images_are_scaled_as_in_training(tmp_path):
    metrics, digits = trained(tmp_path, {}, {"market.clients": 5}), load_digits()
    tested = load_corpus(build_config({}, tmp_path)).test.targets.tolist()
    (first,) = [start for start in range(5) if digits.target[start::5].tolist() == tested]
    out = entire.load(tmp_path / "run").predict(digits.images[first::5, None])
    assert log_loss(tested, out.iloc[:, 1:]) == pytest.approx(metrics["loss"], rel=1e-5)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.slow
def test_a_run_from_python_needs_an_instance_of_its_model(tmp_path):
    inputs = torch.randn(40, 3, generator=torch.Generator().manual_seed(0))
    model, menu = nn.Linear(3, 2), entire.design(entire.Market([1], 1), 10)
    examples = TensorDataset(inputs, (inputs[:, 0] > 0).long())
    entire.train(model, {"a": examples}, menu, costs={"a": 1}, out=tmp_path / "run", rounds=2, workers=1)
    out = entire.load(tmp_path / "run", model=nn.Linear(3, 2)).predict(inputs)
    np.testing.assert_allclose(out.iloc[:, 1:], model(inputs).softmax(1).detach(), rtol=1e-5)
    for other, message in ((None, r"model=\.\.\."), (nn.Linear(4, 2), "differs.*'weight'")):
        with pytest.raises(entire.EntireError, match=message):
            entire.load(tmp_path / "run", model=other)


def test_an_empty_column_in_a_file_without_a_header_does_not_shift_the_others(cli):
    patients(80, 0).drop(columns="sex").to_csv("rows.csv", index=False, header=False)
    data = {"data__file": "rows.csv", "data__header_row": 0, "data__label": '"5"', "data__label_threshold": 0}
    assert cli("run", "--out", "run", market__clients=2, training__rounds=2, training__workers=1, **data).code == 0
    Path("new.csv").write_text("41,,220,2,0\n")
    done = cli("predict", "run", "new.csv", "--out", "predicted.csv")
    assert (done.code, "nothing in column 2" in done.err) == (2, True)


def test_a_classifier_with_one_logit_predicts_classes(tmp_path):
    *datasets, test = (
        TensorDataset(one.tensors[0], one.tensors[1][:, None].float()) for one in blobs([40] * 3, classes=2)
    )
    result = train(nn.Linear(6, 1), datasets, tmp_path, test=test, loss=nn.BCEWithLogitsLoss())
    predicted = entire.load(tmp_path, model=nn.Linear(6, 1)).predict(test.tensors[0])
    assert list(predicted) == ["prediction", "probability_0", "probability_1"]
    assert (predicted["prediction"] == test.tensors[1][:, 0].numpy()).mean() == pytest.approx(result.accuracy)

import json

import numpy as np
import pandas as pd
import pytest

from entire.config.loading import build_config
from entire.data.corpus import load_corpus
from hospitals import model_inputs

SMALL = {"training__rounds": 40, "market__costs": [1], "training__workers": 1}


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    size, colour = rng.normal(1000, 200, 300).round(1), rng.choice(["red", "grün"], 300)
    score = (size - 1000) / 200 + 2 * (colour == "red") - 1
    sites = rng.choice(["north", "007", "NA"], 300, p=[0.6, 0.3, 0.1])
    return pd.DataFrame({"site": sites, "size": size, "colour": colour, "grade": np.where(score > 0, "good", "poor")})


def corpus(folder, name="data.csv", **data):
    return load_corpus(build_config({"data": {"file": name, "label": "grade", "client": "site"} | data}, folder))


def test_a_table_gives_named_clients_and_text_classes(cli, tmp_path, frame):
    frame.to_csv("data.csv", index=False)
    done = cli(
        "run", "--out", "run", "--json", data__file="data.csv", data__label="Grade", data__client="site", **SMALL
    )
    assert done.json["accuracy"] > 0.9
    clients = cli("statement", "run", "--json").json["clients"]
    assert [client["client"] for client in clients] == ["007", "NA", "north"]
    assert sum(client["examples"] for client in clients) == len(corpus(tmp_path).train)
    assert json.loads((tmp_path / "run/preprocessing.json").read_text())["label"]["categories"] == ["good", "poor"]
    frame.assign(size=frame["size"][::-1].to_numpy()).to_csv("data.csv", index=False)
    assert "data has changed" in cli("resume", "run").err


def test_every_format_gives_the_same_examples(tmp_path, frame):
    frame["large"] = frame["size"] > 1000
    frame.to_csv(tmp_path / "data.csv", index=False)
    frame.to_csv(tmp_path / "continental.csv", sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n")
    frame.astype({"colour": "category"}).to_parquet(tmp_path / "data.parquet")
    frame.to_excel(tmp_path / "data.xlsx", index=False, startrow=2)
    clean = corpus(tmp_path)
    for name in ("continental.csv", "data.parquet", "data.xlsx"):
        other = corpus(tmp_path, name)
        assert np.array_equal(model_inputs(other), model_inputs(clean))
        assert (other.preprocessing, other.owners.tolist()) == (clean.preprocessing, clean.owners.tolist())


def test_preprocessing_never_sees_the_test_rows(tmp_path, frame):
    frame.to_csv(tmp_path / "data.csv", index=False)
    split = corpus(tmp_path)
    size = split.preprocessing["features"][0]
    trained = frame["size"][split.train.rows]
    assert (size["mean"], size["deviation"]) == pytest.approx((trained.mean(), trained.std(ddof=0)))
    assert sorted([*split.train.rows, *split.test.rows]) == list(range(300))
    frame.assign(size=1500, colour="blue").to_csv(tmp_path / "test.csv", index=False)
    assert corpus(tmp_path, test_file="test.csv").preprocessing == corpus(tmp_path, test_share=0).preprocessing


@pytest.mark.slow
def test_an_amount_as_label_is_regression_in_its_own_units(cli, frame):
    frame.assign(grade=frame["size"] * 3 + 300 * (frame["colour"] == "red")).to_csv("data.csv", index=False)
    result = cli(
        "run", "--out", "run", "--json", data__file="data.csv", data__label="grade", data__client="site", **SMALL
    ).json
    assert result["accuracy"] is None
    assert 1 < result["metrics"]["rmse"] < 60


def test_an_empty_cell_gets_the_mean_unless_she_asks_to_refuse_it(cli, tmp_path, frame):
    frame.loc[4, "size"] = np.nan
    frame.to_csv("data.csv", index=False)
    done = cli("run", "--out", "run", data__file="data.csv", data__label="grade", data__fill_missing="false")
    assert (done.code, "row 6, column 'size'" in done.err, (tmp_path / "run").exists()) == (2, True, False)
    assert model_inputs(corpus(tmp_path))[4, 0] == 0


@pytest.mark.slow
def test_arrays_with_integer_inputs_and_her_own_model(cli, tmp_path):
    tokens = np.arange(90) % 3
    np.savez("data.npz", x=tokens[:, None], y=tokens, client=np.arange(90) // 45, x_test=[[2], [0]], y_test=[2, 0])
    (tmp_path / "her_model.py").write_text(
        "from torch import nn\n"
        "def make(spec):\n"
        "    print('chatter')\n"
        "    return nn.Sequential(nn.Embedding(3, spec.outputs), nn.Flatten())\n"
    )
    done = cli(
        "run",
        "--out",
        "run",
        "--json",
        data__file="data.npz",
        model__name="her_model:make",
        **SMALL | {"training__rounds": 200},
    )
    assert done.json["accuracy"] == 1
    np.savez("objects.npz", x=np.array([[None]]), y=[0])
    assert "without objects" in cli("run", "--out", "other", data__file="objects.npz").err


@pytest.mark.slow
def test_a_private_run_takes_a_table_only_with_public_preprocessing(cli, tmp_path, frame):
    frame.to_csv("data.csv", index=False)
    settings = SMALL | {"data__file": "data.csv", "data__label": "grade", "privacy__epsilon": 8}
    assert "voids [privacy]" in cli("run", "--out", "run", **settings).err
    public = {
        "features": [{"column": "size", "mean": 900, "deviation": 100}],
        "label": {"column": "grade", "categories": ["poor", "good"]},
    }
    (tmp_path / "public.json").write_text(json.dumps(public))
    assert cli("run", "--out", "run", data__preprocessing="public.json", **settings).code == 0
    assert json.loads((tmp_path / "run/preprocessing.json").read_text()) == public


def test_a_slip_of_spelling_makes_no_further_value(tmp_path, frame):
    frame.to_csv(tmp_path / "data.csv", index=False)
    clean = corpus(tmp_path, test_share=0)
    frame.loc[0, ["colour", "grade"]] = [frame["colour"][0].title(), frame["grade"][0] + "."]
    frame.to_csv(tmp_path / "data.csv", index=False)
    slipped = corpus(tmp_path, test_share=0)
    assert (slipped.preprocessing, slipped.warnings) == (clean.preprocessing, [])
    assert np.array_equal(model_inputs(slipped), model_inputs(clean))
    assert np.array_equal(slipped.train.targets, clean.train.targets)


def test_na_counts_as_an_empty_cell_however_common(tmp_path, frame):
    gaps = frame.assign(size=frame["size"].where(frame.index % 3 == 0))
    gaps.to_csv(tmp_path / "data.csv", index=False)
    gaps.to_csv(tmp_path / "r.csv", index=False, na_rep="NA")
    filled = [model_inputs(corpus(tmp_path, name)) for name in ("data.csv", "r.csv")]
    assert np.array_equal(*filled)


def test_a_label_that_means_unknown_is_no_class(tmp_path, frame):
    frame.loc[:40, "grade"] = "?"
    frame.to_csv(tmp_path / "data.csv", index=False)
    with pytest.raises(ValueError, match=r'missing = { "grade" = \["\?"\] }'):
        corpus(tmp_path)
    assert corpus(tmp_path, missing={"grade": ["?"]}).classes == 2

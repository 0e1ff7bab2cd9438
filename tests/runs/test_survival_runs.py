import json

import numpy as np
import pandas as pd
import pytest
import torch
from lifelines.utils import concordance_index
from torch.utils.data import TensorDataset

import entire
from entire.config.loading import build_config
from entire.data.corpus import deal, load_corpus
from hospitals import followed
from support import train

DATA = {"file": "t.csv", "label": "died", "time": "days", "client": "site"}


@pytest.fixture
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (rows := followed(360, 0)).to_csv("t.csv", index=False)
    pd.concat([rows, followed(30, 2).assign(site="idle", died=0)]).to_csv("with_idle.csv", index=False)
    followed(300, 1).to_csv("test.csv", index=False)
    return rows


def corpus(folder, **changes):
    return load_corpus(build_config({"data": DATA | changes}, folder))


def job(**data):
    return {
        "data": DATA | {"file": "with_idle.csv", "test_file": "test.csv"} | data,
        "model": {"name": "linear"},
        "market": {"costs": [1]},
        "training": {"rounds": 12, "workers": 1},
    }


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:These clients have no event")
def test_a_run_learns_the_risk_and_reports_the_concordance_of_its_predictions(frame):
    result, test = entire.run(job(), out="run"), pd.read_csv("test.csv")
    risks = entire.load("run").predict(test[["age", "stage"]])
    assert list(risks) == ["risk"]
    found, best = (
        concordance_index(test["days"], -own, test["died"]) for own in (risks["risk"], test.eval("age / 10 + stage"))
    )
    assert result.metrics["concordance"] == pytest.approx(found)
    assert found > best - 0.02
    assert [own.metric for own in result.by_client] == ["concordance"] * 3
    assert ([own.client for own in result.statement.clients], result.statement.held) == (list("abc"), 0)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:privacy.insecure_repeatable", "ignore:These clients have no event")
@pytest.mark.parametrize("private", [False, True])
def test_a_resumed_run_ends_as_a_whole_one(frame, tmp_path, private):
    features = [{"column": "age", "mean": 60, "deviation": 10}, {"column": "stage"}]
    (tmp_path / "public.json").write_text(json.dumps({"features": features, "label": {"column": "died"}}))
    config = job(preprocessing="public.json") | (
        {"privacy": {"epsilon": 80, "insecure_repeatable": True}} if private else {}
    )

    def interrupt(progress):
        if progress.round == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        entire.run(config, out="cut", on_round=interrupt)
    resumed = entire.run(config, out="cut", resume=True)
    assert resumed.metrics["concordance"] > 0.6
    assert resumed.metrics == entire.run(config, out="whole").metrics


@pytest.mark.filterwarnings("ignore:With training.rounds")
@pytest.mark.parametrize("parts", [2, 3])
def test_a_users_module_trains_with_the_loss_though_a_first_batch_has_no_event(frame, parts):
    def examples(rows):
        x, y = torch.tensor(rows[["age", "stage"]].to_numpy() / [10, 1] - [6, 1]), rows[["days", "died"]].to_numpy()
        return TensorDataset(x.float(), *([torch.tensor(y)] if parts == 2 else torch.tensor(y).T))

    torch.manual_seed(0)
    clients, model = [examples(own.sort_values("died")) for _, own in frame.groupby("site")], torch.nn.Linear(2, 1)
    keywords = {"loss": entire.cox_loss, "test": examples(frame), "rounds": 8}
    result = train(model, clients, "run", server_optimiser="sgd", learning_rate=0.3, **keywords)
    risks = entire.load("run", model=model).predict(examples(frame).tensors[0])["risk"]
    assert result.metrics["concordance"] == pytest.approx(concordance_index(frame["days"], -risks, frame["died"]))
    assert result.metrics["concordance"] > 0.7
    with pytest.raises(entire.EntireError, match="batch_size to 2"):
        train(model, clients, "other", batch_size=1, **keywords)


@pytest.mark.parametrize(
    ("column", "cell", "why"),
    [
        ("days", "-3", "is negative"),
        ("days", "", "is no time"),
        ("days", "2020-01-05", "as a number"),
        ("died", "2", "neither an event"),
        ("died", "maybe", "neither an event"),
        ("died", "NA", "is no label"),
    ],
)
def test_a_bad_time_or_event_is_named(frame, tmp_path, column, cell, why):
    frame.astype(str).assign(**{column: lambda rows: rows[column].mask(rows.index == 7, cell)}).to_csv(
        "t.csv", index=False
    )
    with pytest.raises(entire.EntireError, match=f"row 9, column '{column}'.*{why}"):
        corpus(tmp_path)
    left = corpus(tmp_path, missing={column: [cell or "?"]}, test_share=0)
    assert len(left.train) == len(frame) - 1


@pytest.mark.parametrize(
    ("codes", "changes"), [([False, True], {}), (["No", "yes"], {}), ([0.0, 1.0], {}), ([1, 2], {"label_threshold": 1})]
)
def test_events_are_read_as_people_write_them_and_the_time_is_no_feature(frame, tmp_path, codes, changes):
    frame.assign(died=np.array(codes)[frame["died"]]).to_csv("t.csv", index=False)
    read = corpus(tmp_path, **changes)
    assert read.train.targets.tolist() == frame[["days", "died"]].to_numpy().tolist()
    assert [feature["column"] for feature in read.preprocessing["features"]] == ["age", "stage"]
    assert (read.task, read.warnings) == ("survival", [])


def test_what_cannot_be_a_survival_task_is_refused(frame, tmp_path):
    (tmp_path / "leak.json").write_text(json.dumps({"features": [{"column": "days"}], "label": {"column": "died"}}))
    frame.assign(died=0).to_csv("none.csv", index=False)
    frame.assign(cause=np.where(frame["died"], "heart", "")).to_csv("cause.csv", index=False)
    for changes, why in (
        ({"time": "died"}, "both name"),
        ({"task": "regression"}, "Remove data.task"),
        ({"preprocessing": "leak.json"}, "as a feature"),
        ({"file": "none.csv"}, "nothing to learn"),
        ({"file": "cause.csv"}, "gives the label away"),
    ):
        with pytest.raises(entire.EntireError, match=why):
            corpus(tmp_path, **changes)


def test_clients_are_not_dealt_by_their_outcomes(frame, tmp_path):
    config = build_config({"data": DATA | {"client": None}, "market": {"clients": 3}}, tmp_path)
    for own in deal(config, load_corpus(config)).values():
        assert own.targets[own.rows, 1].mean() == pytest.approx(frame["died"].mean(), abs=0.15)

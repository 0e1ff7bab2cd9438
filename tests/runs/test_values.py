"""`entire value` through each door."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import entire
from entire.core.errors import InputError
from entire.ledger.bookkeeper import read_books
from entire.runs.builders.configured import ConfiguredBuilder
from entire.runs.resuming import settings_to_resume
from entire.runs.retraining import Retraining, _shuffled_rounds
from support import blobs, posted, train

pytestmark = pytest.mark.filterwarnings("ignore:With training.rounds")
JOB = {"data__file": "rows.csv", "data__label": "y", "data__client": "site", "training__workers": 1}
JOB |= {"training__rounds": 10, "contracts__budget": 25, "data__test_share": 0.3}


@pytest.fixture(autouse=True)
def table(cli, monkeypatch):
    """The labels of the site "noise" have nothing to do with its rows."""
    monkeypatch.setattr("entire.server.recipes.MOST_ROUNDS_ALONE", 3)
    rng = np.random.default_rng(0)
    inputs, sites = rng.normal(size=(700, 3)), rng.choice(["big", "noise", "<i>small"], 700, p=[0.6, 0.25, 0.15])
    labels = np.where(sites == "noise", rng.normal(size=700), inputs.sum(axis=1)) + 0.3 * rng.normal(size=700) > 0
    pd.DataFrame(inputs).add_prefix("x").assign(y=labels.astype(int), site=sites).to_csv("rows.csv", index=False)


@pytest.mark.parametrize("model", ["trees", "linear"])
def test_shuffled_labels_come_last_by_both_methods_and_no_money_moves(cli, model):
    assert cli("run", "--out", "run", **JOB, model__name=model).code == 0
    before, page = entire.statement("run"), Path("run/report.html").read_text()
    assert ("What each client adds" in page, "<i>small" in page) == (True, False)
    for method, options in (("estimated", ()), ("retrained", ("--retrain", "--repeats", 2))):
        found = cli("value", "run", "--json", *options).json
        advice = {one["client"]: one["advice"] for one in found["clients"]}
        assert (found["method"], list(advice)[-1]) == (method, "noise")
        assert [one["explained"] for one in found["clients"]] == [True, True, False]
        assert advice["noise"] == "review"
        assert advice["big"] == "invite" or model == "trees"
    assert {one.client: one.earned for one in entire.value("run").clients} == {
        one.client: one.earned for one in before.clients
    }
    assert (entire.statement("run"), cli("verify", "run").code) == (before, 0)
    assert "mean of 2 such trainings" in " ".join(cli("value", "run", "--retrain").out.split())
    assert len(posted("run", "valued")) == 1


@pytest.mark.parametrize("changes", [{}, {"model__name": "mlp", "training__personalise": "true"}])
def test_retraining_with_everyone_gives_the_saved_model_after_two_periods(cli, changes):
    assert cli("run", "--out", "run", **JOB | changes, population__availability=0.8).code == 0
    assert cli("extend", "run", "--budget", 15, "--rounds", 5).code == 0
    books, builder = read_books(out := Path("run")), ConfiguredBuilder()
    job = builder.build(builder.locate(books, settings_to_resume(books, builder, out), out)[0], books)
    with entire.ledger.bookkeeper.reading(out) as ledger:
        history = list(ledger.unread())
    again, other = (job.learner.evaluate(Retraining(job, history, luck=luck).weights())["loss"] for luck in (0, 1))
    assert again == pytest.approx(books.period.closed.metrics["loss"], rel=1e-6)
    assert 1e-5 < abs(other / again - 1) < 0.2
    stand_ins = {number: other.round for number, other in _shuffled_rounds(history, 1)}
    assert list(stand_ins) == sorted(stand_ins.values()) != list(stand_ins.values())
    assert all((number <= 10) == (other <= 10) for number, other in stand_ins.items())


def test_with_personal_parts_both_methods_leave_out_what_an_intercept_fixes(cli):
    frame = pd.read_csv("rows.csv")
    frame["y"] = frame.x0 + 3 * (frame.site == "big") + np.random.default_rng(1).normal(0, 0.5, len(frame))
    frame.to_csv("rows.csv", index=False)
    metrics = cli("run", "--out", "run", "--json", **JOB, training__personalise="true").json["metrics"]
    for found in (entire.value("run"), entire.value("run", retrain=True, repeats=1)):
        assert found.loss == pytest.approx(metrics["personal_loss"], rel=0.15)
        assert all(one.explained and one.value < found.loss < metrics["loss"] / 3 for one in found.clients)


def test_a_large_simulation_works_them_out_when_asked(cli, monkeypatch):
    assert cli("run", "--out", "at-once", **JOB).code == 0
    monkeypatch.setattr("entire.server.valuation.MOST_AT_CLOSE", 2)
    assert cli("run", "--out", "run", **JOB).code == 0
    assert "What each client adds" not in Path("run/report.html").read_text()
    shutil.copytree("run", "other")
    assert entire.value("run") == entire.value("at-once")
    assert "What each client adds" in Path("run/report.html").read_text()
    pd.read_csv("rows.csv")[:-50].to_csv("rows.csv", index=False)
    assert (cli("value", "other").code, posted("other", "valued")) == (2, [])


def test_from_python_the_model_keeps_its_saved_weights():
    *datasets, test = blobs([40, 60, 80, 200])
    datasets[1].tensors[1].copy_((datasets[1].tensors[1] + 1) % 3)
    torch.manual_seed(0)
    result = train(model := nn.Linear(6, 3), datasets, "run", test=test, value="retrain", budget=6)
    found = entire.value("run")
    assert (found.method, found.clients[-1].client, found.clients[-1].advice) == ("retrained", "c1", "review")
    assert found.repeats == 8
    loss = nn.functional.cross_entropy(model(test.tensors[0]), test.tensors[1])
    assert loss.item() == pytest.approx(result.metrics["loss"], rel=1e-5)

    train(model := nn.Linear(6, 3), datasets, "plain", test=test, budget=6)
    assert entire.value("plain").clients[-1].client == "c1"
    with pytest.raises(InputError, match='value="retrain"'):
        entire.value("plain", retrain=True)
    with pytest.raises(InputError, match="trained already"):
        train(model, datasets, "plain", test=test, budget=6, resume=True, value="retrain")
    for keywords, cause in (
        ({"value": True}, "no held-out"),
        ({"value": "yes", "test": test}, "value is 'yes'"),
        ({"value": True, "value_repeats": 2, "test": test}, "those of retraining"),
        ({"value": "retrain", "value_repeats": 0, "test": test}, "repeats is 0"),
    ):
        with pytest.raises(InputError, match=cause):
            train(model, datasets, "refused", **keywords)
    assert not Path("refused").exists()


def test_a_private_run_has_none(cli):
    private = {"privacy__epsilon": 8, "privacy__delta": 1e-5, "market__clients": 5, "training__rounds": 2}
    assert cli("run", "--out", "run", **private, contracts__budget=20).code == 0
    done = cli("value", "run")
    assert (done.code, "[privacy]" in done.err, posted("run", "period closed")[0].get("valuation")) == (2, True, None)

import csv
import json

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch
from scipy.special import expit, softmax
from sklearn import linear_model, metrics
from torch import nn
from torch.utils.data import ConcatDataset

from entire.config.loading import build_config
from entire.core.errors import InputError
from entire.data.corpus import labels_of, load_corpus
from entire.ledger.bookkeeper import read_books
from entire.ledger.paymaster import Paymaster
from entire.reporting.accounts import result_document
from entire.runs.builders.configured import ConfiguredBuilder
from entire.runs.lifecycle import start_or_resume
from entire.simulation.fleet import SimulatedFleet
from hospitals import model_inputs
from support import blobs, posted, train

pytestmark = pytest.mark.filterwarnings("ignore:With training.rounds")
SHIFTS = np.array([-2.0, 0.0, 2.0])


def table(folder, truth, *, rows=450, columns=4, regression=False, **changes):
    """The configuration of three sites' rows. `truth(inputs, sites)` gives the log odds or the mean."""
    rng = np.random.default_rng(0)
    inputs, sites = rng.normal(size=(rows, columns)), rng.integers(3, size=rows)
    mean = truth(inputs, sites)
    labels = 100 + 10 * (mean + rng.normal(size=rows)) if regression else (rng.random(rows) < expit(mean)).astype(int)
    frame = pd.DataFrame(inputs).add_prefix("x").assign(y=labels, site=np.array(["a", "b", "<i>c"])[sites])
    frame.to_csv(folder / "rows.csv", index=False)
    values = {
        "data": {"file": "rows.csv", "label": "y", "client": "site", "test_share": 0.4},
        "model": {"name": "mlp"},
        "training": {"rounds": 40, "workers": 1},
    }
    return build_config(values, folder, {key.replace("__", "."): value for key, value in changes.items()})


def run(config, name="run", **keywords):
    return start_or_resume(ConfiguredBuilder(config), config.folder / name, **{"report": False} | keywords)


def rows_of(corpus, part):
    return model_inputs(corpus)[part.rows], labels_of(part)


def pooled_loss(config):
    corpus = load_corpus(config)
    inputs, labels = rows_of(corpus, corpus.test)
    if corpus.classes is None:
        return metrics.mean_squared_error(
            labels, linear_model.Ridge().fit(*rows_of(corpus, corpus.train)).predict(inputs)
        )
    return metrics.log_loss(
        labels, linear_model.LogisticRegression().fit(*rows_of(corpus, corpus.train)).predict_proba(inputs)
    )


def saved_outputs(folder, inputs):
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    return np.maximum(inputs @ tensors["1.weight"].T + tensors["1.bias"], 0) @ tensors["3.weight"].T + tensors["3.bias"]


def straight(inputs, sites):
    return inputs[:, 0] - inputs[:, 1]


def shifted(inputs, sites):
    return inputs[:, 0] + SHIFTS[sites]


@pytest.fixture
def nobody_alone(monkeypatch):
    monkeypatch.setattr("entire.server.period_evaluation.MOST_ALONE", 0)


@pytest.mark.slow
@pytest.mark.usefixtures("nobody_alone")
@pytest.mark.parametrize("regression", [False, True])
@pytest.mark.parametrize(
    ("truth", "columns", "most"),
    [(straight, 6, 1.1), (lambda inputs, _: 0 * inputs[:, 0], 60, 1.15), (lambda x, _: 3 * x[:, 0] * x[:, 1], 3, 0.85)],
    ids=["linear", "wide noise", "product"],
)
def test_the_mlp_is_near_a_pooled_linear_model_or_beats_it(tmp_path, truth, columns, most, regression):
    config = table(tmp_path, truth, columns=columns, regression=regression, training__rounds=60)
    result = run(config)
    assert result.metrics["loss"] < most * pooled_loss(config)
    assert (result.held, result.suspended) == (0, ())


@pytest.mark.usefixtures("nobody_alone")
def test_the_linear_model_is_logistic_regression_and_weights_find_the_rare_class(tmp_path):
    def rare(inputs, sites):
        return 1.5 * inputs[:, 0] - 3

    plain = table(tmp_path, rare, rows=1500, model__name="linear")
    result = run(plain)
    assert result.metrics["loss"] == pytest.approx(pooled_loss(plain), rel=0.02)
    assert safetensors.numpy.load_file(tmp_path / "run/model.safetensors")["1.weight"].shape == (2, 4)

    weighted = run(table(tmp_path, rare, rows=1500, model__name="linear", data__class_weights="balanced"), "weighted")
    corpus = load_corpus(plain)
    inputs, labels = rows_of(corpus, corpus.test)
    theirs = linear_model.LogisticRegression(class_weight="balanced").fit(*rows_of(corpus, corpus.train))
    assert weighted.metrics["loss"] == pytest.approx(metrics.log_loss(labels, theirs.predict_proba(inputs)), rel=0.03)
    assert weighted.metrics["balanced_accuracy"] > result.metrics["balanced_accuracy"] + 0.1


@pytest.mark.parametrize("regression", [False, True])
@pytest.mark.draws
@pytest.mark.slow
def test_personal_parts_give_the_runs_metrics_and_are_written_again_without_the_data(tmp_path, regression):
    config, out = table(tmp_path, shifted, regression=regression, training__personalise=True), tmp_path / "run"
    result, corpus = run(config), load_corpus(config)
    parts, (inputs, labels) = safetensors.numpy.load_file(out / "personal.safetensors"), rows_of(corpus, corpus.test)
    own_parts = np.array([parts[owner].reshape(1 + inputs.shape[1], -1) for owner in corpus.test_owners])
    shared = saved_outputs(out, inputs)
    outputs = shared + own_parts[:, 0] + np.einsum("ri,rio->ro", inputs, own_parts[:, 1:])
    assert result.metrics["personal_loss"] < 0.85 * pooled_loss(config)
    assert read_books(out).period.rounds[-1].metrics["loss"] == pytest.approx(result.metrics["loss"])
    if regression:
        scores = np.square(outputs[:, 0] - labels) * corpus.label_deviation**2
        assert result.metrics["personal_mae"] == pytest.approx(np.sqrt(scores).mean(), rel=1e-4)
    else:
        scores = outputs.argmax(1) == labels
        assert result.metrics["personal_auroc"] == pytest.approx(
            metrics.roc_auc_score(labels, softmax(outputs, 1)[:, 1])
        )
        assert result.confusion_matrix == metrics.confusion_matrix(labels, shared.argmax(1)).tolist()
    for own in json.loads(json.dumps(result_document(result)["by_client"])):
        mean = scores[corpus.test_owners == own["client"]].mean()
        assert own["shared"]["value"] == pytest.approx(mean**0.5 if regression else mean, rel=1e-4)
        inputs_of, labels_at = (part[corpus.owners == own["client"]] for part in rows_of(corpus, corpus.train))
        theirs = (linear_model.Ridge if regression else linear_model.LogisticRegression)().fit(inputs_of, labels_at)
        held = (inputs[corpus.test_owners == own["client"]], labels[corpus.test_owners == own["client"]])
        assert own["alone_metrics"]["r2" if regression else "accuracy"] > theirs.score(*held) - 0.08

    before = (out / "personal.safetensors").read_bytes()
    for path in (out / "personal.safetensors", tmp_path / "rows.csv"):
        path.unlink()
    assert start_or_resume(ConfiguredBuilder(), out, resume=True) == result
    assert (out / "personal.safetensors").read_bytes() == before
    figures = {path.stem for path in (out / "figures").iterdir()}
    assert figures >= {"residuals" if regression else "roc", "calibration", "shared-against-alone"}
    assert "&lt;i&gt;c" in (out / "report.html").read_text().split("Shared against alone</h3>")[1].split("</table>")[0]
    with (out / "client-scores.csv").open() as file:
        assert [float(row["gain"]) for row in csv.DictReader(file)] == [one.gain.value for one in result.by_client]


@pytest.mark.slow
@pytest.mark.usefixtures("nobody_alone")
def test_a_run_that_stops_early_keeps_its_best_model_and_its_money_and_resumes_exactly(tmp_path, monkeypatch):
    settings = {"training__rounds": 200, "training__evaluate_every": 2, "training__personalise": True}
    config = table(tmp_path, shifted, training__patience=3, data__validation_share=0.3, **settings)
    result = run(config)
    history = {
        ended["round"]: ended["metrics"] for ended in posted(tmp_path / "run", "round ended") if "metrics" in ended
    }
    assert result.best_round == min(history, key=lambda number: history[number]["validation_loss"])
    assert (result.stop_reason, result.rounds_completed) == ("converged", result.best_round + 6)
    assert result.metrics["loss"] == history[result.best_round]["loss"] != history[result.rounds_completed]["loss"]
    assert result.spent < result.budget / 2

    end_round = Paymaster.end_round
    for crash in (result.best_round, result.rounds_completed):

        def crashing(self, record, crash=crash):
            if (record.invited.round, record.invited.attempt) == (crash, 1):
                raise KeyboardInterrupt
            return end_round(self, record)

        monkeypatch.setattr(Paymaster, "end_round", crashing)
        with pytest.raises(KeyboardInterrupt):
            run(config, "crashed", resume=True)
    assert run(config, "crashed", resume=True).statement == result.statement
    for name in ("model.safetensors", "personal.safetensors"):
        assert (tmp_path / "crashed" / name).read_bytes() == (tmp_path / "run" / name).read_bytes()


@pytest.mark.usefixtures("nobody_alone")
def test_without_a_validation_share_training_rows_select_and_the_test_set_reports(tmp_path):
    config = table(tmp_path, straight, training__select_by="auroc")
    result, corpus = run(config), load_corpus(config)
    rounds = [ended for ended in posted(tmp_path / "run", "round ended") if "metrics" in ended]
    assert result.best_round == max(rounds, key=lambda ended: ended["metrics"]["validation_auroc"])["round"]
    assert result.stop_reason == "completed"
    assert np.sum(result.confusion_matrix) == len(corpus.test)
    assert 0.75 < sum(account.examples for account in result.statement.clients) / len(corpus.train) < 0.95


def test_the_test_set_has_no_say_in_the_selected_model(tmp_path):
    *datasets, validation, test, other = blobs([20] * 4 + [30] * 3)
    other.tensors[1].copy_((other.tensors[1] + 1) % 3)
    own = {"wrong": lambda outputs, targets: (outputs.argmax(1) != targets).float().mean()}
    for name, examples in {"one": test, "other": other}.items():
        torch.manual_seed(0)
        settings = {"validation": validation, "metrics": own, "select_by": "min:wrong", "patience": 2}
        result = train(nn.Linear(6, 3), datasets, tmp_path / name, test=examples, **settings)
        assert (result.stop_reason, result.best_round > 1) == ("converged", True)
    assert (tmp_path / "one/model.safetensors").read_bytes() == (tmp_path / "other/model.safetensors").read_bytes()


def test_without_a_test_set_the_clients_figures_are_merged_and_silence_is_borne(tmp_path, monkeypatch):
    datasets, tests, model = blobs([20] * 3), blobs([15, 25], seed=1), nn.Linear(6, 3)
    own = {"client_tests": dict(zip(["c0", "c2"], tests, strict=True)), "rounds": 4}
    result = train(model, datasets, tmp_path / "merged", **own)
    inputs, labels = map(torch.stack, zip(*ConcatDataset(tests), strict=True))
    assert result.measured_at_clients
    assert result.metrics["loss"] == pytest.approx(nn.functional.cross_entropy(model(inputs), labels).item())
    assert [(one.client, one.examples) for one in result.by_client] == [("c0", 15), ("c2", 25)]
    assert "On the clients&#39; held-out rows" in (tmp_path / "merged/report.html").read_text()

    monkeypatch.setattr(SimulatedFleet, "assess", lambda *_: {})
    result = train(model, datasets, tmp_path / "silent", personalise=True, **own)
    assert (result.stop_reason, result.metrics, result.by_client) == ("completed", {}, ())


def test_under_privacy_no_client_is_asked(tmp_path, monkeypatch):
    pytest.importorskip("dp_accounting")
    monkeypatch.setattr(SimulatedFleet, "assess", lambda *_: pytest.fail("The server asked."))
    datasets, settings = blobs([20] * 3), {"privacy": {"epsilon": 8}, "rounds": 2, "budget": 50, "personalise": True}
    with pytest.warns(UserWarning, match="personal part stays with that client"):
        train(nn.Linear(6, 3), datasets, tmp_path, client_tests={"c0": datasets[0]}, **settings)
    assert posted(tmp_path, "period closed") == [{"stop_reason": "completed", "metrics": {}}]
    assert not (tmp_path / "personal.safetensors").exists()


@pytest.mark.usefixtures("nobody_alone")
def test_workers_and_spot_checks_agree_with_one_process(tmp_path):
    settings = {"training__personalise": True, "data__class_weights": "balanced", "training__rounds": 15}
    one = run(table(tmp_path, shifted, **settings), "one")
    two = run(table(tmp_path, shifted, training__workers=2, screening__spot_checks=2, **settings), "two")
    assert two.metrics["loss"] == pytest.approx(one.metrics["loss"], rel=1e-3)
    assert posted(tmp_path / "two", "spot checked") == [{"indexes": [0, 1, 2]}]


def test_with_class_weights_the_validation_loss_carries_them(tmp_path):
    datasets, (validation,), model = blobs([7, 12]), blobs([30], seed=1), nn.Linear(6, 3)
    result = train(
        model, datasets, tmp_path, validation=validation, class_weights="balanced", select_by="loss", min_count=1
    )
    weights = 19 / 3 / torch.cat([dataset.tensors[1] for dataset in datasets]).bincount()
    inputs, labels = validation.tensors
    wanted = nn.functional.cross_entropy(model(inputs), labels, weights, reduction="sum").item() / 30
    best = posted(tmp_path, "round ended")[result.best_round - 1]
    assert best["metrics"]["validation_loss"] == pytest.approx(wanted, rel=1e-4)


def test_under_privacy_named_clients_test_rows_give_no_curves(tmp_path):
    pytest.importorskip("dp_accounting")
    (tmp_path / "public.json").write_text(json.dumps(load_corpus(table(tmp_path, straight)).preprocessing))
    settings = {"privacy__epsilon": 8, "training__rounds": 2, "data__preprocessing": "public.json"}
    result = run(table(tmp_path, straight, **settings))
    assert ("loss" in result.metrics, result.confusion_matrix, result.by_client) == (True, None, ())


PRIVATE = {"privacy": {"epsilon": 8}, "rounds": 2}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"patience": 2, "test": blobs([9])[0]}, "never by the test set"),
        ({"select_by": "aurok", "validation": blobs([30])[0]}, "auroc"),
        ({"personalise": True, "local_train": lambda *_: None}, "built-in local loop"),
        ({"class_weights": "balanced", "local_train": lambda *_: None}, "built-in local loop"),
        ({"personalise": True, "loss": nn.MultiMarginLoss()}, "can solve an intercept"),
        ({"class_weights": "balanced", "loss": nn.MultiMarginLoss()}, "needs classes"),
        ({"server_optimiser": "shrinkage"}, "trees have replaced it"),
        ({"client_tests": {"c9": blobs([9])[0]}}, "'c9', which has no data"),
        ({"client_tests": {"c0": blobs([9], features=5)[0]}}, "test set of 'c0'"),
        ({"class_weights": "balanced", **PRIVATE}, r"class_weights voids \[privacy\]"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(tmp_path, settings, message):
    if "privacy" in settings:
        pytest.importorskip("dp_accounting")
    with pytest.raises(InputError, match=message):
        train(nn.Linear(6, 3), blobs([9, 9]), tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()

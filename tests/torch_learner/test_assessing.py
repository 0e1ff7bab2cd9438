import json

import numpy as np
import pytest
import torch
from pydantic import ValidationError
from scipy import optimize, special, stats
from sklearn import metrics
from torch import nn
from torch.nn import functional
from torch.utils.data import TensorDataset

from entire.config.resolved import LocalTraining
from entire.core.weights import Assignment
from entire.data.examples import packed
from entire.evaluation.assessment import Alone, Assessment, Request
from entire.evaluation.client_scores import client_scores, tally_metrics
from entire.evaluation.diagnostics import _roc
from entire.evaluation.metrics import Ranking, Units, ranking_metrics
from entire.evaluation.tally import merged
from entire.server.learner import Turn
from entire.torch.assessment import assess
from entire.torch.evaluation import Evaluator
from entire.torch.fast.trainer_selection import choose_trainer
from entire.torch.losses import squared_error
from entire.torch.models import ModelSpec, mlp
from entire.torch.network import Network
from entire.torch.objective import Objective
from entire.torch.personal import own_part
from entire.torch.trainer import PlainTrainer

CPU = torch.device("cpu")
LOCAL = LocalTraining(local_epochs=2, batch_size=16, learning_rate=0.01)
ALONE = Alone(optimiser="muon", rounds=5, server_learning_rate=0.2, server_momentum=0.3, server_decay=1.0, seed=0)


def examples(count, outputs, seed=0):
    """Their inputs are fair outputs for their targets."""
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=(count, outputs)).astype(np.float32)
    noisy = scores + rng.gumbel(size=scores.shape).astype(np.float32)
    return torch.tensor(scores), torch.tensor(noisy if outputs == 1 else noisy.argmax(axis=1))


def identity(outputs):
    layer = nn.Linear(outputs, outputs)
    layer.load_state_dict({"weight": torch.eye(outputs), "bias": torch.zeros(outputs)})
    return Network(layer, CPU)


def loss_for(outputs):
    return squared_error if outputs == 1 else functional.cross_entropy


def measured(scores, targets, loss, units=None, **own):
    network = identity(scores.shape[1])
    return (
        Evaluator(network, TensorDataset(scores, targets), loss, own).examine(network.read()).metrics(units or Units())
    )


def assessed(scores, targets, alone=None):
    network, own = identity(scores.shape[1]), TensorDataset(scores, targets)
    request = Request(local=LOCAL, alone=alone, min_count=1)
    answer = assess(network, network.read(), own, own, loss_for(scores.shape[1]), request)
    return Assessment.model_validate_json(answer.model_dump_json())


@pytest.mark.parametrize("classes", [2, 4])
def test_metrics_of_classes_are_scikit_learns(classes):
    scores, labels = examples(700, classes)
    chances, ours = scores.double().softmax(1).numpy(), measured(scores, labels, functional.cross_entropy)
    ranked = chances[:, 1] if classes == 2 else chances
    assert ours == pytest.approx(
        {
            "loss": metrics.log_loss(labels, chances),
            "accuracy": metrics.accuracy_score(labels, chances.argmax(1)),
            "balanced_accuracy": metrics.balanced_accuracy_score(labels, chances.argmax(1)),
            "auroc": metrics.roc_auc_score(labels, ranked, multi_class="ovr"),
            "average_precision": metrics.average_precision_score(labels, ranked),
        }
    )


def test_metrics_of_numbers_are_scikit_learns_in_the_labels_units():
    scores, labels = examples(700, 1)
    ours, real = measured(scores, labels, squared_error, Units(50, 7)), (50 + 7 * labels, 50 + 7 * scores)
    theirs = [metrics.root_mean_squared_error(*real), metrics.mean_absolute_error(*real), metrics.r2_score(*real)]
    assert [ours["rmse"], ours["mae"], ours["r2"]] == pytest.approx(theirs, rel=1e-5)


def test_a_metric_that_is_undefined_is_left_out_and_the_users_own_wins():
    scores, labels = examples(60, 3)
    present = labels < 2
    ours = measured(scores[present], labels[present], functional.cross_entropy, balanced_accuracy=lambda *_: 7)
    by_class = [metrics.roc_auc_score(labels[present] == own, scores[present].softmax(1)[:, own]) for own in (0, 1)]
    assert (ours["auroc"], ours["balanced_accuracy"]) == pytest.approx((np.mean(by_class), 7))
    assert measured(scores, 0 * labels, functional.cross_entropy).keys() == {"loss", "accuracy", "balanced_accuracy"}
    assert measured(scores[:, :1], torch.full((60, 1), 0.3), squared_error).keys() == {"loss", "rmse", "mae"}


def test_log_odds_are_read_as_classes_and_an_unknown_loss_on_them_as_nothing():
    scores, labels = examples(60, 1)
    truths = (labels > 0).float()
    ours = measured(scores, truths, nn.BCEWithLogitsLoss())
    assert (ours["auroc"], "rmse" in ours) == (pytest.approx(metrics.roc_auc_score(truths, scores)), False)
    assert measured(scores, truths, lambda outputs, targets: (outputs.sigmoid() - targets).abs().mean()).keys() == {
        "loss"
    }


@pytest.mark.parametrize("outputs", [1, 2, 4])
def test_clients_tallies_add_up_to_the_metrics_of_their_pooled_examples(outputs):
    scores, targets = examples(900, outputs)
    parts = [assessed(scores[rows], targets[rows]).shared for rows in (slice(1), slice(1, 200), slice(200, None))]
    ours, pooled = tally_metrics(merged(parts), Units()), measured(scores, targets, loss_for(outputs))
    assert ours.keys() == pooled.keys()
    for name, value in pooled.items():
        assert ours[name] == pytest.approx(value, abs={"auroc": 0.001, "average_precision": 0.01}.get(name, 1e-5))


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("shared.examples", 41),
        ("shared.examples", "40"),
        ("shared.loss", float("nan")),
        ("shared.classes.classes", 10**6),
        ("shared.classes.confusion", {"4": 40}),
        ("shared.classes.confusion", {"-1": 40}),
        ("shared.classes.scores", {"0": 80}),
        ("shared.classes.right", 41),
        ("shared.classes.spreads", {"0": 10**9}),
        ("shared.rows", [[1, 2]]),
        ("shared", None),
        ("alone.classes", None),
        ("gain_squares", -1),
        ("intercept", [1e300]),
    ],
)
def test_an_answer_that_does_not_hold_together_is_refused(path, value):
    answer = table = json.loads(assessed(*examples(40, 2), ALONE).model_dump_json())
    *steps, last = path.split(".")
    for step in steps:
        table = table[step]
    table[last] = value
    with pytest.raises(ValidationError):
        Assessment.model_validate_json(json.dumps(answer))


def test_a_request_cannot_name_code_or_endless_work():
    for change in ({"optimiser": "os:system"}, {"rounds": 10**9}):
        with pytest.raises(ValidationError):
            Alone.model_validate(dict(ALONE) | change)


def test_a_clients_auroc_is_exact_and_its_accuracys_interval_is_wilsons():
    scores = client_scores("a", None, assessed(*examples(40, 2), ALONE), Units())
    for estimate in (scores.shared, scores.alone):
        theirs = stats.binomtest(round(40 * estimate.value), 40).proportion_ci(method="wilson")
        assert (estimate.low, estimate.high) == pytest.approx(theirs)
    outputs, labels = examples(40, 2)
    assert scores.shared_metrics["auroc"] == pytest.approx(metrics.roc_auc_score(labels, outputs.diff().ravel()))
    assert scores.gain.low < scores.gain.value == scores.shared.value - scores.alone.value < scores.gain.high


def test_the_interval_of_a_gain_in_rmse_is_that_of_a_paired_test():
    scores, labels = examples(30, 1)
    shared, alone = (((labels - own) ** 2).double().ravel().numpy() for own in (scores, scores / 3))
    answer = Assessment(
        shared=assessed(scores, labels).shared,
        alone=assessed(scores / 3, labels).shared,
        gain_squares=float(np.square(shared - alone).sum()),
    )
    ours = client_scores("a", None, answer, Units(0, 5))
    theirs = np.array(stats.ttest_rel(25 * alone, 25 * shared).confidence_interval())
    assert [ours.gain.low, ours.gain.high] == pytest.approx(theirs / (ours.shared.value + ours.alone.value), rel=1e-4)


@pytest.mark.parametrize("offset", [0, 25])
def test_an_intercept_is_the_most_probable_one_even_from_far_away(offset):
    scores, labels = examples(200, 3)
    scores[:, 0] += offset
    local = LOCAL.model_copy(update={"personalise": True})

    def objective(intercept):
        return intercept @ intercept - special.log_softmax(scores.numpy() + intercept, 1)[range(200), labels].sum()

    ours = own_part(Objective(identity(3), loss_for(3)), TensorDataset(scores, labels), local)
    assert ours == pytest.approx(optimize.minimize(objective, np.zeros(3)).x, abs=1e-3)


@pytest.mark.parametrize("outputs", [1, 3])
def test_both_paths_give_the_gradient_of_the_weighted_loss_with_the_intercept(outputs):
    torch.manual_seed(0)
    datasets = packed([TensorDataset(*examples(count, outputs, count)) for count in (5, 33)])
    network, loss = Network(mlp(ModelSpec((outputs,), outputs)), CPU), loss_for(outputs)
    weights, by_class = network.read(), None if outputs == 1 else [0.5, 1.0, 4.0]
    changes = {"personalise": True, "batch_size": 40, "class_weights": by_class, "learning_rate": 1e-4}
    local, turns = LOCAL.model_copy(update=changes), [Turn(0, Assignment(1)), Turn(1, Assignment(2))]
    fast = choose_trainer(network, datasets, loss, None)
    assert fast.group_size > 1
    stacked, plain = (trainer.train(weights, local, turns) for trainer in (fast, PlainTrainer(network, datasets, loss)))
    for dataset, one, other in zip(datasets, stacked, plain, strict=True):
        network.load(weights)
        inputs, targets = dataset[:]
        scores = network.module(inputs) + torch.tensor(own_part(Objective(network, loss), dataset, local))
        if by_class:
            total = functional.cross_entropy(scores, targets, torch.tensor(by_class), reduction="sum")
        else:
            total = functional.mse_loss(scores, targets, reduction="sum")
        gradient = torch.cat([part.ravel() for part in torch.autograd.grad(total, network.trainable.values())])
        wanted = -1e-4 * local.steps(len(dataset)) / len(dataset) * gradient.numpy()
        for update in (one, other):
            assert np.linalg.norm(update.parameters - wanted) < 0.03 * np.linalg.norm(wanted)


def test_the_roc_curve_is_scikit_learns():
    histogram = np.array([[5, 0, 2, 1, 0], [0, 0, 1, 3, 4]])
    truths, bins = np.nonzero(histogram)
    x, y, _ = metrics.roc_curve(truths, bins, sample_weight=histogram[truths, bins], drop_intermediate=False)
    curve = _roc(1, histogram)
    assert (curve.x, curve.y) == (pytest.approx(x, abs=1e-3), pytest.approx(y, abs=1e-3))


@pytest.mark.parametrize("weighted", [False, True])
def test_the_areas_are_scikit_learns_with_ties_and_counts(weighted):
    rng = np.random.default_rng(0)
    truths, counts = rng.random(300) < 0.3, rng.integers(1, 9, 300) if weighted else None
    scores = (rng.normal(size=300) + truths).round(1)
    expected = {"auroc": metrics.roc_auc_score, "average_precision": metrics.average_precision_score}
    expected = {name: score(truths, scores, sample_weight=counts) for name, score in expected.items()}
    assert ranking_metrics([Ranking(truths, scores, counts)]) == pytest.approx(expected)

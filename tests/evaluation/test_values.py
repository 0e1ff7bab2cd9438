"""The estimate of a client's value against refitted models, and what its sums may give away."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import spearmanr, ttest_1samp
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss

from entire.evaluation.predictions import Classified, Estimated, EvaluationResult
from entire.evaluation.readout import Readout, Summing, Sums, products
from entire.evaluation.unrelated import is_explained
from entire.evaluation.values import Below, Retrained, bounded, estimated

SIZES = {"a": 30, "b": 60, "c": 120, "d": 240, "e": 45, "": 400}


def rows(seed=0):
    """Each client's inputs and noisy scores. The clients differ in their slopes, and "" is the test set."""
    rng = np.random.default_rng(seed)
    inputs = {name: rng.normal(size=(size, 4)) for name, size in SIZES.items()}
    slopes = {name: 1 + 0.5 * bool(name) * rng.normal(size=4) for name in SIZES}
    return {name: (own, own @ slopes[name] + rng.logistic(size=len(own))) for name, own in inputs.items()}


def pooled(held, without=""):
    return [
        np.concatenate(part) for part in zip(*(held[name] for name in held if name and name != without), strict=True)
    ]


def values(readouts):
    training = {name: Summing().sums(one) for name, one in readouts.items() if name}
    found = estimated(training, {"": Summing().sums(readouts[""], is_held_out=True)}, 1, Below())
    return {one.client: one for one in found.clients}


def linear_readout(inputs, labels, predictions, groups=None):
    return Readout(Estimated(predictions, labels), lambda places: inputs[places, None], groups)


def test_for_least_squares_the_estimate_is_the_refitted_models_rise_in_loss():
    held = rows()

    def loss(model):
        return np.mean((model.predict(held[""][0]) - held[""][1]) ** 2)

    whole = Ridge(0).fit(*pooled(held))
    found = values({name: linear_readout(x, y, whole.predict(x)) for name, (x, y) in held.items()})
    for name, one in found.items():
        assert one.value.value == pytest.approx(loss(Ridge(0).fit(*pooled(held, name))) - loss(whole), rel=0.03)
        assert one.value.low < one.value.value < one.value.high


def test_for_classes_it_ranks_as_refitting_does():
    held = {name: (inputs, (scores > 0).astype(int)) for name, (inputs, scores) in rows().items()}
    models = {name: LogisticRegression().fit(*pooled(held, name)) for name in held}
    exact = {name: log_loss(held[""][1], model.predict_proba(held[""][0])) for name, model in models.items()}
    found = values(
        {
            name: Readout(Classified(models[""].predict_proba(x), y), x[:, None].__getitem__)
            for name, (x, y) in held.items()
        }
    )
    assert spearmanr([(one.value.value, exact[name]) for name, one in found.items()]).statistic >= 0.89


def test_twins_cannot_be_told_apart_and_a_harmful_client_can():
    held = rows()
    held |= {"twin": held["b"], "wrong": (held["d"][0], -3 * held["d"][1])}
    whole = Ridge(0).fit(*pooled(held))
    found = values({name: linear_readout(x, y, whole.predict(x)) for name, (x, y) in held.items()})
    assert ("twin" in found["b"].alike, found["wrong"].alike, list(found)[-1]) == (True, [], "wrong")
    assert found["wrong"].value.high < 0


def test_what_goes_by_size_alone_raises_a_value_but_proves_nothing():
    held = rows()
    whole = Ridge(0).fit(*pooled(held))
    readouts = {name: linear_readout(x, y, whole.predict(x)) for name, (x, y) in held.items()}
    training = {name: Summing().sums(one) for name, one in readouts.items() if name}
    raised = estimated(training, {"": Summing().sums(readouts[""], is_held_out=True)}, 1, Below(0.5)).clients
    loss = np.mean((whole.predict(held[""][0]) - held[""][1]) ** 2)
    for one in raised:
        plain = values(readouts)[one.client]
        assert one.value.value - plain.value.value == pytest.approx(-0.5 * loss * np.log(1 - SIZES[one.client] / 495))
        assert one.value.low == pytest.approx(plain.value.low)
        assert set(one.alike) >= set(plain.alike)


@pytest.mark.parametrize(("kept", "explained"), [(1, True), (0.8, True), (0.5, False), (0, False)])
def test_labels_are_unrelated_also_if_the_model_has_learnt_half_of_them_by_heart(kept, explained):
    predictions, noise = np.random.default_rng(0).normal(size=(2, 200))
    readout = linear_readout(noise[:, None], kept * predictions + 0.8 * noise, predictions)
    assert Summing().client(readout, None).training.explained == explained


def test_held_out_rows_show_labels_that_the_model_has_learnt_by_heart():
    predictions, noise = np.random.default_rng(0).normal(size=(2, 60))
    learnt = linear_readout(noise[:, None], 0.9 * predictions + 0.8 * noise, predictions)
    fresh = linear_readout(noise[:, None], noise, predictions)
    told = [Summing(tells_held_out=False).client(learnt, held_out) for held_out in (None, fresh)]
    assert [(one.training.explained, one.held_out) for one in told] == [(True, None), (False, None)]


def test_a_retrained_value_is_the_mean_of_its_repeats_and_covers_their_luck():
    def results(errors):
        return [EvaluationResult({"loss": 9}, 50, Estimated(np.full(50, error), np.zeros(50))) for error in errors]

    found = Retrained(results([1, 2, 1]), None)
    found.add("a", results([2, 3, 1]))
    value, rises = found.valuation().clients[0].value, [3, 5, 0]
    assert (value.low, value.high) == pytest.approx(tuple(ttest_1samp(rises, 0).confidence_interval()))
    assert (found.valuation().repeats, found.valuation().loss) == (3, 2)


def test_both_methods_score_in_the_weighted_loss_without_the_rows_of_the_unexplained():
    rng, weights, owners = np.random.default_rng(0), [0.6, 3.0], np.repeat(["a", "b"], 100)
    labels, (ours, theirs) = (rng.random(200) < 0.2).astype(int), rng.dirichlet([3, 3], (2, 200))
    losses = [
        log_loss(labels[:100], one[:100], sample_weight=np.take(weights, labels[:100]), normalize=False) / 100
        for one in (ours, theirs)
    ]
    found = Retrained([EvaluationResult({"loss": 9}, 200, Classified(ours, labels))], owners, {"b"}, weights)
    found.add("a", [EvaluationResult({"loss": 9}, 200, Classified(theirs, labels))])
    assert found.valuation().clients[0].value.value == pytest.approx(losses[1] - losses[0])
    readout, summing = Readout(Classified(ours, labels), ours[:, None].__getitem__), Summing(1, weights)
    sums = {name: summing.sums(readout, np.flatnonzero(owners == name), is_held_out=True) for name in "ab"}
    found = estimated(sums | {"b": replace(sums["b"], explained=False)}, sums, 1, Below())
    assert (found.loss, found.examples) == (pytest.approx(losses[0]), 100)


@pytest.mark.parametrize(("doubted", "last"), [("d", "d"), ("abe", "abe"), ("bcd", "")])
def test_unrelated_labels_are_the_models_fault_only_at_most_clients_with_most_rows(doubted, last):
    readouts = {name: linear_readout(x, y, x.sum(axis=1)) for name, (x, y) in rows().items() if name != "e" or last}
    readouts["d"] = linear_readout(*(np.concatenate([part] * 2) for part in (*rows()["d"], rows()["d"][0].sum(axis=1))))
    sums = {name: Summing().sums(one, is_held_out=not name) for name, one in readouts.items()}
    training = {name: replace(one, explained=name not in doubted) for name, one in sums.items() if name}
    found = estimated(training, {"": sums[""]}, 1, Below()).clients
    assert {one.client for one in found if not one.explained} == set(last)


@pytest.mark.parametrize("has_classes", [False, True])
def test_another_base_rate_does_not_make_labels_unrelated(has_classes):
    scores, noise = np.random.default_rng(0).logistic(size=(2, 1000))
    chances, labels = expit(np.c_[-scores, scores]), scores + noise + 4
    assert is_explained(Classified(chances, (labels > 0).astype(int)) if has_classes else Estimated(scores, labels))


def test_a_weak_signal_seldom_makes_honest_labels_seem_unrelated():
    draws = np.random.default_rng(0).normal(size=(300, 2, 30))
    assert np.mean([is_explained(Estimated(0.2 * signal, 0.2 * signal + noise)) for signal, noise in draws]) > 0.95


@pytest.mark.parametrize(("positives", "is_told"), [(1, False), (3, False), (12, True)])
def test_held_out_sums_that_a_few_rows_dominate_are_withheld(positives, is_told):
    units, labels = np.random.default_rng(0).normal(size=(40, 1, 3)), (np.arange(40) < positives).astype(int)
    readout = Readout(Classified(np.tile([0.95, 0.05], (40, 1)), labels), units.__getitem__)
    assert (Summing(5).sums(readout, is_held_out=True) is not None) == is_told
    labels[20:] = 2
    three = Readout(Classified(np.tile([0.5, 0.02, 0.48], (40, 1)), labels), units.__getitem__)
    told = Summing(5).sums(three, is_held_out=True)
    assert [part.any(axis=(1, 2)).tolist() for part in (told.gradient[:, None], told.scatter, told.curvature)] == [
        [True, is_told, True]
    ] * 3


def test_nothing_is_told_of_fewer_rows_or_groups_than_min_count():
    inputs, labels = rows()["a"]
    inputs[:, 3] = np.arange(30) < 4  # Four rows stand out in it.
    summing, readout = Summing(min_count=5), linear_readout(inputs, labels, 0 * labels)
    assert summing.sums(readout, np.arange(4)) is None
    assert summing.sums(linear_readout(inputs, labels, 0 * labels, np.arange(30) % 4)) is None
    told = summing.sums(readout)
    assert (told.gradient[0, 4], np.abs(told.curvature[0, :, 4]).max(), told.gradient[0, :4].all()) == (0, 0, True)
    assert len(summing.sums(readout, np.arange(10)).curvature[0]) == 2
    np.testing.assert_array_equal(summing.sums(readout).curvature, told.curvature)


def test_the_blurred_curvature_is_right_on_average():
    rng, ratios = np.random.default_rng(0), []
    for _ in range(200):
        readout = linear_readout(rng.normal(size=(50, 2)), np.zeros(50), np.ones(50))
        blurred, exact = (products(Summing(least).sums(readout).curvature)[0].diagonal() for least in (5, 1))
        ratios.append(blurred / exact)
    np.testing.assert_allclose(np.mean(ratios, axis=0), 1, atol=0.1)


@pytest.mark.parametrize(
    "change",
    [
        {"gradient": np.full((1, 5), np.nan)},
        {"gradient": np.zeros((1, 4))},
        {"curvature": np.full((1, 5, 5), 1e30)},
        {"curvature": np.zeros((1, 6, 5))},
        {"examples": np.array(0)},
        {"examples": np.array("many")},
        {"more": np.zeros(1)},
    ],
)
def test_a_strangers_faulty_sums_are_not_read(change):
    inputs, labels = rows()["a"]
    told = Summing().sums(linear_readout(inputs, labels, 0 * labels)).arrays()
    assert (Sums.read(told).examples, Sums.read(told | change)) == (30, None)


def test_sums_count_for_no_more_rows_than_were_signed():
    inputs, labels = rows()["a"]
    once, tenfold = (
        Summing().sums(linear_readout(np.tile(inputs, (n, 1)), np.tile(labels, n), np.zeros(30 * n))) for n in (1, 10)
    )
    np.testing.assert_allclose(bounded(tenfold, 30).gradient, once.gradient, rtol=1e-4)
    np.testing.assert_allclose(products(bounded(tenfold, 30).curvature), products(once.curvature), atol=1e-3)


def test_few_mixes_of_many_columns_do_not_inflate_the_values():
    rng = np.random.default_rng(0)
    held = {name: (inputs := rng.normal(size=(60, 30)), inputs[:, 0] + rng.normal(size=60)) for name in ("", *"abc")}
    whole = Ridge().fit(*pooled(held))
    readouts = {name: linear_readout(x, y, whole.predict(x)) for name, (x, y) in held.items()}
    blurred = {name: Summing(5).sums(one) for name, one in readouts.items() if name}
    found = estimated(blurred, {"": Summing().sums(readouts[""], is_held_out=True)}, 5, Below()).clients
    assert found[0].value.value < 2 * max(one.value.value for one in values(readouts).values())

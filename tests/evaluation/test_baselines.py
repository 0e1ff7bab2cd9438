"""Baselines, columns and calibration, each against the same figure worked out from the rows."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import log_softmax

from entire.evaluation.baselines import beside_a_constant, beside_others
from entire.evaluation.diagnostics import diagnostics_of
from entire.evaluation.differences import Rise
from entire.evaluation.importance import shuffled_columns
from entire.evaluation.metrics import Units
from entire.evaluation.outputs import assessment_of, evaluate_outputs
from entire.evaluation.tally import merged


def sample(task, count=1500, seed=0):
    """True outputs, and targets that follow them."""
    rng = np.random.default_rng(seed)
    outputs = rng.normal(size=(count, 3 if task == "classes" else 1))
    if task == "classes":
        outputs += [1, 0, -1]
        return outputs, (outputs + rng.gumbel(size=outputs.shape)).argmax(axis=1)
    if task == "amount":
        return outputs, outputs + rng.normal(size=outputs.shape)
    times = rng.exponential(np.exp(-outputs[:, 0]))
    return outputs, np.column_stack([times.clip(max=1), times < 1])


def losses(outputs, targets):
    if targets.ndim == 1:
        return -log_softmax(outputs, axis=1)[np.arange(len(targets)), targets]
    return np.square(outputs - targets).ravel()


def assert_is_the_paired_interval(gain, theirs, ours, task):
    """A difference of roots is that of the squares, over the roots' sum."""
    scale = 1 if task == "classes" else 1 / (np.sqrt(theirs.mean()) + np.sqrt(ours.mean()))
    low, high = scale * np.array(stats.ttest_rel(theirs, ours).confidence_interval())
    assert gain.value == pytest.approx((low + high) / 2, rel=1e-6)
    assert gain.high - gain.low == pytest.approx(high - low, rel=0.05)  # A tally has bins.


@pytest.mark.parametrize("task", ["classes", "amount"])
def test_clients_sums_give_the_paired_intervals_of_their_pooled_rows(task):
    outputs, targets = sample(task)
    other, parts = 0.5 * outputs + 0.3, np.array_split(np.arange(len(targets)), [900])
    told = [
        assessment_of(evaluate_outputs(outputs[own], targets[own]), 5, alone=evaluate_outputs(other[own], targets[own]))
        for own in parts
    ]
    best = np.log(np.bincount(targets)) if task == "classes" else targets.mean()
    constant = beside_a_constant(merged([one.shared for one in told]), {}, Units())
    for found, theirs in ((beside_others("alone", told, Units()), other), (constant, 0 * outputs + best)):
        assert_is_the_paired_interval(found.gain, losses(theirs, targets), losses(outputs, targets), task)


def test_no_constant_is_made_up_where_the_rare_class_is_withheld():
    tally = evaluate_outputs(np.zeros((40, 2)), (np.arange(40) < 3).astype(int)).tally(5)
    assert beside_a_constant(tally, {}, Units()) is None


def test_copies_of_a_row_in_one_group_do_not_narrow_an_interval():
    rises = np.random.default_rng(0).normal(size=50)
    once, copied = Rise.of(rises).mean(50), Rise.of(np.tile(rises, 4), np.tile(np.arange(50), 4)).mean(200)
    assert dict(copied) == pytest.approx(dict(once))


@pytest.mark.parametrize(("sharpness", "slope"), [(1, 1), (2, 0.5)])
def test_calibration_shows_whether_hazard_ratios_are_too_extreme(sharpness, slope):
    risks, targets = sample("survival", 4000)
    sites = np.arange(4000) % 2
    targets[:, 0] *= 10.0**sites
    result = evaluate_outputs(sharpness * risks, targets, owners=sites)
    curve = diagnostics_of(tally := result.tally(20), Units()).calibration
    assert np.polyfit(np.log(curve.x), np.log(curve.y), 1)[0] == pytest.approx(slope, abs=0.07)
    assert min(band.seen for band in tally.pairs.bands.values()) >= 20
    assert result.predictions.losses().mean() == pytest.approx(result.measured["loss"])
    assert assessment_of(result, 20, alone=result).alone.pairs.bands == {}


@pytest.mark.parametrize("count", [600, 5000])
def test_shuffling_a_column_costs_twice_its_variance_unless_it_rests_on_few_rows(count):
    rng, slopes = np.random.default_rng(0), np.array([[1], [0.5], [0], [9]])
    inputs = np.column_stack([rng.normal(size=(count, 3)), np.arange(count) < 3])
    rises = shuffled_columns(lambda own: own @ slopes, inputs, inputs @ slopes, [1] * 4, 5)
    first, second = (rise.mean(count) for rise in rises[:2])
    assert (first.low < 2 * inputs[:, 0].var() < first.high, second.low < 0.5 < second.high) == (True, True)
    assert rises[2] == rises[3] == Rise()
    assert shuffled_columns(lambda own: own @ slopes, inputs, inputs @ slopes, [1] * 4, 1)[3].total > 0

import numpy as np
import pandas as pd
import pytest
import torch
from lifelines import CoxPHFitter
from lifelines.utils import concordance_index

import entire
from entire.evaluation.client_scores import client_scores, tally_metrics
from entire.evaluation.metrics import Units
from entire.evaluation.outputs import assessment_of, evaluate_outputs
from entire.evaluation.survival import RiskSets, concordance, cox_terms
from entire.evaluation.tally import merged

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def cases(rows, seed=0, moments=8):
    """With many tied times, among events and censorings alike."""
    rng = np.random.default_rng(seed)
    risks = rng.normal(size=rows)
    times = np.ceil(moments * rng.exponential(np.exp(-risks)).clip(max=2))
    return risks, times, rng.random(rows) < 0.7


@pytest.mark.parametrize("sites", [1, 3])
def test_the_loss_is_that_of_lifelines_and_is_least_at_its_coefficient(sites):
    x, times, events = cases(90)
    owners = np.arange(90) % sites
    frame = pd.DataFrame({"x": x, "t": times, "e": events, "site": owners})
    fitted = CoxPHFitter().fit(frame, "t", "e", strata="site")
    risks = x * fitted.params_["x"]
    result = evaluate_outputs(risks[:, None], np.column_stack([times, events]), owners=owners)
    assert 90 * result.measured["loss"] == pytest.approx(-fitted.log_likelihood_)
    by_site = [owners == site for site in range(sites)]
    slope = sum(x[own] @ cox_terms(risks[own], RiskSets(times[own], events[own])).gradient for own in by_site)
    assert slope == pytest.approx(0, abs=1e-3)


def test_the_gradient_and_the_curvature_are_the_losss_derivatives():
    risks, times, events = cases(25, moments=3)
    sets, step = RiskSets(times, events), 1e-4
    loss, gradient, curvature = cox_terms(risks, sets)
    up, down = (np.array([cox_terms(risks + h * one, sets).loss for one in np.eye(25)]) for h in (step, -step))
    np.testing.assert_allclose(gradient, (up - down) / (2 * step), atol=1e-6)
    np.testing.assert_allclose(curvature, (up - 2 * loss + down) / step**2, atol=1e-4)
    assert all(np.isfinite(part).all() for part in cox_terms(1e4 * risks, sets))
    assert not any(np.any(part) for part in cox_terms(risks, RiskSets(times, np.zeros(25))))


@pytest.mark.parametrize(("rows", "moments", "decimals"), [(3, 2, 3), (40, 2, 0), (300, 8, 1), (300, 10**6, 9)])
def test_the_concordance_is_that_of_lifelines(rows, moments, decimals):
    risks, times, events = cases(rows, rows, moments)
    risks = risks.round(decimals)
    assert concordance(risks, times, events) == pytest.approx(concordance_index(times, -risks, events))
    assert concordance(0 * risks, times, events) == 0.5
    assert np.isnan(concordance(risks, times, np.zeros(rows)))


def test_a_clients_intervals_are_the_jackknifes_and_need_enough_events():
    risks, times, events = cases(120)
    noisy, targets = risks + np.random.default_rng(1).normal(size=120), np.column_stack([times, events])
    shared, alone = (evaluate_outputs(own[:, None], targets) for own in (risks, noisy))
    scores = client_scores("a", None, assessment_of(shared, 5, alone=alone), Units())
    others = ~np.eye(120, dtype=bool)
    ours, theirs = (np.array([concordance(own[at], times[at], events[at]) for at in others]) for own in (risks, noisy))
    for estimate, figures in ((scores.shared, ours), (scores.gain, ours - theirs)):
        assert estimate.high - estimate.value == pytest.approx(1.96 * np.sqrt(119 * figures.var()), rel=0.05)
    assert (scores.metric, scores.shared.value) == ("concordance", concordance(risks, times, events))
    assert assessment_of(shared, events.sum() + 1).shared is None
    both = tally_metrics(merged([shared.tally(), alone.tally()]), Units())
    assert both["concordance"] == pytest.approx((scores.shared.value + scores.alone.value) / 2)


def test_pytorchs_loss_has_the_value_and_the_gradient_of_the_formula():
    risks, times, events = map(torch.tensor, cases(30, moments=10**6))
    times += torch.arange(30) / 30
    outputs = risks[:, None].requires_grad_()
    at_risk = outputs.T.masked_fill(times[None] < times[:, None], -torch.inf).logsumexp(1)
    plain = (at_risk - outputs[:, 0])[events].sum() / 30
    for targets in (torch.stack([times, events], 1), [times, events]):
        loss = entire.cox_loss(outputs, targets)
        torch.testing.assert_close(loss, plain)
        torch.testing.assert_close(*(torch.autograd.grad(one, outputs, retain_graph=True) for one in (loss, plain)))
    for bad, why in (([events, times], "the time first"), ([-times, events], "from 0 up"), (times, "two targets")):
        with pytest.raises(entire.EntireError, match=why):
            entire.cox_loss(outputs, bad)

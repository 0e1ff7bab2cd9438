"""The model beside simpler or costlier ones, each on the same held-out examples."""

import math
from collections.abc import Sequence

import numpy as np

from entire.evaluation.assessment import Assessment
from entire.evaluation.client_scores import estimate_of, gain_of, tally_metrics
from entire.evaluation.differences import Rise, Z, around
from entire.evaluation.metrics import Units
from entire.evaluation.tally import Classes, Numbers, Tally, bin_chances, merged
from entire.ledger.entries import Baseline, BaselineKind, Estimate

_MOST_UNTOLD = 0.25  # Of the examples outside the largest class.


def beside_others(kind: BaselineKind, assessments: Sequence[Assessment], units: Units) -> Baseline | None:
    """From assessments on different examples, each of which sets the shared model beside one other."""
    pairs = [(one, one.shared, one.alone) for one in assessments if one.shared and one.alone and one.loss_gain]
    if not pairs:
        return None
    told, shared, other = zip(*pairs, strict=True)
    ours, theirs = merged(shared), merged(other)
    metrics, own_metrics = tally_metrics(ours, units), tally_metrics(theirs, units)
    if len(told) == 1:
        metrics, own_metrics = metrics | told[0].shared_ranking, own_metrics | told[0].alone_ranking
    if ours.classes:
        variance = Rise.merged(one.loss_gain for one in told).variance
        gain = Rise.model_construct(total=theirs.loss - ours.loss, variance=variance).mean(ours.examples)
    else:
        weights = [own.pairs.comparable / ours.pairs.comparable if ours.pairs else 1 for own in shared]
        squares = sum(one.gain_squares * weight**2 for one, weight in zip(told, weights, strict=True))
        gain = gain_of(ours, estimate_of(ours, units).value, estimate_of(theirs, units).value, squares, units)
    return _baseline(kind, ours, gain, metrics, own_metrics)


def beside_a_constant(tally: Tally, metrics: dict[str, float], units: Units) -> Baseline | None:
    """The best one for the tally's examples. It follows from the tally, so nothing more need leave a client."""
    if pairs := tally.pairs:
        gain = around(pairs.concordant / pairs.comparable - 0.5, Z * math.sqrt(pairs.variance))
        return _baseline("constant", tally, gain, metrics, {"concordance": 0.5})
    if tally.numbers:
        return _beside_the_mean(tally, tally.numbers, metrics, units)
    return _beside_the_shares(tally, tally.classes, metrics) if tally.classes and tally.classes.scores else None


def _beside_the_mean(tally: Tally, numbers: Numbers, metrics: dict[str, float], units: Units) -> Baseline:
    """A row gains a² + 2ar, where a is its prediction less the mean, and r its residual. Within a band, a is as one."""
    counts, predictions, residuals, squares = np.array([list(dict(band).values()) for band in numbers.bands.values()]).T
    mean = (predictions.sum() + residuals.sum()) / tally.examples
    away = (predictions / counts - mean).clip(-1e20, 1e20)
    gain_squares = max(0.0, float(np.sum(counts * away**4 + 4 * away**3 * residuals + 4 * away**2 * squares)))
    rmse = units.deviation * math.sqrt(max(0, numbers.label_squares / tally.examples - mean**2))
    gain = gain_of(tally, estimate_of(tally, units).value, rmse, gain_squares, units)
    return _baseline("constant", tally, gain, metrics, {"rmse": rmse, "r2": 0.0})


def _beside_the_shares(tally: Tally, counted: Classes, metrics: dict[str, float]) -> Baseline | None:
    """A row gains the logarithm of its own class's probability, less that of the class's share."""
    by_bin = counted.histograms()[:, 1]
    sizes = counted.matrix().sum(axis=1) if counted.confusion else by_bin.sum(axis=1)
    if tally.examples - sizes.sum() > _MOST_UNTOLD * (sizes.sum() - sizes.max()) + 1e-6:
        return None
    shares = sizes / sizes.sum()
    logarithms = np.log(np.where(shares > 0, shares, 1))
    loss, gains = -float(shares @ logarithms), np.log(bin_chances()) - logarithms[:, None]
    variance = np.average((gains - np.average(gains, weights=by_bin)) ** 2, weights=by_bin)
    gain = around(loss - tally.loss / tally.examples, Z * math.sqrt(variance / max(1, tally.examples - 1)))
    return _baseline("constant", tally, gain, metrics, {"loss": loss, "accuracy": float(shares.max()), "auroc": 0.5})


def _baseline(
    kind: BaselineKind, tally: Tally, gain: Estimate, metrics: dict[str, float], own_metrics: dict[str, float]
) -> Baseline:
    return Baseline(
        kind=kind,
        examples=tally.examples,
        metric="rmse" if tally.numbers else "concordance" if tally.pairs else "loss",
        gain=gain,
        metrics=own_metrics,
        model_metrics={name: metrics[name] for name in own_metrics if name in metrics},
    )

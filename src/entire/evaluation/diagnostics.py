"""From a tally to the curves and the confusion matrix that the ledger keeps for the report."""

import numpy as np

from entire.core.arrays import Array
from entire.evaluation.metrics import Units, ranked_classes
from entire.evaluation.tally import Classes, Numbers, Pairs, Tally, bin_chances
from entire.ledger.entries import Curve, Diagnostics

_MOST_ROC_CURVES = 7
_GROUPS, _GROUP_EXAMPLES = 10, 15


def diagnostics_of(tally: Tally, units: Units) -> Diagnostics | None:
    if tally.classes:
        return _of_classes(tally.classes)
    if tally.pairs:
        return _of_events(tally.pairs)
    return _of_numbers(tally.numbers, units) if tally.numbers else None


def _of_classes(counted: Classes) -> Diagnostics:
    confusion = counted.matrix().tolist() if counted.confusion else None
    if not counted.scores:
        return Diagnostics(confusion=confusion)
    histograms = {
        place: own for place, own in enumerate(counted.histograms()) if place in ranked_classes(counted.classes)
    }
    pooled = np.sum(list(histograms.values()), axis=0)
    drawn = {None: pooled} if len(histograms) > _MOST_ROC_CURVES else histograms
    examples = pooled.sum(axis=0)
    predicted, observed = _group_means(examples, examples * bin_chances(), pooled[1])
    return Diagnostics(
        confusion=confusion,
        roc=[_roc(place, own) for place, own in drawn.items() if own.any(axis=1).all()],
        calibration=Curve(x=_short(predicted), y=_short(observed)),
    )


def _roc(place: int | None, histogram: Array) -> Curve:
    """The histogram has counts by (whether the class is the true one, bin)."""
    steps = np.pad(histogram[:, histogram.any(axis=0)][:, ::-1], ((0, 0), (1, 0)))
    false_alarms, found = steps.cumsum(axis=1) / steps.sum(axis=1, keepdims=True)
    return Curve(x=_short(false_alarms), y=_short(found), of_class=place)


def _of_numbers(numbers: Numbers, units: Units) -> Diagnostics:
    bands = [numbers.bands[place] for place in sorted(numbers.bands)]
    sums = np.array([(band.examples, band.predictions, band.residuals, band.squares) for band in bands], float).T
    predictions, residuals, squares = _group_means(*sums)
    predicted, missed = units.mean + units.deviation * predictions, units.deviation * residuals
    spread = units.deviation * np.sqrt((squares - residuals**2).clip(min=0))
    return Diagnostics(
        calibration=Curve(x=predicted.tolist(), y=(predicted + missed).tolist()),
        residuals=Curve(x=predicted.tolist(), y=missed.tolist(), spread=spread.tolist()),
    )


def _of_events(pairs: Pairs) -> Diagnostics | None:
    """Each point has the predicted and the observed events, as multiples of those that equal risks would give."""
    bands = [list(dict(pairs.bands[place]).values()) for place in sorted(pairs.bands)]
    if not bands:
        return None
    by_risk, by_time = _group_means(*np.array(bands, float).T)
    by_time = by_time.clip(min=1e-30)
    return Diagnostics(calibration=Curve(x=_short(by_risk / by_time), y=_short(1 / by_time)))


def _group_means(examples: Array, *sums: Array) -> list[Array]:
    """Neighbouring bins are joined into groups of about equal size, so that no point rests on a few examples."""
    total = examples.sum()
    groups = min(_GROUPS, max(1, total // _GROUP_EXAMPLES))
    own = np.floor((np.cumsum(examples) - examples / 2) / total * groups).astype(int)
    sizes = np.bincount(own, examples)
    return [np.bincount(own, terms)[sizes > 0] / sizes[sizes > 0] for terms in sums]


def _short(shares: Array) -> list[float]:
    return list(shares.round(5).tolist())

"""The built-in metrics. One that the examples leave undefined is left out."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from entire.core.arrays import Array
from entire.evaluation.tally import BINS, Classes, Numbers, Tally


@dataclass(frozen=True)
class Units:
    """What turns a regression's outputs back into the label's units."""

    mean: float = 0
    deviation: float = 1

    @classmethod
    def of(cls, encoding: Mapping[str, Any] | None) -> "Units":
        label = (encoding or {}).get("label", {})
        return cls(label.get("mean") or 0, label.get("deviation") or 1)


@dataclass(frozen=True)
class Ranking:
    """One class against the rest: whether each case is of that class, its score, and how many examples it is."""

    truths: Array
    scores: Array
    counts: Array | None = None


def summed_metrics(tally: Tally, units: Units) -> dict[str, float]:
    """Those that follow exactly from sums."""
    metrics = {"loss": tally.loss / tally.examples}
    if tally.pairs:
        metrics["concordance"] = tally.pairs.concordant / tally.pairs.comparable
    if tally.classes:
        metrics["accuracy"] = tally.classes.right / tally.examples
    if tally.classes and tally.classes.confusion:
        matrix = tally.classes.matrix()
        right, true = matrix.diagonal(), matrix.sum(axis=1)
        metrics["balanced_accuracy"] = float((right[true > 0] / true[true > 0]).mean())
    return metrics | (_errors(tally.numbers, tally.examples, units) if tally.numbers else {})


def _errors(numbers: Numbers, examples: int, units: Units) -> dict[str, float]:
    labels = sum(band.predictions + band.residuals for band in numbers.bands.values())
    variation = numbers.label_squares - labels**2 / examples
    return {
        "rmse": units.deviation * math.sqrt(numbers.squares / examples),
        "mae": units.deviation * numbers.absolutes / examples,
    } | ({"r2": 1 - numbers.squares / variation} if variation > 1e-13 * numbers.label_squares else {})


def ranked_classes(classes: int) -> range:
    """Of two classes, the second is the positive one."""
    return range(1 if classes == 2 else 0, classes)


def ranking_metrics(rankings: Iterable[Ranking]) -> dict[str, float]:
    """Means over the classes that have examples on both sides."""
    by_class = [_areas(one) for one in rankings if one.truths.any() and not one.truths.all()]
    means = np.mean(by_class, axis=0).tolist() if by_class else []
    return dict(zip(("auroc", "average_precision"), means, strict=False))


def _areas(ranking: Ranking) -> tuple[float, float]:
    """AUROC and average precision, as scikit-learn defines them. Importing it would add two seconds to every run."""
    places, counts = np.unique(-ranking.scores, return_inverse=True)[1], 1 if ranking.counts is None else ranking.counts
    hits, others = (np.bincount(places, side * counts) for side in (ranking.truths, ~ranking.truths))
    found, total = hits.cumsum(), hits.sum()
    auroc = others @ (found - hits / 2) / (total * others.sum())
    return float(auroc), float(hits @ (found / (found + others.cumsum())) / total)


def binned_metrics(counted: Classes, examples: int) -> dict[str, float]:
    """Those that the scores come close to. Examples in one bin count as ties."""
    if not counted.scores:
        return {}
    histograms, rankings = counted.histograms(), []
    true = histograms[:, 1].sum(axis=1).round()
    if examples - true.sum() > true.sum() - true.max():  # The scores may lack most examples of the rarer classes.
        return {}
    for place in ranked_classes(counted.classes):
        truths, bins = np.nonzero(histograms[place])
        rankings.append(Ranking(truths.astype(bool), bins / BINS, histograms[place][truths, bins]))
    metrics = ranking_metrics(rankings)
    if metrics and counted.classes == 2:  # The upper half of the bins is where a class is predicted.
        own = histograms[:, 1]
        metrics["balanced_accuracy"] = float((own[:, BINS // 2 :].sum(axis=1) / own.sum(axis=1)).mean())
    return metrics


def finite(metrics: Mapping[Any, float]) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if math.isfinite(value)}

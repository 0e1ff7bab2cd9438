"""A model's outputs on some examples, read as classes or as numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from entire.core.arrays import Array
from entire.evaluation import tally
from entire.evaluation.metrics import Ranking, Units, ranked_classes, ranking_metrics, summed_metrics
from entire.evaluation.tally import Tally

_STANDARD_BAND = 0.25  # Of the labels' deviation.
Intercepts: TypeAlias = Mapping[str, Array]


@dataclass(frozen=True)
class Classified:
    """Each example's probabilities, and its true class."""

    chances: Array
    labels: Array

    def scores(self) -> Array:
        return np.asarray(self.chances.argmax(axis=1) == self.labels, dtype=float)

    def ranking_metrics(self, min_count: int = 1) -> dict[str, float]:
        """Of the classes with enough examples on both sides."""
        truths = ((place, self.labels == place) for place in ranked_classes(self.chances.shape[1]))
        return ranking_metrics(
            Ranking(own, self.chances[:, place])
            for place, own in truths
            if min_count <= own.sum() <= len(own) - min_count
        )

    def tally(self, loss: float, min_count: int, *, standard: bool) -> tally.Tally:
        examples, classes = self.chances.shape
        cells, counts = np.unique(self.labels * classes + self.chances.argmax(axis=1), return_counts=True)
        scores, spreads = self._scores_by_cell(min_count) if classes <= tally.MOST_RANKED_CLASSES else ({}, {})
        counted = tally.Classes(
            classes=classes,
            right=int(self.scores().sum()),
            # With the totals known, the other cells would give a rare one away.
            confusion=dict(zip(cells.tolist(), counts.tolist(), strict=True)) if counts.min() >= min_count else {},
            scores=scores,
            spreads={cell: reach for cell, reach in spreads.items() if reach},
        )
        return tally.Tally(examples=examples, loss=loss * examples, classes=counted)

    def _scores_by_cell(self, min_count: int) -> tuple[dict[int, int], dict[int, int]]:
        """Each group's count at its mean bin, and the reach of an even spread that has its variance."""
        told, scores, spreads = told_apart(self.labels, min_count), dict[int, int](), dict[int, int]()
        labels, all_bins = self.labels[told], tally.bins_of(self.chances[told])
        for side in range(2 * all_bins.shape[1]):
            if len(bins := all_bins[(labels == side // 2) == side % 2, side // 2]):
                groups = pooled(bins, min_count)
                counts = np.bincount(groups)
                means = np.bincount(groups, bins) / counts
                variances = np.bincount(groups, (bins - means[groups]) ** 2) / counts
                cells, reaches = side * tally.BINS + means, (np.sqrt(12 * variances + 1) - 1) / 2
                for table, values in ((scores, counts), (spreads, reaches)):
                    table.update(np.column_stack([cells, values]).round().astype(int).tolist())
        return scores, spreads


@dataclass(frozen=True)
class Estimated:
    """Each example's predicted number, and its label."""

    predictions: Array
    labels: Array

    def scores(self) -> Array:
        return np.asarray(np.square(self.labels - self.predictions))

    def ranking_metrics(self, min_count: int = 1) -> dict[str, float]:
        return {}

    def tally(self, loss: float, min_count: int, *, standard: bool) -> tally.Tally:
        """Tallies that are to be merged need the same bands: the `standard` ones, which suit standardised labels."""
        centre, deviation = (0, 1) if standard else (self.labels.mean(), self.labels.std() or 1)
        places = np.floor((self.predictions - centre) / (_STANDARD_BAND * deviation))
        places = places.clip(-tally.FURTHEST_BAND, tally.FURTHEST_BAND)
        own = pooled(places, min_count)
        bands = (np.bincount(own, places) / np.bincount(own)).round().astype(int)
        residuals = self.labels - self.predictions
        sums = [np.bincount(own, terms).tolist() for terms in (None, self.predictions, residuals, residuals**2)]
        numbers = tally.Numbers(
            absolutes=float(np.abs(residuals).sum()),
            fourths=float((residuals**4).sum()),
            label_squares=float(self.labels @ self.labels),
            bands={
                band: tally.Band(**dict(zip(tally.Band.model_fields, figures, strict=True)))
                for band, *figures in zip(bands.tolist(), *sums, strict=True)
            },
        )
        return tally.Tally(examples=len(residuals), loss=loss * len(residuals), numbers=numbers)


Predictions: TypeAlias = Classified | Estimated


def pooled(places: Array, min_count: int) -> Array:
    """Each row's group. Neighbouring places share one until it is large enough, and a short last one joins in."""
    _, own, counts = np.unique(places, return_inverse=True, return_counts=True)
    groups, group, rows = [], 0, 0
    for count in counts.tolist():
        groups.append(group)
        rows += count
        if rows >= min_count:
            group, rows = group + 1, 0
    return np.asarray(np.minimum(groups, max(0, group - 1))[own])


def told_apart(labels: Array, min_count: int) -> Array:
    """Which rows may be counted by class.

    Those of a rare class may not. If they are too few, the total would give their number away, so rows of the
    largest class are held back with them.
    """
    counts = np.bincount(labels)
    told = counts[labels] >= min_count
    if 0 < (lacking := min_count - np.count_nonzero(~told)) < min_count:
        largest = np.flatnonzero(labels == counts.argmax())
        can_spare = len(largest) - lacking >= min_count
        told[largest[np.arange(lacking) * len(largest) // lacking] if can_spare else largest] = False
    return np.asarray(told)


@dataclass(frozen=True)
class EvaluationResult:
    """The loss, the accuracy and the user's metrics, and the predictions from which the other metrics follow.

    `examples` counts those that have a label.
    """

    measured: dict[str, float]
    examples: int
    predictions: Predictions | None = None

    def tally(self, min_count: int = 1, *, standard: bool = False) -> Tally | None:
        """Nothing in it rests on under `min_count` examples. None if there are no more, or the model has diverged."""
        loss = self.measured["loss"]
        if self.examples < min_count or not abs(loss) < 1e80:
            return None
        if self.predictions is None:
            return Tally(examples=self.examples, loss=loss * self.examples)
        return self.predictions.tally(loss, min_count, standard=standard)

    def metrics(self, units: Units) -> dict[str, float]:
        """All of them. What was measured comes first, and wins over a built-in metric of its name."""
        if self.predictions is None or (tally := self.tally()) is None:
            return self.measured
        return self.measured | summed_metrics(tally, units) | self.predictions.ranking_metrics() | self.measured


def softmax(scores: Array) -> Array:
    powers = np.exp(scores - scores.max(axis=1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))

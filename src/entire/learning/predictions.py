"""A model's outputs on some examples, read as classes or as numbers."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from entire.aggregation import tally
from entire.aggregation.metrics import Ranking, ranked_classes, ranking_metrics
from entire.arrays import Array
from entire.learning.floor import pooled, told_apart
from entire.learning.glance import softmax
from entire.learning.losses import Loss, ignored_label, squared_error

_FOR_NUMBERS = (
    *(squared_error, nn.functional.mse_loss, nn.functional.l1_loss, nn.functional.huber_loss),
    *(nn.functional.smooth_l1_loss, nn.MSELoss, nn.L1Loss, nn.HuberLoss, nn.SmoothL1Loss),
)
_FOR_LOG_ODDS = (nn.functional.binary_cross_entropy_with_logits, nn.BCEWithLogitsLoss)
_STANDARD_BAND = 0.25  # Of the labels' deviation.
_LARGEST = 1e20  # Sums of fourth powers then stay within a tally's bounds.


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


def are_class_scores(outputs: Any, targets: Any) -> bool:
    if not isinstance(outputs, Tensor) or not isinstance(targets, Tensor) or targets.is_floating_point():
        return False
    return outputs.ndim == 2 and outputs.shape[1] > 1 and targets.ndim == 1


def are_readable(outputs: Any, targets: Any) -> bool:
    """Whether they are scores of not too many classes, or one number for each example."""
    if are_class_scores(outputs, targets):
        return bool(outputs.shape[1] <= tally.MOST_CLASSES)
    parts = (outputs, targets)
    return all(isinstance(part, Tensor) and part.is_floating_point() and part.shape[1:] in ((), (1,)) for part in parts)


def read_predictions(outputs: Tensor, targets: Tensor, loss: Loss) -> Predictions | None:
    """None where the built-in metrics would mislead: an unknown loss on 0 and 1 may want any link."""
    if not are_readable(outputs, targets) or not all(
        (part.double().abs() < _LARGEST).all() for part in (outputs, targets)
    ):
        return None
    scores = outputs.double().numpy()
    if are_class_scores(outputs, targets):
        labels = targets.to(torch.int64).numpy()
        known = (labels >= 0) & (labels < scores.shape[1]) & (labels != ignored_label(loss))
        return Classified(softmax(scores[known]), labels[known]) if known.any() else None
    scores, labels = scores.ravel(), targets.double().numpy().ravel()
    is_binary = np.isin(labels, (0, 1)).all()
    if _is_one_of(loss, _FOR_LOG_ODDS):
        return Classified(softmax(np.column_stack([0 * scores, scores])), labels.astype(int)) if is_binary else None
    return Estimated(scores, labels) if _is_one_of(loss, _FOR_NUMBERS) or not is_binary else None


def _is_one_of(loss: Loss, kinds: tuple[object, ...]) -> bool:
    return loss in kinds or type(loss) in kinds

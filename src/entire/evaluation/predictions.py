"""A model's outputs on some examples, read as classes, as numbers or as risks."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from entire.core.arrays import Array
from entire.core.groups import count_groups, groups_at, groups_by_place
from entire.evaluation import tally
from entire.evaluation.metrics import Ranking, Units, ranked_classes, ranking_metrics, summed_metrics
from entire.evaluation.survival import RiskSets, cox_terms, pairs_of_rows
from entire.evaluation.tally import Events, Tally

_STANDARD_BAND = 0.25  # Of the labels' deviation, or of the hazard's logarithm.
Intercepts: TypeAlias = Mapping[str, Array]


@dataclass(frozen=True)
class Classified:
    """Each example's probabilities, and its true class."""

    chances: Array
    labels: Array

    def scores(self) -> Array:
        return np.asarray(self.chances.argmax(axis=1) == self.labels, dtype=float)

    def losses(self) -> Array:
        return np.asarray(-np.log(self.chances[np.arange(len(self.labels)), self.labels].clip(min=1e-300)))

    def ranking_metrics(self, min_count: int = 1, groups: Array | None = None) -> dict[str, float]:
        """Of the classes with enough examples on both sides."""
        truths = ((place, self.labels == place) for place in ranked_classes(self.chances.shape[1]))
        return ranking_metrics(
            Ranking(own, self.chances[:, place])
            for place, own in truths
            if min(count_groups(groups, own), count_groups(groups, ~own)) >= min_count
        )

    def tally(self, loss: float, min_count: int, groups: Array | None, *, standard: bool) -> tally.Tally:
        examples, classes = self.chances.shape
        own = self.labels * classes + self.chances.argmax(axis=1)
        cells, counts = np.unique(own, return_counts=True)
        are_common = groups_by_place(groups, own)[cells].min() >= min_count
        scores, spreads = self._scores_by_cell(min_count, groups) if classes <= tally.MOST_RANKED_CLASSES else ({}, {})
        counted = tally.Classes(
            classes=classes,
            right=int(self.scores().sum()),
            # With the totals known, the other cells would give a rare one away.
            confusion=dict(zip(cells.tolist(), counts.tolist(), strict=True)) if are_common else {},
            scores=scores,
            spreads={cell: reach for cell, reach in spreads.items() if reach},
        )
        return tally.Tally(examples=examples, loss=loss * examples, classes=counted)

    def _scores_by_cell(self, min_count: int, groups: Array | None) -> tuple[dict[int, int], dict[int, int]]:
        """Each pool's count at its mean bin, and the reach of an even spread that has its variance."""
        told, scores, spreads = told_apart(self.labels, min_count, groups), dict[int, int](), dict[int, int]()
        labels, all_bins, groups = self.labels[told], tally.bins_of(self.chances[told]), groups_at(groups, told)
        for side in range(2 * all_bins.shape[1]):
            if len(bins := all_bins[(rows := (labels == side // 2) == side % 2), side // 2]):
                pools = pooled(bins, min_count, groups_at(groups, rows))
                counts = np.bincount(pools)
                means = np.bincount(pools, bins) / counts
                variances = np.bincount(pools, (bins - means[pools]) ** 2) / counts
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

    losses = scores

    def tally(self, loss: float, min_count: int, groups: Array | None, *, standard: bool) -> tally.Tally:
        """Tallies that are to be merged need the same bands: the `standard` ones, which suit standardised labels."""
        centre, deviation = (0, 1) if standard else (self.labels.mean(), self.labels.std() or 1)
        places = np.floor((self.predictions - centre) / (_STANDARD_BAND * deviation))
        places = places.clip(-tally.FURTHEST_BAND, tally.FURTHEST_BAND)
        own = pooled(places, min_count, groups)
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


@dataclass(frozen=True)
class Timed:
    """Each example's risk, its time, and whether that ended in an event. Each of the `owners` has its baseline."""

    risks: Array
    times: Array
    events: Array
    owners: Array | None = None

    @cached_property
    def _sites(self) -> list[tuple[Array, RiskSets]]:
        sites = (
            np.zeros(len(self.risks), int) if self.owners is None else np.unique(self.owners, return_inverse=True)[1]
        )
        by_site = np.split(np.argsort(sites, kind="stable"), np.bincount(sites).cumsum()[:-1])
        return [(own, RiskSets(self.times[own], self.events[own])) for own in by_site]

    def cox(self, risks: Array) -> tuple[float, Array]:
        """The summed loss with these risks, and how many events each example is then expected to have had."""
        loss, expected = 0.0, self.events.astype(float)
        for own, sets in self._sites:
            terms = cox_terms(risks[own], sets)
            loss, expected[own] = loss + terms.loss, expected[own] + terms.gradient
        return loss, expected.clip(min=0)

    def losses(self) -> Array:
        """Cox's loss is Poisson's for the expected events, but for a term that all examples share here."""
        loss, expected = self.cox(self.risks)
        losses = expected - self.events * np.log(expected.clip(min=1e-300))
        return np.asarray(losses + (loss - losses.sum()) / len(losses))

    @cached_property
    def _pairs(self) -> tuple[Array, Array]:
        return pairs_of_rows(self.risks, self.times, self.events)

    def scores(self) -> Array:
        """Each example's influence on the concordance. Their squares add up to its variance, as in a jackknife."""
        concordant, comparable = self._pairs
        return np.asarray(2 * (concordant - comparable * concordant.sum() / comparable.sum()) / comparable.sum())

    def tally(self, loss: float, min_count: int, groups: Array | None, *, standard: bool) -> tally.Tally | None:
        """Every pair, and every term of the loss, rests on an event. So there must be enough of those."""
        concordant, comparable = (float(counts.sum()) / 2 for counts in self._pairs)
        if not comparable or count_groups(groups, self.events) < min_count:
            return None
        variance, bands = float(np.sum(self.scores() ** 2)), self._bands(min_count, groups)
        pairs = tally.Pairs(comparable=comparable, concordant=concordant, variance=variance, bands=bands)
        return tally.Tally(examples=len(self.risks), loss=loss * len(self.risks), pairs=pairs)

    def _bands(self, min_count: int, groups: Array | None) -> dict[int, Events]:
        """By the risk beyond the site's mean. Each band has enough events, and a censored row joins the next above."""
        places = np.empty(len(self.risks))
        for own, _ in self._sites:
            places[own] = np.floor((self.risks[own] - self.risks[own].mean()) / _STANDARD_BAND)
        places, happened = places.clip(-tally.FURTHEST_BAND, tally.FURTHEST_BAND), np.flatnonzero(self.events)
        happened = happened[np.argsort(places[happened], kind="stable")]
        pools = pooled(places[happened], min_count, groups_at(groups, happened))
        own = pools[np.searchsorted(places[happened], places).clip(max=len(pools) - 1)]
        bands = (np.bincount(pools, places[happened]) / np.bincount(pools)).round().astype(int).tolist()
        by_risk, by_time = (np.bincount(own, self.cox(risks)[1]).tolist() for risks in (self.risks, 0 * self.risks))
        return {
            band: Events(seen=seen, by_risk=by_risk[pool], by_time=by_time[pool])
            for pool, (band, seen) in enumerate(zip(bands, np.bincount(pools).tolist(), strict=True))
        }


Predictions: TypeAlias = Classified | Estimated | Timed


def pooled(places: Array, min_count: int, groups: Array | None = None) -> Array:
    """Each row's pool. Neighbouring places share one until it is large enough, and a short last one joins in."""
    _, own, counts = np.unique(places, return_inverse=True, return_counts=True)
    members = range(len(own)) if groups is None else groups[np.argsort(own)].tolist()
    pools, pool, gathered = [], 0, set[int]()
    for start, end in itertools.pairwise([0, *counts.cumsum().tolist()]):
        pools.append(pool)
        gathered.update(members[start:end])
        if len(gathered) >= min_count:
            pool, gathered = pool + 1, set()
    return np.asarray(np.minimum(pools, max(0, pool - 1))[own])


def told_apart(labels: Array, min_count: int, groups: Array | None = None) -> Array:
    """Which rows may be counted by class.

    Those of a rare class may not. If they are too few, the total would give their number away, so rows of the
    largest class are held back with them.
    """
    counts = groups_by_place(groups, labels)
    told = counts[labels] >= min_count
    if 0 < (lacking := min_count - count_groups(groups, ~told)) < min_count:
        held, members = labels == counts.argmax(), np.arange(len(labels)) if groups is None else groups
        if counts.max() - lacking >= min_count:
            others = np.setdiff1d(members[held], members[~told])
            held &= np.isin(members, others[np.arange(lacking) * len(others) // lacking])
        told &= ~held
    return np.asarray(told)


@dataclass(frozen=True)
class EvaluationResult:
    """The loss, the accuracy and the user's metrics, and the predictions from which the other metrics follow.

    `examples` counts those that have a label. `groups` has each one's group, if `min_count` is to count those.
    """

    measured: dict[str, float]
    examples: int
    predictions: Predictions | None = None
    groups: Array | None = None

    @property
    def group_count(self) -> int:
        return count_groups(self.groups, np.ones(self.examples, bool))

    def tally(self, min_count: int = 1, *, standard: bool = False) -> Tally | None:
        """Nothing in it rests on under `min_count` examples. None if there are no more, or the model has diverged."""
        loss = self.measured["loss"]
        if self.group_count < min_count or not abs(loss) < 1e80:
            return None
        if self.predictions is None:
            return Tally(examples=self.examples, loss=loss * self.examples)
        return self.predictions.tally(loss, min_count, self.groups, standard=standard)

    def metrics(self, units: Units) -> dict[str, float]:
        """All of them. What was measured comes first, and wins over a built-in metric of its name."""
        if self.predictions is None or (tally := self.tally()) is None:
            return self.measured
        ranking = self.predictions.ranking_metrics() if isinstance(self.predictions, Classified) else {}
        return self.measured | summed_metrics(tally, units) | ranking | self.measured


def softmax(scores: Array) -> Array:
    powers = np.exp(scores - scores.max(axis=1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))

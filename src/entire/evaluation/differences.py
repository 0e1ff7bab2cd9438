"""The difference between two models' losses on the same examples, as sums that can be added up."""

import math
from collections.abc import Iterable

import numpy as np

from entire.core.arrays import Array
from entire.evaluation.tally import Checked, Magnitude, Sum
from entire.ledger.entries import Estimate

Z = 1.959964  # Of a 95% interval.


class Rise(Checked):
    """By how much a loss rises, in `total` over some examples, and the `variance` of that total."""

    total: Sum = 0.0
    variance: Magnitude = 0.0

    @classmethod
    def of(cls, rises: Array, groups: Array | None = None) -> "Rise":
        """From each example's. It is not checked, so that no figure of our own can stop a run's close."""
        return cls.model_construct(total=float(rises.sum()), variance=variance_of_sum(rises, groups))

    @classmethod
    def merged(cls, parts: Iterable["Rise"]) -> "Rise":
        total, variance = np.sum([(part.total, part.variance) for part in parts], axis=0).tolist()
        return cls.model_construct(total=total, variance=variance)

    def mean(self, examples: int) -> Estimate:
        return around(self.total / examples, Z * math.sqrt(self.variance) / examples)


def around(value: float, reach: float) -> Estimate:
    return Estimate(value=value, low=value - reach, high=value + reach)


def scatter(terms: Array, groups: Array | None) -> float:
    """The sum of their squared distances from their mean. One group's terms are alike, and so are added up first."""
    return float(np.square(by_group(terms - terms.mean(), groups)).sum())


def variance_of_sum(terms: Array, groups: Array | None) -> float:
    count = len(terms if groups is None else np.unique(groups))
    return scatter(terms, groups) * count / max(1, count - 1)


def by_group(terms: Array, groups: Array | None) -> Array:
    """Their sums along the first axis."""
    if groups is None:
        return terms
    order = np.argsort(groups, kind="stable")
    return np.add.reduceat(terms[order], np.unique(groups[order], return_index=True)[1])

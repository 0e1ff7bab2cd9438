"""From past costs to a market of few types."""

import math
from dataclasses import dataclass

import numpy as np

from entire.core.arrays import Array, positive_numbers
from entire.core.errors import InputError

MAX_ITEMS = 100
_EXACT_CUTS = 2000  # The search takes items × cuts² steps.


@dataclass(frozen=True)
class Estimate:
    """A market of few types that stands for many observed costs.

    `loss` is the rise in the variance factor against an unlimited menu, while no level reaches 1.
    """

    costs: list[float]
    shares: list[float]
    observations: int
    left_out: float
    loss: float
    chance_dearer: float
    warnings: list[str]
    margin: float = 0


def estimate(
    observed: Array, items: int, *, coverage: float = 1, cost_exponent: float = 1, margin: float = 0
) -> Estimate:
    """Group neighbouring costs into at most `items` types, each with its group's highest cost.

    The dearest type's is raised by the share `margin`, since a client that is any dearer would decline.
    """
    if not 1 <= items <= MAX_ITEMS:
        raise InputError(f"--items is {items}. Give a whole number from 1 to {MAX_ITEMS}.")
    if not 0 < coverage <= 1:
        raise InputError(f"--coverage is {coverage:g}. Give the share of clients to cover: above 0, at most 1.")
    if not 1 <= cost_exponent <= 10:
        raise InputError(f"--cost-exponent is {cost_exponent:g}. Give a number from 1 to 10.")
    observed = np.sort(positive_numbers("costs", observed))
    dearest = observed[max(0, math.ceil(coverage * len(observed) - 1e-9) - 1)]
    covered = observed[observed <= dearest]
    curve = _PayCurve(covered, cost_exponent)
    cuts = curve.best_cuts(items)
    *costs, highest = curve.costs[cuts[1:]].tolist()
    return Estimate(
        costs=[*costs, float(f"{highest * (1 + margin):.14g}") if margin else highest],
        shares=np.diff(curve.share[cuts]).round(14).tolist(),
        observations=len(observed),
        left_out=1 - len(covered) / len(observed),
        loss=max(0.0, (curve.price(cuts) / curve.price(curve.every_cut)) ** (1 / cost_exponent) - 1),
        chance_dearer=1 / (len(observed) + 1),
        warnings=_outlier_warnings(covered, len(observed), curve),
        margin=margin,
    )


class _PayCurve:
    """The lower convex hull of the points (P, θ·P). Its corners are the ends of the ironed types."""

    def __init__(self, observed: Array, cost_exponent: float) -> None:
        from scipy.optimize import isotonic_regression

        costs, counts = np.unique(observed, return_counts=True)
        costs, share = np.append(0, costs), np.append(0, np.cumsum(counts)) / len(observed)
        corners = isotonic_regression(np.diff(costs * share) / np.diff(share), weights=counts).blocks
        self.costs, self.share = costs[corners], share[corners]
        self.pay = self.costs * self.share
        self.every_cut = np.arange(len(corners))
        self.exponent = cost_exponent

    def price(self, cuts: Array) -> float:
        """Proportional to the budget that a given variance factor takes with these groups."""
        return float(self._term(cuts[:-1], cuts[1:]).sum() ** (self.exponent + 1))

    def best_cuts(self, items: int) -> Array:
        """Exact up to `_EXACT_CUTS` corners; beyond, a coarse search that is refined around its cuts."""
        last = len(self.costs) - 1
        if last <= items:
            return self.every_cut
        if last <= _EXACT_CUTS:
            return self._search(self.every_cut, items)
        by_pay = np.searchsorted(self.pay, np.linspace(0, self.pay[-1], _EXACT_CUTS // 2))
        cuts = self._search(np.union1d(np.linspace(0, last, _EXACT_CUTS // 2).astype(int), by_pay), items)
        stride = last // _EXACT_CUTS + 1
        while stride:
            nearby = cuts[:, None] + stride * np.arange(-4, 5)
            cuts = self._search(np.unique(nearby.clip(0, last)), items)
            stride //= 2
        return cuts

    def _term(self, start: Array, end: Array) -> Array:
        mass, pay = np.abs(self.share[end] - self.share[start]), np.abs(self.pay[end] - self.pay[start])
        return np.asarray((mass**self.exponent * pay) ** (1 / (self.exponent + 1)))

    def _search(self, candidates: Array, items: int) -> Array:
        """The cheapest path of at most `items` steps from the first candidate to the last."""
        ends, starts = candidates[:, None], candidates[None, :]
        step = np.where(starts <= ends, self._term(starts, ends), np.inf)
        best, came_from = step[:, 0], []
        for _ in range(items - 1):
            totals = step + best
            came_from.append(totals.argmin(axis=1))
            best = totals[np.arange(len(best)), came_from[-1]]
        path = [len(candidates) - 1]
        for previous in reversed(came_from):
            path.append(previous[path[-1]])
        return np.unique(candidates[[0, *path]])


def _outlier_warnings(covered: Array, observations: int, curve: _PayCurve) -> list[str]:
    low, high = np.quantile(covered, [0.25, 0.75], method="lower")
    usual = covered[covered <= high * max(3, (high / low) ** 3)]  # Tukey's far fence, on a log scale.
    if len(usual) == len(covered):
        return []
    without = _PayCurve(usual, curve.exponent)
    ratio = curve.price(curve.every_cut) / without.price(without.every_cut)
    if ratio < 1.25:
        return []
    digits = len(str(observations))
    coverage = math.floor(len(usual) / observations * 10**digits) / 10**digits
    return [
        f"Outliers set the price: {len(covered) - len(usual):,} of {observations:,} costs lie far above the "
        f"rest (up to {covered[-1]:g}, against {usual[-1]:g}). With them, the same variance factor takes "
        f"{ratio:.1f} times the budget. Check them, or leave them out with --coverage {coverage}."
    ]

"""Cox's partial likelihood and Harrell's concordance. A higher risk means an earlier event."""

import math
from typing import NamedTuple

import numpy as np

from entire.core.arrays import Array

_LOWEST_RISK = -300  # Below the highest. The square of its hazard still fits double precision.


class RiskSets:
    """Who is still at risk at each event of one site. It holds all the sorting, so make it once for the same rows."""

    def __init__(self, times: Array, events: Array) -> None:
        self.events = np.asarray(events, bool)
        moments, self.moments = np.unique(times, return_inverse=True)
        self.count, self.event_moments = len(moments), np.sort(self.moments[self.events])
        tied = np.bincount(self.event_moments)
        # Efron (1977): of d tied events, the k-th has k / d of each gone from its risk set.
        before = np.arange(len(self.event_moments)) - (tied.cumsum() - tied)[self.event_moments]
        self.gone = before / tied[self.event_moments]


class CoxTerms(NamedTuple):
    """The negative log partial likelihood, and its first and second derivative in each row's risk."""

    loss: float
    gradient: Array
    curvature: Array


def cox_terms(risks: Array, sets: RiskSets) -> CoxTerms:
    """`risks` are log hazard ratios. It takes linear time."""
    events, moments, own, gone = sets.events, sets.moments, sets.event_moments, sets.gone
    risks = np.asarray(risks, np.float64).ravel()
    risks = np.maximum(risks - risks.max(), _LOWEST_RISK)
    hazards = np.exp(risks)
    at_risk = np.bincount(moments, hazards)[::-1].cumsum()[::-1]
    totals = at_risk[own] - gone * np.bincount(moments, hazards * events)[own]

    def over_risk_sets(terms: Array, lost: Array) -> Array:
        """Each row's sum over the events at which it is at risk, less the share that is `lost` at its own moment."""
        whole, less = (np.bincount(own, part, sets.count) for part in (terms, terms * lost))
        return np.asarray(whole.cumsum()[moments] - events * less[moments])

    expected = hazards * over_risk_sets(1 / totals, gone)
    curvature = expected - hazards**2 * over_risk_sets(totals**-2.0, gone * (2 - gone))
    return CoxTerms(float(np.log(totals).sum() - risks[events].sum()), expected - events, curvature.clip(min=0))


def concordance(risks: Array, times: Array, events: Array) -> float:
    """The share of comparable pairs in which the earlier event has the higher risk. NaN if there is no such pair."""
    concordant, comparable = pairs_of_rows(risks, times, events)
    return float(concordant.sum() / comparable.sum()) if comparable.any() else math.nan


def pairs_of_rows(risks: Array, times: Array, events: Array) -> tuple[Array, Array]:
    """The concordant and the comparable pairs that each row is in. Equal risks count half.

    An event is comparable with each row that ends later, or is censored at its own time.
    """
    events = np.asarray(events, bool)
    ends = 2 * np.unique(times, return_inverse=True)[1] + ~events
    ranks, order = np.unique(np.ravel(risks), return_inverse=True)[1], np.argsort(ends)
    later = np.searchsorted(ends[order], ends[events], side="right")
    happened = order[events[order]]
    earlier = np.searchsorted(ends[happened], ends)
    comparable = earlier.astype(float)
    concordant = earlier - _count_below(ranks[happened], np.zeros_like(earlier), earlier, ranks)
    comparable[events] += len(ends) - later
    concordant[events] += _count_below(ranks[order], later, np.full_like(later, len(ends)), ranks[events])
    return concordant, comparable


def _count_below(values: Array, starts: Array, ends: Array, limits: Array) -> Array:
    """How many of values[start:end] lie below each limit, with equals as halves. A wavelet matrix: a pass a bit."""
    below = np.zeros(len(limits))
    for bit in reversed(range(int(max(values.max(initial=0), limits.max(initial=0))).bit_length())):
        is_low, goes_high = (values >> bit) & 1 == 0, (limits >> bit) & 1 == 1
        lows = np.append(0, is_low.cumsum())
        below += goes_high * (lows[ends] - lows[starts])
        starts, ends = (np.where(goes_high, lows[-1] + end - lows[end], lows[end]) for end in (starts, ends))
        values = np.concatenate([values[is_low], values[~is_low]])
    return np.asarray(below + (ends - starts) / 2)

"""What a budget buys, and what could go wrong, without any training."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from entire.contracts.choice import STAYS_OUT, Envelope
from entire.contracts.confirmation import SignedItems
from entire.contracts.market import altered
from entire.contracts.menu import Menu, offers_choice
from entire.core.arrays import Array
from entire.core.errors import InputError

Designer: TypeAlias = Callable[[float], Menu]
_SIGN_UPS = 2000
_COARSE_TYPES = 200
_QUANTILES = (0.05, 0.5, 0.95)


@dataclass(frozen=True)
class Outlook:
    """What one budget buys.

    `rent` is pay above cost. `saving_over_pooled` is against the one contract of equal variance factor.
    """

    budget: float
    expected_spend: float
    variance_factor: float | None
    expected_cohort: float
    rent: float
    saving_over_pooled: float | None


@dataclass(frozen=True)
class SignUps:
    """The 5%, 50% and 95% points of the promised spend, and confirmation's scale at each."""

    spend: list[float]
    scale: list[float]
    chance_over_budget: float


@dataclass(frozen=True)
class Move:
    """A type that leaves its own item for another, numbered from 1, or for none."""

    cost: float
    share: float
    item: int | None


@dataclass(frozen=True)
class CostRise:
    """What clients do if their real costs are higher by the share `rise`."""

    rise: float
    switching: float
    staying_out: float
    expected_spend: float
    moves: list[Move]


@dataclass(frozen=True)
class Shortfall:
    """The money that dropouts leave at one availability."""

    availability: float
    unspent: float


@dataclass(frozen=True)
class Plan:
    """What `entire plan` shows: several budgets, and what could go wrong with the chosen one."""

    budget: float
    budgets: list[Outlook]
    sign_ups: SignUps
    cost_rises: list[CostRise]
    dropouts: list[Shortfall]
    wanted_variance_factor: float | None
    least_budget: float | None
    recommended_rounds: int | None


def outlook(menu: Menu, budget: float) -> Outlook:
    market, variance = menu.market, menu.variance_factor
    saving = None
    if math.isfinite(variance):
        pooled_level = np.sum(market.shares * market.importance) / variance
        saving = float(1 - menu.expected_spend / (market.full_budget * pooled_level**market.cost_exponent))
    return Outlook(
        budget=budget,
        expected_spend=menu.expected_spend,
        variance_factor=variance if math.isfinite(variance) else None,
        expected_cohort=float(market.clients * np.sum(market.shares * menu.participation)),
        rent=max(0.0, float(market.clients * np.sum(market.shares * menu.utility) / market.sensitivity)),
        saving_over_pooled=saving,
    )


def least_budget(design: Designer, wanted: float, *, lowest: float, highest: float) -> float:
    """By bisection, so that it serves any mechanism whose variance factor falls as the budget rises."""
    best = design(highest).variance_factor
    if not wanted >= best * (1 - 1e-12):
        raise InputError(f"No budget gives a variance factor of {wanted:g} here. The lowest is {best:g}.")
    while highest > lowest * (1 + 1e-9):
        middle = math.sqrt(lowest * highest)
        lowest, highest = (
            (lowest, middle) if design(middle).variance_factor <= wanted * (1 + 1e-12) else (middle, highest)
        )
    return highest


def sign_ups(menu: Menu, scale_for: Callable[[SignedItems], float], rng: np.random.Generator) -> SignUps:
    spend, likely = _drawn(menu, rng, None)
    scales = [scale_for(taken) if len(taken.counts) else 1.0 for taken in likely]
    promised = [float(taken.counts @ taken.reward) for taken in likely]
    return SignUps(promised, scales, float(np.mean(spend > menu.budget * (1 + 1e-9))))


def likely_sign_ups(menu: Menu, rng: np.random.Generator, own: tuple[float, float] | None) -> list[SignedItems]:
    """Those that promise little, the median and much. With `own`, one client signs that level and reward."""
    return _drawn(menu, rng, own)[1]


def _drawn(menu: Menu, rng: np.random.Generator, own: tuple[float, float] | None) -> tuple[Array, list[SignedItems]]:
    """Draw each client's type at random, many times."""
    market = menu.market
    items = _picks(menu, market.costs) if offers_choice(menu) else np.arange(len(market.costs))
    by_type = np.column_stack([menu.participation[items], menu.reward[items]]) * (items != STAYS_OUT)[:, None]
    distinct, which = np.unique(by_type if own is None else np.vstack([by_type, own]), axis=0, return_inverse=True)
    chances = np.bincount(which.ravel()[: len(by_type)], market.shares, len(distinct))
    draws = min(_SIGN_UPS, max(20, 20_000_000 // len(chances)))
    counts = rng.multinomial(market.clients - (own is not None), chances / chances.sum(), size=draws)
    counts[:, which.ravel()[-1]] += own is not None
    spend, likely = counts @ distinct[:, 1], []
    for drawn in counts[np.argsort(spend)[[round(quantile * (draws - 1)) for quantile in _QUANTILES]]]:
        signed = (drawn > 0) & (distinct[:, 0] > 0)
        likely.append(SignedItems(distinct[signed, 0], distinct[signed, 1], drawn[signed]))
    return spend, likely


def coarse(menu: Menu) -> Menu:
    """A menu of very many types as one of few, at evenly spaced quantiles, which is quick to forecast."""
    market = menu.market
    if len(market.costs) <= _COARSE_TYPES:
        return menu
    quantiles = (np.arange(_COARSE_TYPES) + 0.5) / _COARSE_TYPES
    kept, counts = np.unique(np.searchsorted(np.cumsum(market.shares), quantiles), return_counts=True)
    few = {"costs": market.costs[kept], "shares": counts / _COARSE_TYPES, "importance": market.importance[kept]}
    levels, rewards = menu.participation[kept], menu.reward[kept]
    return Menu(levels, rewards, market=altered(market, **few), budget=menu.budget, mechanism=menu.mechanism)


def cost_rise(menu: Menu, rise: float) -> CostRise:
    """What clients do if their real costs are `rise` above those that the menu was designed for."""
    market = menu.market
    picks = _picks(menu, market.costs * (1 + rise))
    out = picks == STAYS_OUT
    moved = np.where(out, 0, menu.participation[picks]) != menu.participation
    return CostRise(
        rise=rise,
        switching=float(market.shares[moved & ~out].sum()),
        staying_out=float(market.shares[out].sum()),
        expected_spend=float(market.clients * np.sum((market.shares * menu.reward[picks])[~out])),
        moves=[
            Move(
                float(market.costs[index]),
                float(market.shares[index]),
                None if out[index] else int(picks[index]) + 1,
            )
            for index in np.flatnonzero(moved)
        ],
    )


def shortfalls(spend: float, availabilities: Sequence[float]) -> list[Shortfall]:
    return [Shortfall(availability, spend * (1 - availability)) for availability in availabilities]


def _picks(menu: Menu, costs: Array) -> Array:
    return Envelope(menu.participation, menu.reward, menu.market.sensitivity, menu.market.cost_exponent).choose(costs)

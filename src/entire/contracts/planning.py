"""What a budget buys, and what could go wrong, without any training."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from entire.contracts.choice import STAYS_OUT, Envelope
from entire.contracts.confirmation import SignedItems
from entire.contracts.market import altered
from entire.contracts.menu import Menu, offers_choice
from entire.contracts.size_menus import Menus, groups, typical_menu
from entire.core.arrays import Array
from entire.core.errors import InputError

Designer: TypeAlias = Callable[[float], Menus]
_SIGN_UPS, _MOST_DRAWN = 2000, 20_000_000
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


def outlook(menus: Menus, budget: float) -> Outlook:
    market, variance, each = menus.market, menus.variance_factor, groups(menus)
    saving = None
    if math.isfinite(variance):
        pooled_level = np.sum(market.shares * market.importance) / variance
        full = sum(menu.market.clients for menu in each) * each[-1].market.costs[-1] / market.sensitivity
        saving = float(1 - menus.expected_spend / (full * pooled_level**market.cost_exponent))
    rent = sum(menu.market.clients * np.sum(market.shares * menu.utility) for menu in each) / market.sensitivity
    return Outlook(
        budget=budget,
        expected_spend=menus.expected_spend,
        variance_factor=variance if math.isfinite(variance) else None,
        expected_cohort=float(sum(menu.market.clients * np.sum(market.shares * menu.participation) for menu in each)),
        rent=max(0.0, float(rent)),
        saving_over_pooled=saving,
    )


def least_budget(design: Designer, wanted: float, *, lowest: float, highest: float) -> float:
    """By bisection, so that it serves any mechanism whose variance factor falls as the budget rises."""
    best = design(highest).variance_factor
    if not wanted >= best * (1 - 1e-12):
        raise InputError(f"No budget gives a variance factor of {wanted:g} here. The lowest is {best:g}.")
    return least_that(lambda budget: design(budget).variance_factor <= wanted * (1 + 1e-12), lowest, highest)


def least_that(is_enough: Callable[[float], bool], lowest: float, highest: float) -> float:
    while highest > lowest * (1 + 1e-9):
        middle = math.sqrt(lowest * highest)
        lowest, highest = (lowest, middle) if is_enough(middle) else (middle, highest)
    return highest


def sign_ups(menu: Menus, scale_for: Callable[[SignedItems], float], rng: np.random.Generator) -> SignUps:
    spend, likely = _drawn(menu, rng, None)
    scales = [scale_for(taken) if len(taken.counts) else 1.0 for taken in likely]
    promised = [float(taken.counts @ taken.reward) for taken in likely]
    return SignUps(promised, scales, float(np.mean(spend > menu.budget * (1 + 1e-9))))


def likely_sign_ups(menu: Menus, rng: np.random.Generator, own: tuple[float, float] | None) -> list[SignedItems]:
    """Those that promise little, the median and much. With `own`, one client signs that level and reward."""
    return _drawn(menu, rng, own)[1]


def _drawn(menus: Menus, rng: np.random.Generator, own: tuple[float, float] | None) -> tuple[Array, list[SignedItems]]:
    """Draw each client's type at random, many times."""
    each = groups(menus)
    picked = [_picked(menu) for menu in each]
    draws = min(_SIGN_UPS, max(20, _MOST_DRAWN // sum(len(chances) for _, chances in picked)))
    # The client that signs `own` is one of those whose menu comes nearest to it.
    holder = -1 if own is None else np.argmin([np.abs(items - own).sum(axis=1).min() for items, _ in picked])
    columns = [
        rng.multinomial(menu.market.clients - (place == holder), chances, size=draws)
        for place, (menu, (_, chances)) in enumerate(zip(each, picked, strict=True))
    ]
    counts = np.column_stack([*columns, np.full(draws, own is not None)])
    distinct, which = np.unique(
        np.vstack([*(items for items, _ in picked), own or (0, 0)]), axis=0, return_inverse=True
    )
    spend, likely = counts @ distinct[which.ravel(), 1], []
    for drawn in counts[np.argsort(spend)[[round(quantile * (draws - 1)) for quantile in _QUANTILES]]]:
        taken = np.bincount(which.ravel(), drawn).astype(int)
        signed = (taken > 0) & (distinct[:, 0] > 0)
        likely.append(SignedItems(distinct[signed, 0], distinct[signed, 1], taken[signed]))
    return spend, likely


def _picked(menu: Menu) -> tuple[Array, Array]:
    """The distinct levels and rewards that clients take, staying out included, and the chance of each."""
    market = menu.market
    items = _picks(menu, market.costs) if offers_choice(menu) else np.arange(len(market.costs))
    by_type = np.column_stack([menu.participation[items], menu.reward[items]]) * (items != STAYS_OUT)[:, None]
    distinct, which = np.unique(by_type, axis=0, return_inverse=True)
    chances = np.bincount(which.ravel(), market.shares)
    return distinct, chances / chances.sum()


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


def cost_rise(menus: Menus, rise: float) -> CostRise:
    """What clients do if their real costs are `rise` above those designed for. `moves` are a typical client's."""
    if isinstance(menus, Menu):
        return _cost_rise(menus, rise)
    each, clients = [_cost_rise(menu, rise) for menu in groups(menus)], menus.clients[menus.clients > 0]
    return replace(
        _cost_rise(typical_menu(menus), rise),
        switching=float(np.average([one.switching for one in each], weights=clients)),
        staying_out=float(np.average([one.staying_out for one in each], weights=clients)),
        expected_spend=sum(one.expected_spend for one in each),
    )


def _cost_rise(menu: Menu, rise: float) -> CostRise:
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

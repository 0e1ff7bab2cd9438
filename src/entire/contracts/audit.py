"""Check a menu against the definitions alone. Nothing here is shared with the solvers."""

from dataclasses import astuple, dataclass
from typing import Literal

import numpy as np

from entire.contracts.choice import STAYS_OUT, TOLERANCE, Envelope
from entire.contracts.menu import Menu, bound_by_budget, offers_choice
from entire.contracts.size_menus import SizeMenus, groups
from entire.core.arrays import Array

# Among very many types, neighbours tie within the tolerance, which moves the spend by less than this share.
_NEAR_TIES = 1e-3


@dataclass(frozen=True, slots=True)
class Violation:
    """A broken promise, and its size: money over the budget, utility that a type gains, or level under the floor.

    `cost` names the type that gains, and `prefers` the index of the item that it takes, or None if it
    gains by staying out. Both are None for the budget.
    """

    check: Literal["budget_feasible", "individually_rational", "incentive_compatible", "min_participation"]
    size: float
    cost: float | None = None
    prefers: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class SizeViolation(Violation):
    """Of a client with so many `examples`, on the menu of the size that it `reports`."""

    examples: float
    reports: float


@dataclass(frozen=True)
class Audit:
    """The three promises of a menu. A check that does not apply is None."""

    budget_feasible: bool | None
    individually_rational: bool
    incentive_compatible: bool | None
    violations: tuple[Violation, ...]

    @property
    def passed(self) -> bool:
        return not self.violations

    def __bool__(self) -> bool:
        return self.passed


def audit(menu: Menu, *, min_participation: float = 0) -> Audit:
    """Check that a menu fits its budget, that no type loses by signing, and that none gains by lying.

    `min_participation` is a floor that every level must meet. Time is O(K log K) and memory O(K) for K types.
    """
    return audit_offer(menu, menu, min_participation)


def audit_offer(menu: Menu, items: Menu, min_participation: float) -> Audit:
    """`items` is all that clients can pick. A file may hold more than the types' own."""
    market = menu.market
    value = market.sensitivity * menu.reward
    own = value - market.costs * menu.participation**market.cost_exponent

    envelope = Envelope(items.participation, items.reward, market.sensitivity, market.cost_exponent)
    lies = _lies(menu, items, envelope, own) if offers_choice(menu) else None

    overspend = market.clients * float(np.sum(market.shares * menu.reward)) - menu.budget
    if lies == []:  # Nobody gains by another item, but a tie still sends a type to a dearer one.
        picks = envelope.choose(market.costs)
        picked = market.clients * float(market.shares @ np.where(picks == STAYS_OUT, 0, items.reward[picks]))
        if picked > menu.budget * (1 + _NEAR_TIES):
            overspend = max(overspend, picked - menu.budget)
    feasible = overspend <= TOLERANCE * menu.budget if bound_by_budget(menu) else None
    violations = [Violation("budget_feasible", overspend)] if feasible is False else []

    losing = np.flatnonzero(own < -TOLERANCE * value)
    violations += [
        Violation("individually_rational", loss, cost)
        for loss, cost in zip((-own[losing]).tolist(), market.costs[losing].tolist(), strict=True)
    ]
    low = np.flatnonzero(menu.participation < min_participation * (1 - TOLERANCE))
    violations += [
        Violation(
            "min_participation",
            min_participation - float(menu.participation[index]),
            float(market.costs[index]),
        )
        for index in low
    ]
    return Audit(feasible, not losing.size, None if lies is None else not lies, (*violations, *(lies or ())))


def audit_sizes(menus: SizeMenus, min_participation: float) -> Audit:
    """Each size's menu, the budget over all of them, and that no client does better on a smaller size's menu.

    Nobody can reach a larger one's.
    """
    found: list[Violation] = [
        SizeViolation(*astuple(violation), examples=size, reports=size)
        for size, menu in zip(menus.examples.tolist(), menus.menus, strict=True)
        for violation in audit_offer(menu, menu, min_participation).violations
    ]
    spend = sum(menu.market.clients * float(menu.market.shares @ menu.reward) for menu in groups(menus))
    if spend > menus.budget * (1 + TOLERANCE):
        found.append(Violation("budget_feasible", spend - menus.budget))
    found += _lower_reports(menus)
    checks = ("budget_feasible", "individually_rational", "incentive_compatible")
    feasible, rational, compatible = (all(one.check != check for one in found) for check in checks)
    return Audit(feasible, rational, compatible, tuple(found))


def _lower_reports(menus: SizeMenus) -> list[Violation]:
    """The worst for each size that could be reported."""
    market, sizes, found = menus.market, menus.examples.tolist(), list[Violation]()
    costs, value = np.array([menu.market.costs for menu in menus.menus]), market.sensitivity * menus.reward
    honest = value * (1 + TOLERANCE) - costs * menus.participation**market.cost_exponent
    for place, menu in enumerate(menus.menus[:-1], 1):
        envelope = Envelope(menu.participation, menu.reward, market.sensitivity, market.cost_exponent)
        items, utility = envelope.best(costs[place:])
        gain = np.where(items == STAYS_OUT, 0, utility - honest[place:])
        row, kind = np.unravel_index(gain.argmax(), gain.shape)
        if gain[row, kind] > 0:
            lie = float(gain[row, kind]), float(costs[place + row, kind]), int(items[row, kind])
            found.append(
                SizeViolation("incentive_compatible", *lie, examples=sizes[place + row], reports=sizes[place - 1])
            )
    return found


def _lies(menu: Menu, items: Menu, envelope: Envelope, own: Array) -> list[Violation]:
    market, reward = menu.market, items.reward
    best, utility = envelope.best(market.costs)
    gain = utility - own
    slack = TOLERANCE * market.sensitivity * np.maximum(menu.reward, reward[best])
    lying = np.flatnonzero((best != STAYS_OUT) & (gain > slack))
    rows = zip(gain[lying].tolist(), market.costs[lying].tolist(), best[lying].tolist(), strict=True)
    return [Violation("incentive_compatible", *row) for row in rows]

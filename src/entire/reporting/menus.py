"""A menu and its audit, as tables and as JSON."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from decimal import Decimal
from typing import Any

import numpy as np

from entire.contracts.agreed import Agreements
from entire.contracts.audit import Audit, SizeViolation, Violation
from entire.contracts.choice import TOLERANCE
from entire.contracts.menu import Menu
from entire.contracts.rounding import Quote
from entire.contracts.size_menus import Menus, SizeMenus, typical_menu
from entire.core.arrays import Array
from entire.core.text import Sheet, counted, csv_bytes, number, percent, spread
from entire.server.privacy.policy import Calibration

_MOST_ROWS, _MOST_DEALS, _MOST_SIZES = 30, 200, 12
_UNITS = "Cost and reward are for the run, price for one round."
_CHECKS = {
    "budget_feasible": "within the budget",
    "individually_rational": "nobody loses by signing",
    "incentive_compatible": "nobody gains by lying",
}


def _columns(menu: Menu, rounds: int) -> dict[str, Array]:
    turns, utility = menu.participation * rounds, menu.utility
    return {
        "cost": menu.market.costs,
        "share": menu.market.shares,
        "participation": menu.participation,
        "expected_rounds": turns,
        "price": np.divide(menu.reward, turns, out=np.zeros(len(turns)), where=turns > 0),
        "reward": menu.reward,
        "utility": np.where(np.abs(utility) <= TOLERANCE * menu.market.sensitivity * menu.reward, 0, utility),
    }


def _items(menu: Menu, rounds: int) -> list[dict[str, Any]]:
    columns = _columns(menu, rounds)
    rows = zip(*(values.tolist() for values in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def menu_document(
    menu: Menus, agreements: Agreements, audit: Audit, rounds: int, calibration: Calibration
) -> dict[str, Any]:
    """`clients`, `budget` and `items` are the menu's. The spend and the variance factor include `agreed`.

    If each size has a menu, `by_size` has them, and `items` is a typical client's.
    """
    items, epsilons, sigma = _items(typical_menu(menu), rounds), calibration.epsilons, calibration.sigma
    totals = agreements.totals(menu)
    for item in items if epsilons else ():
        level = item["participation"]
        item |= {"epsilon": epsilons.get(level, 0.0), "noise_multiplier": level * sigma or None}
    return {
        "mechanism": typical_menu(menu).mechanism,
        "clients": menu.market.clients,
        "budget": menu.budget,
        "rounds": rounds,
        "items": [] if agreements.cover_everyone else items,
        "agreed": deal_lines(agreements, rounds, epsilons),
        "expected_spend": totals.expected_spend,
        "variance_factor": totals.variance_factor,
        "audit": asdict(audit),
        "by_size": _sizes_document(menu, rounds) if isinstance(menu, SizeMenus) else None,
    }


def _sizes_document(menus: SizeMenus, rounds: int) -> dict[str, Any]:
    sizes = zip(menus.examples.tolist(), menus.clients.tolist(), menus.menus, strict=True)
    return {
        "typical": menus.typical,
        "saving": menus.saving,
        "split": menus.split and asdict(menus.split),
        "sizes": [{"examples": size, "clients": count, "items": _items(menu, rounds)} for size, count, menu in sizes],
    }


def _menu_sheets(menus: Menus, rounds: int, epsilons: Mapping[float, float]) -> list[Sheet]:
    if isinstance(menus, Menu):
        return [menu_sheet(menus, rounds, epsilons)]
    size = counted(round(menus.typical), "example")
    title = f"Menu: optimal, for a typical client of {size} and {counted(rounds, 'round')}"
    typical = replace(menu_sheet(typical_menu(menus), rounds, {}), title=title, note=_UNITS)
    return [typical, _sizes_sheet(menus, rounds)]


def _sizes_sheet(menus: SizeMenus, rounds: int) -> Sheet:
    def span(values: Array) -> str:
        return " to ".join(dict.fromkeys(map(number, (values.min(), values.max()))))

    places, rows = np.flatnonzero(menus.clients), []
    for place in places[spread(len(places), _MOST_SIZES)]:
        columns = _columns(menus.menus[place], rounds)
        spans = [span(columns[name]) for name in ("participation", "price", "reward")]
        mean = number(float(columns["share"] @ columns["reward"]))
        rows.append([f"{menus.examples[place]:,.0f}", f"{menus.clients[place]:,}", *spans, mean])
    note = (
        f"Expected spend {number(menus.expected_spend)} of {number(menus.budget)}. "
        f"Variance factor {number(menus.variance_factor)}."
    )
    if (saving := menus.saving or 0) > 5e-4:
        note += f" That is {percent(saving)} less money than one menu for all would need."
    if (split := menus.split) and split.pay > 1.0005:
        note += (
            f" By signing as two, a client of {split.examples:,.0f} examples would raise its pay by "
            f"{percent(split.pay - 1)}, so give each partner one name."
        )
    else:
        note += " Signing as two clients would raise nobody's pay."
    if len(places) > len(rows):
        note += f" Showing {len(rows)} of {len(places):,} sizes."
    headers = ["examples", "clients", "level", "price", "reward", "mean reward"]
    return Sheet(f"A menu for each size, for {counted(int(menus.clients.sum()), 'client')}", headers, rows, note)


def menu_sheet(menu: Menu, rounds: int, epsilons: Mapping[float, float]) -> Sheet:
    columns, types = _columns(menu, rounds), len(menu.reward)
    rows = [
        [
            str(index + 1),
            *((percent if name == "share" else number)(values[index]) for name, values in columns.items()),
            *([number(epsilons.get(menu.participation[index]))] if epsilons else []),
        ]
        for index in spread(types, _MOST_ROWS)
    ]
    headers = [
        "item",
        "cost",
        "share",
        "level",
        "rounds",
        "price",
        "reward",
        "utility",
        *(["ε"] if epsilons else []),
    ]
    note = (
        f"Expected spend {number(menu.expected_spend)} of {number(menu.budget)}. "
        f"Variance factor {number(menu.variance_factor)}. {_UNITS}"
    )
    if not menu.participation.all():
        note += f" {percent(menu.market.shares[menu.participation == 0].sum())} stay out, which biases the model."
    if types > _MOST_ROWS:
        note += f" Showing {_MOST_ROWS} of {types:,} types."
    title = f"Menu: {menu.mechanism}, for {counted(menu.market.clients, 'client')} and {counted(rounds, 'round')}"
    return Sheet(title, headers, rows, note)


def offer_sheets(
    menu: Menus, agreements: Agreements | None, rounds: int, epsilons: Mapping[float, float]
) -> list[Sheet]:
    """The terms agreed by name, if any, and the menu, if anyone is offered it."""
    if agreements is None or not agreements.deals:
        return _menu_sheets(menu, rounds, epsilons)
    lines = deal_lines(agreements, rounds, epsilons)
    rows = [[str(line.pop("client")), *map(number, line.values())] for line in lines[:_MOST_DEALS]]
    note = f"They take {number(agreements.reward)} of the budget. Reward is for the run, price for one round."
    if len(lines) > len(rows):
        note += f" Showing {len(rows)} of {len(lines):,} clients."
    columns = ["client", "level", "rounds", "price", "reward", *(["ε"] if epsilons else [])]
    sheet = Sheet("Terms agreed by name", columns, rows, note, text_columns=1)
    return [sheet] if agreements.cover_everyone else [sheet, *_menu_sheets(menu, rounds, epsilons)]


def deal_lines(agreements: Agreements, rounds: int, epsilons: Mapping[float, float]) -> list[dict[str, Any]]:
    return [
        {
            "client": client,
            "participation": deal.participation,
            "expected_rounds": deal.participation * rounds,
            "price": deal.reward / (deal.participation * rounds or 1),
            "reward": deal.reward,
        }
        | ({"epsilon": epsilons.get(deal.participation, 0.0)} if epsilons else {})
        for client, deal in agreements.deals.items()
    ]


def audit_lines(audit: Audit) -> list[str]:
    words = {True: "yes", False: "NO", None: "does not apply"}
    checks = "; ".join(f"{meaning}: {words[getattr(audit, check)]}" for check, meaning in _CHECKS.items())
    worst = sorted(audit.violations, key=lambda violation: (violation.cost is not None, -violation.size))[:_MOST_ROWS]
    more = len(audit.violations) - len(worst)
    return [
        f"Audit {'passed' if audit.passed else 'FAILED'} ({checks}).",
        *map(_violation_line, worst),
        *([f"{counted(more, 'smaller violation')} not shown."] if more else []),
    ]


def _violation_line(violation: Violation) -> str:
    size, who = number(violation.size), f"A client with cost {number(violation.cost)}" if violation.cost else "A client"
    if isinstance(violation, SizeViolation):
        who += f" and {violation.examples:,.0f} examples"
        if violation.reports != violation.examples:
            return f"{who} gains {size} by reporting {violation.reports:,.0f}."
    if violation.check == "budget_feasible":
        return f"The expected spend is {size} over the budget."
    if violation.check == "min_participation":
        return f"{who} has a level {size} under the floor."
    if violation.prefers is None:
        return f"{who} loses {size} by signing, so it stays out."
    return f"{who} gains {size} by taking item {violation.prefers + 1} in place of its own."


def picks_sheet(menu: Menu, items: Menu, picks: Array) -> Sheet:
    market, rows = menu.market, []
    for index in spread(len(picks), _MOST_ROWS):
        pick = int(picks[index])
        signed = [number(items.participation[pick]), number(items.reward[pick])]
        choice = ["stays out", "–", "–"] if pick < 0 else [f"item {pick + 1}", *signed]
        rows.append([number(market.costs[index]), percent(market.shares[index]), *choice])
    title = f"Who picks what, among {counted(market.clients, 'client')} with a budget of {number(menu.budget)}"
    return Sheet(title, ["cost", "share", "picks", "level", "reward"], rows)


def quote_csv(quote: Quote, currency: str | None, epsilons: Mapping[float, float]) -> bytes:
    columns = _columns(quote.menu, quote.rounds)
    rows = [
        {
            "item": index + 1,
            "cost": float(f"{columns['cost'][index]:.14g}"),
            "participation": level,
            "expected_rounds": round(float(columns["expected_rounds"][index]), 2),
            "price": Decimal(f"{columns['price'][index]:.{quote.price_decimals}f}"),
            "reward": Decimal(f"{columns['reward'][index]:.{quote.decimals}f}"),
            "rounds": quote.rounds,
        }
        | ({"currency": currency} if currency else {})
        | ({"epsilon": epsilons.get(level, 0.0)} if epsilons else {})
        for index, level in enumerate(quote.menu.participation.tolist())
    ]
    return csv_bytes(rows, list(rows[0]))

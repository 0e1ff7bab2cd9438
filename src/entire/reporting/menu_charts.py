"""Charts of menus."""

from collections.abc import Mapping

import numpy as np

from entire.contracts.menu import Menu
from entire.contracts.size_menus import Menus, SizeMenus, typical_menu
from entire.core.arrays import Array
from entire.core.text import number, spread
from entire.reporting.charts import Chart, Series


def report_charts(menus: Menus) -> list[Chart]:
    shown = {"": typical_menu(menus)}
    if isinstance(menus, SizeMenus):
        shown = {f"{menus.examples[at]:,.0f} examples": menus.menus[at] for at in spread(len(menus.examples), 5)}
    return [*menu_charts(shown), utility_chart(typical_menu(menus))]


def menu_charts(menus: Mapping[str, Menu], prefix: str = "menu") -> list[Chart]:
    """Levels and rewards by cost."""
    charts = []
    for field, title, label in (
        ("participation", "Levels by type", "participation level"),
        ("reward", "Rewards by type", "reward for the run"),
    ):
        series = [_by_cost(name, menu, getattr(menu, field)) for name, menu in menus.items()]
        wide = any(menu.market.costs[-1] > 100 * menu.market.costs[0] for menu in menus.values())
        charts.append(Chart(f"{prefix}-{field}", title, "client's cost for the run", label, series, log_x=wide))
    return charts


def _by_cost(name: str, menu: Menu, values: Array) -> Series:
    shown = spread(len(values), 300)
    return Series(name, menu.market.costs[shown], values[shown], "marked" if len(shown) <= 30 else "line")


def utility_chart(menu: Menu, name: str = "utility") -> Chart:
    market, types = menu.market, spread(len(menu.reward), 10)
    items = np.union1d(spread(len(menu.reward), 300), types)
    value, effort = market.sensitivity * menu.reward[items], menu.participation[items] ** market.cost_exponent
    series = [
        Series(
            f"cost {number(market.costs[own])}",
            items + 1,
            value - market.costs[own] * effort,
            peak=(own + 1, menu.utility[own]),
        )
        for own in types
    ]
    return Chart(name, "Each type's utility (star: its own item)", "item", "utility", series)

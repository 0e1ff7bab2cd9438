"""The menu that a run offered, as its ledger keeps it."""

from collections.abc import Mapping
from typing import Any

from entire.contracts.market import Market
from entire.contracts.menu import Menu
from entire.store.ledger import Ledger


def menu_fact(menu: Menu, items: Menu, epsilons: Mapping[float, float]) -> dict[str, Any]:
    market = menu.market
    return {
        "market": {
            "costs": market.costs.tolist(),
            "clients": market.clients,
            "shares": market.shares.tolist(),
            "importance": market.importance.tolist(),
            "sensitivity": market.sensitivity,
            "cost_exponent": market.cost_exponent,
        },
        "budget": menu.budget,
        "mechanism": menu.mechanism,
        "by_type": [menu.participation.tolist(), menu.reward.tolist()],
        "on_offer": None if items is menu else [items.participation.tolist(), items.reward.tolist()],
        "epsilons": list(epsilons.items()),
    }


def read_menus(ledger: Ledger) -> tuple[Menu, Menu | None, dict[float, float]]:
    """The menu by type, a menu file's rows if one was offered, and the ε that was shown for each level."""
    fact = ledger.fact("menu")
    menu = Menu(*fact["by_type"], market=Market(**fact["market"]), budget=fact["budget"], mechanism=fact["mechanism"])
    return menu, fact["on_offer"] and Menu(*fact["on_offer"]), dict(fact["epsilons"])

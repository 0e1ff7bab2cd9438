"""The settings of a period that `entire extend` adds: the last period's as they were asked for, with changes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from entire.config.loading import build_config, changed
from entire.config.schema import KEYS, PATHS, Config
from entire.core.errors import InputError
from entire.data.files import matches
from entire.data.partitions import is_dealt
from entire.ledger import migrations
from entire.ledger.books import Books, Period
from entire.ledger.past_periods import settings_of

UNSET = ""  # `--set key=` gives a key back to its default.


def anchored(changes: Mapping[str, Any]) -> dict[str, Any]:
    """A path that was typed as seen from here is stored so that it is found from anywhere."""

    def anchor(path: Any) -> Any:
        if isinstance(path, list):
            return list(map(anchor, path))
        is_here = path and isinstance(path, str) and ((Path.cwd() / path).exists() or matches(path, Path.cwd()))
        return str(Path.cwd() / path) if is_here and not path.startswith("~") else path

    return {key: anchor(value) if key in PATHS else value for key, value in changes.items()}


def inherited(books: Books, changes: Mapping[str, Any]) -> tuple[Config, list[str]]:
    """With warnings."""
    if "contracts.budget" in changes:
        raise InputError("A later period's budget is its new money plus what is left. Give the first with --budget.")
    period = books.period
    before = build_config(migrations.requested_settings(books), Path.cwd())
    unset = [key for key, value in changes.items() if value == UNSET]
    for key in set(unset) - set(KEYS):
        changed(before, {key: UNSET})  # It names the nearest key.
    if _followed_the_data(period):
        unset.append("market.clients")
    values = before.model_dump(exclude_unset=True)
    for *sections, name in (key.split(".") for key in unset):
        table = values
        for section in sections:
            table = table.get(section) or {}
        table.pop(name, None)
    config = build_config(values, Path.cwd(), {key: value for key, value in changes.items() if value != UNSET})
    return _for_its_length(config, before, changes)


def _followed_the_data(period: Period) -> bool:
    """Where the data names the clients, the menu goes on being for as many as it names."""
    settings, signed = settings_of(period), period.signed
    assert signed
    names = list({*signed.clients, *signed.declined, *settings.population.absent})
    return not is_dealt(names) and settings.market.clients == len(names)


def _for_its_length(config: Config, before: Config, changes: Mapping[str, Any]) -> tuple[Config, list[str]]:
    """A round costs a client what it did, however many the period has."""
    rounds, earlier, costs = config.training.rounds, before.training.rounds, config.population.costs
    if rounds == earlier:
        return config, []
    warnings = [
        f"This period has {rounds:,} rounds and the last had {earlier:,}. A reward in {key} is for all of a period, "
        "so the price of a round changes, unless the file gives that price."
        for key, file in (("contracts.menu", config.contracts.menu), ("contracts.terms", config.contracts.terms))
        if file and key not in changes
    ]
    if config.market.costs_per == "round" or "market.costs_per" in changes:
        return config, warnings
    scaled: dict[str, Any] = {"market.costs": [cost * rounds / earlier for cost in config.market.costs]}
    if isinstance(costs, dict):
        kept = {name: cost for name, cost in costs.items() if f"population.costs.{name}" not in changes}
        scaled["population.costs"] = costs | {name: cost * rounds / earlier for name, cost in kept.items()}
    elif costs:
        scaled["population.costs"] = [cost * rounds / earlier for cost in costs]
    scaled = {key: value for key, value in scaled.items() if key not in changes}
    if scaled:
        warnings.append(
            f"{' and '.join(scaled)} were for {earlier:,} rounds. They are scaled to {rounds:,}, so that a round "
            "costs what it did."
        )
    return changed(config, scaled), warnings

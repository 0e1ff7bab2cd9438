"""The door for Python: `entire.train`."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from entire.accounts.books import Books
from entire.accounts.result import Result
from entire.arrays import positive_number
from entire.contracts.menu import Menu
from entire.data.examples import AnyDataset, Collate, prepared_by_name, servers_own
from entire.errors import InputError, suggestion
from entire.federation.fleet import Offer
from entire.home import given_path
from entire.learning.evaluation import Metric
from entire.learning.local import OwnLoop
from entire.learning.losses import Loss
from entire.offers.offer import offer_of_menu
from entire.runs.conducting import OnRound
from entire.runs.job import Door, Job
from entire.runs.lifecycle import start_or_resume
from entire.runs.rosters import Roster, earlier_rosters, per_client
from entire.runs.simulation import Simulation
from entire.settings.loading import build_config
from entire.settings.schema import MAX_SIMULATED_CLIENTS, Config
from entire.settings.training import TrainingSection

_KEYWORDS = {
    "seed": "seed",
    "privacy": "privacy",
    "screening": "screening",
    "start": "model.start",
    "period": "period.number",
    "top_up": "period.top_up",
    "round_every": "federation.round_every",
    "class_weights": "data.class_weights",
    "min_count": "data.min_count",
    **{name: f"training.{name}" for name in TrainingSection.model_fields},
    **{
        name: f"contracts.{name}"
        for name in ("budget_rule", "overrun_risk", "currency", "currency_decimals", "terms", "reprice")
    },
    **{name: f"population.{name}" for name in ("availability", "outage_rounds", "cheats", "faked_share")},
}


def train(
    model: nn.Module,
    datasets: Mapping[Any, AnyDataset],
    menu: Menu,
    *,
    costs: Mapping[Any, float],
    out: str | os.PathLike[str],
    test: AnyDataset | None = None,
    loss: Loss = nn.functional.cross_entropy,
    metrics: Mapping[str, Metric] | None = None,
    local_train: OwnLoop | None = None,
    collate: Collate | None = None,
    reference: AnyDataset | None = None,
    validation: AnyDataset | None = None,
    client_tests: Mapping[Any, AnyDataset] | None = None,
    resume: bool = False,
    progress: bool = False,
    on_round: OnRound | None = None,
    **settings: Any,
) -> Result:
    """Offer `menu` to simulated clients, train `model` with those who sign, and record their pay in `out`.

    `datasets` and `costs` map each client's name to its examples, in any form that a `DataLoader` takes, and to
    its true cost for the whole run. `collate` is that loader's `collate_fn`. `model` ends with the saved weights.

    `loss(outputs, targets)` gives a batch's mean loss. Each of `metrics` is called with the whole test
    set's outputs and targets. `local_train(model, dataset, settings)` replaces local SGD: it changes the
    model, or returns a trained copy or its state. `settings` has `epochs`, `batch_size`, `learning_rate` and `device`.

    `reference` holds a few hundred examples that no client has, with which the screen tells real work.
    `validation` holds those by which `patience` and `select_by` choose the model. `client_tests` maps clients to
    held-out examples of their own, on which each sets the model beside one trained on its examples alone.

    `on_round(progress)` is called after each round with its `round`, `invited`, `accepted`, `spent`, `metrics` and
    `period`. If it returns True, the run stops there.

    With `resume`, a run already in `out` goes on. With `period=2` and so on, that period is added to it, or
    resumed: `top_up` is its new money, and `menu` is designed again for that plus what was left.

    Further keywords are the keys of `[training]`, and `reprice`, `round_every`, `min_count`,
    `seed`, `start`, `class_weights`, `budget_rule`, `overrun_risk`, `currency`, `currency_decimals`, `terms`,
    `availability`, `outage_rounds`, `cheats`, `faked_share`, and `privacy` and `screening` (dicts with the keys of
    those sections).
    """

    def simulation(earlier: Sequence[Roster]) -> Simulation:
        by_name = prepared_by_name("datasets", _by_name("datasets", datasets), collate)
        given = {name: positive_number(f"costs[{name!r}]", cost) for name, cost in _by_name("costs", costs).items()}
        return Simulation(
            model=model,
            datasets=by_name,
            costs=per_client("costs", given, list(by_name), earlier),
            test=servers_own("test", test, collate),
            loss=loss,
            metrics=metrics or {},
            own_loop=local_train,
            reference=servers_own("reference", reference, collate),
            validation=servers_own("validation", validation, collate),
            client_tests={} if client_tests is None else _client_tests(client_tests, collate),
        )

    door, told = _PythonDoor(_config(menu, settings), menu, simulation), list[str]()
    result = start_or_resume(
        door, given_path(out), resume=resume, progress=progress, on_warnings=told.extend, on_round=on_round
    )
    if result.stop_reason == "diverged":
        told.append(f"The model diverged in round {result.rounds_completed}.")
    for warning in dict.fromkeys([*result.warnings, *told]):
        warnings.warn(warning, stacklevel=2)
    return result


@dataclass
class _PythonDoor(Door):
    """A call of `train`, with a menu that the caller has designed."""

    origin = "python"
    config: Config
    menu: Menu
    simulation: Callable[[Sequence[Roster]], Simulation]

    def prepare(self, config: Config, books: Books | None = None) -> Job:
        earlier = earlier_rosters(books, config)
        return self.simulation(earlier).job(config, earlier)

    def offer(self, config: Config, books: Books | None = None, *, progress: bool) -> Offer:
        return offer_of_menu(config, self.menu, books=books, progress=progress)

    def check_resumable(self, books: Books, out: Path) -> None:
        stored = books.period.opened.menus[0]
        if books.period.number > 1:  # Its menu was designed again, for the same costs.
            offered, given = stored.menu.market.costs, self.menu.market.costs
        else:
            offered, given = (np.append(one.participation, one.reward) for one in (stored.by_type, self.menu))
        if offered.shape != given.shape or not np.allclose(offered, given, rtol=1e-9, atol=0):
            raise InputError(f"The run in {out} was signed on another menu. Pass that one, or start a new run.")


def _config(menu: Menu, settings: Mapping[str, Any]) -> Config:
    if not isinstance(menu, Menu):
        raise InputError(f"menu is a {type(menu).__name__}. Make one with entire.design.")
    for name in settings.keys() - _KEYWORDS.keys():
        raise InputError(f"entire.train has no keyword {name!r}. {suggestion(name, _KEYWORDS)}")
    changes = {_KEYWORDS[name]: value for name, value in settings.items() if name != "screening" or value is not None}
    if isinstance(availability := settings.get("availability"), Mapping):
        changes["population.availability"] = _by_name("availability", availability)
    for name in ("device", "terms", "start"):
        if isinstance(settings.get(name), torch.device | os.PathLike):
            changes[_KEYWORDS[name]] = str(settings[name])
    return build_config({"contracts": {"budget": menu.budget, "mechanism": menu.mechanism}}, Path.cwd(), changes)


def _client_tests(given: Mapping[Any, AnyDataset], collate: Collate | None) -> dict[str, AnyDataset]:
    return prepared_by_name("client_tests", _by_name("client_tests", given), collate)


def _by_name(argument: str, given: Mapping[Any, Any]) -> dict[str, Any]:
    if not isinstance(given, Mapping) or not 0 < len(given) <= MAX_SIMULATED_CLIENTS:
        raise InputError(f"{argument} must be a dict by client name, with 1 to {MAX_SIMULATED_CLIENTS:,} entries.")
    by_name = {str(name): given[name] for name in sorted(given, key=str)}
    if len(by_name) < len(given):
        raise InputError(f"Two clients in {argument} have the same name as text. Rename one.")
    return by_name

"""The job of a model and data sets that come as Python objects: `entire.train`."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import torch
from torch import nn

from entire.config.loading import build_config
from entire.config.schema import MAX_SIMULATED_CLIENTS, TRAITS, Config
from entire.contracts.menu import Menu
from entire.core.arrays import positive_number
from entire.core.errors import InputError, suggestion
from entire.core.files import given_path
from entire.data.examples import AnyDataset, Collate, prepared_by_name, servers_own
from entire.ledger.books import Books
from entire.ledger.result import Result
from entire.ledger.values import NO_TEST, PRIVATE, check_repeats
from entire.runs.builders.simulated import simulated_job
from entire.runs.job import Job, JobBuilder, with_menu
from entire.runs.lifecycle import run_from_python
from entire.runs.period import OnRound
from entire.runs.valuing import add_values
from entire.simulation.population import Roster, earlier_rosters, per_client
from entire.torch.evaluation import Metric
from entire.torch.losses import Loss
from entire.torch.own_loop import OwnLoop
from entire.torch.simulation import SimulatedNetwork

_KEYWORDS = {
    (traits.keyword if isinstance(traits.keyword, str) else key.rpartition(".")[2]): key
    for key, traits in TRAITS.items()
    if traits.keyword or key.startswith("training.")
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
    value: bool | Literal["retrain"] = False,
    value_repeats: int | None = None,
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

    With `value`, what each client adds is worked out after the period, for `entire.value(out)` to give. It is
    estimated, which up to 50 clients get anyway. With "retrain", the model is trained again without each client,
    up to 8 times or else `value_repeats` times.

    With `resume`, a run already in `out` goes on. With `period=2` and so on, that period is added to it, or
    resumed: `top_up` is its new money, and `menu` is designed again for that plus what was left.

    Further keywords are the keys of `[training]`, and `by_size`, `reprice`, `round_every`, `min_count`,
    `seed`, `start`, `class_weights`, `budget_rule`, `overrun_risk`, `currency`, `currency_decimals`, `terms`,
    `availability`, `outage_rounds`, `cheats`, `faked_share`, and `privacy` and `screening` (dicts with the keys of
    those sections).
    """

    def job(config: Config, earlier: Sequence[Roster]) -> Job:
        by_name = prepared_by_name("datasets", _by_name("datasets", datasets), collate)
        given = {name: positive_number(f"costs[{name!r}]", cost) for name, cost in _by_name("costs", costs).items()}
        own_costs = per_client("costs", given, list(by_name), earlier)
        network = SimulatedNetwork(
            model=model,
            datasets=by_name,
            test=servers_own("test", test, collate),
            loss=loss,
            metrics=metrics or {},
            own_loop=local_train,
            reference=servers_own("reference", reference, collate),
            validation=servers_own("validation", validation, collate),
            client_tests={} if client_tests is None else _client_tests(client_tests, collate),
        )
        return simulated_job(network.simulation(config), own_costs, earlier)

    builder = _PythonBuilder(_config(menu, settings), menu, job)
    if value not in (True, False, "retrain"):
        raise InputError(f'value is {value!r}. Give True, False or "retrain".')
    check_repeats(value == "retrain", value_repeats)
    if value and builder.config.privacy:
        raise InputError(PRIVATE)
    if value and test is None:
        raise InputError(NO_TEST)
    result = run_from_python(builder, out, resume=resume, progress=progress, on_round=on_round)
    if value:
        add_values(
            builder.last_job, given_path(out), retrain=value == "retrain", repeats=value_repeats, progress=progress
        )
    return result


class _PythonBuilder(JobBuilder):
    """A call of `train`."""

    last_job: Job

    def __init__(self, config: Config, menu: Menu, job: Callable[[Config, Sequence[Roster]], Job]) -> None:
        self.config, self.menu, self._job = config, menu, job

    def build(self, config: Config, books: Books | None = None) -> Job:
        self.last_job = self._job(config, earlier_rosters(books, config))
        return self.last_job


def _config(menu: Menu, settings: Mapping[str, Any]) -> Config:
    if menu is None:
        raise InputError("menu is None. Make one with entire.design.")
    for name in settings.keys() - _KEYWORDS.keys():
        raise InputError(f"entire.train has no keyword {name!r}. {suggestion(name, _KEYWORDS)}")
    changes = {_KEYWORDS[name]: value for name, value in settings.items() if name != "screening" or value is not None}
    if isinstance(availability := settings.get("availability"), Mapping):
        changes["population.availability"] = _by_name("availability", availability)
    for name in ("device", "terms", "start"):
        if isinstance(settings.get(name), torch.device | os.PathLike):
            changes[_KEYWORDS[name]] = str(settings[name])
    return with_menu(build_config({}, Path.cwd(), changes), menu)


def _client_tests(given: Mapping[Any, AnyDataset], collate: Collate | None) -> dict[str, AnyDataset]:
    return prepared_by_name("client_tests", _by_name("client_tests", given), collate)


def _by_name(argument: str, given: Mapping[Any, Any]) -> dict[str, Any]:
    if not isinstance(given, Mapping) or not 0 < len(given) <= MAX_SIMULATED_CLIENTS:
        raise InputError(f"{argument} must be a dict by client name, with 1 to {MAX_SIMULATED_CLIENTS:,} entries.")
    by_name = {str(name): given[name] for name in sorted(given, key=str)}
    if len(by_name) < len(given):
        raise InputError(f"Two clients in {argument} have the same name as text. Rename one.")
    return by_name

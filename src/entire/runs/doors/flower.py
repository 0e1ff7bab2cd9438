"""The door for real clients on Flower: `entire.flower.serve`."""

import logging
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

from flwr.serverapp import Grid
from torch import nn

from entire.accounts.books import Books
from entire.accounts.decline import decline_warnings
from entire.accounts.result import Result
from entire.contracts.menu import bound_by_budget, offers_choice
from entire.data.examples import AnyDataset, Collate, data_digest, servers_own
from entire.errors import InputError
from entire.federation.fleet import Offer
from entire.fleets.flower.fleet import FlowerFleet
from entire.fleets.flower.survey import Described
from entire.home import given_path
from entire.learning.evaluation import Evaluator, Metric
from entire.learning.losses import Loss
from entire.learning.network import Network, device_named
from entire.learning.table_job import TableJob
from entire.learning.warm_start import warm_started
from entire.offers.offer import configured_menu, make_offer
from entire.offers.work import work_in_words
from entire.reporting.accounts import summary_lines
from entire.reporting.menus import audit_lines
from entire.reporting.text import visible
from entire.runs.conducting import OnRound
from entire.runs.doors.flower_tables import agree_on_table, ask_about_tables
from entire.runs.job import Door, Job
from entire.runs.lifecycle import start_or_resume
from entire.settings.loading import changed, load_config
from entire.settings.schema import Config
from entire.settings.table_task import TableTask
from entire.store.folder import PUBLIC_KEY
from entire.store.keys import read_private_key, signing_key

OwnData: TypeAlias = AnyDataset | str | os.PathLike[str]
_log = logging.getLogger("flwr.entire")


def serve(
    grid: Grid,
    model: nn.Module | None = None,
    *,
    config: str | os.PathLike[str],
    out: str | os.PathLike[str],
    test: OwnData | None = None,
    loss: Loss = nn.functional.cross_entropy,
    metrics: Mapping[str, Metric] | None = None,
    collate: Collate | None = None,
    reference: OwnData | None = None,
    validation: OwnData | None = None,
    screening: Mapping[str, object] | None = None,
    resume: bool = False,
    on_round: OnRound | None = None,
) -> Result:
    """Offer the menu to the nodes of `grid`, train `model` with those who sign, and record their pay in `out`.

    Call it from a `ServerApp`'s main function. `config` is a configuration file, and `screening` changes keys
    of its `[screening]`. With `resume`, a run already in `out` goes on, and a `[period]` in the file adds that
    period to it. The other arguments are those of `entire.train`.

    Without a `model`, each node trains on its own table, as `[data]` and `[model]` describe. `test`,
    `reference` and `validation` may then be tables of the server's own, by their paths.
    """
    folder = given_path(out).resolve()
    if not isinstance(screening, Mapping | None):
        raise InputError(f"screening is {screening!r:.80}. Give a dict with keys of [screening].")
    changes = {f"screening.{key}": value for key, value in (screening or {}).items()}
    own = {"test": test, "reference": reference, "validation": validation}
    door = _FlowerDoor(changed(load_config(Path(config)), changes), grid, model, own, loss, metrics or {}, collate)
    result = start_or_resume(door, folder, resume=resume, progress=True, on_warnings=_log_warnings, on_round=on_round)
    _log_warnings(decline_warnings(result.start_metrics, result.metrics))
    for line in (*summary_lines(result), f"The run is in {folder}."):
        _log.info("%s", visible(line))
    return result


def _log_warnings(warnings: Sequence[str]) -> None:
    for warning in warnings:
        _log.warning("%s", visible(warning))


@dataclass
class _FlowerDoor(Door):
    """A call of `serve`, whose real clients are offered honest menus only. `own` has the server's examples."""

    origin = "flower"
    config: Config
    grid: Grid
    model: nn.Module | None
    own: Mapping[str, OwnData | None]
    loss: Loss
    metrics: Mapping[str, Metric]
    collate: Collate | None = None
    described: Mapping[str, Described] = field(default_factory=dict)

    def locate(self, books: Books, config: Config, out: Path) -> tuple[Config, list[str]]:
        if (self.model is None) != (books.opened.encoding is not None):
            had = "no model, for the nodes' tables" if self.model else "a model"
            raise InputError(f"The run in {out} was started with {had}. Call serve in the same way.")
        if (out / PUBLIC_KEY).exists():  # A lost key is refused before anyone is asked to sign or to work.
            signing_key(out, config.own_key)
        return config, []

    def prepare(self, config: Config, books: Books | None = None) -> Job:
        if config.own_key:
            read_private_key(config.own_key)
        if config.population.absent:
            raise InputError("population.absent leaves out simulated clients, and these are real. Remove the key.")
        if config.data.reference and self.own["reference"] is None:
            raise InputError(
                "data.reference takes examples from a simulation's data, which a real server does not have. "
                "Remove the key, and pass your own examples as entire.flower.serve(..., reference=...)."
            )
        if any(config.population.cheats.values()):
            raise InputError("population.cheats makes simulated clients cheat, and these are real. Remove the key.")
        if self.model is not None:
            return self._job(config, self.model, self.loss, self.own, None)
        if isinstance(config.data.test_file, list):
            raise InputError("On Flower, data.test_file is one table on the server. Name one file.")
        known = books.opened.encoding if books else None
        if books and known and books.period.number == config.period.number:
            return self._table_job(config, known)
        offer = self.offer(config, books, progress=False)  # A bad menu is refused before any node is asked.
        self.described = ask_about_tables(self.grid, config, offer, known)
        return self._agreed_job(config, known)

    def refitted(self, job: Job, signed: Collection[str]) -> Job | None:
        if self.described.keys() <= set(signed):
            return None
        self.described = {client: told for client, told in self.described.items() if client in signed}
        return self._agreed_job(job.config, None)

    def _agreed_job(self, config: Config, known: dict[str, Any] | None) -> Job:
        agreed = agree_on_table(self.described, config, known)
        job = self._table_job(config, known or agreed.encoding.model_dump(exclude_none=True))
        return replace(job, warnings=agreed.warnings, class_counts=agreed.class_counts)

    def _table_job(self, config: Config, encoding: dict[str, Any]) -> Job:
        task = TableTask.of(config, encoding)
        table, own = TableJob(task, config.data.model_dump()), dict[str, Any](self.own)
        own["test"] = config.data.test_file if own["test"] is None else own["test"]
        for name, given in own.items():
            if isinstance(given, str | os.PathLike):
                own[name] = table.all_rows(config.locate(os.fspath(given)))
        return replace(self._job(config, table.model(config.folder), table.loss, own, task), encoding=encoding)

    def _job(self, config: Config, model: nn.Module, loss: Loss, own: Mapping[str, Any], task: TableTask | None) -> Job:
        for name, given in own.items():
            if isinstance(given, str | os.PathLike):
                raise InputError(f"{name} is a path, which only a run on tables can read. Give a Dataset.")
        sets = {name: servers_own(name, given, self.collate) for name, given in own.items()}
        network = Network(warm_started(model, config), device_named(config.training.device))
        evaluator = Evaluator(network, sets["test"], loss, self.metrics)
        columns = [feature["column"] for feature in task.encoding["features"]] if task and task.encoding else []
        steering = [(name, examples) for name, examples in sets.items() if examples is not None and name != "test"]
        return Job(
            config,
            network,
            evaluator,
            FlowerFleet(self.grid, config, network, work_in_words(config, columns), task),
            reference=sets["reference"],
            validation=replace(evaluator, test=sets["validation"]),
            data_digest=data_digest(steering) if steering else None,
        )

    def offer(self, config: Config, books: Books | None = None, *, progress: bool) -> Offer:
        menu, items = configured_menu(config)
        if not offers_choice(menu):
            raise InputError(
                f'contracts.mechanism = "{menu.mechanism}" needs clients\' true costs, so it exists in simulation '
                'only. Use "optimal".'
            )
        if not bound_by_budget(menu) and config.contracts.budget_rule == "hard":
            raise InputError(
                'contracts.mechanism = "full" pays real clients whatever the budget. Use "pooled", which invites '
                f"everyone from a budget of {menu.expected_spend:g}, or accept that with contracts.budget_rule = "
                '"expected".'
            )
        offer = make_offer(config, menu, items, books=books, progress=progress)
        if not offer.audit.passed:
            raise InputError(
                " ".join([*audit_lines(offer.audit)[:4], 'Real clients are offered no such menu. Use "optimal".'])
            )
        return offer

"""The job of a real federation: `entire.flower.serve`."""

import glob
import logging
import os
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from flwr.common.constant import APP_DIR
from flwr.serverapp import Grid
from flwr.supercore.utils import get_flwr_home

from entire.config.loading import ConfigSource, changed, config_from
from entire.config.resolved import TableTask
from entire.config.schema import Config
from entire.contracts.menu import Menu
from entire.core.errors import InputError
from entire.core.files import given_path
from entire.core.text import visible
from entire.data.tabular.client_table import ClientTable
from entire.flower.server.fleet import FlowerFleet
from entire.flower.server.invitations import Invited, for_real_clients
from entire.flower.server.tables import Described, agree_on_table, ask_about_tables
from entire.learning.choice import for_a_table, kind_of
from entire.learning.holdings import Holdings
from entire.ledger.books import Books
from entire.ledger.folder import PUBLIC_KEY
from entire.ledger.keys import read_private_key, signing_key
from entire.ledger.result import Result, quality_regression
from entire.reporting.accounts import summary_lines
from entire.reporting.offer_page import work_in_words
from entire.runs.job import Job, JobBuilder, with_menu
from entire.runs.lifecycle import start_or_resume
from entire.runs.period import OnRound
from entire.server.learner import Learner
from entire.server.offer import Offer

if TYPE_CHECKING:
    from torch import nn

    from entire.data.examples import AnyDataset, Collate
    from entire.torch.evaluation import Metric
    from entire.torch.losses import Loss

OwnData: TypeAlias = "AnyDataset | str | os.PathLike[str]"
_log = logging.getLogger("flwr.entire")


def serve(
    grid: Grid,
    model: "nn.Module | None" = None,
    *,
    config: ConfigSource = None,
    out: str | os.PathLike[str],
    menu: Menu | None = None,
    set: Mapping[str, Any] | None = None,
    test: "OwnData | None" = None,
    loss: "Loss | None" = None,
    metrics: "Mapping[str, Metric] | None" = None,
    collate: "Collate | None" = None,
    reference: "OwnData | None" = None,
    validation: "OwnData | None" = None,
    screening: Mapping[str, object] | None = None,
    resume: bool = False,
    on_round: OnRound | None = None,
) -> Result:
    """Offer the menu to the nodes of `grid`, train `model` with those who sign, and record their pay in `out`.

    Call it from a `ServerApp`'s main function. `config` and `set` are as for `entire.run`, and `screening` changes
    keys of `[screening]`. A `menu` is offered in place of the one that the settings would design. With `resume`, a run
    already in `out` goes on, and a `[period]` in the settings adds that period to it. The other arguments are those of
    `entire.train`.

    Without a `model`, each node trains on its own table, as `[data]` and `[model]` describe. `test`,
    `reference` and `validation` may then be tables of the server's own, by their paths.
    """
    folder = given_path(out).resolve()
    if isinstance(config, str | os.PathLike):
        refuse_bundled(given_path(config))
    if not isinstance(screening, Mapping | None):
        raise InputError(f"screening is {screening!r:.80}. Give a dict with keys of [screening].")
    changes = {f"screening.{key}": value for key, value in (screening or {}).items()}
    own = {"test": test, "reference": reference, "validation": validation}
    builder = FlowerBuilder(
        with_menu(changed(config_from(config, set), changes), menu),
        grid,
        model,
        own,
        loss,
        metrics or {},
        collate,
        menu,
    )
    return run_logged(builder, folder, resume=resume, on_round=on_round)


def run_logged(builder: "FlowerBuilder", folder: Path, *, resume: bool, on_round: OnRound | None) -> Result:
    result = start_or_resume(
        builder, folder, resume=resume, progress=builder.invited is None, on_warnings=_log_warnings, on_round=on_round
    )
    _log_warnings(quality_regression(result.start_metrics, result.metrics))
    for line in (*summary_lines(result), f"The run is in {folder}."):
        _log.info("%s", visible(line))
    return result


def _log_warnings(warnings: Sequence[str]) -> None:
    for warning in warnings:
        _log.warning("%s", visible(warning))


@dataclass
class FlowerBuilder(JobBuilder):
    """A call of `serve`, whose real clients are offered honest menus only. `own` has the server's examples."""

    origin = "flower"
    config: Config
    grid: Grid
    model: "nn.Module | None"
    own: "Mapping[str, OwnData | None]"
    loss: "Loss | None"
    metrics: "Mapping[str, Metric]"
    collate: "Collate | None" = None
    menu: Menu | None = None
    invited: Invited | None = None
    described: Mapping[str, Described] = field(default_factory=dict)
    choice_warnings: Sequence[str] = ()

    def locate(self, books: Books, config: Config, out: Path) -> tuple[Config, list[str]]:
        if (self.model is None) != (books.opened.encoding is not None):
            had = "no model, for the nodes' tables" if self.model else "a model"
            raise InputError(f"The run in {out} was started with {had}. Call serve in the same way.")
        if (out / PUBLIC_KEY).exists():  # A lost key is refused before anyone is asked to sign or to work.
            signing_key(out, config.own_key)
        return config, []

    def build(self, config: Config, books: Books | None = None) -> Job:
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
            from entire.torch.serving import served

            return self._job(config, *served(config, self.model, self.loss, self.own, self.metrics, self.collate))
        if isinstance(config.data.test_file, list):
            raise InputError("On Flower, data.test_file is one table on the server. Name one file.")
        config, self.choice_warnings = for_a_table(config, books, self._network_argument())
        known = books.opened.encoding if books else None
        if books and known and books.period.number == config.period.number:
            return self._table_job(config, known)
        offer = self.offer(config, books, progress=False)  # A bad menu is refused before any node is asked.
        self.described = ask_about_tables(self.grid, config, offer, known, self.invited)
        return self._agreed_job(config, known)

    def _network_argument(self) -> str | None:
        datasets = {name: given for name, given in self.own.items() if not isinstance(given, str | os.PathLike)}
        given = datasets | {"metrics": self.metrics or None, "collate": self.collate}
        return next((f"{name}=" for name, one in given.items() if one is not None), None)

    def refitted(self, job: Job, signed: Collection[str]) -> Job | None:
        if self.described.keys() <= set(signed):
            return None
        self.described = {client: told for client, told in self.described.items() if client in signed}
        return self._agreed_job(job.config, None)

    def _agreed_job(self, config: Config, known: dict[str, Any] | None) -> Job:
        agreed = agree_on_table(self.described, config, known, self.invited)
        job = self._table_job(config, known or agreed.encoding.model_dump(exclude_none=True), agreed.class_counts)
        return replace(job, warnings=[*agreed.warnings, *self.choice_warnings])

    def _table_job(self, config: Config, encoding: dict[str, Any], class_counts: list[int] | None = None) -> Job:
        task = TableTask.of(config, encoding)
        table, own = ClientTable(task, config.data.model_dump()), dict[str, Any](self.own)
        own["test"] = config.data.test_file if own["test"] is None else own["test"]
        for name, given in own.items():
            if isinstance(given, str | os.PathLike):
                own[name] = table.all_rows(config.locate(os.fspath(given)))
        family, held = kind_of(task.model).load(), Holdings(encoding, class_counts=class_counts)
        return self._job(config, *family.server(config, held, own, self.metrics, self.collate), task)

    def _job(self, config: Config, learner: Learner, digest: str | None, task: TableTask | None = None) -> Job:
        encoding = task.encoding if task else None
        words = work_in_words(config, [feature["column"] for feature in encoding["features"]] if encoding else [])
        return Job(
            config, learner, FlowerFleet(self.grid, config, learner, words, task, self.invited), digest, encoding
        )

    def offer(self, config: Config, books: Books | None = None, *, progress: bool) -> Offer:
        return for_real_clients(config, super().offer(config, books, progress=progress))


def refuse_bundled(config: Path) -> None:
    """Call it before the first message, with which a node fetches the bundle. A copy of the same name counts too."""
    installed = (get_flwr_home() / APP_DIR).resolve()
    folders = (Path(folder).resolve() for folder in (str(config.parent), *sys.path))  # Flower adds the app to these.
    if any(any(folder.rglob(glob.escape(config.name))) for folder in folders if installed in folder.parents):
        raise InputError(
            f"{config.name} is in the app's bundle, so every node would get your budget, costs and seed. Under "
            f'[tool.flwr.app] in pyproject.toml, add fab-exclude = ["{config.name}"], and give serve the absolute '
            "path of that file on the server as config. A run that has begun then goes on."
        )

"""The door for a configuration, which names the data, the model and the simulated clients."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from entire.accounts.books import Books
from entire.accounts.histories import settings_of
from entire.data.corpus import deal, load_corpus
from entire.data.examples import Corpus
from entire.data.files import has_input_files, training_files
from entire.errors import InputError
from entire.federation.fleet import Offer
from entire.learning.evaluation import Metric
from entire.learning.losses import squared_error
from entire.learning.models import build_model
from entire.learning.network import device_named
from entire.offers.offer import configured_menu, make_offer
from entire.plugins import source_digest
from entire.runs.held_out import client_tests, split_validation
from entire.runs.inheriting import UNSET, anchored, inherited
from entire.runs.job import Door, Job
from entire.runs.project import find_project
from entire.runs.rosters import Roster, earlier_rosters, true_costs
from entire.runs.simulation import Simulation
from entire.settings.loading import changed, dotted
from entire.settings.schema import Config

_SPLIT_ANEW = (
    "The run began in format 1, whose split into training and test rows holds for that one file alone. The data has "
    "changed, so it is split anew, and test rows that the first period trained on flatter the model."
)


class ConfiguredDoor(Door):
    """`entire run` with its configuration, or `entire resume` or `extend` with the `changes` of its command line.

    `on_data` is called once it is settled how the data is read, before any money is spent.
    """

    origin = "command"

    def __init__(
        self,
        config: Config | None = None,
        changes: Mapping[str, Any] | None = None,
        on_data: Callable[[Corpus], None] = lambda _: None,
        *,
        extends: bool = False,
    ) -> None:
        if config and config.period.number > 1:
            raise InputError("period.number is for Python and Flower. Add a period to this run with `entire extend`.")
        self.config, self._on_data, self._extends = config or Config(), on_data, extends
        self._changes = anchored(changes or {}) if extends else dict(changes or {})
        self._to_inherit, self._warnings = self.config, list[str]()

    @property
    def rounds(self) -> int:
        """Of the period that is being added."""
        return self._to_inherit.training.rounds

    def period(self, books: Books) -> int:
        """An `extend` that was cut off goes on with its period when it is repeated."""
        latest = books.period
        if not self._extends:
            return latest.number
        if (number := self._changes.get("period.number")) is not None:
            return changed(self.config, {"period.number": number}).period.number
        if latest.closed or latest.number == 1 or settings_of(latest).period.top_up != self._changes["period.top_up"]:
            return latest.number + 1
        self._warnings = [f"Period {latest.number} was not finished, so it goes on. No further money is added."]
        return latest.number

    def asked(self) -> dict[str, Any]:
        return {key: value for key, value in dotted(self._changes) if not (self._extends and value == UNSET)}

    def requested(self, books: Books) -> Config:
        self._to_inherit, self._warnings = inherited(books, self._changes)
        return self._to_inherit

    def to_inherit(self) -> dict[str, Any]:
        return self._to_inherit.model_dump(mode="json", exclude_unset=True)

    def locate(self, books: Books, config: Config, out: Path) -> tuple[Config, list[str]]:
        located, warnings = find_project(books.opened.project, config, out)
        return located, [*self._warnings, *warnings]

    def has_job(self, config: Config) -> bool:
        model = config.plugins.get("model.name")
        return has_input_files(config) and (model is None or source_digest(model, config.folder) is not None)

    def prepare(self, config: Config, books: Books | None = None) -> Job:
        device_named(config.training.device)
        if books is None:
            return self._job(config, load_corpus(config))
        encoding, rosters = books.opened.encoding, earlier_rosters(books, config)
        is_old = bool(books.opened.migrated_from and config.data.file)
        if is_old and (config.period.number == 1 or _has_first_rows(config, books)):
            corpus = load_corpus(config, first_rules=True)
        else:  # A period that goes on has had its tables checked.
            members = () if config.period.number <= books.period.number else None
            corpus = load_corpus(config, encoding=encoding, members=members)
            corpus = replace(corpus, warnings=[*corpus.warnings, *([_SPLIT_ANEW] if is_old else [])])
        job = self._job(config, corpus, rosters)
        self._show_data()
        return replace(job, encoding=job.encoding if encoding is None else encoding)

    def refitted(self, job: Job, signed: Collection[str]) -> Job | None:
        described = set(getattr(self._corpus, "described", ()))
        if described <= set(signed):
            self._show_data()
            return None
        return self._job(job.config, load_corpus(job.config, members=described & set(signed)))

    def _show_data(self) -> None:
        self._on_data(replace(self._corpus, warnings=[*self._corpus.warnings, *getattr(self._corpus, "notes", ())]))

    def _job(self, config: Config, corpus: Corpus, earlier: Sequence[Roster] = ()) -> Job:
        corpus, validation = split_validation(config, corpus)
        self._corpus = corpus
        datasets = deal(config, corpus, len(earlier[0].names) if earlier else None)
        if "clients" not in config.market.model_fields_set:
            config = changed(config, {"market.clients": len(datasets)})
        metrics: dict[str, Metric] = {}
        if corpus.classes is None:
            metrics["rmse"] = lambda outputs, labels: corpus.label_deviation * (outputs - labels).square().mean().sqrt()
        simulation = Simulation(
            model=build_model(config, corpus),
            datasets=datasets,
            costs=true_costs(config, datasets, earlier) * config.population.cost_factor,
            test=corpus.test,
            loss=nn.functional.cross_entropy if corpus.classes else squared_error,
            metrics=metrics,
            reference=corpus.reference,
            validation=validation.examples,
            client_tests=client_tests(corpus, set(datasets)),
            test_owners=corpus.test_owners,
            validation_owners=validation.owners,
            dealt=corpus.owners is None,
        )
        job = simulation.job(config, earlier)
        return replace(job, encoding=corpus.preprocessing, warnings=[*corpus.warnings, *job.warnings])

    def offer(self, config: Config, books: Books | None = None, *, progress: bool) -> Offer:
        return make_offer(config, *configured_menu(config), books=books, progress=progress)


def _has_first_rows(config: Config, books: Books) -> bool:
    """Whether the file is still the one that version 0.1.0 split, so that its test rows can stay test rows."""
    first = books.periods[0]
    with suppress(InputError):
        settings = changed(settings_of(first, config.folder), {"data.file": config.data.file})
        if len(training_files(settings)) == 1 and not config.data.test_file:
            return ConfiguredDoor().prepare(settings, books).data_digest == first.opened.data_digest
    return False

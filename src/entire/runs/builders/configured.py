"""The job of a configuration, which names the data, the model and the simulated clients: `entire.run`."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from entire.config.loading import ConfigSource, changed, config_from, dotted
from entire.config.schema import Config
from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.core.groups import rows_by_owner
from entire.core.plugins import source_digest
from entire.core.text import listed
from entire.data.corpus import deal, labels_of, load_corpus, set_aside, warned_of_few_positives, without
from entire.data.files import has_input_files
from entire.data.rows import Corpus, Rows
from entire.learning.choice import for_a_table, kind_of
from entire.learning.holdings import Holdings
from entire.ledger.books import Books
from entire.ledger.past_periods import settings_of
from entire.ledger.project import find_project
from entire.ledger.result import Result
from entire.runs.builders.simulated import simulated_job
from entire.runs.inherited_settings import UNSET, anchored, inherited
from entire.runs.job import Job, JobBuilder, OtherDataError
from entire.runs.lifecycle import run_from_python
from entire.runs.period import OnRound
from entire.simulation.population import Roster, earlier_rosters, true_costs

_VALIDATION_SHARE = 0.15


def run(
    config: ConfigSource = None,
    *,
    out: str | os.PathLike[str],
    set: Mapping[str, Any] | None = None,
    resume: bool = False,
    progress: bool = False,
    on_round: OnRound | None = None,
) -> Result:
    """Do what `entire run` does: sign simulated clients, train the model, and record their pay in `out`.

    `config` is a TOML file or a dict of its sections, and `set` changes settings by their dotted keys, as in
    `{"training.rounds": 50}`. The other keywords are those of `entire.train`.
    """
    builder = ConfiguredBuilder(config_from(config, set))
    return run_from_python(builder, out, resume=resume, progress=progress, on_round=on_round)


class ConfiguredBuilder(JobBuilder):
    """A simulation that its settings describe whole: a new one from `config`, or a stored one with `changes`.

    `on_data` is called once it is settled how the data is read, before any money is spent.
    """

    origin = "command"
    compares_alone = True

    def __init__(
        self,
        config: Config | None = None,
        changes: Mapping[str, Any] | None = None,
        on_data: Callable[[Corpus], None] = lambda _: None,
        *,
        extends: bool = False,
    ) -> None:
        if config and config.period.number > 1:
            raise InputError("period.number is for entire.train and Flower. Add a period here with `entire extend`.")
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
        return super().asked() | {
            key: value for key, value in dotted(self._changes) if not (self._extends and value == UNSET)
        }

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

    def build(self, config: Config, books: Books | None = None) -> Job:
        if books is None:
            return self._job(config, load_corpus(config))
        encoding, goes_on = books.opened.encoding, config.period.number <= books.period.number
        try:  # A period that goes on has had its tables checked.
            corpus = load_corpus(config, encoding=encoding, members=() if goes_on and encoding else None)
        except InputError as error:
            raise OtherDataError(str(error)) from error
        job = self._job(config, corpus, earlier_rosters(books, config), encoding)
        self._show_data()
        return job

    def refitted(self, job: Job, signed: Collection[str]) -> Job | None:
        described = set(getattr(self._corpus, "described", ()))
        if described <= set(signed):
            self._show_data()
            return None
        return self._job(job.config, load_corpus(job.config, members=described & set(signed)))

    def _show_data(self) -> None:
        self._on_data(replace(self._corpus, warnings=[*self._corpus.warnings, *getattr(self._corpus, "notes", ())]))

    def _job(
        self, config: Config, corpus: Corpus, earlier: Sequence[Roster] = (), encoding: dict[str, Any] | None = None
    ) -> Job:
        config, told = for_a_table(config) if "features" in corpus.preprocessing else (config, [])
        (family := kind_of(config.model.name).load()).check_device(config.training.device)
        corpus, validation = split_validation(config, corpus)
        self._corpus = corpus
        datasets = deal(config, corpus, len(earlier[0].names) if earlier else None)
        if "clients" not in config.market.model_fields_set:
            config = changed(config, {"market.clients": len(datasets)})
        # As nodes, they would not sign. Their updates would be zeros, whose pay the screen holds.
        idle = [name for name, rows in datasets.items() if corpus.task == "survival" and not labels_of(rows).any()]
        if 0 < len(idle) < len(datasets):
            config = changed(config, {"population.absent": list(dict.fromkeys([*config.population.absent, *idle]))})
            told.append(f"These clients have no event to train on, so they do not sign: {listed(idle)}.")
        held = Holdings(
            encoding=corpus.preprocessing,
            test=corpus.test,
            reference=corpus.reference,
            validation=validation.examples,
            clients=datasets,
            client_tests=client_tests(corpus, set(datasets)),
            test_owners=corpus.test_owners,
            validation_owners=validation.owners,
        )
        costs = true_costs(config, datasets, earlier) * config.population.cost_factor
        simulation = family.simulation(config, held, corpus)
        job = simulated_job(simulation, costs, earlier, corpus.preprocessing if encoding is None else encoding)
        return replace(job, warnings=[*corpus.warnings, *told, *job.warnings], compares_alone=self.compares_alone)


@dataclass(frozen=True)
class Validation:
    """The rows by which a run selects its model, each with its client if the data says it."""

    examples: Rows | None = None
    owners: Array | None = None


def split_validation(config: Config, corpus: Corpus) -> tuple[Corpus, Validation]:
    """Some of the training rows. The test set stays apart, so that no choice has seen it."""
    if not config.training.selects:
        return corpus, Validation()
    key = "training.select_by" if config.training.patience is None else "training.patience"
    if corpus.owners is not None:
        config.refuse_if_private(key, "validation rows taken from named clients")
    train, owners = corpus.train, corpus.owners
    held = set_aside(config, corpus, config.data.validation_share or _VALIDATION_SHARE, "validation")
    if not held.any():
        raise InputError(
            f"{key} needs validation rows, and the {len(train):,} training rows leave none. Remove the key."
        )
    corpus = warned_of_few_positives(config, corpus, train.where(held), "validation")
    return without(corpus, held), Validation(train.where(held), None if owners is None else owners[held])


def client_tests(corpus: Corpus, clients: set[str]) -> dict[str, Rows]:
    if corpus.test is None or corpus.test_owners is None:
        return {}
    by_owner = zip(*rows_by_owner(corpus.test_owners), strict=True)
    return {name: corpus.test.subset(rows) for name, rows in by_owner if name in clients}

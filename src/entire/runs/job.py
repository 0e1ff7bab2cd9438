"""What a door hands to the lifecycle."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from entire.accounts.books import Books
from entire.data.examples import AnyDataset
from entire.federation.fleet import Fleet, Offer
from entire.learning.evaluation import Evaluator
from entire.learning.network import Network
from entire.learning.rehearsal import LocalWork
from entire.learning.replay import Repeat
from entire.screening.samples import Sample
from entire.settings.loading import dotted
from entire.settings.resolved import LocalTraining
from entire.settings.schema import Config
from entire.state import State
from entire.store.entries import Origin

Auditor: TypeAlias = Callable[[str, LocalTraining, Iterable[Sample]], list[Repeat]]


@dataclass(frozen=True)
class Job:
    """What is trained, by whom, and how it is judged. `config` has what the data decided, such as the clients.

    `training(state)` is entered for the rounds, once the model is as the ledger has it. `auditor` repeats a
    client's sampled work, which only a simulation can. `validation` is what a model is selected by, and
    `class_counts` has the clients' number of examples in each class, if `data.class_weights` needs it.
    """

    config: Config
    network: Network
    evaluator: Evaluator
    fleet: Fleet
    training: Callable[[State], AbstractContextManager[object]] = nullcontext
    reference: AnyDataset | None = None
    auditor: Auditor | None = None
    data_digest: str | None = None
    encoding: dict[str, Any] | None = None
    warnings: list[str] = field(default_factory=list)
    validation: Evaluator | None = None
    class_counts: Sequence[int] | None = None
    local_work: LocalWork | None = None  # What simulated clients train on, for the rehearsal.

    @property
    def simulated(self) -> bool:
        return self.auditor is not None


class Door(ABC):
    """A way to start or resume a run. `config` holds the settings that the caller gave."""

    origin: Origin
    config: Config

    @abstractmethod
    def prepare(self, config: Config, books: Books | None = None) -> Job:
        """Load and check the job, for a run that has these `books` if it exists. On resuming, `config` is stored."""

    @abstractmethod
    def offer(self, config: Config, books: Books | None = None, *, progress: bool) -> Offer:
        """What a new period puts to its clients."""

    def refitted(self, job: Job, signed: Collection[str]) -> Job | None:
        """A first period's job made again without the clients who described their tables and did not sign, if any."""
        return None

    def period(self, books: Books) -> int:
        """The number of the period that the caller means."""
        return self.config.period.number

    def requested(self, books: Books) -> Config:
        """The settings that the caller wants for a new period."""
        return self.config

    def to_inherit(self) -> dict[str, Any] | None:
        """The settings from which the next period's start, if this door does not get them whole each time."""
        return None

    def asked(self) -> dict[str, Any]:
        """The settings that the caller gave, by dotted keys, as JSON has them."""
        return dict(dotted(self.config.model_dump(mode="json", exclude_unset=True)))

    def locate(self, books: Books, config: Config, out: Path) -> tuple[Config, list[str]]:
        """The stored settings as seen from where the job's files lie now, and warnings about that."""
        return config, []

    def check_resumable(self, books: Books, out: Path) -> None:  # noqa: B027
        """Refuse what only this door can tell apart from the stored run."""

    def has_job(self, config: Config) -> bool:
        """Whether there is a job to check a finished run against. Without one, its files are just written again."""
        return True

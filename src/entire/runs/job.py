"""The one job that a configuration, Python and Flower each build, and that the lifecycle runs."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from entire.config.loading import changed, dotted
from entire.config.schema import Config
from entire.contracts.configured import configured_menu
from entire.contracts.menu import Menu
from entire.core.errors import InputError
from entire.ledger.books import Books
from entire.ledger.entries import Origin
from entire.server.fleet import Fleet
from entire.server.learner import Learner
from entire.server.offer import Offer, make_offer, offer_of_menu
from entire.server.privacy.policy import privacy_policy


@dataclass(frozen=True)
class Job:
    """What is trained, and by whom. `config` also has what the data decided, such as the number of clients."""

    config: Config
    learner: Learner
    fleet: Fleet
    data_digest: str | None = None
    encoding: dict[str, Any] | None = None
    warnings: list[str] = field(default_factory=list)
    clients: Collection[str] = ()  # Of a simulation: those that have data.
    compares_alone: bool = True  # At the close, clients set the model beside ones of their own.

    @property
    def needs_secret(self) -> bool:
        """Real clients could work out whatever follows from the seed, whose default is no secret."""
        return self.fleet.is_real or privacy_policy(self.config).secret_draws


class OtherDataError(InputError):
    """The data is not what a period was signed with."""


class JobBuilder(ABC):
    """One call's settings, and the means to make its job. Without a `menu`, the settings design one.

    `origin` is stored, so that a run can say how it is to be resumed.
    """

    origin: Origin = "python"
    config: Config
    menu: Menu | None = None

    @abstractmethod
    def build(self, config: Config, books: Books | None = None) -> Job:
        """Load and check the job, for a run that has these `books` if it exists. On resuming, `config` is stored."""

    def offer(self, config: Config, books: Books | None = None, *, progress: bool) -> Offer:
        """What a new period puts to its clients."""
        if self.menu is not None:
            return offer_of_menu(config, self.menu, books=books, progress=progress)
        return make_offer(config, *configured_menu(config), books=books, progress=progress)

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
        """The settings from which the next period's start, if the caller does not give them whole each time."""
        return None

    def asked(self) -> dict[str, Any]:
        """The settings that a resumed period must have, by dotted keys, as JSON has them."""
        given = self.config.model_dump(mode="json", exclude_unset=True, exclude={"market"} if self.menu else None)
        is_later = self.config.period.number > 1  # The caller's budget is then the first period's.
        return {key: value for key, value in dotted(given) if not (is_later and key == "contracts.budget")}

    def locate(self, books: Books, config: Config, out: Path) -> tuple[Config, list[str]]:
        """The stored settings as seen from where the job's files lie now, and warnings about that."""
        return config, []

    def has_job(self, config: Config) -> bool:
        """Whether there is a job to check a finished run against. Without one, its files are just written again."""
        return True


def with_menu(config: Config, menu: Menu | None) -> Config:
    """A menu that was designed beforehand brings its own budget and market."""
    if menu is None:
        return config
    if not isinstance(menu, Menu):
        raise InputError(f"menu is a {type(menu).__name__}. Make one with entire.design.")
    if config.contracts.menu:
        raise InputError("contracts.menu names a file, and menu= is given too. Keep one of the two.")
    keys = ("clients", "sensitivity", "cost_exponent", "size_exponent")
    market = {f"market.{key}": getattr(menu.market, key) for key in keys}
    return changed(config, market | {"contracts.budget": menu.budget, "contracts.mechanism": menu.mechanism})

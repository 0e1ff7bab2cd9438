"""The objects that decide a round's arithmetic, made from the settings."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from entire.config.schema import Config
from entire.core.arrays import Array
from entire.core.errors import InputError, suggestion
from entire.core.plugins import load_object
from entire.core.randomness import Randomness
from entire.server.aggregators import AGGREGATORS, Aggregator
from entire.server.optimisers import OPTIMISERS
from entire.server.optimisers.base import ServerOptimiser
from entire.server.privacy.policy import Privacy, privacy_policy
from entire.server.schedules import SCHEDULES, Rota, Schedule, Systematic

Kind = TypeVar("Kind")


@dataclass(frozen=True)
class Method:
    """A schedule, an aggregator and a server optimiser, under a privacy policy that allows them."""

    schedule: Schedule
    aggregator: Aggregator
    optimiser: ServerOptimiser
    privacy: Privacy

    @classmethod
    def of(cls, config: Config, noise: float = 0) -> "Method":
        """Until a recipe has chosen them, the aggregator and the optimiser are the plainest."""
        training, privacy = config.training, privacy_policy(config, noise)
        schedule = make_part("schedule", chosen_schedule(config), Schedule, SCHEDULES, config.folder)  # type: ignore[type-abstract]
        if isinstance(schedule, Rota):
            first = 1 + getattr(training, "rounds_before", 0)
            schedule.rounds = range(first, first + training.rounds)
        aggregator = make_aggregator(config, "unbiased" if training.aggregator is None else training.aggregator)
        optimiser = make_optimiser(config, "sgd" if training.server_optimiser is None else training.server_optimiser)
        privacy.check_method(training, schedule, aggregator)
        return cls(schedule, aggregator, optimiser, privacy)

    def invite(self, draws: Randomness, round_number: int) -> Array:
        """The invitees' indexes, rising."""
        clients = len(self.schedule.levels)
        invited = np.asarray(self.schedule.invite(self.schedule.round_draws(draws, round_number)))
        distinct = np.unique(invited).astype(np.int64)
        whole = invited.dtype.kind in "iu" and invited.shape == distinct.shape
        if invited.size and not (whole and 0 <= distinct[0] <= distinct[-1] < clients):
            raise InputError(
                f"training.schedule returned {invited!r:.80}. Return different indexes from 0 to {clients - 1}."
            )
        return distinct


def chosen_schedule(config: Config) -> object:
    """It is chosen before sign-up, since confirmation depends on it. A recipe may swap in one of the same `spend`."""
    if config.training.schedule is not None:
        return config.training.schedule
    steady = config.training.recipe != "paper" and privacy_policy(config).objection_to(Systematic()) is None
    return "systematic" if steady else "independent"


def make_aggregator(config: Config, given: object) -> Aggregator:
    return make_part("aggregator", given, Aggregator, AGGREGATORS, config.folder)  # type: ignore[type-abstract]


def make_optimiser(config: Config, given: object) -> ServerOptimiser:
    return make_part("server_optimiser", given, ServerOptimiser, OPTIMISERS, config.folder)


def make_part(
    key: str, given: object, kind: type[Kind], built_in: Mapping[str, Callable[[], Kind]], folder: Path
) -> Kind:
    """`given` is a built-in name, `my_module:name`, an object of `kind`, or a class or function that makes one."""
    setting, found = f"training.{key}", given
    if isinstance(given, str):
        if ":" not in given and given not in built_in:
            raise InputError(f"{setting} = {given!r} is unknown. {suggestion(given, [*built_in, 'my_module:name'])}")
        found = built_in.get(given) or load_object(setting, given, folder)
    if not isinstance(found, kind) and callable(found):
        _refuse_unmakeable(setting, given, found)
        found = found()
    if not isinstance(found, kind):
        raise InputError(
            f"{setting} = {given!r:.80} is no entire.{kind.__name__}. Give one of {', '.join(built_in)}, "
            f"or a subclass of entire.{kind.__name__}."
        )
    return found


def _refuse_unmakeable(setting: str, given: object, maker: Any) -> None:
    if inspect.isabstract(maker):
        raise InputError(f"{setting} = {given!r} lacks {' and '.join(sorted(maker.__abstractmethods__))}. Define it.")
    try:
        inspect.signature(maker).bind()
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{setting} = {given!r} cannot be called without arguments ({error}). Name an instance of it."
        ) from None

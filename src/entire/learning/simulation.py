"""A learner with its simulated clients' examples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from entire.config.resolved import LocalTraining
from entire.config.schema import Config
from entire.core.arrays import Array
from entire.core.groups import groups_at
from entire.core.weights import Weights
from entire.data import row_digests
from entire.data.rows import Rows
from entire.evaluation.assessment import Request
from entire.evaluation.readout import ClientSums
from entire.learning.holdings import Holdings
from entire.server.learner import Learner, Turn


class StandIn(Protocol):
    """What works on cheats' substitute examples, which are numbered in their order."""

    def work(self, weights: Weights, local: LocalTraining, turn: Turn) -> Weights: ...
    def value_sums(self, dataset: int, weights: Weights, request: Request) -> ClientSums: ...


@dataclass(frozen=True)
class Substitute:
    """The examples that a cheat works on: some `rows` of its own, or its own with the labels of others.

    `labels_from` has a client and one of its examples for each of the cheat's. Clients are their places.
    """

    client: int
    rows: Array | None = None
    labels_from: Sequence[tuple[int, int]] | None = None


@dataclass(frozen=True)
class Simulation:
    """`config` has what the learner decided, and `examples` how many each client has, in the order of their names.

    `work_on` gives what works on some substitutes. The `unable` decline.
    """

    config: Config
    learner: Learner
    examples: dict[str, int]
    data_digest: str
    commitments: dict[str, str]
    work_on: Callable[[Sequence[Substitute]], StandIn]
    warnings: list[str] = field(default_factory=list)
    unable: Sequence[str] = ()


def needs_commitments(config: Config) -> bool:
    return config.screening.spot_checks > 0 or (config.screening.enabled and not config.privacy)


def simulation_of_rows(config: Config, held: Holdings, make: Callable[[Config, Holdings], Learner]) -> Simulation:
    def work_on(substitutes: Sequence[Substitute]) -> StandIn:
        clients = {str(place): _rows(one, list(held.clients.values())) for place, one in enumerate(substitutes)}
        return make(config, replace(held, clients=clients, client_tests={}))

    others = {"": held.test, "\0reference": held.reference, "\0validation": held.validation}
    named = [*held.clients.items(), *((name, own) for name, own in others.items() if own is not None)]
    committed = held.clients if needs_commitments(config) else {}
    return Simulation(
        config=config,
        learner=make(config, held),
        examples={name: len(own) for name, own in held.clients.items()},
        data_digest=row_digests.data_digest(named),
        commitments={name: row_digests.commitment(own) for name, own in committed.items()},
        work_on=work_on,
    )


def _rows(substitute: Substitute, everyone: Sequence[Rows]) -> Rows:
    own = everyone[substitute.client]
    if substitute.labels_from is None:
        return own if substitute.rows is None else own.subset(substitute.rows)
    targets = np.array([everyone[donor].targets[everyone[donor].rows[row]] for donor, row in substitute.labels_from])
    return Rows(own.inputs[own.rows], targets, groups=groups_at(own.groups, own.rows))

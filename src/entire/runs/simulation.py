"""Put a simulated fleet together from clients' data sets, as a job."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import nn

from entire.aggregation.assessment import Assessment, Request
from entire.arrays import Array
from entire.data.commitments import commitment
from entire.data.examples import AnyDataset, are_plain_rows, data_digest, reading, size
from entire.errors import InputError, suggestion
from entire.fleets.simulated.cheating import Cast, Cheaters
from entire.fleets.simulated.dropouts import Dropouts
from entire.fleets.simulated.fleet import Population, SimulatedFleet
from entire.fleets.simulated.workers import Workers
from entire.learning.apart import forks_are_spoilt
from entire.learning.assessing import assess
from entire.learning.blame import blaming, cannot_train
from entire.learning.evaluation import Evaluator, Metric
from entire.learning.labels import count_classes, count_outputs
from entire.learning.local import OwnLoop
from entire.learning.losses import Loss
from entire.learning.network import Network, device_named
from entire.learning.objective import Objective
from entire.learning.paths import choose_trainer, kernel_of
from entire.learning.rehearsal import LocalWork
from entire.learning.replay import repeat_all
from entire.learning.warm_start import warm_started
from entire.processes import available_cores
from entire.randomness import Randomness
from entire.reporting.text import listed
from entire.runs.job import Job
from entire.runs.rosters import Roster, cheats_of, per_client
from entire.settings.loading import changed
from entire.settings.schema import Config
from entire.state import State
from entire.weights import Weights

_NO_WORKERS = (
    "Clients train in this process alone: on a host with a GPU, PyTorch cannot fork once it has run a backward pass. "
    "For training.workers to count, start the run in a fresh process."
)
_TOO_FEW_TO_TEST = "The clients hold out fewer than data.min_count = {} rows in all, so the model is not tested."


@dataclass(frozen=True)
class Simulation:
    """A model and simulated clients. `datasets` and `costs`, for the whole run, are in the order of their names.

    `client_tests` has the clients' own held-out examples. The owners name the client of each of the server's examples.
    Clients that were `dealt` their examples have one holder between them.
    """

    model: nn.Module
    datasets: Mapping[str, AnyDataset]
    costs: Array
    test: AnyDataset | None
    loss: Loss
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    own_loop: OwnLoop | None = None
    reference: AnyDataset | None = None
    validation: AnyDataset | None = None
    client_tests: Mapping[str, AnyDataset] = field(default_factory=dict)
    test_owners: Array | None = None
    validation_owners: Array | None = None
    dealt: bool = False

    def job(self, config: Config, earlier: Sequence[Roster] = ()) -> Job:
        device = device_named(config.training.device)
        names, datasets = list(self.datasets), list(self.datasets.values())
        availability = per_client("population.availability", config.population.availability, names, earlier)
        # A user's loop may have side effects, which a forked process would lose.
        # A pretrained model keeps all cores busy with one client, and each worker would need room for a batch.
        fine_tunes = config.training.recipe == "finetune"
        usual = 1 if self.own_loop or fine_tunes else available_cores()
        count = 1 if device.type == "cuda" else config.training.workers or usual

        floor, sgd = config.data.min_count, config.training.local_optimiser == "sgd"
        network = Network(warm_started(self.model, config), device)
        initial = network.read()
        owners = {f"the client {name!r}": dataset for name, dataset in self.datasets.items()}
        trainer = choose_trainer(
            network, datasets, self.loss, self.own_loop, next(iter(owners)), 1 if self.dealt else floor
        )
        threads = torch.get_num_threads() if fine_tunes and count == 1 else None
        workers = Workers(trainer, initial.parameters, count, threads, sgd=sgd)
        randomness, population = Randomness.from_seed(config.seed), config.population
        cast = Cast(cheats_of(config, names, earlier), population.faked_share, randomness)
        make_trainer = partial(choose_trainer, network, loss=self.loss, own_loop=self.own_loop)
        cheaters = Cheaters(cast, datasets, config.training.batch_size, make_trainer) if cast.kinds else None
        self._check_client_tests(network)
        labelled, objective = config.training.personalise or config.data.class_weights, Objective(network, self.loss)
        with blaming(cannot_train(next(iter(owners)))):
            classes = count_outputs(objective, datasets[0]) if labelled else None
        network.load(initial)  # Trying the model out may have moved its buffers.
        commits = config.screening.spot_checks > 0 or (config.screening.enabled and config.privacy is None)
        judge, gone = (
            partial(self._assess, network, initial),
            {name for one in earlier for name in one.names} - set(names),
        )
        named = self._all_datasets()
        with ThreadPoolExecutor(1) as beside:  # Hashing leaves Python's lock free.
            begun = beside.submit(data_digest, named) if are_plain_rows(own for _, own in named) else None
            clients = self._population(judge, commits=commits, checked=config.screening.spot_checks > 0)
        fleet = SimulatedFleet(
            replace(clients, absent=set(population.absent) - gone),
            workers,
            Dropouts(availability, population.outage_rounds, randomness),
            cheaters,
        )

        def training(state: State) -> AbstractContextManager[None]:
            if cheaters:
                cheaters.state = state
            return workers.running()

        places = {name: place for place, name in enumerate(names)}
        evaluator = Evaluator(network, self.test, self.loss, self.metrics, trainer.forward, self.test_owners)
        is_too_small = 0 < evaluator.clients_examples < floor
        return Job(
            config=changed(config, {"training.workers": count}),
            network=network,
            evaluator=replace(evaluator, test=None, owners=None) if is_too_small else evaluator,
            fleet=fleet,
            training=training,
            reference=self.reference,
            auditor=lambda client, local, samples: repeat_all(trainer, places[client], local, samples),
            data_digest=begun.result() if begun else data_digest(named),
            warnings=[
                *_naming_cheats(cast, names),
                *([_TOO_FEW_TO_TEST.format(floor)] if is_too_small else []),
                *([_NO_WORKERS] if workers.would_fork and forks_are_spoilt() else []),
            ],
            validation=replace(evaluator, test=self.validation, owners=self.validation_owners),
            class_counts=count_classes(objective, datasets, classes, floor) if classes else None,
            local_work=LocalWork(owners, self.loss, self.own_loop, kernel_of(trainer, network, sgd=sgd)),
        )

    def _all_datasets(self) -> list[tuple[str, AnyDataset]]:
        # Clients' tests that are rows of the test set add nothing, and released runs have digests without them.
        tests = {f"\0test {name}": own for name, own in self.client_tests.items() if self.test_owners is None}
        others = {"": self.test, "\0reference": self.reference, "\0validation": self.validation, **tests}
        return [*self.datasets.items(), *((name, own) for name, own in others.items() if own is not None)]

    def _check_client_tests(self, network: Network) -> None:
        if unknown := sorted(self.client_tests.keys() - self.datasets.keys()):
            advice = suggestion(unknown[0], list(self.datasets)[:20])
            raise InputError(f"client_tests names the client {unknown[0]!r}, which has no data. {advice}")
        if self.test_owners is None:
            for name, own in self.client_tests.items():
                Evaluator(network, own, self.loss).check(f"test set of {name!r}")

    def _assess(
        self, network: Network, initial: Weights, client: str, weights: Weights, request: Request
    ) -> Assessment | None:
        if client not in self.client_tests and not request.local.personalise:
            return None
        network.load(initial)
        held_out = self.client_tests.get(client)
        return assess(network, weights, self.datasets[client], held_out, self.loss, request, self.own_loop)

    def _population(
        self, judge: Callable[[str, Weights, Request], Assessment | None], *, commits: bool, checked: bool
    ) -> Population:
        commitments = {}
        for name, own in self.datasets.items() if commits else ():
            with reading(repr(name)):
                commitments[name] = commitment(own, checked=checked)
        sizes = [size(dataset) for dataset in self.datasets.values()]
        return Population(list(self.datasets), self.costs, sizes, self.own_loop is not None, commitments, judge)


def _naming_cheats(cast: Cast, names: Sequence[str]) -> list[str]:
    cheats = defaultdict(list)
    for place, kind in cast.kinds.items():
        cheats[kind].append(names[place])
    return [f"These simulated clients cheat by {kind}: {listed(own, 100)}." for kind, own in cheats.items()]

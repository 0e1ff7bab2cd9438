"""A simulation of a PyTorch model on clients' data sets."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

from torch import nn

from entire.config.loading import changed
from entire.config.resolved import LocalTraining
from entire.config.schema import Config
from entire.core.arrays import Array
from entire.core.errors import InputError, cannot_train, error_context, suggestion
from entire.core.weights import Weights
from entire.data.commitments import commitment
from entire.data.examples import AnyDataset, are_plain_rows, data_digest, packed, reading, size
from entire.evaluation.assessment import Request
from entire.evaluation.readout import ClientSums
from entire.learning.simulation import Simulation, StandIn, Substitute, needs_commitments
from entire.server.learner import Turn
from entire.torch.evaluation import Evaluator, Metric
from entire.torch.fast.trainer_selection import choose_trainer
from entire.torch.fork_safety import forks_are_spoilt
from entire.torch.labels import count_classes, count_outputs
from entire.torch.learner import SimulatedClients, TorchLearner
from entire.torch.losses import Loss
from entire.torch.network import Network, device_named
from entire.torch.objective import Objective
from entire.torch.own_loop import OwnLoop
from entire.torch.preflight.client_trial import LocalWork
from entire.torch.readout import value_sums
from entire.torch.substitutes import dataset_of
from entire.torch.trainer import Trainer
from entire.torch.warm_start import warm_started
from entire.torch.workers import Workers

_NO_WORKERS = (
    "Clients train in this process alone: on a host with a GPU, PyTorch cannot fork once it has run a backward pass. "
    "For training.workers to count, start the run in a fresh process."
)
_TOO_FEW_TO_TEST = "The clients hold out fewer than data.min_count = {} {} in all, so the model is not tested."


@dataclass(frozen=True)
class _StandIn:
    trainer: Trainer
    network: Network
    loss: Loss

    def work(self, weights: Weights, local: LocalTraining, turn: Turn) -> Weights:
        return self.trainer.train(weights, local, [turn])[0]

    def value_sums(self, dataset: int, weights: Weights, request: Request) -> ClientSums:
        return value_sums(self.network, weights, self.trainer.datasets[dataset], None, self.loss, request)


@dataclass(frozen=True)
class SimulatedNetwork:
    """A model and simulated clients. `datasets` are in the order of their names.

    `client_tests` has the clients' own held-out examples. The owners name the client of each of the server's examples.
    """

    model: nn.Module
    datasets: Mapping[str, AnyDataset]
    test: AnyDataset | None
    loss: Loss
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    own_loop: OwnLoop | None = None
    reference: AnyDataset | None = None
    validation: AnyDataset | None = None
    client_tests: Mapping[str, AnyDataset] = field(default_factory=dict)
    test_owners: Array | None = None
    validation_owners: Array | None = None
    encoding: dict[str, Any] | None = None

    def simulation(self, config: Config) -> Simulation:
        learner = self._learner(config, warnings := list[str]())

        def work_on(substitutes: Sequence[Substitute]) -> StandIn:
            datasets = packed([dataset_of(one, list(self.datasets.values())) for one in substitutes])
            trainer = choose_trainer(learner.network, datasets, self.loss, self.own_loop)
            return _StandIn(trainer, learner.network, self.loss)

        named = self._all_datasets()
        with ThreadPoolExecutor(1) as beside:  # Hashing leaves Python's lock free.
            begun = beside.submit(data_digest, named) if are_plain_rows(own for _, own in named) else None
            commitments = self._commitments(config)
        examples = {name: size(own) for name, own in self.datasets.items()}
        digest = begun.result() if begun else data_digest(named)
        return Simulation(learner.config, learner, examples, digest, commitments, work_on, warnings)

    def _learner(self, config: Config, warnings: list[str]) -> TorchLearner:
        datasets, floor = list(self.datasets.values()), config.data.min_count
        network = Network(warm_started(self.model, config), device_named(config.training.device))
        initial = network.read()
        owners = {f"the client {name!r}": dataset for name, dataset in self.datasets.items()}
        first = next(iter(owners))
        trainer = choose_trainer(network, datasets, self.loss, self.own_loop, first)
        workers = Workers(trainer, network, config.training, has_own_loop=self.own_loop is not None)
        self._check_client_tests(network)
        labelled, objective = config.training.personalise or config.data.class_weights, Objective(network, self.loss)
        with error_context(cannot_train(first)):
            classes = count_outputs(objective, datasets[0]) if labelled else None
        counts = count_classes(objective, datasets, classes, floor) if classes else None
        network.load(initial)  # Trying the model out may have moved its buffers.
        evaluator = Evaluator(network, self.test, self.loss, self.metrics, self.test_owners)
        if evaluator.are_too_few(floor):
            evaluator = replace(evaluator, test=None, owners=None)
            warnings.append(_TOO_FEW_TO_TEST.format(floor, config.data.counted))
        if workers.would_fork and forks_are_spoilt():
            warnings.append(_NO_WORKERS)
        held_out = {
            place: self.client_tests[name] for place, name in enumerate(self.datasets) if name in self.client_tests
        }
        return TorchLearner(
            config=changed(config, {"training.workers": workers.count}),
            network=network,
            evaluator=evaluator,
            validation=replace(evaluator, test=self.validation, owners=self.validation_owners),
            encoding=self.encoding,
            reference=self.reference,
            class_counts=counts,
            clients=SimulatedClients(LocalWork(owners, self.loss, self.own_loop), workers, held_out),
        )

    def _all_datasets(self) -> list[tuple[str, AnyDataset]]:
        # Clients' tests that are rows of the test set add nothing.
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

    def _commitments(self, config: Config) -> dict[str, str]:
        commitments, checked = {}, config.screening.spot_checks > 0
        for name, own in self.datasets.items() if needs_commitments(config) else ():
            with reading(repr(name)):
                commitments[name] = commitment(own, checked=checked)
        return commitments

"""The PyTorch learner: any `nn.Module`, trained by local steps whose mean the server descends along."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from entire.config.resolved import LocalTraining, ResolvedConfig
from entire.config.schema import Config
from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.core.randomness import Randomness
from entire.core.state import State
from entire.core.weights import Weights
from entire.data.examples import AnyDataset, Examples
from entire.evaluation.assessment import Assessment, Request
from entire.evaluation.differences import Rise
from entire.evaluation.metrics import Units
from entire.evaluation.predictions import EvaluationResult, Intercepts
from entire.evaluation.readout import ClientSums, Readout
from entire.ledger.model_files import MODEL_PLAN, FrozenNote
from entire.ledger.state import StoredState
from entire.screening.examiner import bytes_a_client
from entire.screening.screen import Screen
from entire.server.learner import Learner, ModelFacts, Turn
from entire.server.privacy.policy import privacy_policy
from entire.server.selection import Criterion
from entire.torch import checkpoint
from entire.torch.assessment import assess
from entire.torch.evaluation import Evaluator
from entire.torch.fork_safety import in_clean_process
from entire.torch.importance import column_rises
from entire.torch.local_baseline import trained_alone
from entire.torch.losses import class_weighted, is_squared_error
from entire.torch.model_form import NetworkForm
from entire.torch.network import Network
from entire.torch.personal import shifted
from entire.torch.preflight import server_trial, validation
from entire.torch.preflight.client_trial import LocalWork
from entire.torch.readout import readout, value_sums
from entire.torch.reference import ReferenceExamples
from entire.torch.trainer import learnt_norms
from entire.torch.workers import Workers

Value = TypeVar("Value")
_ADAPTER_SHARE = 0.1
_RIDGES = {"linear": 0.03, "mlp": 0.1}  # On a table, times the root of its width. Chosen on synthetic ones.


@dataclass(frozen=True)
class SimulatedClients:
    """The clients' side of a simulation. `held_out` has each one's test examples, by its number."""

    work: LocalWork
    workers: Workers
    held_out: Mapping[int, AnyDataset]


@dataclass
class TorchLearner(NetworkForm, Learner):
    """A model with the server's own examples. A real server has no `clients`.

    `class_counts` has the clients' number of examples in each class, if `data.class_weights` needs it.
    """

    config: Config
    network: Network
    evaluator: Evaluator
    validation: Evaluator
    encoding: dict[str, Any] | None = None
    reference: AnyDataset | None = None
    class_counts: Sequence[int] | None = None
    clients: SimulatedClients | None = None

    def __post_init__(self) -> None:
        self.layout, self.clients_test_examples = self.network.layout, self.evaluator.clients_examples
        self.arithmetic = self.clients.workers.arithmetic if self.clients else ""
        self._first, self.test_owners = self.network.read(), self.evaluator.owners
        if "features" in (self.encoding or {}) and self.config.model.name in _RIDGES:
            first, *_, last = self.layout.shapes.values()
            self.table_shape = first[1], last[0]

    @property
    def works_ahead(self) -> bool:  # type: ignore[override]
        """A user's loop may leave traces."""
        return self._clients.workers.are_beside and not self._clients.work.own_loop

    @property
    def _clients(self) -> SimulatedClients:
        assert self.clients
        return self.clients

    def first_weights(self, config: ResolvedConfig) -> Weights:
        return self._first

    def work(self, weights: Weights, local: LocalTraining, turn: Turn) -> Weights:
        return self._clients.workers.trainer.train(weights, local, [turn])[0]

    def working(self) -> AbstractContextManager[object]:
        return self._clients.workers.running()

    def work_all(self, weights: Weights, local: LocalTraining, turns: Iterable[Turn], count: int) -> Iterator[Weights]:
        return self._clients.workers.train(weights, local, turns, count)

    def flaw(self, update: Weights, weights: Weights) -> str | None:
        variances = (buffer for name, buffer in update.buffers.items() if name.endswith("running_var"))
        return "a negative variance" if any((variance < 0).any() for variance in variances) else None

    def evaluate(self, weights: Weights) -> Mapping[str, float]:
        return self.evaluator(weights)

    def examine(self, weights: Weights, parts: Intercepts | None = None) -> EvaluationResult | None:
        return None if self.evaluator.test is None else self.evaluator.examine(weights, parts)

    def validate(self, weights: Weights, parts: Intercepts, config: ResolvedConfig) -> Mapping[str, float]:
        evaluator, wanted = self.validation, Criterion.of(config).metric
        if by_class := config.training.class_weights:  # The plain loss is not what training lowers.
            evaluator = replace(evaluator, loss=class_weighted(by_class, self.network.device))
        result = evaluator.examine(weights, parts, predictions=wanted != "loss" and wanted not in evaluator.metrics)
        return Criterion.of(config).figures(result, Units.of(self.encoding))

    def assess(self, dataset: int, weights: Weights, request: Request) -> Assessment | None:
        clients = self._clients
        if dataset not in clients.held_out and not request.local.personalise:
            return None
        self.network.load(self._first)
        examples = clients.workers.trainer.datasets[dataset], clients.held_out.get(dataset)
        return assess(self.network, weights, *examples, clients.work.loss, request, clients.work.own_loop)

    def column_rises(self, weights: Weights, min_count: int) -> list[Rise]:
        return column_rises(self.evaluator, weights, self.encoding, min_count)

    def pooled(self, request: Request, *, largest: bool = False) -> EvaluationResult | None:
        tables = (
            [own for own in self.clients.workers.trainer.datasets if isinstance(own, Examples)] if self.clients else []
        )
        if not (tables and request.alone and self.evaluator.test is not None):
            return None
        rows, work = max(tables, key=len), self._clients.work
        if not largest:
            rows = Examples(rows.inputs, rows.targets, np.concatenate([own.rows for own in tables]), groups=rows.groups)
        self.network.load(self._first)
        weights = trained_alone(self.network, rows, work.loss, request.local, request.alone, work.own_loop)
        return self.examine(weights) if weights else None

    def readout(self, weights: Weights) -> Readout | None:
        return readout(self.network, weights, self.evaluator.test, self.evaluator.loss, self.test_owners)

    def value_sums(self, dataset: int, weights: Weights, request: Request) -> ClientSums:
        clients = self._clients
        examples = clients.workers.trainer.datasets[dataset], clients.held_out.get(dataset)
        return value_sums(self.network, weights, *examples, clients.work.loss, request)

    def shifted(self, weights: Weights, shift: Array) -> Weights | None:
        return shifted(self.network, weights, shift)

    def save(self, weights: Weights, state: StoredState) -> bytes:
        """The user's own model gets these weights too."""
        note = FrozenNote.of(state)
        return self.network.release(weights, with_frozen=not (note and note.apart))

    def constants(self, out: Path) -> dict[str, Array]:
        return checkpoint.keep_frozen(self.network, out) | checkpoint.model_plan(self.network)

    def load(self, state: StoredState, out: Path) -> None:
        checkpoint.restore_frozen(self.network, state, out)
        if state.get(MODEL_PLAN) is None:
            state[MODEL_PLAN] = checkpoint.model_plan(self.network)[MODEL_PLAN]

    def most_update_bytes(self) -> int:
        return self._first.parameters.nbytes + sum(buffer.nbytes for buffer in self._first.buffers.values())

    def check(self, config: Config) -> list[str]:
        privacy_policy(config).check_model(self.network.statistics(), self.network.untracked())
        if not np.isfinite(self._first.parameters).all():
            raise InputError("The model starts with NaN or infinite parameters. Initialise it afresh.")
        self.evaluator.check()
        limits = validation.check_settings(self)
        warnings, self.training_path = self._tried(partial(server_trial.rehearse, self))
        return [*limits, *warnings]

    def facts(self) -> ModelFacts:
        parameters = self._first.parameters
        sketches = bytes_a_client(len(parameters), has_reference=self.reference is not None)
        return ModelFacts(
            update_bytes=parameters.nbytes,
            own_loop=bool(self.clients and self.clients.work.own_loop),
            class_counts=self.class_counts,
            adapter=parameters.nbytes < _ADAPTER_SHARE * self.network.frozen.size,
            learnt_norms=learnt_norms(self.network.module),
            screen_bytes=self.config.screening.enabled * sketches,
            has_reference=self.reference is not None,
            ridge=_RIDGES[self.config.model.name] * math.sqrt(self.table_shape[0]) if self.table_shape else 0,
        )

    def screen(self, config: Config, state: State, secret: Randomness) -> Screen:
        loss, reference = self.evaluator.loss, None
        if self.reference is not None:
            reference = ReferenceExamples(self.network, self.reference, loss, secret)
        *_, outputs = self.layout.shapes.values()
        is_regression = is_squared_error(loss) or outputs[:1] == (1,)  # A client's own loop has its own loss.
        alone = not privacy_policy(config).may_react_to_replies
        return Screen(self.layout.shapes, state, secret, reference, private=alone, regression=is_regression)

    def unchecked(self, config: Config) -> list[str]:
        """The screen is tried out, so that an unusable reference is refused before sign-up."""
        return self._tried(lambda: self.screen(config, {}, Randomness.from_seed(config.seed)).unchecked)

    def _tried(self, trial: Callable[[], Value]) -> Value:
        """A trial needs autograd, and must not spoil the workers that are still to be forked."""
        will_fork = self.clients and self.clients.workers.would_fork
        return in_clean_process(trial, self.network.device) if will_fork else trial()

"""The trees learner: the server's side, and in a simulation the clients' too."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from entire.config.resolved import LocalTraining, ResolvedConfig
from entire.config.schema import Config
from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.core.randomness import Randomness
from entire.core.state import State
from entire.core.weights import Assignment, Weights
from entire.data.rows import Rows
from entire.data.tabular.encoding import Preprocessing
from entire.evaluation.assessment import Assessment, Request
from entire.evaluation.differences import Rise
from entire.evaluation.metrics import Units
from entire.evaluation.predictions import EvaluationResult, Intercepts
from entire.evaluation.readout import ClientSums, Readout, Sums
from entire.evaluation.values import Below
from entire.learning.choice import network_setting
from entire.learning.holdings import Holdings
from entire.server.combiners import Setup
from entire.server.learner import Learner, ModelFacts, Turn
from entire.server.selection import Criterion, check_selection
from entire.trees.alone import grown_alone
from entire.trees.client import Client
from entire.trees.forest import Forest
from entire.trees.form import ForestForm
from entire.trees.grower import Grower, how_fitted
from entire.trees.held_out import HeldOut
from entire.trees.message import empty_message, most_bytes
from entire.trees.readout import line_steps, readout
from entire.trees.screen import TreeScreen
from entire.trees.worker import TreeWorker

_IN_SPLITS = 0.35  # Fitted to retraining, on the development tables of the benchmark.


class TreeLearner(ForestForm, Learner):
    """The simulated clients withhold what rests on fewer than `min_count` rows."""

    def __init__(self, held: Holdings, min_count: int) -> None:
        super().__init__(encoding := Preprocessing.model_validate(held.encoding))
        self._held, self._units = held, Units.of(held.encoding)
        self._workers = [
            TreeWorker(self, rows, held.client_tests.get(name), min_count) for name, rows in held.clients.items()
        ]
        self._test, self._validation = (
            None if rows is None else HeldOut(encoding, self.shape, rows, owners)
            for rows, owners in ((held.test, held.test_owners), (held.validation, held.validation_owners))
        )
        self.clients_test_examples = self._test.clients_rows if self._test else 0
        self.test_owners = held.test_owners
        self.table_shape = encoding.width, encoding.outputs

    def first_weights(self, config: ResolvedConfig) -> Weights:
        return Weights(Forest.first(self.shape).vector())

    def work(self, weights: Weights, local: LocalTraining, turn: Turn) -> Weights:
        return self._workers[turn.dataset].work(weights, local, Assignment(0))

    def zero_update(self, weights: Weights) -> Array:
        return empty_message(self.forest(weights))

    def most_update_bytes(self) -> int:
        return most_bytes(self.shape)

    def combiner(self, setup: Setup) -> Grower:
        rounds = setup.training.rounds, setup.training.rounds_before
        weight = max(setup.training.class_weights or [1])
        return Grower(self.shape, setup.fractions, setup.examples, setup.state, *rounds, weight, setup.luck)

    def evaluate(self, weights: Weights) -> Mapping[str, float]:
        return result.measured if (result := self.examine(weights)) else {}

    def examine(self, weights: Weights, parts: Intercepts | None = None) -> EvaluationResult | None:
        return self._test.result(self.forest(weights), parts) if self._test else None

    def validate(self, weights: Weights, parts: Intercepts, config: ResolvedConfig) -> Mapping[str, float]:
        assert self._validation
        result = self._validation.result(self.forest(weights), parts, config.training.class_weights)
        return Criterion.of(config).figures(result, self._units)

    def assess(self, dataset: int, weights: Weights, request: Request) -> Assessment | None:
        return self._workers[dataset].assess(weights, request)

    def column_rises(self, weights: Weights, min_count: int) -> list[Rise]:
        return self._test.column_rises(self.forest(weights), min_count) if self._test else []

    def pooled(self, request: Request, *, largest: bool = False) -> EvaluationResult | None:
        if not (self._test and self._held.clients and request.alone):
            return None
        rows = max(self._held.clients.values(), key=len)
        if not largest:
            everyones = np.concatenate([own.rows for own in self._held.clients.values()])
            rows = Rows(rows.inputs, rows.targets, everyones, rows.groups)
        return self._test.result(grown_alone(self.shape, rows, request.alone.rounds, request.local.class_weights))

    def readout(self, weights: Weights) -> Readout | None:
        return readout(self.forest(weights), self._test.rows, owners=self.test_owners) if self._test else None

    def learnt_below(self, weights: Weights, state: State, lines: Mapping[str, Sums]) -> Below:
        ridges, left = how_fitted(self.shape, state)
        return Below(_IN_SPLITS * (1 - left), line_steps(self.forest(weights), ridges, lines))

    def value_sums(self, dataset: int, weights: Weights, request: Request) -> ClientSums:
        return self._workers[dataset].value_sums(weights, request)

    def check(self, config: Config) -> list[str]:
        if setting := network_setting(config):
            raise InputError(f'{setting} needs a network, and model.name is "trees". Remove one of the two.')
        if config.data.class_weights and not self.shape.classes:
            raise InputError("data.class_weights needs classes, and the label has none. Remove the key.")
        if config.training.personalise and self.shape.task == "survival":
            raise InputError(
                "training.personalise adds nothing to survival: each site has its own baseline. Remove it."
            )
        if config.training.selects:
            held = self._validation
            are_too_few = bool(held and held.clients_rows and held.rows.group_count < config.data.min_count)
            first_result = partial(held.result, Forest.first(self.shape)) if held else None
            check_selection(config, first_result, are_too_few=are_too_few)
        return []

    def facts(self) -> ModelFacts:
        has_reference, counts = self._held.reference is not None, self._class_counts()
        return ModelFacts(most_bytes(self.shape), own_loop=False, class_counts=counts, has_reference=has_reference)

    def screen(self, config: Config, state: State, secret: Randomness) -> TreeScreen:
        reference = None if self._held.reference is None else Client(self.shape, self._held.reference, 1)
        weight = max(getattr(config.training, "class_weights", None) or [1])
        return TreeScreen(self.shape, state, reference, max(1, weight))

    def unchecked(self, config: Config) -> list[str]:
        return [
            "The screen cannot tell honest sums over made-up rows or random labels from those over real ones. "
            "`entire value` shows what each partner adds."
        ]

    def _class_counts(self) -> list[int] | None:
        if not (self._held.clients and self.shape.classes):
            return self._held.class_counts
        labels = np.concatenate([rows.targets[rows.rows] for rows in self._held.clients.values()])
        return list(np.bincount(labels, minlength=self.shape.classes).tolist())

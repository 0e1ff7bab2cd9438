"""The seam between a programme and its kind of model. All that concerns money is written above it, once."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy

from entire.config.resolved import LocalTraining, ResolvedConfig
from entire.config.schema import Config
from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.core.randomness import Randomness
from entire.core.state import State
from entire.core.weights import Assignment, Weights, split
from entire.evaluation.assessment import Assessment, Request
from entire.evaluation.differences import Rise
from entire.evaluation.predictions import EvaluationResult, Intercepts
from entire.evaluation.readout import ClientSums, Readout, Sums
from entire.evaluation.values import Below
from entire.ledger.state import StoredState
from entire.screening.update import UpdateScreen
from entire.server.combiners import Combiner, Descent, Setup
from entire.server.model_form import ModelForm

NOT_FINITE = "values that are not finite"
WRONG_FORM = "wrong names, shapes or types"


@dataclass(frozen=True)
class Turn:
    """One update to make: the number of the client's data set, and what to do with it.

    A thread that makes the update may call `on_made` with it, which takes work off the server's.
    """

    dataset: int
    assignment: Assignment
    on_made: Callable[[Weights], None] | None = None


@dataclass(frozen=True)
class ModelFacts:
    """What a recipe knows of the model. With `own_loop`, clients' work takes no correction.

    An `adapter` is a small part of a frozen model. `learnt_norms` names the BatchNorm layers that have statistics.
    `ridge` / √examples is the penalty that it needs on its squared weights. One that `grows` is not descended on.
    """

    update_bytes: int
    own_loop: bool = True
    class_counts: Sequence[int] | None = None
    adapter: bool = False
    learnt_norms: Sequence[str] = ()
    screen_bytes: int = 0  # For each client.
    has_reference: bool = False
    ridge: float = 0
    grows: bool = False


class Learner(ModelForm, ABC):
    """A kind of model: it does a client's work, validates and combines replies, and evaluates, saves and loads.

    An update is a flat array. The server weighs, clips, sums and noises those itself, so that the step is unbiased
    and private for every learner. Its `combiner` says what the sum means for the model.
    """

    #: How many of the test examples are named clients' rows.
    clients_test_examples = 0
    #: Each test example's client, where that is known.
    test_owners: Array | None = None
    #: The numbers of inputs and of outputs, if a personal part has a slope for each input, as on a table.
    table_shape: tuple[int, int] | None = None
    #: What does the arithmetic, in words. A run that goes on with another warns that it rounds differently.
    arithmetic = ""
    #: Which of its ways to train the simulated clients take, if it has several. `check` finds that out.
    training_path = ""
    #: Whether `work_all` begins at once, goes on beside its caller, and leaves no trace if it is dropped.
    works_ahead = False

    @abstractmethod
    def first_weights(self, config: ResolvedConfig) -> Weights:
        """The model that a run starts from."""

    @abstractmethod
    def work(self, weights: Weights, local: LocalTraining, turn: Turn) -> Weights:
        """A client's update."""

    def zero_update(self, weights: Weights) -> Array:
        """It has the shape and the type of every update from these weights. Only a model that grows may vary them."""
        return np.zeros_like(weights.parameters)

    def most_update_bytes(self) -> int:
        """With its buffers. A longer reply is not read. A model that grows must state it."""
        return 8 * sum(map(math.prod, self.layout.shapes.values()))

    def flaw(self, update: Weights, weights: Weights) -> str | None:
        """Why a finite update of the right form must be rejected, if it must."""
        return None

    def combiner(self, setup: Setup) -> Combiner:
        return Descent(setup, self.layout.shapes)

    @abstractmethod
    def evaluate(self, weights: Weights) -> Mapping[str, float]:
        """The `loss` and any other cheap figures on the test set. Nothing if there is none."""

    def save(self, weights: Weights, state: StoredState) -> bytes:
        """The model's file."""
        return safetensors.numpy.save(split(weights.parameters, self.layout.shapes) | dict(weights.buffers))

    def constants(self, out: Path) -> dict[str, Array]:
        """What a new run stores of the model besides its weights, for `load` to find."""
        return {}

    def load(self, state: StoredState, out: Path) -> None:
        """Called before a stored model is worked on."""

    # The rest is optional: trials before sign-up, speed, screening, and finer evaluation.

    def check(self, config: Config) -> list[str]:
        """Refuse, before anyone signs, a job that cannot be trained. Returns warnings."""
        if config.training.selects or config.training.personalise or config.data.class_weights:
            raise InputError("This learner takes none of patience, select_by, personalise and class_weights.")
        return []

    def facts(self) -> ModelFacts:
        return ModelFacts(self.most_update_bytes())

    def working(self) -> AbstractContextManager[object]:
        """It is entered for a simulation's rounds."""
        return nullcontext()

    def work_all(self, weights: Weights, local: LocalTraining, turns: Iterable[Turn], count: int) -> Iterator[Weights]:
        """The updates of `count` turns, in order. Each is valid until the next is asked for."""
        return (self.work(weights, local, turn) for turn in turns)

    def screen(self, config: Config, state: State, secret: Randomness) -> UpdateScreen | None:
        return None

    def unchecked(self, config: Config) -> list[str]:
        """What the screen will not see, in sentences."""
        return ["This learner has no screen, so any well-formed update is used."]

    def examine(self, weights: Weights, parts: Intercepts | None = None) -> EvaluationResult | None:
        """On the test set, with each client's personal part if `parts` are given."""
        return EvaluationResult(dict(metrics), 0) if (metrics := self.evaluate(weights)) else None

    def validate(self, weights: Weights, parts: Intercepts, config: ResolvedConfig) -> Mapping[str, float]:
        """The figures by which a model is selected."""
        return {}

    def assess(self, dataset: int, weights: Weights, request: Request) -> Assessment | None:
        """A simulated client's findings on its own held-out examples."""
        return None

    def column_rises(self, weights: Weights, min_count: int) -> list[Rise]:
        """Of the loss on the test set, when each of a table's columns is shuffled."""
        return []

    def pooled(self, request: Request, *, largest: bool = False) -> EvaluationResult | None:
        """On the test set: the model that is trained `alone` on all simulated clients' rows, or on the largest's."""
        return None

    def readout(self, weights: Weights) -> Readout | None:
        """The last layer on the test set."""
        return None

    def learnt_below(self, weights: Weights, state: State, lines: Mapping[str, Sums]) -> Below:
        """From the combiner's `state`, and what the clients told of a line that is fitted first."""
        return Below()

    def value_sums(self, dataset: int, weights: Weights, request: Request) -> ClientSums:
        """What a simulated client tells about its value."""
        return ClientSums()

    def shifted(self, weights: Weights, shift: Array) -> Weights | None:
        """With `shift` added to the outputs, if the model can take that in."""
        return None

"""Take a job through one round before anyone signs: train, screen, aggregate, evaluate, save and load.

It works on copies and with draws of its own, and writes nothing.
"""

import copy
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np
import safetensors.torch

from entire.config.loading import changed, given_parts
from entire.config.resolved import ResolvedConfig
from entire.config.schema import Config
from entire.contracts.money import Terms
from entire.core.errors import InputError, error_context
from entire.core.randomness import Randomness
from entire.core.weights import Weights
from entire.data.examples import size, subset_of
from entire.ledger.entries import SignedUp
from entire.screening.screen import Screen
from entire.screening.update import Update
from entire.server import recipes
from entire.server.global_model import GlobalModel, initial_state
from entire.server.learner import Learner
from entire.server.method import Method
from entire.torch.evaluation import NoLabelsError
from entire.torch.fast.trainer import CompiledTrainer
from entire.torch.network import Network
from entire.torch.preflight.client_trial import Rehearsal

if TYPE_CHECKING:
    from entire.torch.learner import SimulatedClients, TorchLearner

_FEW = 8  # Test examples, and updates for an aggregator of the user's, which may need several.
_DRAWS = Randomness(b"rehearsal")


def rehearse(learner: "TorchLearner") -> tuple[list[str], str]:
    """Refuses a job that cannot be trained. Returns warnings and the training path. Real clients try their part."""
    work, network = learner.clients and learner.clients.work, learner.network.twin()
    examples = [size(one) for one in work.datasets.values()] if work else [1] * min(learner.config.market.clients, 1000)
    federation = recipes.Federation(_everyone(examples), learner.facts())
    config, weights = recipes.provisional(_with_copied_parts(learner.config), federation), network.read()
    update, warnings = Weights(np.full_like(weights.parameters, 1e-6), weights.buffers), []
    path = ""
    if learner.clients:
        rehearsal = Rehearsal(learner.network, network, learner.clients.work, config.training.local, alone=False)
        rehearsed = rehearsal.run()
        update, warnings = rehearsed.update, rehearsed.warnings
        path = _path(learner.clients, config, rehearsal)
    with error_context(
        "The server's part of a trial round fails", "Check the schedule, aggregator and server optimiser."
    ):
        weights = _advanced(config, learner, weights, update, examples)
    _evaluate(learner, network, weights)
    with error_context("The model cannot be saved and loaded again", "Check its state_dict and load_state_dict."):
        saved = safetensors.torch.load(network.release(weights, with_frozen=False))
        network.original.load_state_dict(saved, strict=False)
    return warnings, path


def _path(clients: "SimulatedClients", config: ResolvedConfig, rehearsal: Rehearsal) -> str:
    if isinstance(clients.workers.trainer, CompiledTrainer) and config.training.local_optimiser == "sgd":
        return "compiled"
    obstacle = "local_train is given" if clients.work.own_loop else rehearsal.obstacle_to_replay()
    return f"plain, since {obstacle}" if obstacle else "replayed"


def _everyone(examples: list[int]) -> SignedUp:
    """As if all had signed for every round."""
    terms, count = [Terms(1.0, 1.0, Fraction(1))], len(examples)
    return SignedUp(terms=terms, clients=list(map(str, range(count))), picks=[0] * count, examples=examples)


def _with_copied_parts(config: Config) -> Config:
    """A part that cannot be copied gives way to the recipe's."""
    copies: dict[str, object] = dict.fromkeys(given_parts(config))
    for key, part in given_parts(config).items():
        with suppress(Exception):
            copies[key] = copy.deepcopy(part)
    return changed(config, copies) if copies else config


def _advanced(
    config: ResolvedConfig, learner: Learner, start: Weights, update: Weights, examples: list[int]
) -> Weights:
    state, method, clients = initial_state(start), Method.of(config), len(examples)
    method.schedule.start(np.full(clients, 0.5), np.ones(clients))
    method.invite(_DRAWS, 1)
    model = GlobalModel(method, config.training, learner, np.array(examples, float), state)
    if flaw := model.flaw(update):
        raise InputError(f"Every update would be rejected, for {flaw}. Check the model's buffers.")
    if config.screening.enabled:
        list(Screen(learner.layout.shapes, state, _DRAWS).review(start, [Update(0, update, examples=examples[0])]))
    is_built_in = type(method.aggregator).__module__.startswith("entire.")
    for index in range(1 if is_built_in else min(_FEW, clients)):
        model.add(index, Update(index, update, model.correction(index)).content, 1.0)
    model.advance(1, _DRAWS)
    return model.released


def _evaluate(learner: "TorchLearner", network: Network, weights: Weights) -> None:
    """A metric of the user's may need more examples, and has been tried on all of them."""
    if (test := learner.evaluator.test) is not None:
        few = subset_of(test, np.arange(min(_FEW, size(test))))
        evaluator = replace(learner.evaluator, network=network, test=few, metrics={}, owners=None)
        with error_context("The model cannot be evaluated once it has trained"), suppress(NoLabelsError):
            evaluator.examine(weights)

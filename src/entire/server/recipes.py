"""Recipes: the training settings that the user left open, decided from the clients who signed."""

import math
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from entire.config.loading import given_parts, validated
from entire.config.resolved import ResolvedConfig
from entire.config.schema import Config
from entire.config.training import part_name
from entire.core.errors import InputError
from entire.core.randomness import Randomness
from entire.evaluation.assessment import MOST_ROUNDS_ALONE, Alone
from entire.ledger.entries import SignedUp
from entire.screening.samples import MODELS_A_SAMPLE
from entire.server.kinds import MOST_UPDATES
from entire.server.learner import ModelFacts
from entire.server.method import chosen_schedule, make_aggregator, make_optimiser
from entire.server.optimisers import OPTIMISERS
from entire.server.optimisers.base import ServerOptimiser
from entire.server.optimisers.whitened import is_scarce
from entire.server.privacy.policy import privacy_policy

_PAPER_RATE = 0.01
# The tuned recipe's constants, chosen on validation splits of the training sets.
_HALF_RATE_COHORT = 10
_REFERENCE_ROUNDS = 200
_LEAST_BRIEF_COHORT = 5  # With fewer, most kinds of client are known only by stale updates.
# AdamW's rates, for all of a pretrained model, and for an adapter or a new head in a run of at most so many steps.
_GENTLE_RATE, _ADAPTER_RATE, _ADAPTER_STEPS = 1e-4, 1e-2, 160
_SGD_FACTOR = 10
_ADAMW_RATE = 1e-3  # PyTorch's own, for a model that starts afresh.
_ALL_ROUNDS_ALONE, _FEWEST_ROUNDS_ALONE = 2000, 30  # Of all clients together, and of each.


@dataclass(frozen=True)
class Federation:
    """What a recipe knows: those who signed, the model, the rounds of earlier periods, and if menus go by size."""

    signed: SignedUp
    model: ModelFacts
    rounds_before: int = 0
    by_size: bool = False

    @property
    def clients(self) -> int:
        return len(self.signed.clients)

    @property
    def cohort(self) -> float:
        return _cohort(self.signed)

    def mean_steps(self, config: Config) -> float:
        return sum(map(config.training.steps, self.signed.examples)) / self.clients


class Paper:
    """The learner of Lu et al. (2025): plain SGD on both sides, and the unbiased step."""

    def schedule(self, config: Config, federation: Federation) -> object:
        return chosen_schedule(config)

    def aggregators(self, config: Config, federation: Federation) -> tuple[str, ...]:
        """The first that the job allows is taken."""
        return ("unbiased",)

    def optimiser(self, config: Config, federation: Federation) -> str:
        return "sgd"

    def choices(self, config: Config, federation: Federation, optimiser: ServerOptimiser) -> dict[str, Any]:
        return {"learning_rate": _PAPER_RATE, "equalise_steps": False, "server_momentum": 0.0, "server_decay": 0.0}


class Tuned(Paper):
    """Short local paths keep stored updates fresh, and a normalising server optimiser supplies the speed."""

    def schedule(self, config: Config, federation: Federation) -> object:
        """The other aggregators are unbiased only if every round is drawn afresh."""
        is_free = _is_brief(config, federation) and config.training.aggregator in (None, "kinds")
        return "spread" if is_free else chosen_schedule(config)

    def aggregators(self, config: Config, federation: Federation) -> tuple[str, ...]:
        return ("kinds", "unbiased") if _is_brief(config, federation) else ("drift", "memory", "unbiased")

    def optimiser(self, config: Config, federation: Federation) -> str:
        return "whitened" if _is_scarce(config, federation) else "muon"

    def choices(self, config: Config, federation: Federation, optimiser: ServerOptimiser) -> dict[str, Any]:
        travel = privacy_policy(config).local_travel or (optimiser.usual_rate and optimiser.usual_travel)
        momentum = optimiser.usual_momentum(federation.cohort)
        rate = travel / federation.mean_steps(config) if travel else _PAPER_RATE / 3
        return {"learning_rate": rate, "equalise_steps": True, "server_momentum": momentum, "server_decay": 1.0}


def _is_scarce(config: Config, federation: Federation) -> bool:
    is_open = privacy_policy(config).hears_assessments
    return is_open and is_scarce(federation.cohort / federation.clients, config.training.rounds)


def _is_brief(config: Config, federation: Federation) -> bool:
    """Whether all training is a few rounds, so that the luck of who is drawn cannot even out."""
    fits = _LEAST_BRIEF_COHORT <= federation.cohort <= MOST_UPDATES / config.training.rounds
    return fits and not federation.rounds_before and _is_scarce(config, federation)


class Finetune(Paper):
    """Clients take the steps that are usual for pretrained weights, and the server adds nothing to their size."""

    def aggregators(self, config: Config, federation: Federation) -> tuple[str, ...]:
        """A whole pretrained model is too large to keep for each client."""
        return ("drift", "unbiased") if federation.model.adapter else ("unbiased",)

    def choices(self, config: Config, federation: Federation, optimiser: ServerOptimiser) -> dict[str, Any]:
        steps = (federation.rounds_before + config.training.rounds) * federation.mean_steps(config)
        rate = _ADAPTER_RATE * min(1, math.sqrt(_ADAPTER_STEPS / steps)) if federation.model.adapter else _GENTLE_RATE
        rate *= 1 if config.training.local_optimiser == "adamw" else _SGD_FACTOR
        return {"learning_rate": rate, "equalise_steps": False, "server_momentum": 0.0, "server_decay": 1.0}


class Growing(Paper):
    """A model that grows needs the unbiased step, and nothing else of a recipe."""

    def schedule(self, config: Config, federation: Federation) -> object:
        """With a menu for each size, the luck of the draws must not pay a small client more than a large one."""
        usual = chosen_schedule(config)
        return "rota" if federation.by_size and usual == "systematic" else usual


_RECIPES = {"paper": Paper(), "tuned": Tuned(), "finetune": Finetune()}


def _recipe(config: Config, federation: Federation) -> Paper:
    return Growing() if federation.model.grows else _RECIPES[config.training.recipe]


def check_growing(config: Config) -> None:
    """Refuse what takes a model, or an update, to have the same shape in every round."""
    training = config.training
    aggregator = make_aggregator(config, "unbiased" if training.aggregator is None else training.aggregator)
    needs = {
        "aggregator": aggregator.stores_updates or aggregator.steers_clients,
        "server_optimiser": training.server_optimiser not in (None, "sgd"),
        "model_average": training.model_average,
    }
    if key := next((key for key, is_set in needs.items() if is_set), None):
        raise InputError(f"This training.{key} needs a model of a fixed size, and this one grows. Remove the key.")


def resolve(config: Config, federation: Federation, out: Path) -> tuple[ResolvedConfig, list[str]]:
    """The settings with nothing left open, and warnings about what the recipe had to give up."""
    if problem := _lack_of_room(config, federation, out, stores_updates=False):
        other_way = "lower screening.spot_checks" if config.screening.spot_checks else "set screening.enabled = false"
        raise InputError(f"{problem} Make room, or {other_way}.")
    aggregator, warnings = _aggregator(config, federation, partial(_lack_of_room, config, federation, out))
    return _resolved(config, federation, aggregator), warnings


def provisional(config: Config, federation: Federation) -> ResolvedConfig:
    """For a rehearsal, which needs no room on the disk."""
    return _resolved(config, federation, _aggregator(config, federation, lambda stores_updates: None)[0])


def _resolved(config: Config, federation: Federation, aggregator: object) -> ResolvedConfig:
    training, recipe = config.training, _recipe(config, federation)
    named = recipe.optimiser(config, federation) if training.server_optimiser is None else training.server_optimiser
    optimiser = make_optimiser(config, named)
    _refuse_own_loop(config, federation)
    if training.personalise and "__metadata__" in federation.signed.clients:
        raise InputError("A tensor in personal.safetensors cannot have the name '__metadata__'. Rename that client.")
    all_rounds = federation.rounds_before + training.rounds  # A later period starts again, but more gently.
    defaults: dict[str, Any] = recipe.choices(config, federation, optimiser) | {
        "schedule": recipe.schedule(config, federation),
        "aggregator": aggregator,
        "server_optimiser": named,
        "server_learning_rate": _server_rate(optimiser, federation.cohort, federation.clients, all_rounds),
        "evaluate_every": math.ceil(training.rounds / 20),
    }
    if training.local_optimiser == "adamw" and not isinstance(recipe, Finetune):
        defaults |= {"learning_rate": _ADAMW_RATE, "equalise_steps": False}
    chosen = {key: value for key, value in defaults.items() if getattr(training, key) is None}
    chosen["rounds_before"] = federation.rounds_before
    if chosen.get("equalise_steps", training.equalise_steps):
        chosen["reference_steps"] = federation.mean_steps(config)
    if isinstance(recipe, Tuned) and training.local_optimiser == "sgd" and not config.privacy:
        travel = (training.learning_rate or defaults["learning_rate"]) * federation.mean_steps(config)
        chosen["ridge"] = federation.model.ridge * travel
    if config.data.class_weights and federation.model.class_counts:
        chosen["class_weights"] = _balanced(federation.model.class_counts)
    if isinstance(recipe, Finetune):
        chosen["fixed_statistics"] = list(federation.model.learnt_norms)
    changes = {f"training.{key}": value for key, value in (chosen | privacy_policy(config).fixed_training).items()}
    return validated(ResolvedConfig, config.model_dump(), config.folder, changes | given_parts(config))


def training_alone(config: ResolvedConfig, signed: SignedUp) -> Alone:
    """The run's method for a federation of one, whose steps have no noise, so that fewer rounds will do.

    A client runs none of the operator's code, so an optimiser of her own gives way to `muon`.
    """
    training = config.training
    is_built_in = isinstance(training.server_optimiser, str) and training.server_optimiser in OPTIMISERS
    name: Any = training.server_optimiser if is_built_in else "muon"
    usual = _server_rate(
        OPTIMISERS[name](), _cohort(signed), len(signed.clients), training.rounds_before + training.rounds
    )
    is_replaced = not OPTIMISERS[name].suits_one_client
    name = "muon" if is_replaced else name
    optimiser = OPTIMISERS[name]()
    rounds = min(training.rounds, MOST_ROUNDS_ALONE)
    if optimiser.usual_rate:
        rounds = max(_FEWEST_ROUNDS_ALONE, min(rounds, _ALL_ROUNDS_ALONE // len(signed.clients)))
    return Alone(
        optimiser=name,
        rounds=rounds,
        server_learning_rate=_server_rate(optimiser, 1, 1, rounds)
        * (training.server_learning_rate / usual if is_built_in else 1),
        server_momentum=optimiser.usual_momentum(1) if is_replaced else training.server_momentum,
        server_decay=training.server_decay if is_built_in else 1.0,
        ridge=training.ridge,
        seed=Randomness.from_seed(0 if signed.payees else config.seed).seed("training alone"),  # Nodes are sent it.
    )


def _cohort(signed: SignedUp) -> float:
    return sum(signed.terms[pick].participation for pick in signed.picks)


def _balanced(counts: Sequence[int]) -> list[float]:
    """Every class that has examples gets the same total weight, and an example's mean weight is 1."""
    share = sum(counts) / sum(count > 0 for count in counts)
    return [share / count if count else 1.0 for count in counts]


def _refuse_own_loop(config: Config, federation: Federation) -> None:
    needs = {"training.personalise": config.training.personalise, "data.class_weights": config.data.class_weights}
    if federation.model.own_loop and (setting := next((key for key, is_set in needs.items() if is_set), None)):
        raise InputError(f"{setting} is part of the built-in local loop, and clients have a local_train. Remove one.")


def _server_rate(optimiser: ServerOptimiser, cohort: float, clients: int, rounds: int) -> float:
    """A small cohort refreshes what the server knows slowly, unless it is most of a small federation."""
    if optimiser.usual_rate is None:
        return 1.0
    coverage = max(cohort / (cohort + _HALF_RATE_COHORT), 0.9 * cohort / clients)
    return optimiser.usual_rate * coverage * min(2, math.sqrt(_REFERENCE_ROUNDS / rounds))


def _aggregator(
    config: Config, federation: Federation, lack_of_room: Callable[..., str | None]
) -> tuple[object, list[str]]:
    asked, privacy, warnings = config.training.aggregator, privacy_policy(config), []
    if asked is not None:
        aggregator = make_aggregator(config, asked)
        if aggregator.steers_clients and federation.model.own_loop:
            raise InputError(
                f'training.aggregator = "{part_name(asked)}" corrects every local step, which it cannot do for '
                'clients with a local_train of their own. Use "memory", or remove the key.'
            )
        if problem := lack_of_room(stores_updates=aggregator.stores_updates):
            raise InputError(f'{problem} Make room, or set training.aggregator = "unbiased".')
        return asked, []
    for name in _recipe(config, federation).aggregators(config, federation):
        aggregator = make_aggregator(config, name)
        if privacy.objection_to(aggregator) or (aggregator.steers_clients and federation.model.own_loop):
            continue
        if not (problem := lack_of_room(stores_updates=aggregator.stores_updates)):
            break
        warnings = [f'{problem} The run uses the stateless aggregator "unbiased", which is noisier.']
    return name, warnings


def _lack_of_room(config: Config, federation: Federation, out: Path, *, stores_updates: bool) -> str | None:
    """`max_state_gb` does not bound the screen's sketches, but the disk does."""
    samples, clients, allowed = config.screening.spot_checks, federation.clients, config.training.max_state_gb
    # A round's updates pass through the database's log, so the largest cohorts need their space twice.
    models = (stores_updates + MODELS_A_SAMPLE * samples) * (clients + min(clients, 2 * federation.cohort))
    bounded = (models + 10) * federation.model.update_bytes if models else 0
    stored = ["an update"] * stores_updates + ["sampled work"] * bool(samples)
    needed, limit = bounded, f"training.max_state_gb is {allowed:g}"
    if bounded <= allowed * 1e9:
        if federation.model.screen_bytes and not federation.rounds_before:  # A later period has most of them already.
            needed += min(clients, federation.cohort * config.training.rounds) * federation.model.screen_bytes
            stored.append("the screen's sketches")
        free = shutil.disk_usage(next(part for part in (out.resolve(), *out.resolve().parents) if part.exists())).free
        if needed <= 0.9 * free:
            return None
        limit = f"the disk has {free / 1e9:.3g} GB free"
    return f"Storing {' and '.join(stored)} for each of {clients:,} clients takes {needed / 1e9:.3g} GB, but {limit}."

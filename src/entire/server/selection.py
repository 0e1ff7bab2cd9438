"""Keep the model that does best on the validation examples, and notice when none has done better for long."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from entire.config.schema import Config
from entire.core.errors import InputError, suggestion
from entire.core.state import State
from entire.core.weights import Weights
from entire.evaluation.metrics import Units
from entire.evaluation.predictions import EvaluationResult
from entire.server.global_model import released_weights

PREFIX = "validation_"
_LOWER_IS_BETTER = re.compile("loss|error|mse|mae|mape|perplexity|brier|entropy|deviance", re.IGNORECASE)


@dataclass(frozen=True)
class Criterion:
    """A metric's name, and 1 if more of it is better or −1 if less."""

    metric: str
    sign: int

    @classmethod
    def of(cls, config: Config) -> "Criterion":
        text = config.training.select_by or "loss"
        if text.startswith(("min:", "max:")):
            return cls(text[4:], 1 if text.startswith("max:") else -1)
        return cls(text, metric_sign(text))

    def figures(self, result: EvaluationResult, units: Units) -> dict[str, float]:
        """What was measured, with this metric."""
        metrics = result.measured if self.metric in result.measured else result.metrics(units)
        return {name: metrics[name] for name in (*result.measured, self.metric) if name in metrics}


def metric_sign(metric: str) -> int:
    """By its name."""
    return -1 if _LOWER_IS_BETTER.search(metric) else 1


def check_selection(config: Config, first_result: Callable[[], EvaluationResult] | None, *, are_too_few: bool) -> None:
    """`first_result` evaluates the untrained model on the validation examples, if there are any."""
    if first_result is None:
        key = "training.select_by" if config.training.patience is None else "training.patience"
        raise InputError(
            f"{key} chooses the model by validation examples, never by the test set, and the server has none. "
            "Pass some as validation=..., or remove the key."
        )
    if are_too_few:
        raise InputError(
            f"The clients have fewer than data.min_count = {config.data.min_count} validation rows in all, so no score "
            "on them can choose the model. Remove training.patience and training.select_by."
        )
    if (metric := Criterion.of(config).metric) not in (known := first_result().metrics(Units())):
        raise InputError(
            f"training.select_by names {metric!r}, which cannot be measured on these validation examples. "
            + suggestion(metric, known)
        )


class Selection:
    """The best model so far. It lives in the training state, so a resumed run stops where this one would."""

    def __init__(self, config: Config, state: State) -> None:
        self._criterion, self._patience, self._state = Criterion.of(config), config.training.patience, state

    def consider(self, round_number: int, weights: Weights, metrics: Mapping[str, float]) -> bool:
        """Say whether patience has run out."""
        state, best = self._state, self._state.get("best/score")
        score = self._criterion.sign * metrics.get(self._criterion.metric, math.nan)
        if score > (-math.inf if best is None else float(best)):
            state["best/score"], state["best/round"] = np.array(score), np.array(round_number)
            keep_best(state, weights)
            waited = 0
        else:
            before = state.get("best/waited")
            waited = 1 + (0 if before is None else int(before))
        state["best/waited"] = np.array(waited)
        return self._patience is not None and waited >= self._patience


def best_round(state: State) -> int | None:
    number = state.get("best/round")
    return None if number is None else int(number)


def keep_best(state: State, weights: Weights) -> None:
    state["best/parameters"] = weights.parameters
    for name, buffer in weights.buffers.items():
        state[f"best/buffers/{name}"] = buffer


def keep_instead(state: State, weights: Weights) -> None:
    """Put these parameters where `kept_weights` finds them."""
    names = ("best/parameters", "model/average", "model/parameters")
    state[next(name for name in names if state.get(name) is not None)] = weights.parameters


def kept_weights(state: State, buffer_names: Iterable[str]) -> Weights:
    """The model that a run saves: the best if it selects one, and else the last."""
    if (parameters := state.get("best/parameters")) is None:
        return released_weights(state, buffer_names)
    return Weights(parameters, {name: np.asarray(state.get(f"best/buffers/{name}")) for name in buffer_names})

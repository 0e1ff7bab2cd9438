"""Whether a job can be trained as its settings ask. All of it is known before any client is asked."""

import json
from contextlib import suppress
from typing import TYPE_CHECKING

from entire.core.errors import InputError
from entire.evaluation.predictions import EvaluationResult
from entire.ledger.folder import PREPROCESSING
from entire.server.privacy.policy import privacy_policy
from entire.server.selection import check_selection
from entire.torch.losses import is_plain_cross_entropy, is_squared_error
from entire.torch.warm_start import start_file

if TYPE_CHECKING:
    from entire.torch.learner import TorchLearner


def check_settings(learner: "TorchLearner") -> list[str]:
    """Refuse what cannot work. Returns warnings about what works only in part."""
    config, training = learner.config, learner.config.training
    if config.data.class_weights:
        _check_class_weights(learner)
    if training.selects:
        _check_selection(learner)
    return [*start_warnings(learner), *(_personal_warnings(learner) if training.personalise else ())]


def _check_class_weights(learner: "TorchLearner") -> None:
    learner.config.refuse_if_private("data.class_weights", "the number of clients' rows in each class")
    if not is_plain_cross_entropy(learner.evaluator.loss):
        raise InputError(
            "data.class_weights needs classes, and the plain cross-entropy as the loss. Remove the key; a loss of "
            "your own can weigh its examples itself."
        )
    if learner.class_counts is None:
        raise InputError(
            "data.class_weights needs the number of rows in each class, which these nodes do not report. Remove "
            "the key, and give the nodes a loss that weighs its examples."
        )


def _check_selection(learner: "TorchLearner") -> None:
    validation, config = learner.validation, learner.config

    def first_result() -> EvaluationResult:
        validation.check("validation set")
        return validation.examine(learner.network.read())

    are_too_few = validation.are_too_few(config.data.min_count)
    check_selection(config, None if validation.test is None else first_result, are_too_few=are_too_few)


def _personal_warnings(learner: "TorchLearner") -> list[str]:
    evaluator = learner.evaluator
    if not (is_plain_cross_entropy(evaluator.loss) or is_squared_error(evaluator.loss)):
        raise InputError(
            "training.personalise can solve an intercept for plain cross-entropy and for the mean squared error. "
            "Use one of them as the loss, or remove the key."
        )
    if not privacy_policy(learner.config).hears_assessments:
        return [
            "Under [privacy] each client's personal part stays with that client. The run saves and tests the shared "
            "part alone."
        ]
    if evaluator.test is not None and evaluator.owners is None:
        return ["The test examples belong to no client, so they are predicted without any personal part."]
    return []


def start_warnings(learner: "TorchLearner") -> list[str]:
    """A model of a table means nothing without the encoding that it was trained with."""
    if (path := start_file(learner.config)) is None or "features" not in (learner.encoding or {}):
        return []
    with suppress(OSError, ValueError, AttributeError):
        earlier, now = json.loads((path.parent / PREPROCESSING).read_bytes()), json.loads(json.dumps(learner.encoding))
        if any(earlier.get(part) != now.get(part) for part in ("features", "label")):
            return [
                f"The model of model.start was trained with another encoding of the columns. To keep what it knows, "
                f"set data.preprocessing to {path.parent / PREPROCESSING}."
            ]
    return []

"""Whether a job can be trained as its settings ask. All of it is known before any client is asked."""

from entire.aggregation.method import make_optimiser
from entire.aggregation.metrics import Units
from entire.aggregation.privacy import privacy_policy
from entire.aggregation.shrinkage import Shrinkage
from entire.errors import InputError, suggestion
from entire.federation.selection import Criterion
from entire.learning.losses import is_plain_cross_entropy, is_squared_error
from entire.learning.models import is_shallow
from entire.runs.first_weights import start_warnings, suits_shrinkage
from entire.runs.job import Job


def is_tabular(job: Job) -> bool:
    """A built-in dense model, on a table that the product has encoded."""
    return (
        "features" in (job.encoding or {})
        and ":" not in job.config.model.name
        and _can_shrink(job)
        and suits_shrinkage(job)
    )


def check_settings(job: Job) -> list[str]:
    """Refuse what cannot work. Returns warnings about what works only in part."""
    config, training = job.config, job.config.training
    if isinstance(make_optimiser(config, training.server_optimiser or "sgd"), Shrinkage):
        _check_shrinkage(job)
    if config.data.class_weights:
        _check_class_weights(job)
    if training.selects:
        _check_selection(job)
    return [*start_warnings(job), *(_personal_warnings(job) if training.personalise else ())]


def _check_shrinkage(job: Job) -> None:
    setting = 'training.server_optimiser = "shrinkage"'
    if not _can_shrink(job):
        raise InputError(
            f"{setting} takes a Linear layer, or a Sequential of Linear, ReLU and Linear, with plain cross-entropy or, "
            "for one output, the mean squared error, and SGD as the local optimiser. Use those, or remove the key."
        )
    if not suits_shrinkage(job):
        raise InputError(f"{setting} can go on only from a model that it made itself. Remove it, or model.start.")


def _can_shrink(job: Job) -> bool:
    outputs, loss = list(job.network.shapes.values())[-1], job.evaluator.loss
    suits = is_squared_error(loss) if outputs == (1,) else is_plain_cross_entropy(loss)
    return suits and is_shallow(job.network.module) and job.config.training.local_optimiser == "sgd"


def _check_class_weights(job: Job) -> None:
    privacy_policy(job.config).check_unnoised("data.class_weights", "the number of clients' rows in each class")
    if not is_plain_cross_entropy(job.evaluator.loss):
        raise InputError(
            "data.class_weights needs classes, and the plain cross-entropy as the loss. Remove the key; a loss of "
            "your own can weigh its examples itself."
        )
    if job.class_counts is None:
        raise InputError(
            "data.class_weights needs the number of rows in each class, which these nodes do not report. Remove "
            "the key, and give the nodes a loss that weighs its examples."
        )


def _check_selection(job: Job) -> None:
    validation, training, metric = job.validation, job.config.training, Criterion.of(job.config).metric
    if validation is None or validation.test is None:
        key = "training.select_by" if training.patience is None else "training.patience"
        raise InputError(
            f"{key} chooses the model by validation examples, never by the test set, and the server has none. "
            "Pass some as validation=..., or remove the key."
        )
    if 0 < validation.clients_examples < (floor := job.config.data.min_count):
        raise InputError(
            f"The clients have fewer than data.min_count = {floor} validation rows in all, so no score on them can "
            "choose the model. Remove training.patience and training.select_by."
        )
    validation.check("validation set")
    if metric not in (known := validation.examine(job.network.read()).metrics(Units())):
        raise InputError(
            f"training.select_by names {metric!r}, which cannot be measured on these validation examples. "
            + suggestion(metric, known)
        )


def _personal_warnings(job: Job) -> list[str]:
    evaluator = job.evaluator
    if not (is_plain_cross_entropy(evaluator.loss) or is_squared_error(evaluator.loss)):
        raise InputError(
            "training.personalise can solve an intercept for plain cross-entropy and for the mean squared error. "
            "Use one of them as the loss, or remove the key."
        )
    if not privacy_policy(job.config).hears_assessments:
        return [
            "Under [privacy] each client's personal part stays with that client. The run saves and tests the shared "
            "part alone."
        ]
    if evaluator.test is not None and evaluator.owners is None:
        return ["The test examples belong to no client, so they are predicted without any personal part."]
    return []

"""From any learner's outputs to its figures on some examples, and from those to a client's assessment."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from entire.core.arrays import Array
from entire.evaluation.assessment import Assessment
from entire.evaluation.differences import Rise, scatter
from entire.evaluation.metrics import Units
from entire.evaluation.predictions import Classified, Estimated, EvaluationResult, Predictions, Timed, softmax
from entire.evaluation.survival import concordance
from entire.evaluation.tally import MOST_CLASSES, Tally

LARGEST_OUTPUT = 1e20  # Sums of fourth powers then stay within a tally's bounds.


def evaluate_outputs(
    outputs: Array,
    targets: Array,
    *,
    owners: Array | None = None,
    groups: Array | None = None,
    units: Units | None = None,
    class_weights: Sequence[float] | None = None,
) -> EvaluationResult:
    """`outputs` has a logit for each class, or else one column. `targets` are as in `Rows`, and tell the task.

    Each of the `owners` has its own baseline in Cox's loss. With `units`, a regression measures its `rmse`.
    """
    outputs, examples = np.asarray(outputs, np.float64).reshape(len(targets), -1), len(targets)
    if not (np.abs(outputs) < LARGEST_OUTPUT).all():
        return EvaluationResult({"loss": math.nan}, examples, groups=groups)
    predictions = predictions_of(outputs, targets, owners)
    if isinstance(predictions, Classified):
        losses = np.logaddexp.reduce(outputs, axis=1) - outputs[np.arange(examples), targets]
        loss = (losses * np.array(class_weights)[targets] if class_weights else losses).mean()
        measured = {"loss": float(loss), "accuracy": float((outputs.argmax(axis=1) == targets).mean())}
    elif isinstance(predictions, Timed):
        measured = {"loss": predictions.cox(predictions.risks)[0] / examples}
        if not math.isnan(share := concordance(predictions.risks, predictions.times, predictions.events)):
            measured["concordance"] = share
    else:
        measured = {"loss": float(predictions.scores().mean())}
        measured |= {"rmse": units.deviation * math.sqrt(measured["loss"])} if units else {}
    return EvaluationResult(measured, examples, predictions if outputs.shape[1] <= MOST_CLASSES else None, groups)


def predictions_of(outputs: Array, targets: Array, owners: Array | None = None) -> Predictions:
    if targets.dtype.kind != "f":
        return Classified(softmax(outputs), targets)
    if targets.shape[1:] == (2,):
        return Timed(outputs[:, 0], targets[:, 0], targets[:, 1] > 0, owners)
    return Estimated(outputs[:, 0], targets.astype(np.float64).ravel())


def assessment_of(
    shared: EvaluationResult,
    min_count: int,
    *,
    alone: EvaluationResult | None = None,
    personal: EvaluationResult | None = None,
    part: Array | None = None,
) -> Assessment:
    """All results are on the client's held-out examples. `personal` is `shared` with the client's own `part` added."""
    answer = Assessment(intercept=None if part is None else part.tolist())
    if (tally := shared.tally(min_count, standard=True)) is None:
        return answer
    found: dict[str, Any] = {"shared": tally}
    if personal and (also := _beside(tally, personal, min_count)):
        shared, found = personal, {"shared": also, "bare": tally}
    found["shared_ranking"] = _ranking(shared, min_count)
    if alone and (also := _beside(tally, alone, min_count)):
        found |= {"alone": also, "alone_ranking": _ranking(alone, min_count)}
        if (ours := shared.predictions) and (theirs := alone.predictions):
            gains = ours.scores() - theirs.scores()
            found["gain_squares"] = scatter(gains, shared.groups) + float(gains.sum() ** 2 / len(gains))
            found["loss_gain"] = Rise.of(theirs.losses() - ours.losses(), shared.groups)
    return answer.model_copy(update=found)


def _beside(first: Tally, result: EvaluationResult, min_count: int) -> Tally | None:
    """A further tally of the same examples. It has one band or none: two sets may differ by one example's label."""
    tally = result.tally(result.group_count if first.numbers else min_count, standard=True)
    if tally and tally.pairs:
        tally = tally.model_copy(update={"pairs": tally.pairs.model_copy(update={"bands": {}})})
    return tally if tally and tally.task == first.task else None


def _ranking(result: EvaluationResult, min_count: int) -> dict[Any, float]:
    """Rounding can take a perfect score past 1."""
    ranked = result.predictions
    metrics = ranked.ranking_metrics(min_count, result.groups) if isinstance(ranked, Classified) else {}
    return {name: min(1.0, value) for name, value in metrics.items()}

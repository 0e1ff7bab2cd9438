"""From any learner's outputs to its figures on some examples, and from those to a client's assessment."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from entire.core.arrays import Array
from entire.evaluation.assessment import Assessment
from entire.evaluation.metrics import Units
from entire.evaluation.predictions import Classified, Estimated, EvaluationResult, Predictions, Timed, softmax
from entire.evaluation.survival import RiskSets, concordance, cox_terms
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
    predictions: Predictions | None
    if targets.dtype.kind != "f":
        losses = np.logaddexp.reduce(outputs, axis=1) - outputs[np.arange(examples), targets]
        loss = (losses * np.array(class_weights)[targets] if class_weights else losses).mean()
        measured = {"loss": float(loss), "accuracy": float((outputs.argmax(axis=1) == targets).mean())}
        predictions = Classified(softmax(outputs), targets) if outputs.shape[1] <= MOST_CLASSES else None
    elif targets.shape[1:] == (2,):
        predictions = Timed(outputs[:, 0], targets[:, 0], targets[:, 1] > 0)
        measured = {"loss": _cox_loss(predictions, owners) / examples}
        if not math.isnan(share := concordance(predictions.risks, predictions.times, predictions.events)):
            measured["concordance"] = share
    else:
        predictions = Estimated(outputs[:, 0], targets.astype(np.float64).ravel())
        measured = {"loss": float(predictions.scores().mean())}
        measured |= {"rmse": units.deviation * math.sqrt(measured["loss"])} if units else {}
    return EvaluationResult(measured, examples, predictions, groups)


def _cox_loss(timed: Timed, owners: Array | None) -> float:
    sites = np.zeros(len(timed.risks), int) if owners is None else np.unique(owners, return_inverse=True)[1]
    by_site = np.split(np.argsort(sites, kind="stable"), np.bincount(sites).cumsum()[:-1])
    return sum(cox_terms(timed.risks[own], RiskSets(timed.times[own], timed.events[own])).loss for own in by_site)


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
        ours, theirs = shared.predictions, alone.predictions
        gains = ours.scores() - theirs.scores() if ours and theirs else 0
        found |= {"alone": also, "alone_ranking": _ranking(alone, min_count), "gain_squares": float(np.sum(gains**2))}
    return answer.model_copy(update=found)


def _beside(first: Tally, result: EvaluationResult, min_count: int) -> Tally | None:
    """A further tally of the same examples. It has one band: two sets of bands may differ by one example's label."""
    tally = result.tally(result.group_count if first.numbers else min_count, standard=True)
    return tally if tally and tally.task == first.task else None


def _ranking(result: EvaluationResult, min_count: int) -> dict[Any, float]:
    """Rounding can take a perfect score past 1."""
    ranked = result.predictions
    metrics = ranked.ranking_metrics(min_count, result.groups) if isinstance(ranked, Classified) else {}
    return {name: min(1.0, value) for name, value in metrics.items()}

"""A client's side of the question whether the shared model is better for it than one of its own."""

from typing import Any

import numpy as np

from entire.core.weights import Weights
from entire.data.examples import AnyDataset, packed, size
from entire.evaluation.assessment import Assessment, Request
from entire.evaluation.predictions import EvaluationResult
from entire.evaluation.tally import Tally
from entire.torch.evaluation import Evaluator
from entire.torch.local_baseline import trained_alone
from entire.torch.losses import Loss
from entire.torch.network import Network
from entire.torch.objective import Objective
from entire.torch.own_loop import OwnLoop
from entire.torch.personal import own_part


def assess(
    network: Network,
    weights: Weights,
    training: AnyDataset,
    held_out: AnyDataset | None,
    loss: Loss,
    request: Request,
    own_loop: OwnLoop | None = None,
) -> Assessment:
    """Judge the shared `weights`. `network` holds an untrained model, from which the client's own model starts.

    Whatever cannot be worked out, for lack of `request.min_count` examples or since a model has diverged, is left out.
    """
    floor, local = request.min_count, request.local
    evaluates = request.evaluate and held_out is not None and size(held_out) >= floor
    has_rows, own = size(training) >= floor, None
    if evaluates and has_rows and request.alone:
        own = trained_alone(network, packed([training])[0], loss, local, request.alone, own_loop)
    network.load(weights, as_saved=True)
    part = None
    if local.personalise and has_rows:
        part = own_part(Objective(network, loss), training, local, slopes=request.slopes, min_count=floor)
    if part is not None and not (np.abs(part) < 1e30).all():
        part = None
    answer = Assessment(intercept=None if part is None else part.tolist())
    if held_out is None or not evaluates:
        return answer

    evaluator = Evaluator(network, held_out, loss, owners=np.full(size(held_out), "own"))
    shared = evaluator.examine(weights)
    if (tally := shared.tally(floor, standard=True)) is None:
        return answer
    found: dict[str, Any] = {"shared": tally}
    if part is not None and (also := _beside(tally, personal := evaluator.examine(weights, {"own": part}), floor)):
        shared, found = personal, {"shared": also, "bare": tally}
    found["shared_ranking"] = _ranking(shared, floor)
    if own is not None and (also := _beside(tally, alone := evaluator.examine(own), floor)):
        ours, theirs = shared.predictions, alone.predictions
        gains = ours.scores() - theirs.scores() if ours and theirs else 0
        found |= {"alone": also, "alone_ranking": _ranking(alone, floor), "gain_squares": float(np.sum(gains**2))}
    return answer.model_copy(update=found)


def _beside(first: Tally, examination: EvaluationResult, floor: int) -> Tally | None:
    """A further tally of the same examples. It has one band: two sets of bands may differ by one example's label."""
    tally = examination.tally(first.examples if first.numbers else floor, standard=True)
    return tally if tally and tally.task == first.task else None


def _ranking(examination: EvaluationResult, floor: int) -> dict[Any, float]:
    """Rounding can take a perfect score past 1."""
    metrics = examination.predictions.ranking_metrics(floor) if examination.predictions else {}
    return {name: min(1.0, value) for name, value in metrics.items()}

"""A client's side of the question whether the shared model is better for it than one of its own."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from entire.core.weights import Weights
from entire.data.examples import AnyDataset, group_count, packed, size
from entire.evaluation.assessment import Assessment, Request
from entire.evaluation.outputs import assessment_of
from entire.torch.evaluation import Evaluator
from entire.torch.importance import column_rises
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
    encoding: Mapping[str, Any] | None = None,
) -> Assessment:
    """Judge the shared `weights`. `network` holds an untrained model, from which the client's own model starts.

    Whatever cannot be worked out, for lack of `request.min_count` examples or since a model has diverged, is left out.
    """
    floor, local = request.min_count, request.local
    evaluates = request.evaluate and held_out is not None and group_count(held_out) >= floor
    has_rows, own = group_count(training) >= floor, None
    if evaluates and has_rows and request.alone:
        own = trained_alone(network, packed([training])[0], loss, local, request.alone, own_loop)
    network.load(weights, as_saved=True)
    part = None
    if local.personalise and has_rows:
        part = own_part(Objective(network, loss), training, local, slopes=request.slopes, min_count=floor)
    if part is not None and not (np.abs(part) < 1e30).all():
        part = None
    if held_out is None or not evaluates:
        return Assessment(intercept=None if part is None else part.tolist())
    evaluator = Evaluator(network, held_out, loss, owners=np.full(size(held_out), "own"))
    shared = evaluator.examine(weights)
    personal = None if part is None else evaluator.examine(weights, {"own": part})
    alone = None if own is None else evaluator.examine(own)
    found = assessment_of(shared, floor, alone=alone, personal=personal, part=part)
    columns = column_rises(evaluator, weights, encoding, floor) if request.columns and found.shared else []
    return found.model_copy(update={"columns": columns})

"""Which of a table's columns matter to a network."""

from collections.abc import Mapping
from typing import Any

import torch

from entire.core.arrays import Array
from entire.core.weights import Weights
from entire.data.examples import Examples
from entire.evaluation.differences import Rise
from entire.evaluation.importance import shuffled_columns
from entire.torch.evaluation import Evaluator
from entire.torch.objective import scores_of


@torch.no_grad()
def column_rises(
    evaluator: Evaluator, weights: Weights, encoding: Mapping[str, Any] | None, min_count: int
) -> list[Rise]:
    """On the evaluator's examples. There are none unless those are a table's rows."""
    network, test = evaluator.network, evaluator.test
    widths = [len(feature.get("categories") or "1") for feature in (encoding or {}).get("features", ())]
    if not (widths and isinstance(test, Examples) and test.inputs.shape[1:] == (sum(widths),)):
        return []
    network.load(weights, as_saved=True)
    network.module.eval()

    def outputs_of(inputs: Array) -> Array:
        scores = scores_of(network.module(torch.tensor(inputs, device=network.device)))
        assert scores is not None
        return scores.double().numpy(force=True)

    rows = test.as_rows()
    inputs, targets = rows.inputs[rows.rows], rows.targets[rows.rows]
    return shuffled_columns(outputs_of, inputs, targets, widths, min_count, rows.own_groups, evaluator.owners)

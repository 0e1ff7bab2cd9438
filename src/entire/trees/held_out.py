"""A forest's figures on rows that it was not grown on."""

from collections.abc import Sequence

import numpy as np

from entire.core.arrays import Array
from entire.data.rows import Rows
from entire.data.tabular.encoding import Preprocessing
from entire.evaluation.assessment import Assessment, Request
from entire.evaluation.differences import Rise
from entire.evaluation.importance import shuffled_columns
from entire.evaluation.metrics import Units
from entire.evaluation.outputs import assessment_of, evaluate_outputs
from entire.evaluation.personal import personal_part, personal_shifts
from entire.evaluation.predictions import EvaluationResult, Intercepts
from entire.trees.alone import grown_alone
from entire.trees.forest import Forest
from entire.trees.scorer import Scorer, scores_of
from entire.trees.shape import Shape


class HeldOut:
    """`owners` names each row's client, where that is known."""

    def __init__(self, encoding: Preprocessing, shape: Shape, rows: Rows, owners: Array | None = None) -> None:
        self.rows, self._encoding, self._owners = rows, encoding, owners
        self._scorer, self._units = (
            Scorer(rows.inputs[rows.rows]),
            Units.of(encoding.model_dump(exclude_none=True)),
        )

    @property
    def clients_rows(self) -> int:
        """How many rows there are, if any of them is a client's."""
        return len(self.rows) if self._owners is not None and (self._owners != "").any() else 0

    def result(
        self, forest: Forest, parts: Intercepts | None = None, class_weights: Sequence[float] | None = None
    ) -> EvaluationResult:
        scores, rows = scores_of(self._scorer.outputs(forest), forest.shape), self.rows
        for client, part in (parts or {}).items() if self._owners is not None else ():
            if (own := np.asarray(self._owners == client)).any():
                scores[own] += shifts_of(part, self._encoding, self._scorer.columns[own])
        return evaluate_outputs(
            scores,
            rows.targets[rows.rows],
            owners=self._owners,
            groups=rows.own_groups,
            units=self._units,
            class_weights=class_weights,
        )

    def column_rises(self, forest: Forest, min_count: int) -> list[Rise]:
        def outputs_of(columns: Array) -> Array:
            return scores_of(Scorer(columns).outputs(forest), forest.shape)

        columns, targets, groups = self._scorer.columns, self.rows.targets[self.rows.rows], self.rows.own_groups
        return shuffled_columns(outputs_of, columns, targets, [1] * columns.shape[1], min_count, groups, self._owners)


def shifts_of(part: Array, encoding: Preprocessing, columns: Array) -> Array:
    """What a personal part adds to the scores."""
    inputs = encoding.inputs(columns) if len(part) > encoding.outputs else columns
    return personal_shifts(part, inputs, encoding.outputs)


def assess(encoding: Preprocessing, forest: Forest, train: Rows, test: Rows | None, request: Request) -> Assessment:
    """A client's findings. Whatever would rest on fewer than `request.min_count` rows is left out."""
    shape, floor, class_weights, part = forest.shape, request.min_count, request.local.class_weights, None
    has_rows = train.group_count >= floor
    if request.local.personalise and has_rows:
        columns, targets = train.inputs[train.rows], train.targets[train.rows]
        scores = scores_of(Scorer(columns).outputs(forest), shape)
        inputs = encoding.inputs(columns) if request.slopes and shape.is_narrow else None
        part = personal_part(scores, targets, class_weights, inputs, floor, train.own_groups)
    if not request.evaluate or test is None or test.group_count < floor:
        return Assessment(intercept=None if part is None else part.tolist())
    held_out = HeldOut(encoding, shape, test, np.full(len(test), "own"))
    own = grown_alone(shape, train, request.alone.rounds, class_weights) if has_rows and request.alone else None
    found = assessment_of(
        held_out.result(forest),
        floor,
        personal=None if part is None else held_out.result(forest, {"own": part}),
        alone=held_out.result(own) if own else None,
        part=part,
    )
    rises = held_out.column_rises(forest, floor) if request.columns and found.shared else []
    return found.model_copy(update={"columns": rises})

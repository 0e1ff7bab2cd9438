"""The trees learner at a client."""

import time
from collections.abc import Sequence
from dataclasses import replace

from entire.config.resolved import LocalTraining
from entire.config.training import LocalSection
from entire.core.errors import InputError
from entire.core.weights import Assignment, Weights
from entire.data.rows import Rows
from entire.evaluation.assessment import Assessment, Request
from entire.evaluation.readout import ClientSums, Summing
from entire.learning.worker import RowsWorker
from entire.trees.client import Client
from entire.trees.forest import Forest
from entire.trees.form import ForestForm
from entire.trees.held_out import assess
from entire.trees.message import Message
from entire.trees.readout import line_sums, readout


class TreeWorker(ForestForm, RowsWorker):
    """A client's training `rows` and its `held_out` ones."""

    def __init__(self, form: ForestForm, rows: Rows, held_out: Rows | None, min_count: int) -> None:
        RowsWorker.__init__(self, rows)
        self.encoding, self.shape, self.layout = form.encoding, form.shape, form.layout
        self._held_out, self._min_count = held_out, min_count
        self._known: tuple[Sequence[float] | None, Client] | None = None

    def on(self, rows: Rows) -> "TreeWorker":
        return TreeWorker(self, rows, self._held_out, self._min_count)

    def work(self, weights: Weights, local: LocalTraining, assignment: Assignment) -> Weights:
        return Weights(self._client(self._class_weights(local)).message(self.forest(weights)))

    def assess(self, weights: Weights, request: Request) -> Assessment:
        self._class_weights(request.local)
        return assess(self.encoding, self.forest(weights), self.rows, self._held_out, request)

    def value_sums(self, weights: Weights, request: Request) -> ClientSums:
        forest, client = self.forest(weights), self._client(self._class_weights(request.local))
        parts = self.rows, self._held_out
        told = Summing.of(request).client(*(readout(forest, own, request.min_count) if own else None for own in parts))
        line = replace(forest.part(0, 0), fits_line=True, has_bins=True)
        return replace(told, line=line_sums(Message.of(client.message(line), line), self.shape))

    def rehearse(self, asked: LocalSection) -> tuple[float, list[str]]:
        """The first round prepares the rows, and takes longest."""
        if lack := lack_of(self.rows, self.shape.task, self._min_count):
            raise InputError(f"The table has {lack}, so it has no sums to send.")
        started = time.perf_counter()
        self._client(None).message(Forest.first(self.shape))
        return time.perf_counter() - started, []

    def _class_weights(self, local: LocalTraining) -> Sequence[float] | None:
        if local.class_weights and len(local.class_weights) != self.shape.classes:
            raise InputError(f"There are {len(local.class_weights)} class weights for {self.shape.classes} classes.")
        return local.class_weights

    def _client(self, class_weights: Sequence[float] | None) -> Client:
        if self._known is None or self._known[0] != class_weights:
            self._known = class_weights, Client(self.shape, self.rows, self._min_count, class_weights)
        return self._known[1]


def lack_of(rows: Rows, task: str, min_count: int) -> str | None:
    """Why these rows can add nothing, if so."""
    if rows.group_count < min_count:
        return f"fewer than data.min_count = {min_count} training {'rows' if rows.groups is None else 'groups'}"
    if task == "survival":
        times, events = rows.targets[rows.rows].T
        if not (events * (times < times.max())).any():
            return "no event that another training row outlasts"
    return None

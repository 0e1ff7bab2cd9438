"""Boosted trees, as a configuration names them."""

from collections import defaultdict
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import safetensors.numpy

from entire.config.schema import Config
from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.core.text import listed
from entire.core.weights import Weights
from entire.data.rows import Corpus
from entire.data.tabular.client_table import ClientExamples, ClientTable
from entire.data.tabular.encoding import Preprocessing
from entire.learning.family import Predictor, RowsFamily, Saved
from entire.learning.holdings import Holdings
from entire.learning.simulation import Simulation, simulation_of_rows
from entire.ledger.folder import MODEL
from entire.trees.export import xgboost_json
from entire.trees.form import ForestForm
from entire.trees.held_out import shifts_of
from entire.trees.learner import TreeLearner
from entire.trees.scorer import Scorer, scores_of
from entire.trees.worker import TreeWorker, lack_of

_ROWS_AT_ONCE = 2**17


class Trees(RowsFamily):
    """They take a table's columns as they are."""

    def learner(self, config: Config, held: Holdings) -> TreeLearner:
        return TreeLearner(held, config.data.min_count)

    def simulation(self, config: Config, held: Holdings, corpus: Corpus) -> Simulation:
        """A table that is dealt out is one client's, so its parts withhold nothing."""
        if "features" not in held.encoding:
            raise InputError('model.name = "trees" needs a table, and this data is images or arrays. Use "mlp".')
        floor = 1 if corpus.owners is None else config.data.min_count
        simulation = simulation_of_rows(config, held, lambda _, own: TreeLearner(own, floor))
        unable = defaultdict[str, list[str]](list)
        asked = {name: rows for name, rows in held.clients.items() if name not in config.population.absent}
        for name, rows in asked.items():
            if lack := lack_of(rows, corpus.task, floor):
                unable[lack].append(name)
        if 0 < len(names := list(chain(*unable.values()))) == len(asked):
            raise InputError(f"Every client has {' or '.join(unable)}, so there is nothing to learn.")
        told = [f"These clients have {lack}, and decline: {listed(own)}." for lack, own in unable.items()]
        return replace(simulation, unable=names, warnings=told)

    def worker(self, table: ClientTable, examples: ClientExamples, code: Path | None, device: str) -> TreeWorker:
        return TreeWorker(ForestForm(table.encoding), examples.train, examples.held_out, table.data.min_count)

    def predictor(self, saved: Saved) -> "TreePredictor":
        return TreePredictor(saved)


class TreePredictor(Predictor):
    """Its `model` is the `Forest`."""

    def __init__(self, saved: Saved) -> None:
        self._form = form = ForestForm(Preprocessing.model_validate(saved.encoding))
        try:
            arrays = safetensors.numpy.load(saved.content)
            vector = np.concatenate([arrays[name].ravel() for name in form.layout.shapes], dtype=np.float64)
        except (safetensors.SafetensorError, KeyError, TypeError) as error:
            raise InputError(f"{saved.folder / MODEL} holds no trees: {error}. Resuming writes it again.") from error
        self.model = form.forest(Weights(vector))

    def outputs(self, inputs: Array) -> Array:
        shape, pieces = self._form.shape, np.array_split(inputs, 1 + len(inputs) // _ROWS_AT_ONCE)
        return scores_of(np.concatenate([Scorer(piece).outputs(self.model) for piece in pieces]), shape)

    def shifts(self, part: Array, inputs: Array, outputs: int) -> Array:
        return shifts_of(part, self._form.encoding, inputs)

    def xgboost_json(self) -> str:
        return xgboost_json(self.model, self._form.encoding)

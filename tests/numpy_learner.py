"""A family in plain NumPy: a cosine series in a table's first column, which gains a term in every round.

As a program it takes a folder, a period, and the round after which it is killed.
"""

import os
import signal
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import load

import entire
from entire.config.loading import build_config
from entire.core.weights import Layout, Weights
from entire.evaluation.assessment import Assessment
from entire.learning.choice import BUILT_IN_MODELS, ModelKind
from entire.learning.family import Predictor, RowsFamily
from entire.learning.worker import RowsWorker
from entire.runs.builders.configured import ConfiguredBuilder
from entire.runs.lifecycle import start_or_resume
from entire.server.combiners import Combiner
from entire.server.learner import Learner

KIND = ModelKind("a series", "numpy_learner:Series", sums="sums of residuals")
LAYOUT = Layout({"terms": (-1, 1)})


def waves(inputs, count):
    return np.cos(np.outer(inputs[:, 0], np.arange(count)))


def residuals(rows, terms):
    return rows.targets[rows.rows, 0] - waves(rows.inputs[rows.rows], len(terms)) @ terms


def sums(rows, terms):
    each = residuals(rows, terms) @ waves(rows.inputs[rows.rows], len(terms) + 1)
    return Weights(np.float32([len(rows), *each]))


class Growing(Combiner):
    def __init__(self, state):
        self.state = state

    def hear(self, parameters, index, update, chance):
        return update / update[0]

    def combine(self, parameters, step, round_number):
        mass = self.state["mass"] = step[0] + (0 if (before := self.state.get("mass")) is None else before)
        return np.append(parameters, 0) + step[1:] / np.sqrt(1 + mass / 4)


class SeriesLearner(Learner):
    layout = LAYOUT

    def __init__(self, held):
        self.clients, self.test = list(held.clients.values()), held.test

    def first_weights(self, config):
        return Weights(np.zeros(0))

    def zero_update(self, weights):
        return np.zeros(len(weights.parameters) + 2, np.float32)

    def most_update_bytes(self):
        return 1000

    def combiner(self, setup):
        return Growing(setup.state)

    def flaw(self, update, weights):
        return None if update.parameters[0] >= 1 else "no rows"

    def work(self, weights, local, turn):
        return sums(self.clients[turn.dataset], weights.parameters)

    def evaluate(self, weights):
        return {"loss": float(np.mean(residuals(self.test, weights.parameters) ** 2))} if self.test else {}


class SeriesWorker(RowsWorker):
    layout = LAYOUT

    def on(self, rows):
        return SeriesWorker(rows)

    def work(self, weights, local, assignment):
        return sums(self.rows, weights.parameters)

    def assess(self, weights, request):
        return Assessment()

    def rehearse(self, asked):
        return 0, []


class SeriesPredictor(Predictor):
    def __init__(self, saved):
        self.model = load(saved.content)["terms"]

    def outputs(self, inputs):
        return waves(inputs, len(self.model)) @ self.model


class Series(RowsFamily):
    def learner(self, config, held):
        return SeriesLearner(held)

    def worker(self, table, examples, code, device):
        return SeriesWorker(examples.train)

    def predictor(self, saved):
        return SeriesPredictor(saved)


def truth(x):
    return 5 + 2 * np.cos(x) - np.cos(3 * x)


def write_table(path, rows=800, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, np.pi, rows)
    np.savetxt(path, np.c_[x, truth(x) + rng.normal(0, 0.5, rows)], "%.4f", ",", header="x,y", comments="")


def builder(period=1, **changes):
    if period > 1:
        return ConfiguredBuilder(changes={"period.top_up": 6}, extends=True)
    settings = {"market": {"clients": 4, "costs": [1, 2]}, "contracts": {"budget": 6}, "training": {"rounds": 12}}
    settings |= {"data": {"file": "rows.csv", "label": "y"}, "model": {"name": "series"}}
    return ConfiguredBuilder(build_config(settings, Path.cwd(), changes))


if __name__ == "__main__":
    folder, period, killed_after = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    BUILT_IN_MODELS["series"] = KIND

    def on_round(progress):
        if progress.round == killed_after:
            os.kill(os.getpid(), signal.SIGKILL)

    result = start_or_resume(builder(period), folder, resume=True, report=False, on_round=on_round)
    entire.load(folder).predict("rows.csv")
    if period > 1:
        import entire.flower.node.auditing
        import entire.flower.node.disclosure
        import entire.flower.node.joining
        import entire.flower.server.programme
    print(result.stop_reason, "torch" in sys.modules)

"""Least squares as a learner. As a program it takes a folder, a period, and the round after which it is killed."""

import os
import signal
import sys
from pathlib import Path

import numpy as np

from entire.config.loading import build_config
from entire.core.weights import Layout, Weights
from entire.runs.job import Job, JobBuilder
from entire.runs.lifecycle import start_or_resume
from entire.server.learner import Learner
from entire.simulation.fleet import Population, SimulatedFleet

RNG = np.random.default_rng(0)
INPUTS = [RNG.normal(size=(rows, 3)) for rows in (20, 30, 40, 50)]
TARGETS = [inputs @ [1, -2, 0.5] + RNG.normal(0, 0.1, len(inputs)) for inputs in INPUTS]


class LeastSquares(Learner):
    layout = Layout({"slopes": (3,)})

    def first_weights(self, config):
        return Weights(np.zeros(3))

    def work(self, weights, local, turn):
        inputs, targets = INPUTS[turn.dataset], TARGETS[turn.dataset]
        return Weights(0.2 * inputs.T @ (targets - inputs @ weights.parameters) / len(inputs))

    def evaluate(self, weights):
        return {"loss": float(np.mean((np.vstack(INPUTS) @ weights.parameters - np.hstack(TARGETS)) ** 2))}


class Builder(JobBuilder):
    def __init__(self, period):
        settings = {"market": {"clients": 4, "costs": [1, 2]}, "contracts": {"budget": 6}}
        settings["training"] = {"rounds": 30, "server_optimiser": "sgd"}
        later = {"period": {"number": period, "top_up": 6}} if period > 1 else {}
        self.config = build_config(settings | later, Path.cwd())

    def build(self, config, books=None):
        learner, clients = LeastSquares(), Population("abcd", np.array([1.0, 2, 1, 2]), list(map(len, INPUTS)))
        return Job(config, learner, SimulatedFleet(clients, learner))


if __name__ == "__main__":
    folder, period, killed_after = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])

    def on_round(progress):
        if progress.round == killed_after:
            os.kill(os.getpid(), signal.SIGKILL)

    result = start_or_resume(Builder(period), folder, resume=True, report=False, on_round=on_round)
    print(result.stop_reason, "torch" in sys.modules)

"""Time one client update in pfl-research or in a plain loop: peers.py PEER MODEL THREADS DATA.npz

Only rounds after a warm-up are timed, with no start-up, evaluation or checkpoint.
"""

import contextlib
import io
import itertools
import sys
import time
from types import SimpleNamespace

import numpy as np
import torch
from torch.nn import functional

import own_models

BATCH, EPOCHS, RATE = 30, 2, 0.01


def plain(model, clients, rounds):
    for _ in range(rounds):
        start = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        total = {name: torch.zeros_like(tensor) for name, tensor in start.items()}
        for inputs, labels in clients:
            model.load_state_dict(start)
            optimiser = torch.optim.SGD(model.parameters(), lr=RATE)
            for _ in range(EPOCHS):
                for rows in torch.randperm(len(labels)).split(BATCH):
                    optimiser.zero_grad()
                    functional.cross_entropy(model(inputs[rows]), labels[rows]).backward()
                    optimiser.step()
            for name, tensor in model.state_dict().items():
                total[name] += tensor / len(clients)
        model.load_state_dict(total)
        yield


def pfl(model, clients, rounds):
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.callback.base import TrainingProcessCallback
    from pfl.data.dataset import Dataset
    from pfl.data.federated_dataset import FederatedDataset
    from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
    from pfl.metrics import Metrics
    from pfl.model.pytorch import PyTorchModel

    ends = []

    class Clock(TrainingProcessCallback):
        def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
            ends.append(time.perf_counter())
            return False, Metrics()

    model.loss = lambda inputs, labels, eval=False: functional.cross_entropy(model(inputs), labels)
    model.metrics = lambda inputs, labels: {}
    wrapped = PyTorchModel(model, torch.optim.SGD, torch.optim.SGD(model.parameters(), lr=1.0))
    datasets, turns = [Dataset(client) for client in clients], itertools.cycle(range(len(clients)))
    federated = FederatedDataset(datasets.__getitem__, lambda: next(turns))
    with contextlib.redirect_stdout(io.StringIO()):
        FederatedAveraging().run(
            algorithm_params=NNAlgorithmParams(
                central_num_iterations=rounds,
                evaluation_frequency=10**9,
                train_cohort_size=len(clients),
                val_cohort_size=0,
            ),
            backend=SimulatedBackend(training_data=federated, val_data=federated),
            model=wrapped,
            model_train_params=NNTrainHyperParams(
                local_num_epochs=EPOCHS, local_learning_rate=RATE, local_batch_size=BATCH
            ),
            model_eval_params=NNEvalHyperParams(local_batch_size=None),
            callbacks=[Clock()],
        )
    return ends


def main(peer, model_name, threads, path):
    torch.set_num_threads(int(threads))
    with np.load(path) as arrays:
        clients = list(zip(torch.tensor(arrays["x"]), torch.tensor(arrays["y"]), strict=True))
    model = getattr(own_models, model_name)(SimpleNamespace(input_shape=clients[0][0].shape[1:], outputs=10))
    rounds = 4 if model_name == "LeNet" else 16
    ends = (
        pfl(model, clients, rounds) if peer == "pfl" else [time.perf_counter() for _ in plain(model, clients, rounds)]
    )
    print(np.median(np.diff(ends)) / len(clients) * 1000)


if __name__ == "__main__":
    main(*sys.argv[1:])

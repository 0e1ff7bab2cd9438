"""One client update in entire, in pfl-research and in a plain loop, beside the matrix-multiply limit."""

import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import torch

from entire.runs.configured import deal, load_corpus
from entire.runs.loading import build_config
from measure import HERE, data_settings, header, parser, row, timed, whole_run

MLP_FLOPS = 2 * 600 * 2 * (2 * 784 * 50 + 3 * 50 * 10)  # The first layer needs no gradient for its input.
COHORT = 13


def peer_times(pfl_python, model, settings):
    """Milliseconds an update, by (peer, cores, threads)."""
    config = build_config({}, HERE, settings)
    clients = list(deal(config, load_corpus(config)).values())[:: 100 // COHORT][:COHORT]
    times = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "clients.npz"
        np.savez(
            path,
            x=[c.inputs[c.rows].numpy() for c in clients],
            y=[c.targets[c.rows].numpy() for c in clients],
        )
        for peer, python in (("pfl", pfl_python), ("plain", sys.executable)):
            for threads in (1, 2):
                times[peer, threads] = float(timed([python, "peers.py", peer, model, str(threads), path], threads)[2])
            row(f"{peer}, {model}", *(f"{times[peer, threads]:.1f}" for threads in (1, 2)))
    return times


def multiply_limit(threads):
    torch.set_num_threads(threads)
    matrix = torch.randn(1024, 1024)
    flops = 2 * 1024**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=30))
    return MLP_FLOPS / flops * 1000


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--pfl", required=True, type=Path, help="a Python that has pfl")
    arguments = arguments.parse_args()
    fashion = data_settings("fashion-mnist", arguments.data) | {"training.recipe": "paper"}
    cifar = fashion | data_settings("cifar-10", arguments.data) | {"data.partition": "iid", "model.name": "cnn"}
    everyone = {"contracts.mechanism": "full"}

    header("ms an update", "1 thread", "2 threads")
    dense = peer_times(arguments.pfl.absolute(), "Dense", fashion)
    lenet = peer_times(arguments.pfl.absolute(), "LeNet", cifar)
    row("matrix-multiply limit, Dense", *(f"{multiply_limit(threads):.1f}" for threads in (1, 2)))

    header(
        "whole `entire run`",
        "cores",
        "updates",
        "seconds",
        "ms an update",
        "× pfl",
        "× plain loop",
        "× pfl, rounds alone",
    )
    for name, settings, cores, peers in (
        ("MLP, budget 100", fashion, 2, dense),
        ("MLP, budget 100", fashion, 1, dense),
        ("MLP, `full`", fashion | everyone, 2, dense),
        ("MLP, budget 100, `tuned`", fashion | {"training.recipe": "tuned"}, 2, dense),
        ("own dense module, budget 100", fashion | {"model.name": "own_models:Dense"}, 2, dense),
        (
            "own module on the plain path, budget 100",
            fashion | {"model.name": "own_models:Branching"},
            2,
            dense,
        ),
        ("CNN, budget 100, 60 rounds", cifar | {"training.rounds": 60}, 2, lenet),
    ):
        seconds, _, result = whole_run(settings, cores)
        ours, rounds_alone = (1000 * time / result["updates"] for time in (seconds, result["train_seconds"]))
        pfl, plain = (min(peers[peer, threads] for threads in range(1, cores + 1)) for peer in ("pfl", "plain"))
        ratios = (f"{ratio:.1f}" for ratio in (pfl / ours, plain / ours, pfl / rounds_alone))
        row(name, cores, f"{result['updates']:,}", f"{seconds:.1f}", f"{ours:.2f}", *ratios)


if __name__ == "__main__":
    main()

"""One client update in entire, FedJAX, pfl-research and in a plain loop, beside the matrix-multiply limit."""

import sys
import tempfile
import timeit
from pathlib import Path
from statistics import median

import numpy as np
import torch

from entire.config.loading import build_config
from entire.data.corpus import deal, load_corpus
from measure import HERE, data_settings, header, parser, row, timed, whole_run

MLP_FLOPS = 2 * 600 * 2 * (2 * 784 * 50 + 3 * 50 * 10)  # The first layer needs no gradient for its input.
COHORT = 13
PEERS = ("FedJAX", "pfl", "plain")


def peer_times(arguments, model, settings):
    """Milliseconds an update, by (peer, threads). FedJAX's is that of its best backend."""
    config = build_config({}, HERE, settings)
    clients = list(deal(config, load_corpus(config)).values())[:: 100 // COHORT][:COHORT]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "clients.npz"
        np.savez(
            path,
            x=[c.inputs[c.rows] for c in clients],
            y=[c.targets[c.rows] for c in clients],
        )
        commands = {
            "FedJAX": [[arguments.fedjax.absolute(), "fedjax_peer.py", way] for way in ("jit", "jit-sync", "pmap")],
            "pfl": [[arguments.pfl.absolute(), "peers.py", "pfl"]],
            "plain": [[sys.executable, "peers.py", "plain"]],
        }
        return {
            (peer, threads): min(float(timed([*way, model, str(threads), path], threads)[2]) for way in commands[peer])
            for peer in PEERS
            for threads in (1, 2)
        }


def multiply_limit(threads):
    torch.set_num_threads(threads)
    matrix = torch.randn(1024, 1024)
    flops = 2 * 1024**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=30))
    return MLP_FLOPS / flops * 1000


def compare(arguments, model, settings, cases):
    """Peers and runs take turns, and each figure is a median, since a shared machine's speed drifts."""
    peers, runs = [], {name: [] for name in cases}
    for _ in range(arguments.repeats):
        peers.append(peer_times(arguments, model, settings))
        for name, changes in cases.items():
            runs[name].append(whole_run(settings | changes))
    times = {key: median(turn[key] for turn in peers) for key in peers[0]}
    header(f"{model}: ms an update", "1 thread", "2 threads")
    for peer in PEERS:
        row(peer, *(f"{times[peer, threads]:.1f}" for threads in (1, 2)))
    if model == "Dense":
        row("matrix-multiply limit", *(f"{multiply_limit(threads):.1f}" for threads in (1, 2)))

    header("whole `entire run`", "updates", "seconds", "outside the rounds", "ms an update", *(f"× {p}" for p in PEERS))
    for name in cases:
        seconds, updates = median(seconds for seconds, _, _ in runs[name]), runs[name][0][2]["updates"]
        outside = median(seconds - result["train_seconds"] for seconds, _, result in runs[name])
        ours = 1000 * seconds / updates
        ratios = (f"{min(times[peer, threads] for threads in (1, 2)) / ours:.2f}" for peer in PEERS)
        row(name, f"{updates:,}", f"{seconds:.1f}", f"{outside:.1f}", f"{ours:.2f}", *ratios)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--pfl", required=True, type=Path, help="a Python that has pfl")
    arguments.add_argument("--fedjax", required=True, type=Path, help="a Python that has FedJAX")
    arguments.add_argument("--repeats", type=int, default=3)
    arguments.add_argument("--only", choices=["dense", "cnn"])
    arguments = arguments.parse_args()
    fashion = data_settings("fashion-mnist", arguments.data)
    dense = {
        "MLP, the default recipe": {},
        "without the screen": {"screening.enabled": False},
        "with a reference of 500 examples": {"data.reference": 500},
        "an own module, replayed": {"model.name": "own_models:Branching"},
    }
    if arguments.only != "cnn":
        compare(arguments, "Dense", fashion, dense)
    cifar = fashion | data_settings("cifar-10", arguments.data) | {"data.partition": "iid", "model.name": "cnn"}
    if arguments.only != "dense":
        compare(arguments, "LeNet", cifar, {"CNN": {}})


if __name__ == "__main__":
    main()

"""Real partners on loopback: the seconds of a whole programme and of a round, and each process's memory."""

import argparse
import statistics
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import entire
from entire.ledger.bookkeeper import read_books
from measure import HERE, header, row

sys.path.append(str(HERE.parent / "examples"))
from local_partners import finish, start


def write_table(path, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(500, 10)).round(3)).add_prefix("x")
    frame.assign(grade=(frame.sum(axis=1) + rng.logistic(size=500) > 0).astype(int)).to_csv(path, index=False)
    return path


def measure(folder, nodes, rounds):
    tables = {f"site-{seed}": write_table(folder / f"site-{seed}.csv", seed) for seed in range(nodes)}
    begun, peaks = time.monotonic(), {}
    processes = start(folder, tables, rounds)
    while all(process.poll() is None for process in processes.values()):
        for name, process in processes.items():
            with suppress(psutil.Error):
                peaks[name] = max(peaks.get(name, 0), psutil.Process(process.pid).memory_info().rss / 1e6)
        time.sleep(0.5)
    finish(folder, processes)
    seconds, ended = time.monotonic() - begun, read_books(folder / "run").period.rounds
    accounts = entire.statement(folder / "run").clients
    assert [entire.verify(folder / one.name / "receipts.jsonl").earned for one in accounts] == [
        one.earned for one in accounts
    ]
    a_round, server = statistics.median(one.seconds for one in ended), peaks.pop("serve")
    delivered = f"{sum(one.delivered for one in accounts)} of {sum(one.invited for one in accounts)}"
    row(nodes, rounds, delivered, f"{seconds:.0f}", f"{a_round:.2f}", f"{max(peaks.values()):.0f}", f"{server:.0f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", nargs=2, type=int, action="append", metavar=("NODES", "ROUNDS"))
    header(
        "nodes", "rounds", "delivered", "seconds, from the first invitation", "a round", "a node's MB", "the server's"
    )
    for nodes, rounds in parser.parse_args().case or [(4, 30), (20, 10)]:
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder), nodes, rounds)


if __name__ == "__main__":
    main()

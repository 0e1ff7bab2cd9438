"""What ten times the rows, the columns or the categories of a table cost, and how soon one past a limit is refused.

Each case is a whole `entire run` of 20 rounds with four clients, under a cap on its memory and its time.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from entire.data.tabular.encoding import MAX_CATEGORIES
from entire.tables.options import MAX_COLUMNS, MAX_ROWS
from measure import ENTIRE, flags, header, row, timed

MOST_BYTES, MOST_SECONDS = 6 * 2**30, 600
CAPPED = ["timeout", str(MOST_SECONDS), *ENTIRE]
SETTINGS = {"data.label": "y", "training.rounds": 20, "training.workers": 1, "market.costs": [1]}
# Rows in all, columns of numbers, and the categories of one more column.
BASE = (40_000, 20, 50)
CASES = {"base": BASE, "rows": (400_000, 20, 50), "columns": (40_000, 200, 50), "categories": (40_000, 20, 500)}
PAST_A_LIMIT = {
    "rows": (MAX_ROWS + 1, 1, 2),
    "columns": (40, MAX_COLUMNS + 1, 2),
    "categories": (40_000, 20, MAX_CATEGORIES + 1),
}


def command(folder, rows, columns, categories, files):
    rng = np.random.default_rng(0)
    for number in range(files):
        frame = pd.DataFrame(rng.normal(size=(rows // files, columns)).round(4)).add_prefix("x")
        frame["kind"] = [f"kind {kind}" for kind in rng.integers(categories, size=len(frame))]
        frame["y"] = (rng.random(len(frame)) < expit(frame["x0"])).astype(int)
        frame.to_csv(folder / f"site-{number}.csv", index=False)
    return [*CAPPED, "run", "--out", str(folder / "run"), *flags(SETTINGS | {"data.file": f"{folder}/*.csv"})]


def main():
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    header("ten times the", "rows", "columns", "categories", "seconds", "÷ base", "peak MB", "÷ base")
    base = None
    for name, size in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            seconds, memory, _ = timed(command(Path(folder), *size, files=4))
        base = base or (seconds, memory)
        ratios = f"{seconds / base[0]:.1f}", f"{memory / base[1]:.1f}"
        row(name, *(f"{count:,}" for count in size), f"{seconds:.1f}", ratios[0], f"{memory:,.0f}", ratios[1])
    header("past the limit of", "seconds until refused", "÷ base", "message")
    for name, size in PAST_A_LIMIT.items():
        with tempfile.TemporaryDirectory() as folder:
            arguments, start = command(Path(folder), *size, files=1), time.perf_counter()
            done = subprocess.run(arguments, capture_output=True, text=True)
            seconds = time.perf_counter() - start
        if done.returncode != 2:
            sys.exit(f"Too many {name} were not refused:\n{done.stderr}")
        row(name, f"{seconds:.1f}", f"{seconds / base[0]:.1f}", done.stderr.replace(folder, "").strip())


if __name__ == "__main__":
    main()

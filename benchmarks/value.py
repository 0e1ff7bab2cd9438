"""How well the estimated values rank partners, against retraining without each, and against their sizes.

python benchmarks/value.py [--group development] [--only NAME ...] [--set KEY=VALUE ...]

The jobs are those of `tables.py`: eight unequal partners, whose rows are dealt at random. With --shuffled, one
partner's labels are shuffled, in its held-out rows too. With --skewed, partners differ in their mix of labels.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

import entire
from entire.config.loading import parse_assignment
from entire.runs.builders.configured import ConfiguredBuilder
from entire.runs.lifecycle import start_or_resume
from measure import header, row
from tables import GROUPS, SHARES, configured

TABLES = {
    "development": ("Default", "Computers", "cells", "quakes", "breast_cancer", "Boston"),
    "untouched": ("OJ", "Wage", "College", "concrete", "credit_data", "attrition", "hpc_data", "CPS1985"),
}


def dealt(table, frame, rng, skewed):
    """Each row's partner. Skewed ones get runs of rows that are sorted by a blurred label."""
    if not skewed:
        return rng.choice(len(SHARES), len(frame), p=SHARES)
    order = np.argsort(frame[table.label].rank(pct=True).to_numpy() + rng.normal(0, 0.3, len(frame)))
    partners, sites = rng.permutation(len(SHARES)), np.empty(len(frame), int)
    sites[order] = partners[np.searchsorted(np.cumsum(SHARES[partners]), np.arange(len(frame)) / len(frame))]
    return sites


def both_values(table, frame, seed, given):
    """The estimated and the retrained values, and the name of the partner whose labels were shuffled."""
    rng, frame = np.random.default_rng(seed), frame.reset_index(drop=True)
    sites, spoilt = dealt(table, frame, rng, given.skewed), 3 + seed % 3
    if given.shuffled:
        frame.loc[sites == spoilt, table.label] = rng.permutation(frame.loc[sites == spoilt, table.label])
    with tempfile.TemporaryDirectory() as work:
        config = configured(table, frame, Path(work), seed, dict(map(parse_assignment, given.set)), sites)
        start_or_resume(ConfiguredBuilder(config), out := Path(work, "run"), report=False)
        estimated = entire.value(out)
        return estimated, estimated if given.shuffled else entire.value(out, retrain=True), f"site-{spoilt}"


def correlations(estimated, retrained):
    """With retraining: of the estimate, and of size."""
    exact = {one.client: one.value for one in retrained.clients}
    rows = [(one.value, one.examples, exact[one.client]) for one in estimated.clients if one.value is not None]
    return spearmanr(rows).statistic[2, :2]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--group", choices=TABLES, default="untouched")
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--shuffled", action="store_true")
    parser.add_argument("--skewed", action="store_true")
    parser.add_argument("--set", action="append", default=[])
    given = parser.parse_args()
    header("table", *(["came last"] if given.shuffled else ["the estimate", "size"]))
    everything = []
    for name in given.only or TABLES[given.group]:
        table, found = GROUPS["all"][name], []
        for seed in range(first := 100 * (given.group == "development"), first + 3):
            estimated, retrained, spoilt = both_values(table, table.load(None).dropna(subset=table.label), seed, given)
            last = [one.client for one in estimated.clients if one.value is not None][-1]
            found.append(last == spoilt if given.shuffled else correlations(estimated, retrained))
        everything += found
        row(name, *summary(found, given.shuffled))
    row("all", *summary(everything, given.shuffled))


def summary(found, shuffled):
    return [f"{sum(found)} of {len(found)}"] if shuffled else [f"{one:.2f}" for one in np.median(found, axis=0)]


if __name__ == "__main__":
    main()

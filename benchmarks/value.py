"""How well the estimated values rank partners, against retraining without each, and against their sizes.

python benchmarks/value.py alike|unlike|shuffled [--group development] [--only NAME ...] [--set KEY=VALUE ...]

The jobs are those of `tables.py`, with eight partners of unequal size. `alike` ones are dealt their rows at random.
Of `unlike` ones' rows, 0 to 56% also have their labels shuffled. With `shuffled`, all of one partner's are.
Retraining is the default's mean of eight. The last column has only the first of them, which shows how much is luck.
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


def spoilt(table, frame, seed, case):
    """The rows, each one's partner, and the partner with most labels shuffled."""
    rng, frame = np.random.default_rng(seed), frame.reset_index(drop=True)
    sites, places = rng.choice(len(SHARES), len(frame), p=SHARES), np.arange(len(SHARES))
    shares = {"alike": 0 * places, "unlike": 0.08 * rng.permutation(places), "shuffled": places == 3 + seed % 3}[case]
    chosen = rng.random(len(frame)) < shares[sites]
    frame.loc[chosen, table.label] = frame.loc[chosen, table.label].sample(frac=1, random_state=rng).array
    return frame, sites, f"site-{shares.argmax()}"


def valued(table, frame, sites, seed, changes, *, retrain):
    """The estimated values, and with `retrain` the retrained ones, and those of one repeat."""
    with tempfile.TemporaryDirectory() as work:
        config = configured(table, frame, Path(work), seed, changes | {"seed": seed}, sites)
        start_or_resume(ConfiguredBuilder(config), out := Path(work, "run"), report=False)
        asked = [{}, {"retrain": True}, {"retrain": True, "repeats": 1}] if retrain else [{}]
        return [entire.value(out, **keywords).clients for keywords in asked]


def measured(table, frame, seed, given):
    """Whether the shuffled partner came last, or else rank correlations with retraining."""
    frame, sites, worst = spoilt(table, frame, seed, given.case)
    job = table, frame, sites, seed, dict(map(parse_assignment, given.set))
    estimated, *retrained = valued(*job, retrain=given.case != "shuffled")
    known = [one for one in estimated if one.value is not None]
    if given.case == "shuffled":
        others = [one.explained for one in known if one.client != worst]
        return known[-1].client == worst, min(known, key=lambda one: one.value).client == worst, not all(others)
    mean, single = ({one.client: one.value for one in clients} for clients in retrained)
    found = spearmanr([(mean[one.client], one.value, one.examples, single[one.client]) for one in known]).statistic
    return found[0, 1], found[0, 2], found[3, 1]


def summary(found, case):
    if case == "shuffled":
        return [f"{count} of {len(found)}" for count in np.sum(found, axis=0)]
    return [f"{one:.2f}" for one in np.median(found, axis=0)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=["alike", "unlike", "shuffled"])
    parser.add_argument("--group", choices=TABLES, default="untouched")
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--set", action="append", default=[])
    given = parser.parse_args()
    columns = ["the estimate", "size", "the estimate, against one retraining"]
    header("table", *(["came last", "lowest value", "another was doubted"] if given.case == "shuffled" else columns))
    everything, first = [], 100 if given.group == "development" else 3
    for name in given.only or TABLES[given.group]:
        table = GROUPS["all"][name]
        frame = table.load(None).dropna(subset=table.label)
        found = [measured(table, frame, seed, given) for seed in range(first, first + 3)]
        row(name, *summary(found, given.case))
        everything += found
    row("all", *summary(everything, given.case))


if __name__ == "__main__":
    main()

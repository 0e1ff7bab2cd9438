"""The forest's part in a client's value: the line against refitted ridge models, and what the leaves' mixes tell."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from entire.evaluation.readout import Summing
from entire.evaluation.values import Below, estimated
from entire.trees import readout as last_layer
from entire.trees.client import Client
from entire.trees.message import Message
from entire.trees.ridge import first_ridges, ridge_groups
from entire.trees.scorer import Scorer
from forests import LABELS, forests, rows_of


def lines_of(forest, held):
    forest = replace(forest, fits_line=True)
    messages = {name: Client(forest.shape, rows, 1).message(forest) for name, rows in held.items()}
    return {name: last_layer.line_sums(Message.of(one, forest), forest.shape) for name, one in messages.items()}


def test_the_lines_step_ends_where_a_ridge_model_without_the_client_does():
    forest, rows = replace(forests("amount")[-1], line_weight=0.5), rows_of("amount", 600, seed=7)
    places = dict(zip("abc", np.split(np.arange(600), [100, 300]), strict=True))
    ridges, scorer = np.array([2.0, 5.0, 40.0, 10.0]), Scorer(rows.inputs)
    steps = last_layer.line_steps(forest, ridges, lines_of(forest, {n: rows.subset(own) for n, own in places.items()}))
    scorer.outputs(forest)
    inputs = np.concatenate([piece for _, piece in scorer.design.pieces()]).astype(float)
    scaled = inputs[:, 1:] / np.sqrt(ridges[ridge_groups(forest.shape)])
    for name, step in steps.items():
        others = np.delete(np.arange(600), places.get(name, []))
        refitted = Ridge(1).fit(scaled[others], rows.targets[others, 0]).predict(scaled)
        np.testing.assert_allclose(inputs @ step[0, :, 0], 0.5 * (refitted - scorer.line[:, 0]), atol=5e-3)
    assert list(steps) == ["", *"abc"]


@pytest.mark.parametrize("groups", [None, 40])
def test_the_mixes_of_one_tree_tell_no_leaf_of_a_few_rows(groups):
    forest, rows = forests("amount")[-1], rows_of("amount", 80, seed=8, groups=groups)
    tree, people = forest.part(0, forest.routes.roots[1]), np.arange(80) if groups is None else rows.own_groups

    def fewest(min_count):
        mixes = last_layer.readout(tree, rows, min_count).units_at(np.arange(80))[:, 0, -100:]
        kinds = np.unique(mixes, axis=0, return_inverse=True)[1]
        return min(len(set(people[kinds == kind])) for kind in set(kinds))

    assert fewest(1) < 5 <= fewest(5)


@pytest.mark.parametrize(
    ("task", "stage", "most"), [*((task, -1, 2**18) for task in LABELS), ("two", 1, 2**18), ("amount", -1, 2**10)]
)
def test_a_client_with_a_region_to_itself_is_worth_most(task, stage, most, monkeypatch):
    """Also before there are trees, and if the line is too wide to be told whole."""
    monkeypatch.setattr("entire.evaluation.readout._MOST_NUMBERS", most)
    forest, rows = forests(task)[stage], rows_of(task, 3000, seed=9)
    alone, rest = (np.flatnonzero((rows.inputs[:, 0] > 0) == side) for side in (True, False))
    held = {"alone": rows.subset(alone[:600]), "b": rows.subset(rest[:600]), "c": rows.subset(rest[600:1200])}
    training = {name: Summing().sums(last_layer.readout(forest, own)) for name, own in held.items()}
    test = Summing().sums(last_layer.readout(forest, rows_of(task, 1000, seed=10)), is_held_out=True)
    below = Below(0, last_layer.line_steps(forest, first_ridges(forest.shape), lines_of(forest, held)))
    assert estimated(training, {"": test}, 1, below).clients[0].client == "alone"


def test_strangers_sums_that_are_narrower_than_the_line_give_no_values():
    forest, rows = forests("two")[-1], rows_of("two", 100)
    readout, held = last_layer.readout(forest, rows), dict.fromkeys("ab", rows)
    narrow = Summing().sums(replace(readout, units_at=lambda at: readout.units_at(at)[:, :, :3]), is_held_out=True)
    below = Below(0, last_layer.line_steps(forest, first_ridges(forest.shape), lines_of(forest, held)))
    assert estimated(dict.fromkeys(held, narrow), {"a": narrow}, 5, below) is None

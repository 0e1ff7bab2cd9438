import itertools
from dataclasses import replace

import numpy as np
import pytest

from entire.core.errors import InputError
from entire.data.rows import Rows
from entire.data.tabular.encoding import Encoding, Preprocessing
from entire.server.aggregators import Unbiased
from entire.trees import kernel
from entire.trees.client import Client
from entire.trees.forest import COLUMN, LEVEL, STEP, Forest, read_forest, sides_of
from entire.trees.grower import Grower
from entire.trees.message import ROWS, Message, most_bytes
from entire.trees.ridge import whole
from entire.trees.scorer import Scorer
from entire.trees.shape import COUNT, CURVATURE, GRADIENT, Shape
from entire.trees.splits import best_splits
from entire.trees.withholding import Floor, told_quantiles, withhold_leaves
from forests import LABELS, forests, rows_of


def message_of(rows, forest, min_count=1):
    return Message.of(Client(forest.shape, rows, min_count).message(forest), forest)


def leaf_of(trees, place, codes):
    while step := int(trees.nodes[place, STEP]):
        column = int(trees.nodes[place, COLUMN])
        place += step + sides_of(trees.nodes[place, -trees.shape.words :], trees.cells[column])[codes[column]]
    return place


def test_histograms_are_the_sums_that_a_loop_over_rows_gives():
    forest, rows = forests("amount")[9], rows_of("amount", 60, seed=1)
    trees, codes, told = forest.growing, forest.codes(rows.inputs), message_of(rows, forest)
    errors = (Scorer(rows.inputs).outputs(forest) - rows.targets)[:, 0]
    expected, slots = np.zeros(told.histograms.shape), trees.open.tolist()
    for root, (own, error) in itertools.product(trees.routes.roots, zip(codes, errors, strict=True)):
        if (leaf := leaf_of(trees, root, own)) in slots:
            expected[slots.index(leaf), forest.offsets + own] += 1, 1, error**2, error
    assert len(slots) > 20
    np.testing.assert_allclose(told.histograms, expected, atol=1e-4)


@pytest.mark.skipif(not kernel.compiled, reason="no compiler")
@pytest.mark.parametrize("task", ["two", "seven"])
def test_numpy_gives_what_the_compiled_loops_give(task, monkeypatch):
    forest, rows = forests(task)[-1], rows_of(task, 700, seed=2)
    monkeypatch.setattr(kernel, "_ROWS_AT_ONCE", 300)
    compiled = Client(forest.shape, rows, 5).message(forest)
    monkeypatch.setattr(kernel, "compiled", None)
    np.testing.assert_allclose(Client(forest.shape, rows, 5).message(forest), compiled, atol=1e-3)


def test_weighted_histograms_are_unbiased_over_every_set_of_invitees():
    forest, rows = forests("two")[9], rows_of("two", 300, seed=3)
    parts = [rows.subset(own) for own in np.split(np.arange(300), [20, 70, 160])]
    fractions, levels = np.array([len(part) for part in parts]) / 300, np.array([0.9, 0.3, 0.55, 0.15])
    messages, mean = [Client(forest.shape, part, 1).message(forest) for part in parts], 0
    for invited in map(np.array, itertools.product([False, True], repeat=4)):
        grower, aggregator = Grower(forest.shape, fractions, 300, {}, 50), Unbiased()
        aggregator.start(fractions, 0 * messages[0], {})
        for index in np.flatnonzero(invited):
            heard = grower.hear(forest.vector(), index, messages[index].copy(), levels[index])
            aggregator.add(index, heard, levels[index])
        mean += np.where(invited, levels, 1 - levels).prod() * 300 * aggregator.finish()
    estimate, pooled = Message.of(mean, forest), message_of(rows, forest)
    np.testing.assert_allclose(estimate.histograms, pooled.histograms, atol=1e-3)
    np.testing.assert_allclose(estimate.leaves, pooled.leaves, atol=1e-3)


@pytest.mark.parametrize("task", LABELS)
def test_no_claim_of_rows_makes_sums_weigh_more_than_the_signed_rows_could(task):
    def curvature(forest, claim):
        """For each signed row, of the linear part or of the trees' root."""
        vector = Client(forest.shape, rows_of(task, 300, seed=3), 1).message(forest)
        Message.of(vector, forest).heading[ROWS] = claim
        heard = Message.of(Grower(forest.shape, np.ones(1), 300, {}, 50).hear(forest.vector(), 0, vector, 1), forest)
        return heard.curvatures[:, 0].sum() if forest.fits_line else heard.leaves[-1, -forest.shape.outputs :].sum()

    for forest in forests(task)[1], forests(task)[9]:
        assert curvature(forest, 3000) == pytest.approx(curvature(forest, 300) / 10)
        assert curvature(forest, 3) == pytest.approx(0.4 if task == "two" else 1.4)


@pytest.mark.parametrize("task", LABELS)
def test_a_client_that_remembers_tells_what_a_fresh_one_tells_within_the_stated_size(task):
    rows, grown = rows_of(task, 90, seed=4), forests(task)
    client = Client(grown[0].shape, rows, 5)
    for forest in [*grown[::2], grown[6], grown[-1]]:
        assert (told := client.message(forest)).tobytes() == Client(forest.shape, rows, 5).message(forest).tobytes()
        assert told.nbytes <= most_bytes(forest.shape)


@pytest.mark.parametrize(("count", "groups", "least"), [(40, None, 5), (400, None, 5), (400, None, 20), (300, 30, 5)])
def test_no_cell_or_leaf_nor_what_they_leave_over_has_too_few(count, groups, least):
    rows = rows_of("amount", count, seed=5, groups=groups)
    for forest in forests("amount")[5::3]:
        told, trees = message_of(rows, forest, least), forest.growing
        each_tree = np.add.reduceat(told.leaves[:, 0], np.searchsorted(trees.leaves, trees.routes.roots))
        for counts in (told.histograms[:, :, COUNT], told.leaves[:, 0], told.leaves[-1, 0] - each_tree):
            assert ((np.abs(counts) < 1e-3) | (counts > least - 1)).all()
        assert not told.histograms[told.histograms[:, :, COUNT] == 0].any()
        totals = np.add.reduceat(told.histograms[-1], forest.offsets)[:, [CURVATURE, GRADIENT]]
        np.testing.assert_allclose(totals, np.tile(told.leaves[-1, [2, 1]], (4, 1)), atol=1e-2)
    assert (message_of(rows, forest).histograms[:, :, COUNT] % least).any()


def test_one_patients_many_rows_make_no_leaf():
    groups, leaves = np.r_[np.zeros(50, int), np.arange(1, 31)], np.r_[np.zeros(50, int), np.ones(30, int)]
    counts = withhold_leaves(leaves, 2, Floor(5, 1 / np.bincount(groups)[groups]))
    assert counts.tolist() == [0, 26, 0]
    assert len(set(groups[leaves == 2])) == 5


def test_quantiles_are_means_of_enough_rows():
    told = told_quantiles(np.r_[np.arange(22.0), 1000, np.nan], Floor(5, np.ones(24)))
    assert np.unique(told[:-1]).tolist() == pytest.approx([2.5, 8, 13.5, (17 + 18 + 19 + 20 + 21 + 1000) / 6])
    assert not told_quantiles(np.r_[1.0, 2, 3, 4, np.nan], Floor(5, np.ones(5))).any()


@pytest.mark.parametrize(
    ("numbers", "people", "mean"),
    [
        ([1, 2, 3, 4, 10], [1] * 5, 4),  # Not the 3, which is one row's.
        ([0, 0, 0, 0, 7], [1] * 5, 0),
        ([0, 0, 0, 5, 6, 7], [1] * 6, 0),
        ([0] * 4 + [9] * 8, [1] * 4 + [1 / 8] * 8, 0),  # One patient has most of the rows.
    ],
)
def test_a_tiny_client_tells_no_one_persons_number(numbers, people, mean):
    assert set(told_quantiles(np.array(numbers, float), Floor(5, np.array(people)))[:-1]) == {mean}


def test_the_line_tells_nothing_of_a_rare_value_or_a_rare_pair():
    forest, rows = forests("amount")[0], rows_of("amount", 200, seed=6)
    rows.inputs[:, 2:], rows.inputs[:60, 2] = 0, 1

    def told(kind, seldom):
        inputs = rows.inputs.copy()
        inputs[kind, 2], inputs[seldom, 3] = 4, 1
        message = message_of(type(rows)(inputs, rows.targets), forest, 5)
        return message.slopes[0], whole(message.curvatures, forest.shape.inputs)[0]

    for ours, other in zip(told([70, 71], [80, 81, 82]), told([72], [83]), strict=True):
        np.testing.assert_array_equal(ours, other)
    pair = forest.shape.linear_starts[2], forest.shape.linear_starts[3] + 1
    one, three = (told([], np.r_[:shared, 100 : 120 - shared])[1][pair] for shared in (1, 3))
    assert one == pytest.approx(three)


def test_the_bends_tell_no_more_than_the_histogram_and_cross_no_two_columns():
    forest, rows = forests("amount")[5], rows_of("amount", 40, seed=7)
    forest = replace(forest, nodes=forest.nodes[-1:], grown=0, fits_line=True, level=0 * forest.level, line_weight=1)
    (first, second, third, *_), told = forest.shape.linear_starts, message_of(rows, forest, 5)
    gradients = told.histograms[0, : forest.cells[0], GRADIENT]
    np.testing.assert_allclose(told.slopes[0, first + 1 : second], gradients @ forest.bends(0), atol=1e-4)

    def crossed(message):
        block = whole(message.curvatures, forest.shape.inputs)[0, first:second, second:third]
        return np.linalg.matrix_rank(block, 1e-3)

    assert crossed(told) == 2 < crossed(message_of(rows, forest))  # A constant, and the number.


@pytest.mark.parametrize("copies", [1, 12])
def test_the_linear_part_bends_only_where_the_label_does_however_alike_the_columns(copies):
    rng, columns = np.random.default_rng(0), 1 + copies
    inputs = rng.uniform(-1.7, 1.7, (1600, 2))[:, [0, *[1] * copies]] + rng.normal(0, 0.02, (1600, columns))
    truth = 0.5 * inputs[:, :1] + np.cos(2 * inputs[:, 1:2])
    features = [Encoding(column=f"x{place}", mean=0, deviation=1, range=[-2, 2]) for place in range(columns)]
    shape = Shape.of(Preprocessing(features=features, label=LABELS["amount"]))
    client = Client(shape, Rows(inputs, np.float32(truth + rng.normal(0, 0.3, truth.shape))), 5)
    grower, forest = Grower(shape, np.ones(1), 1600, {}, 40), Forest.first(shape)
    for number in range(1, 17):
        step = grower.hear(forest.vector(), 0, client.message(forest), 1)
        forest = read_forest(shape, grower.combine(forest.vector(), step, number))
    assert np.mean((client.scorer.design.outputs(forest.linear) - truth) ** 2) < 0.01
    assert np.abs(forest.linear[2 : 2 + shape.bends]).max() < 0.03


def test_too_few_rows_send_nothing():
    forest = forests("two")[4]
    assert not Client(forest.shape, rows_of("two", 40, groups=4), 5).message(forest).any()


@pytest.mark.parametrize("field", [STEP, COLUMN, LEVEL])
@pytest.mark.parametrize("value", [-1, 0.5, 1e6, 1e300, np.nan])
def test_a_damaged_forest_is_refused_before_the_compiled_code_sees_it(field, value):
    forest = forests("two")[-1]
    nodes = forest.nodes.copy()
    nodes[0, field] = value
    for vector in (replace(forest, nodes=nodes).vector(), forest.vector()[:-1], forest.vector()[:3]):
        with pytest.raises(InputError, match="damaged"):
            read_forest(forest.shape, vector)


def test_a_split_counts_by_the_share_of_its_gain_that_lies_beyond_chance():
    forest = replace(forests("amount")[9], fits_line=False)
    histograms = message_of(rows_of("amount", 400, seed=1), forest).histograms[-1:]
    proven = []
    for caution in np.arange(0, 40, 0.05):
        (split,) = best_splits(histograms, forest, caution, np.random.default_rng(0))
        proven += [split.proven] if split else []
    assert proven[0] == pytest.approx(1)
    assert 0 < proven[-1] < 0.1

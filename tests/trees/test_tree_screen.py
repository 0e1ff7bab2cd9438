import numpy as np
import pytest

from entire.core.weights import Weights
from entire.data.rows import Rows
from entire.ledger import verdicts as reasons
from entire.screening.update import Update
from entire.trees.client import Client
from entire.trees.form import ForestForm
from entire.trees.identities import adds_up
from entire.trees.message import Message
from entire.trees.screen import TreeScreen
from entire.trees.shape import GRADIENT
from forests import LABELS, encoding_of, forests, rows_of


def sums_of(rows, forest):
    return Client(forest.shape, rows, 5).message(forest)


def reviewed(forest, vectors, state=None, reference=None):
    screen = TreeScreen(forest.shape, {} if state is None else state, reference, 1)
    updates = [Update(place, Weights(vector), commitment=str(place)) for place, vector in enumerate(vectors)]
    verdicts = {update.client: verdict for update, verdict in screen.review(Weights(forest.vector()), updates)}
    return [verdicts[place].reason for place in range(len(vectors))]


def flipped(rows, task):
    if task == "survival":
        return Rows(rows.inputs, np.c_[rows.targets[:, 0].max() - rows.targets[:, 0], rows.targets[:, 1]])
    classes = LABELS[task].width
    return Rows(rows.inputs, -rows.targets if task == "amount" else (rows.targets + classes // 2) % classes)


@pytest.mark.parametrize("task", LABELS)
def test_honest_sums_add_up(task):
    weights = list(np.linspace(0.5, 9, LABELS[task].width)) if LABELS[task].categories else None
    for count, groups, least, weighted in [(6, None, 5, None), (90, 20, 3, None), (500, None, 1, weights)]:
        client = Client(forests(task)[0].shape, rows_of(task, count, count, groups=groups), least, weighted)
        for forest in forests(task)[::2]:
            assert adds_up(Message.of(client.message(forest), forest), forest, max(weighted or [1]))


FAKES = {
    "gradients times 30": lambda told: told.histograms[:, :, GRADIENT:].__imul__(30),
    "one column's gradients gone": lambda told: told.histograms[:, :20, GRADIENT:].fill(0),
    "leaves' gradients turned": lambda told: told.leaves[:, 1].__imul__(-1),
    "a leaf counted twice": lambda told: told.leaves[told.leaves[:-1, 0].argmax()].__imul__(2),
    "slopes times 1000": lambda told: told.slopes.__imul__(1000),
    "curvature times 1000": lambda told: told.curvatures.__imul__(1000),
    "fewer rows": lambda told: told.heading[:2].__imul__(0.5),
}


@pytest.mark.parametrize("task", ["two", "amount"])
@pytest.mark.parametrize("fake", FAKES)
def test_sums_that_no_rows_have_fail(task, fake):
    forest = forests(task)[5]
    FAKES[fake](Message.of(vector := sums_of(rows_of(task, 300, 1), forest), forest))
    assert reviewed(forest, [vector]) == [reasons.IMPOSSIBLE]


@pytest.mark.parametrize("task", LABELS)
def test_flipped_labels_fail_and_unlike_ones_do_not(task):
    grown, state, rows = forests(task), {}, [rows_of(task, 400, seed) for seed in range(5)]
    narrow = rows[2].subset(np.flatnonzero(rows[2].inputs[:, 0] > 0.8))
    unrelated = Rows(rows[3].inputs, rows[3].targets[::-1])
    for forest in grown[-2:]:
        found = reviewed(
            forest, [sums_of(own, forest) for own in (*rows[:2], narrow, unrelated, flipped(rows[4], task))], state
        )
    assert found == [None] * 4 + [reasons.CONTRARY]


def test_held_out_rows_tell_who_is_right_when_the_model_has_learnt_flipped_labels():
    forest, rows = forests("two")[-1], [rows_of("two", 300, seed) for seed in range(4)]
    vectors = [sums_of(own, forest) for own in (rows[0], rows[1], flipped(rows[2], "two"))]
    reference = Client(forest.shape, flipped(rows[3], "two"), 1)
    assert reviewed(forest, vectors, reference=reference) == [reasons.CONTRARY, reasons.CONTRARY, None]


def test_a_copy_old_gradients_and_labels_in_other_units_fail():
    (*_, earlier, forest), rows, state = forests("amount"), rows_of("amount", 300, 1), {}
    assert reviewed(earlier, [sums_of(rows, earlier)] * 2, state) == [None, reasons.COPIED]
    stale = Client(forest.shape, rows, 5)
    old = stale.objective.terms(Client(forest.shape, rows, 5).scorer.outputs(earlier))
    stale.objective.terms = lambda outputs: old
    large = sums_of(Rows(rows.inputs, 100 * rows.targets), forest)
    assert reviewed(forest, [stale.message(forest), large], state) == [reasons.REPEATED, reasons.TOO_LARGE]


@pytest.mark.parametrize("task", LABELS)
def test_anyones_old_message_fails_once_the_model_has_moved_and_not_before(task):
    (first, second, third, *_), rows, state = forests(task), rows_of(task, 300, 1), {}
    old = sums_of(rows, first)
    assert reviewed(first, [old], state) == reviewed(first, [old], state) == [None]
    assert reviewed(second, [sums_of(rows, second)], state) == [None]
    assert reviewed(third, [sums_of(rows, third), old], state) == [None, reasons.REPEATED]


def test_a_spot_check_sees_gradients_beside_far_larger_counts():
    form, forest = ForestForm(encoding_of("two")), forests("two")[-1]
    weights, true = Weights(forest.vector()), sums_of(rows_of("two", 3000, 1), forest)
    Message.of(told := true.copy(), forest).histograms[:, :, GRADIENT:] *= 1.01
    assert form.distance(weights, Weights(true), Weights(told)) > 5e-3
    assert form.distance(weights, Weights(true), Weights(np.nextafter(true, np.float32(9e9)))) < 1e-6

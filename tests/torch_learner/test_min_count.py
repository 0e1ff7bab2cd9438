"""No figure that a client sends rests on fewer rows than `min_count`."""

import json
from collections import Counter

import numpy as np
import pytest
import torch
from flwr.clientapp import ClientApp
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from torch import nn
from torch.nn import functional
from torch.utils.data import TensorDataset

import entire
import entire.flower
from entire.config.resolved import LocalTraining
from entire.evaluation.assessment import Alone, Assessment, Request
from entire.evaluation.client_scores import tally_metrics
from entire.evaluation.metrics import Units
from entire.evaluation.tally import BINS, merged
from entire.torch.assessment import assess
from entire.torch.network import Network
from flower_grid import examples, make_model
from support import blobs, posted, train

LOCAL = LocalTraining(local_epochs=1, learning_rate=0.01)
ALONE = Alone(optimiser="sgd", rounds=1, server_learning_rate=1.0, server_momentum=0.0, server_decay=0.0, seed=0)


def rows(count, outputs, seed):
    """The inputs are fair outputs for the targets, and later classes are rarer."""
    rng = np.random.default_rng(seed)
    scores = (1.5 * rng.normal(size=(count, outputs)) - np.arange(outputs)).astype(np.float32)
    noisy = scores + rng.gumbel(size=scores.shape).astype(np.float32)
    return TensorDataset(torch.tensor(scores), torch.tensor(noisy if outputs == 1 else noisy.argmax(axis=1)))


def answer(training, held_out, local=LOCAL, **asked):
    """As the server reads it, of the model that gives its inputs back."""
    outputs = training.tensors[0].shape[1]
    layer = nn.Linear(outputs, outputs)
    layer.load_state_dict({"weight": torch.eye(outputs), "bias": torch.zeros(outputs)})
    network, loss = (
        Network(layer, torch.device("cpu")),
        functional.cross_entropy if outputs > 1 else functional.mse_loss,
    )
    found = assess(network, network.read(), training, held_out, loss, Request(local=local, slopes=True, **asked))
    return Assessment.model_validate_json(found.model_dump_json())


def counts_in(tally):
    """Every number of rows that it states, or that follows from it by subtraction."""
    yield tally.examples
    if tally.numbers:
        yield from (band.examples for band in tally.numbers.bands.values())
    if counted := tally.classes:
        yield from (*counted.confusion.values(), *counted.scores.values())
        by_side = Counter()
        for cell, count in counted.scores.items():
            by_side[cell // BINS] += count
        yield from (tally.examples - count for count in by_side.values())
        yield tally.examples - sum(count for side, count in by_side.items() if side % 2)


@given(count=st.integers(1, 90), outputs=st.integers(1, 4), seed=st.integers(0, 999), floor=st.sampled_from([5, 5, 12]))
def test_no_count_is_below_the_floor_and_the_means_are_exact(count, outputs, seed, floor):
    held_out, local = rows(count, outputs, seed), LOCAL.model_copy(update={"personalise": bool(seed % 2)})
    found = answer(rows(20, outputs, 0), held_out, local, alone=ALONE, **({} if floor == 5 else {"min_count": floor}))
    tallies = [one for one in dict(found).values() if hasattr(one, "examples")]
    assert bool(tallies) == (count >= floor)
    assert not [one for tally in tallies for one in counts_in(tally) if 0 < one < floor]
    assert sum(len(tally.numbers.bands) > 1 for tally in tallies if tally.numbers) <= 1
    if tallies:
        ours, (scores, targets) = tally_metrics(found.bare or found.shared, Units()), held_out.tensors
        if outputs == 1:
            assert ours["mae"] == pytest.approx(metrics.mean_absolute_error(targets, scores), rel=1e-5)
        else:
            assert ours["accuracy"] == metrics.accuracy_score(targets, scores.argmax(1))


def test_the_rank_of_a_rare_class_and_rows_without_a_label_count_for_nothing():
    scores, labels = rows(40, 2, 0).tensors
    one_case = TensorDataset(scores, (torch.arange(40) == 7).long())
    assert answer(one_case, one_case, alone=ALONE).shared_ranking == {}
    tokens = TensorDataset(scores[:, None], torch.where(torch.arange(40) < 2, labels, -100)[:, None])
    model = Network(nn.Sequential(nn.Flatten(), nn.Linear(2, 2), nn.Unflatten(1, (2, 1))), torch.device("cpu"))
    assert assess(model, model.read(), tokens, tokens, functional.cross_entropy, Request(local=LOCAL)).shared is None


def test_pooled_figures_stay_close_to_those_of_the_pooled_rows():
    clients = [rows(100, 2, seed) for seed in range(4)]
    ours = tally_metrics(merged([answer(own, own).shared for own in clients]), Units())
    scores, labels = (torch.cat(part) for part in zip(*(own.tensors for own in clients), strict=True))
    assert ours["auroc"] == pytest.approx(metrics.roc_auc_score(labels, scores.diff().ravel()), abs=0.003)
    balanced = metrics.balanced_accuracy_score(labels, scores.argmax(1))
    assert ours["balanced_accuracy"] == pytest.approx(balanced, abs=0.02)


def test_a_ranking_that_may_lack_most_of_the_rare_class_is_left_out():
    clients = [TensorDataset(rows(30, 2, 0).tensors[0], (torch.arange(30) < cases).long()) for cases in (6, 3, 3)]
    tallies = [answer(own, own).shared for own in clients]
    assert ["auroc" in tally_metrics(merged(tallies[:count]), Units()) for count in (2, 3)] == [True, False]


def test_no_personal_part_or_slope_is_that_of_a_few_rows():
    local = LOCAL.model_copy(update={"personalise": True})
    assert answer(rows(4, 2, 0), None, local).intercept is None
    own = rows(40, 2, 0)
    own.tensors[0][2:, 1] = 0
    _, common, rare = np.reshape(answer(own, None, local).intercept, (3, 2))
    assert (common.all(), rare.any()) == (True, False)


@pytest.mark.parametrize(("asked", "listed"), [({}, ["c0"]), ({"min_count": 2}, ["c0", "c1"]), ({"min_count": 10}, [])])
def test_from_python_a_client_with_few_held_out_rows_reports_nothing(tmp_path, asked, listed):
    tests = dict(zip(("c0", "c1"), blobs([9, 2], seed=1), strict=True))
    result = train(nn.Linear(6, 3), blobs([12, 12]), tmp_path, client_tests=tests, rounds=4, **asked)
    assert [one.client for one in result.by_client] == listed


def test_class_weights_do_not_show_how_few_rows_a_client_has_of_a_class(tmp_path):
    weights = []
    for cases in (1, 3):
        own = TensorDataset(blobs([40])[0].tensors[0], (torch.arange(40) < cases).long())
        train(nn.Linear(6, 2), [own, own], tmp_path / str(cases), rounds=1, budget=50, class_weights="balanced")
        weights.append(posted(tmp_path / str(cases), "period opened")[0]["settings"]["training"]["class_weights"])
    assert weights[0] == weights[1] == pytest.approx([20 / 35, 20 / 5])


def test_a_simulation_gives_away_no_small_clients_test_rows_by_subtraction(cli, tmp_path):
    for name, sizes in {"train": (30, 30, 30), "test": (20, 12, 2)}.items():
        scores, labels = (part.tolist() for part in rows(sum(sizes), 2, 1).tensors)
        lines = [
            f"{site},{x},{z},{y}" for site, (x, z), y in zip(np.repeat(list("abc"), sizes), scores, labels, strict=True)
        ]
        (tmp_path / f"{name}.csv").write_text("\n".join(["site,x,z,y", *lines]))
    (tmp_path / "job.toml").write_text(
        'data = { file = "train.csv", test_file = "test.csv", label = "y", client = "site" }\n'
        "market.costs = [1]\ntraining = { rounds = 2, workers = 1 }"
    )
    result = cli("run", "job.toml", "--out", "run", "--json").json
    assert [one["client"] for one in result["by_client"]] == ["a"]
    assert not any(0 < count < 5 for row in result["confusion_matrix"] or () for count in row)
    assert "auroc" in result["metrics"]


@pytest.mark.parametrize(
    ("server", "node", "listed"),
    [(1, {}, ["b"]), (1, {"min_count": 3}, ["a", "b"]), (4, {"min_count": 3}, ["b"]), (5, {"min_count": 7}, ["b"])],
)
def test_a_node_keeps_the_higher_of_its_own_floor_and_the_servers(grid, server, node, listed):
    grid.app = ClientApp()
    entire.flower.add_handlers(
        grid.app, model=make_model, data=lambda _: examples(9), test=lambda own: examples(own["held"])
    )
    grid.configs["a"] |= {"held": 6 if server == 5 else 3} | node
    grid.configs["b"] |= {"held": 30}
    result = grid.serve(f"contracts.budget = 6\ndata.min_count = {server}")
    assert sorted(one.name for one in result.by_client) == listed


@pytest.mark.parametrize(
    ("change", "logged"),
    [
        ({"examples": 4}, "fewer training examples than min_count = 5"),
        ({"min_count": "5"}, "should be a valid integer"),
    ],
)
def test_a_node_with_too_few_rows_or_a_bad_floor_sends_no_update(grid, caplog, change, logged):
    grid.configs["a"] |= change
    delivered = {one.name: one.delivered for one in grid.serve().statement.clients}
    assert (delivered.get("a", 0), delivered["b"]) == (0, 3)
    assert logged in caplog.text
    assert logged not in json.dumps(grid.said)

import copy
import random
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional
from torch.utils.data import Dataset, TensorDataset

import entire
from entire.ledger.folder import LEDGER
from support import blobs, train


def linear():
    torch.manual_seed(0)
    return nn.Linear(6, 3)


def saved(folder):
    return load_file(folder / "model.safetensors")


def test_clients_sign_by_their_true_costs_and_the_model_learns(tmp_path):
    *datasets, test = blobs([40, 25, 7, 28, 200])
    menu = entire.design(entire.Market([1, 2, 5], 4), budget=8)
    costs = {"a": 1, "b": 2.5, "c": 5, "d": 5.01}
    model = linear()
    named = dict(zip(costs, datasets, strict=True))
    result = entire.train(model, named, menu, costs=costs, out=tmp_path, test=test, by_size=False)
    levels = [account.participation / result.scale for account in result.statement.clients]
    assert levels == pytest.approx(menu.participation[[0, 2, 2]])
    assert (result.declined, result.missing_data_share) == (("d",), 0.28)
    assert result.accuracy == (model(test.tensors[0]).argmax(1) == test.tensors[1]).sum().item() / 200 > 0.95
    assert torch.equal(saved(tmp_path)["weight"], model.weight)
    assert entire.statement(tmp_path) == result.statement


@pytest.mark.slow
def test_regression_with_her_own_loss_and_metric(tmp_path):
    torch.manual_seed(0)
    *datasets, test = [TensorDataset(x, x @ torch.tensor([[3.0], [-2.0]]) + 1) for x in torch.randn(5, 50, 2)]
    metrics = {"worst": lambda outputs, targets: (outputs - targets).abs().max()}
    result = train(
        nn.Linear(2, 1), datasets, tmp_path, test=test, loss=functional.mse_loss, metrics=metrics, rounds=200
    )
    assert result.accuracy is None
    assert result.metrics["worst"] < 0.1


def test_her_own_loop_gets_her_own_examples_and_the_recipe_adapts(tmp_path):
    calls = []

    def local_train(model, dataset, settings):
        calls.append(settings.epochs)
        optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
        for example in dataset:
            optimiser.zero_grad()
            functional.cross_entropy(model(example["x"]), example["y"]).backward()
            optimiser.step()

    *datasets, test = blobs([5, 5, 5, 100])
    records = [[{"x": x, "y": y} for x, y in dataset] for dataset in datasets]
    result = train(
        linear(), records, tmp_path / "own", test=test, local_train=local_train, local_epochs=7, workers=None
    )
    assert calls == [7] * (2 + result.updates)  # It is rehearsed twice.
    assert result.accuracy > 0.9
    with pytest.raises(entire.EntireError, match='Use "memory"'):
        train(linear(), records, tmp_path / "drift", local_train=local_train, aggregator="drift")


@pytest.mark.parametrize("recipe", ["paper", "tuned"])
def test_batch_norm_survives_low_levels_and_batches_of_one(tmp_path, recipe):
    def make():
        return nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3))

    *datasets, test = blobs([31, 1, 61, 30, 50])
    result = train(make(), datasets, tmp_path, budget=1.5, test=test, recipe=recipe, rounds=60, workers=2)
    state, fresh = saved(tmp_path), make()
    fresh.load_state_dict(state)
    assert result.rejected == 0
    assert fresh.eval()(test.tensors[0]).isfinite().all()
    assert (state["1.running_var"] > 0).all()
    assert state["1.running_mean"].any()
    counter = state["1.num_batches_tracked"]
    assert (counter.dtype, counter.shape, counter.item() > 0) == (torch.int64, (), True)


class Jittered(Dataset):
    def __init__(self, dataset):
        self.dataset = dataset

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, index):
        inputs, label = self.dataset[index]
        return inputs.numpy() + random.random(), int(label)


def test_dropout_and_random_data_repeat_whatever_the_global_seed_and_the_workers(tmp_path):
    model = nn.Sequential(nn.Linear(6, 8), nn.Dropout(0.5), nn.Linear(8, 3))
    for name, keywords in {"a": {}, "b": {}, "two": {"workers": 2}, "other": {"seed": 1}}.items():
        torch.manual_seed(len(list(tmp_path.iterdir())))
        train(copy.deepcopy(model), list(map(Jittered, blobs([9, 20, 14]))), tmp_path / name, rounds=6, **keywords)
    a, b, two, other = (saved(tmp_path / name)["0.weight"] for name in ("a", "b", "two", "other"))
    assert torch.equal(a, b)
    assert torch.allclose(a, two, atol=1e-5)
    assert not torch.allclose(a, other, atol=1e-3)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.frozen, self.head = nn.Embedding(5, 8), nn.Linear(8, 8), nn.Linear(8, 5)
        self.unused = nn.Parameter(torch.ones(2))
        self.head.weight = self.embedding.weight
        self.frozen.requires_grad_(False)

    def forward(self, tokens):
        return self.head(self.frozen(self.embedding(tokens).mean(1)))


def token_sets():
    tokens = torch.arange(20) % 5
    return [TensorDataset(tokens[:, None].repeat(1, 3), tokens)] * 4


def test_embeddings_with_tied_and_frozen_parameters(tmp_path):
    torch.manual_seed(0)
    model, fresh = Tied(), Tied()
    before = copy.deepcopy(model.state_dict())
    result = train(model, token_sets(), tmp_path, test=token_sets()[0], rounds=60)
    fresh.load_state_dict(saved(tmp_path))
    assert result.accuracy == 1
    assert torch.equal(fresh.frozen.weight, before["frozen.weight"])
    assert torch.equal(fresh.unused, before["unused"])
    assert torch.equal(saved(tmp_path)["head.weight"], saved(tmp_path)["embedding.weight"])
    assert not torch.equal(fresh.head.weight, before["head.weight"])


class Interrupting:
    """A loss that is interrupted at some of its calls."""

    def __init__(self, *calls):
        self.calls, self.count = calls, 0

    def __call__(self, outputs, targets):
        self.count += 1
        if self.count in self.calls:
            raise KeyboardInterrupt
        return functional.cross_entropy(outputs, targets)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("optimiser", "schedule"),
    [("sgd", "independent"), ("adam", "systematic"), ("muon", "independent"), ("whitened", "spread")],
)
@pytest.mark.parametrize("aggregator", ["unbiased", "average", "memory", "drift", "kinds"])
def test_resuming_is_exact_with_every_setting(tmp_path, monkeypatch, aggregator, optimiser, schedule):
    monkeypatch.setattr("entire.runs.outputs.write_run_files", lambda *_: None)
    settings = {"aggregator": aggregator, "server_optimiser": optimiser, "schedule": schedule, "model_average": 0.8}
    settings |= {"availability": 0.7, "outage_rounds": 2, "forget_after": 2, "rounds": 25, "resume": True}
    torch.manual_seed(0)
    whole = train(Tied(), token_sets(), tmp_path / "whole", loss=Interrupting(), **settings)
    torch.manual_seed(0)
    loss = Interrupting(20, 40, 60)  # The first calls are the rehearsal's.
    for _ in loss.calls:
        with pytest.raises(KeyboardInterrupt):
            train(Tied(), token_sets(), tmp_path / "cut", loss=loss, **settings)
    resumed = train(Tied(), token_sets(), tmp_path / "cut", loss=loss, **settings)
    assert resumed.statement == whole.statement
    assert (tmp_path / "cut/model.safetensors").read_bytes() == (tmp_path / "whole/model.safetensors").read_bytes()


def test_a_resumed_run_refuses_other_data_settings_models_and_menus(tmp_path, cli):
    train(linear(), blobs([5, 5]), tmp_path / "run")
    for change, cause in (
        ({"datasets": blobs([5, 5], seed=1)}, "data has changed"),
        ({"rounds": 21}, "training.rounds = 20, not 21"),
        ({"model": nn.Linear(6, 4)}, "tensors differ"),
        ({"resume": False}, "never overwritten"),
        ({"roundz": 3}, "Did you mean rounds"),
    ):
        with pytest.raises(entire.EntireError, match=cause):
            train(**{"model": linear(), "datasets": blobs([5, 5]), "out": tmp_path / "run", "resume": True} | change)
    other = entire.design(entire.Market([1, 2], 2), 2, "optimal", min_participation=0.5)
    with pytest.raises(entire.EntireError, match="another menu"):
        entire.train(linear(), {}, other, costs={}, out=tmp_path / "run", resume=True)
    assert "resume=True" in cli("resume", "run").err


@pytest.mark.parametrize("workers", [1, 2])
def test_a_client_with_broken_data_is_rejected_and_spoils_nobody(tmp_path, workers):
    *datasets, test = blobs([20, 31, 20, 100])
    datasets[0].tensors[0][:] = torch.nan
    result = train(linear(), datasets, tmp_path, test=test, workers=workers, rounds=40)
    assert [account.rejected > 0 for account in result.statement.clients] == [True, False, False]
    assert (result.never_delivered, result.accuracy > 0.9) == (("c0",), True)


def test_where_stored_updates_do_not_fit_the_default_says_so_and_goes_without(tmp_path):
    with pytest.warns(UserWarning, match='stateless aggregator "unbiased"'):
        assert train(linear(), blobs([5, 5]), tmp_path / "default", max_state_gb=1e-7).rounds_completed == 20
    with pytest.raises(entire.EntireError, match="Make room"):
        train(linear(), blobs([5, 5]), tmp_path / "asked", max_state_gb=1e-7, aggregator="drift")
    assert not (tmp_path / "asked").exists()


def test_a_disk_without_room_for_the_screens_sketches_is_refused(tmp_path, monkeypatch):
    def run(name, free, **keywords):
        monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=free))
        model = nn.Sequential(nn.Linear(6, 200), nn.ReLU(), nn.Linear(200, 3))
        return train(model, blobs([20] * 5), tmp_path / name, rounds=4, budget=20, recipe="paper", **keywords)

    run("roomy", 10**12)
    with closing(sqlite3.connect(tmp_path / "roomy" / LEDGER)) as ledger:
        (taken,) = ledger.execute("SELECT sum(length(data)) FROM arrays WHERE name LIKE 'screen/trails/%'").fetchone()
    with pytest.raises(entire.EntireError, match=r"sketches .* screening\.enabled = false"):
        run("tight", taken)
    assert not (tmp_path / "tight").exists()
    assert run("enough", 2 * taken).rounds_completed == run("off", 0, screening={"enabled": False}).rounds_completed


@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize("own_loop", [None, print])
def test_regression_under_the_default_loss_is_refused(tmp_path, outputs, own_loop):
    data = TensorDataset(torch.ones(4, 2), torch.full((4, outputs), 3.0))
    with pytest.raises(entire.EntireError, match="mse_loss"):
        train(nn.Linear(2, outputs), [data, data], tmp_path / "run", test=data, local_train=own_loop)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("returned", [lambda trained: trained, nn.Module.state_dict])
def test_her_loop_may_return_a_trained_copy(tmp_path, returned):
    def local_train(model, dataset, settings):
        trained = copy.deepcopy(model)
        trained.bias.data += 1
        return returned(trained)

    model = linear()
    train(model, blobs([5, 5]), tmp_path, budget=4, rounds=3, recipe="paper", local_train=local_train)
    torch.testing.assert_close(model.bias, linear().bias + 3)


def test_frozen_parameters_carry_no_trace_of_clients_data(tmp_path):
    table = torch.full((10, 4), 5.0)
    # Looking a row up shortens it, frozen or not.
    model = nn.Sequential(nn.Embedding.from_pretrained(table.clone(), max_norm=1.0), nn.Linear(4, 2))
    datasets = [TensorDataset(torch.tensor([token] * 3), torch.tensor([0, 1, 0])) for token in (3, 7)]
    train(model, datasets, tmp_path, rounds=3, test=datasets[0])
    assert torch.equal(saved(tmp_path)["0.weight"], table)

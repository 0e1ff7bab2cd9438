"""A job trains correctly, or is refused before anyone signs."""

import collections
import copy
import dataclasses
import random
import threading
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional
from torch.nn.utils import prune
from torch.nn.utils.rnn import pack_sequence, pad_sequence
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset

import entire
from entire.simulation.fleet import SimulatedFleet
from support import blobs, train

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
QUICK = {"rounds": 3, "recipe": "paper", "learning_rate": 0.1, "budget": 4, "screening": {"enabled": False}}


@pytest.fixture(autouse=True)
def without_reports(monkeypatch):
    monkeypatch.setattr("entire.runs.outputs.write_run_files", lambda *_, **__: None)


def linear():
    torch.manual_seed(0)
    return nn.Linear(6, 3)


class Around(nn.Module):
    """`linear()`, with some other way to be called or to answer."""

    def __init__(self, forward=lambda self, x: self.layer(x), **attributes):
        super().__init__()
        self.layer, self.compute = linear(), forward
        for name, value in attributes.items():
            self.register_buffer(name, value) if name.startswith("buffer") else setattr(self, name, value)

    def forward(self, x):
        return self.compute(self, x)


def trained(folder, model=None, form=lambda dataset: dataset, **keywords):
    """The layer's weight and the test figures, from the same examples in some form."""
    model, (*datasets, test) = linear() if model is None else model, map(form, blobs([12, 9, 20]))
    result = train(model, datasets, folder, **QUICK | {"test": test} | keywords)
    (weight,) = (tensor for name, tensor in load_file(folder / "model.safetensors").items() if name.endswith("weight"))
    return weight, result.metrics


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    weight, metrics = trained(tmp_path_factory.mktemp("plain"))
    assert (weight - linear().weight).abs().max() > 0.1
    return weight, metrics


def refusal(tmp_path, monkeypatch, model, datasets, **keywords):
    monkeypatch.setattr(SimulatedFleet, "offer", lambda *_: pytest.fail("clients were asked"))
    with pytest.raises(entire.EntireError) as refused:
        train(model, datasets, tmp_path / "run", **keywords)
    assert not (tmp_path / "run").exists()
    return str(refused.value)


class Stream(IterableDataset):
    def __init__(self, examples):
        self.examples = examples

    def __iter__(self):
        yield from self.examples


class Named(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = linear()

    def forward(self, left, right, labels=None):
        logits = self.layer(torch.cat([left, right], 1))
        return {"logits": logits} | ({} if labels is None else {"loss": functional.cross_entropy(logits, labels)})


class Taught(Around):
    def forward(self, x, targets):
        return (logits := self.layer(x)), functional.cross_entropy(logits, targets)


@dataclasses.dataclass(frozen=True)
class Graph:
    x: torch.Tensor
    y: torch.Tensor


Halves = collections.namedtuple("Halves", "left right")


def each(make):
    return lambda dataset: [make(x, y) for x, y in dataset]


def as_graph(examples):
    return Graph(*map(torch.stack, zip(*examples, strict=True)))


FORMS = {
    "scripted": lambda: {"model": torch.jit.script(linear())},
    "traced": lambda: {"model": torch.jit.trace(linear(), torch.zeros(1, 6))},
    "data parallel": lambda: {"model": nn.DataParallel(linear())},
    "a tuple of outputs": lambda: {"model": Around(lambda self, x: (self.layer(x), x))},
    "logits": lambda: {"model": Around(lambda self, x: SimpleNamespace(extra=x, logits=self.layer(x)))},
    "a dict of outputs": lambda: {"model": Around(lambda self, x: {"classes": self.layer(x)})},
    "a loss that wants a tensor": lambda: {
        "model": Around(lambda self, x: (self.layer(x), x)),
        "loss": lambda outputs, targets: functional.cross_entropy(outputs, targets),
    },
    "a stream": lambda: {"form": Stream},
    "dicts": lambda: {"form": each(lambda x, y: {"x": x, "y": y})},
    "dicts with more": lambda: {"form": each(lambda x, y: {"id": 7, "text": "a", "image": x, "label": int(y)})},
    "dicts of unusual names": lambda: {"form": each(lambda x, y: {"signal": x, "digit": y})},
    "the whole dict": lambda: {
        "form": each(lambda x, y: collections.UserDict(a=x[:2], b=x[2:], target=y)),
        "model": Around(lambda self, batch: self.layer(torch.cat([batch["a"], batch["b"]], 1))),
    },
    "a loss of the whole dict": lambda: {
        "form": each(lambda x, y: {"x": x, "y": y}),
        "loss": lambda outputs, batch: functional.cross_entropy(outputs, batch["y"]),
    },
    "keywords and its own loss": lambda: {
        "form": each(lambda x, y: {"left": x[:2], "right": x[2:], "label": y, "row": 3}),
        "model": Named(),
    },
    "keywords and a target": lambda: {
        "form": each(lambda x, y: ({"left": x[:2], "right": x[2:]}, y)),
        "model": Named(),
    },
    "triples": lambda: {"form": each(lambda x, y: (x[:2], x[2:], y)), "model": Named()},
    "a named tuple": lambda: {
        "form": each(lambda x, y: (Halves(x[:2], x[2:]), y)),
        "model": Around(lambda self, x: self.layer(torch.cat([x.left, x.right], 1))),
    },
    "a model that needs its targets": lambda: {"model": Taught()},
    "an object": lambda: {"collate": as_graph, "model": Around(lambda self, graph: self.layer(graph.x))},
}


@pytest.mark.parametrize("form", FORMS)
def test_the_same_job_in_another_form_gives_the_same_model_and_figures(tmp_path, expected, form):
    weight, metrics = trained(tmp_path, **FORMS[form]())
    torch.testing.assert_close(weight, expected[0])
    assert metrics == pytest.approx({name: expected[1][name] for name in {"loss"} | metrics.keys()}, rel=1e-4)
    assert metrics.keys() == expected[1].keys() or form == "a loss of the whole dict"


@pytest.mark.parametrize("wrap", [nn.utils.weight_norm, lambda layer: prune.l1_unstructured(layer, "weight", 0.2)])
def test_a_weight_that_a_hook_works_out_is_trained(tmp_path, wrap):
    *datasets, test = blobs([30, 30, 100])
    result = train(wrap(linear()), datasets, tmp_path, test=test, **QUICK | {"rounds": 20})
    assert result.accuracy > 0.85 > 0.5 > result.start_metrics["accuracy"]


@pytest.mark.parametrize("narrow", [torch.bfloat16, torch.float16])
def test_a_model_in_16_bits_trains_as_in_32_and_is_saved_in_16(tmp_path, narrow):
    def run(dtype):
        model = nn.Sequential(linear(), nn.BatchNorm1d(3)).to(narrow).to(dtype)
        *datasets, test = (TensorDataset(x.to(narrow).to(dtype), y) for x, y in (d.tensors for d in blobs([20] * 3)))
        train(model, datasets, tmp_path / str(dtype), test=test, rounds=5)
        return load_file(tmp_path / str(dtype) / "model.safetensors")

    wide = {name: one.to(narrow) if one.is_floating_point() else one for name, one in run(torch.float32).items()}
    torch.testing.assert_close(run(narrow), wide, rtol=0, atol=0)


def sgd(model, dataset, settings):
    optimiser = torch.optim.SGD(model.parameters(), settings.learning_rate)
    for _ in range(settings.epochs):
        optimiser.zero_grad()
        functional.cross_entropy(model(dataset.tensors[0]), dataset.tensors[1]).backward()
        optimiser.step()


RETURNS = {
    "a prefixed state": lambda made: nn.DataParallel(made).state_dict(),
    "a wrapper": lambda made: nn.Sequential(made),
    "a state and a loss": lambda made: (made.state_dict(), 0.3),
    "a loss and a model": lambda made: (torch.tensor(0.3), made),
    "a checkpoint": lambda made: {"losses": torch.ones(4), "model": made.state_dict()},
    "arrays, as for Flower": lambda made: ([one.numpy() for one in made.state_dict().values()], 12, {}),
    "another type": lambda made: made.double(),
}


@pytest.mark.parametrize("returned", RETURNS)
def test_what_her_loop_returns_is_used(tmp_path, expected, returned):
    def local_train(model, dataset, settings):
        sgd(made := copy.deepcopy(model), dataset, settings)
        return RETURNS[returned](made)

    torch.testing.assert_close(trained(tmp_path, local_train=local_train)[0], expected[0])


def test_each_call_gets_a_clean_model_and_the_object_that_was_passed(tmp_path):
    (whole,), calls = blobs([40]), []
    datasets = [whole, Subset(whole, range(9)), Stream(list(whole))]

    def local_train(model, dataset, settings):
        calls.append((dataset, len(model._forward_hooks), model.weight.dtype))
        model.register_forward_hook(lambda *_: pytest.fail("a hook has outlived its client"))
        model.double().bias.data += 1
        return {"loss": torch.ones(3)}

    for given in (datasets[:2], datasets[1:]):
        train(linear(), given, tmp_path / str(len(calls)), test=whole, local_train=local_train, **QUICK)
    assert {(id(one), hooks, dtype) for one, hooks, dtype in calls} == {(id(one), 0, torch.float32) for one in datasets}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_loop_may_wrap_the_model_with_opacus(tmp_path):
    from opacus import PrivacyEngine

    def local_train(model, dataset, settings):
        model, optimiser, loader = PrivacyEngine().make_private(
            module=model,
            optimizer=torch.optim.SGD(model.parameters(), 0.3),
            data_loader=DataLoader(dataset, 20),
            noise_multiplier=0.1,
            max_grad_norm=1,
        )
        for inputs, targets in loader:
            optimiser.zero_grad()
            functional.cross_entropy(model(inputs), targets).backward()
            optimiser.step()
        return model.state_dict()

    *datasets, test = blobs([60, 60, 100])
    assert train(linear(), datasets, tmp_path, test=test, local_train=local_train, **QUICK).accuracy > 0.9


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.cell, self.head = nn.GRU(6, 8, batch_first=True), nn.Linear(8, 3)

    def forward(self, sequences):
        return self.head(self.cell(sequences)[1][0])


def sequences(lengths):
    return [(x.repeat(length, 1), y) for (x, y), length in zip(blobs([len(lengths)])[0], lengths, strict=True)]


def padded(examples):
    inputs, targets = zip(*examples, strict=True)
    return pad_sequence(inputs, batch_first=True), torch.stack(targets)


def packed(examples):
    inputs, targets = zip(*examples, strict=True)
    return pack_sequence(inputs, enforce_sorted=False), torch.stack(targets)


@pytest.mark.slow
@pytest.mark.parametrize("keywords", [{"collate": padded}, {"collate": packed}, {"batch_size": 1}])
def test_sequences_of_unlike_lengths_train(tmp_path, keywords):
    data = sequences([4, 4, 2, 5] * 5)
    assert train(Recurrent(), [data] * 2, tmp_path, test=data, **QUICK | {"rounds": 20} | keywords).accuracy > 0.9


@pytest.mark.parametrize("batch_size", [2, 30])
def test_without_a_collate_they_are_refused(tmp_path, monkeypatch, batch_size):
    datasets = [sequences([4] * 4), sequences([4, 4, 2, 2] if batch_size == 2 else [4, 4, 2, 5])]
    told = refusal(tmp_path, monkeypatch, Recurrent(), datasets, batch_size=batch_size)
    assert ("'c1'" in told, "collate=" in told) == (True, True)


def with_label(label):
    datasets = blobs([40, 70, 35])
    datasets[1].tensors[1][slice(None) if label == -100 else 53] = label
    return datasets


class Failing(list):
    def __getitem__(self, index):
        return super().__getitem__(index) if index != 7 else {}["a missing file"]


BAD_CLIENTS = {
    "a label beyond the outputs": lambda: {"datasets": with_label(3)},
    "a negative label": lambda: {"datasets": with_label(-1)},
    "no label at all": lambda: {"datasets": with_label(-100)},
    "no label in a list": lambda: {"datasets": list(map(list, with_label(-100)))},
    "a label in a stream": lambda: {"datasets": list(map(Stream, with_label(3)))},
    "a label in a dict": lambda: {"datasets": list(map(each(lambda x, y: {"x": x, "y": y}), with_label(3)))},
    "a label for her own loop": lambda: {"datasets": with_label(3), "local_train": sgd},
    "another width": lambda: {"datasets": [*blobs([9]), *blobs([9], features=5), *blobs([9])]},
    "another type": lambda: {"datasets": [*blobs([9]), [(np.zeros(6), 1)] * 9]},
    "an example that cannot be read": lambda: {"datasets": [*blobs([9]), Failing(*blobs([9]))]},
    "a loader": lambda: {"datasets": [*blobs([9]), DataLoader(*blobs([9]))]},
    "a token beyond the table": lambda: {
        "model": nn.Sequential(nn.EmbeddingBag(10, 6), linear()),
        "datasets": [TensorDataset(torch.tensor([[1, 2]] * 8 + [[3, top]]), torch.ones(9).long()) for top in (9, 10)],
    },
    "a last batch of one": lambda: {
        "model": Around(lambda self, x: self.layer(x).squeeze()),
        "datasets": blobs([30, 31]),
    },
}


@pytest.mark.parametrize("case", BAD_CLIENTS)
def test_a_client_whose_examples_do_not_fit_is_named(tmp_path, monkeypatch, case):
    assert "'c1'" in refusal(tmp_path, monkeypatch, **{"model": linear()} | BAD_CLIENTS[case]())


def with_closure():
    model = Around(head=nn.Linear(3, 3))
    model.compute = lambda self, x: self.head(model.layer(x))
    return model


def remembering(self, x):
    self.last = self.layer(x) + (getattr(self, "last", torch.zeros(1)).mean() if self.training else 0)
    return self.last


def growing(self, x):
    self.buffer = torch.cat([self.buffer, x[:, 0]]) if self.training else self.buffer
    return self.layer(x)


def one_optimiser():
    kept = {}

    def local_train(model, dataset, settings):
        optimiser = kept.setdefault("optimiser", torch.optim.SGD(model.parameters(), 0.1))
        functional.cross_entropy(model(dataset.tensors[0]), dataset.tensors[1]).backward()
        optimiser.step()

    return local_train


BAD_JOBS = {
    "training mode": lambda: {"model": Around(lambda self, x: self.layer(x)[:, : 1 // (not self.training) + 2])},
    "'lock' cannot be copied": lambda: {"model": Around(lock=threading.Lock())},
    "'cached' cannot be copied": lambda: {"model": Around(cached=linear().weight * 2)},
    "'buffer' cannot be saved, since it is not dense": lambda: {"model": Around(buffer=torch.eye(3).to_sparse())},
    "'buffer' cannot be saved, since its type": lambda: {"model": Around(buffer=torch.ones(2, dtype=torch.cdouble))},
    "'buffer' cannot be loaded": lambda: {"model": Around(buffer=torch.ones(1).expand(4))},
    "'wave' is complex": lambda: {"model": Around(wave=nn.Parameter(torch.ones(2, dtype=torch.cfloat)))},
    "'weight' is on the meta device": lambda: {"model": nn.Linear(6, 3, device="meta")},
    "values in 'buffer'": lambda: {"model": Around(buffer=torch.tensor(torch.nan))},
    "the buffer 'buffer'": lambda: {"model": Around(growing, buffer=torch.zeros(1))},
    "original's 'layer.bias'": lambda: {"model": with_closure()},
    "a second time": lambda: {"model": Around(remembering)},
    "has no gradient": lambda: {"model": Around(lambda self, x: self.layer(x).detach())},
    "leaves the model as it was": lambda: {"loss": lambda outputs, targets: 0 * outputs.sum()},
    "mean loss": lambda: {"loss": nn.CrossEntropyLoss(reduction="none")},
    "no scores": lambda: {"model": Around(lambda self, x: {"a": self.layer(x), "b": x})},
    "no targets": lambda: {"datasets": [list(torch.ones(4, 6))] * 2},
    "local_train leaves": lambda: {"local_train": lambda model, *rest: sgd(copy.deepcopy(model), *rest)},
    "optimiser made in the call": lambda: {"local_train": one_optimiser()},
    "no tensor for 'weight'": lambda: {"local_train": lambda *_: {"w": torch.ones(3, 6), "bias": torch.ones(3)}},
    "changes the shapes": lambda: {"local_train": lambda *_: nn.Linear(6, 4)},
    "ZeroDivisionError": lambda: {"local_train": lambda *_: 1 / 0},
    "only once": lambda: {"datasets": [Stream(iter(one)) for one in blobs([5, 5])], "local_train": lambda *_: None},
}


@pytest.mark.parametrize("cause", BAD_JOBS)
def test_a_job_that_cannot_train_is_refused_with_its_cause(tmp_path, monkeypatch, cause):
    assert cause in refusal(tmp_path, monkeypatch, **{"model": linear(), "datasets": blobs([9, 9])} | BAD_JOBS[cause]())


def test_a_stream_without_an_end_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("entire.data.examples._LONGEST_STREAM", 50)
    assert "__len__" in refusal(tmp_path, monkeypatch, linear(), [Stream(iter(lambda: (torch.ones(6), 1), None))] * 2)


def test_parameters_that_the_model_does_not_register_are_pointed_out(tmp_path):
    model = Around(lambda self, x: self.hidden[0](self.layer(x)), hidden=[nn.Linear(3, 3)])
    with pytest.warns(UserWarning, match="nn.ModuleList"):
        train(model, blobs([9, 9]), tmp_path, **QUICK)


class Counting(nn.Module):
    """What it computes depends on every call before, and on every generator."""

    def __init__(self):
        super().__init__()
        self.layer, self.calls = linear(), 0

    def forward(self, x):
        self.calls += self.training
        return self.layer(x + torch.rand(1) + random.random() + np.random.random()) / (1 + self.calls)


def test_the_rehearsal_changes_no_draw_and_no_model(tmp_path, monkeypatch):
    def run(name):
        model, datasets = Counting(), blobs([9, 31])
        before = (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())
        with warnings.catch_warnings(action="ignore"):
            result = train(model, datasets, tmp_path / name, rounds=4)
        assert before == (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())
        assert (model.calls, model.layer.weight.grad) == (0, None)
        return result.statement, (tmp_path / name / "model.safetensors").read_bytes()

    rehearsed = run("with")
    monkeypatch.setattr("entire.torch.preflight.server_trial.rehearse", lambda job: ([], ""))
    assert run("without") == rehearsed

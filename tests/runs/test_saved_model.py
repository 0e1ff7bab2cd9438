"""With `personalise`, what is reported is what is saved."""

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from flwr.clientapp import ClientApp
from torch import nn
from torch.nn import functional
from torch.utils.data import TensorDataset

import entire
import entire.flower
from flower_grid import make_model
from support import train

JOB = "contracts.budget = 24\ntraining.personalise = true"


def skewed(count, seed):
    """Most rows are of the first class."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.multinomial(torch.tensor([0.8, 0.15, 0.05]), count, True, generator=generator)
    return TensorDataset(torch.randn(count, 6, generator=generator) + torch.eye(3, 6)[labels], labels)


def test_a_short_run_saves_the_model_that_it_reports_with_and_without_a_client(cli, tmp_path):
    rng = np.random.default_rng(0)
    for name in ("train", "test"):
        frame = pd.DataFrame(rng.normal(size=(600, 2)), columns=["x", "z"]).assign(site=np.repeat(list("abc"), 200))
        risk = frame["x"] + np.repeat([-2.5, -1.5, -0.5], 200) + rng.logistic(size=600)
        (frame := frame.assign(y=(risk > 0).astype(int))).to_csv(tmp_path / f"{name}.csv", index=False)
    (tmp_path / "job.toml").write_text(
        'data = { file = "train.csv", test_file = "test.csv", label = "y", client = "site" }\n'
        "market.costs = [1]\ntraining = { rounds = 3, workers = 1, personalise = true }"
    )
    metrics, trained = cli("run", "job.toml", "--out", "run", "--json").json["metrics"], entire.load("run")
    with pytest.warns(UserWarning, match="No client is named"):
        shared = (trained.predict(frame.drop(columns="site"))["prediction"] == frame["y"]).mean()
    assert metrics["accuracy"] == shared > (frame["y"] == 0).mean() - 0.01
    assert metrics["personal_accuracy"] == (trained.predict(frame)["prediction"] == frame["y"]).mean()
    assert pd.read_csv("run/metrics.csv")["accuracy"].iloc[-1] == pytest.approx(shared)


def test_figures_from_the_clients_are_those_of_the_saved_files_which_a_next_period_starts_from(tmp_path):
    model, tests = nn.Linear(6, 3), {f"c{n}": skewed(40, 9 + n) for n in range(3)}
    datasets, settings = [skewed(60, n) for n in range(3)], {"personalise": True, "rounds": 2, "budget": 50}
    result = train(model, datasets, tmp_path, client_tests=tests, **settings)
    model.load_state_dict(safetensors.torch.load_file(tmp_path / "model.safetensors"))
    parts = safetensors.torch.load_file(tmp_path / "personal.safetensors")
    inputs, labels = (torch.cat(part) for part in zip(*(own.tensors for own in tests.values()), strict=True))
    for name, shifts in {"loss": 0, "personal_loss": torch.cat([parts[one].expand(40, 3) for one in tests])}.items():
        assert result.metrics[name] == pytest.approx(functional.cross_entropy(model(inputs) + shifts, labels).item())
    later = train(model, datasets, tmp_path, test=TensorDataset(inputs, labels), period=2, top_up=9, **settings)
    assert later.start_metrics["loss"] == pytest.approx(result.metrics["loss"])


@pytest.fixture
def nodes(grid):
    grid.app = ClientApp()
    entire.flower.add_handlers(grid.app, model=make_model, data=lambda node: skewed(60, node["seed"]))
    for seed, config in enumerate(grid.configs.values()):
        config["seed"] = seed
    torch.manual_seed(0)
    return grid


def test_a_partner_that_is_away_at_the_close_keeps_the_intercept_of_its_last_update(nodes):
    model = make_model()
    nodes.serve(JOB, 12, model, on_round=lambda progress: progress.round == 12 and nodes.nodes.pop("b"))
    own, trained = skewed(60, 1).tensors, entire.load(nodes.folder / "run", model=make_model())
    chances = trained.predict(own[0], client="b").iloc[:, 1:].mean()
    assert chances.tolist() == pytest.approx((own[1].bincount() / 60).tolist(), abs=0.05)


def test_one_node_of_two_cannot_steer_the_shared_model_by_its_intercept(nodes):
    def lie(name, message, reply):
        if name == "b" and message.metadata.message_type.startswith("evaluate"):
            reply.content["body"]["json"] = '{"intercept": [-1e9, 1e9, 1e9]}'
        return reply

    nodes.tamper, model = lie, make_model()
    nodes.serve(JOB, 12, model)
    assert model.bias.abs().max() < 5


def test_under_privacy_no_intercept_comes_with_an_update(nodes):
    pytest.importorskip("dp_accounting")
    groups = set()
    nodes.tamper = lambda name, message, reply: groups.update(reply.content.array_records) or reply
    nodes.serve(JOB + "\nprivacy.epsilon = 8\nfederation.pad_private_rounds = false")
    assert groups == {"changes"}

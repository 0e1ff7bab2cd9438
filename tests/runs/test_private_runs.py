import shutil

import pytest
import torch
from opacus.accountants import PRVAccountant
from safetensors.torch import load_file
from torch import nn

import entire
from support import blobs, train

PRIVATE = {"privacy__epsilon": 3, "training__rounds": 10, "training__workers": 1}


def nudge(model, *_):
    model.weight.data[0, 0] += 1e-6


@pytest.mark.filterwarnings("ignore")
def test_the_noise_in_the_saved_model_delivers_the_epsilon_in_the_statement(tmp_path):
    """Updates are tiny, so the model is the sum of the noise. Half the clients decline, and the rest are scaled."""
    model, menu = nn.Linear(300, 100, bias=False), entire.design(entire.Market([1, 4], 40), 10)
    nn.init.zeros_(model.weight)
    costs = {str(n): [1, 4, 9, 9][n % 4] for n in range(40)}
    settings = {"local_train": nudge, "recipe": "paper", "rounds": 25, "privacy": {"epsilon": 4, "clip": 0.5}}
    result = entire.train(model, dict.fromkeys(costs, (0,)), menu, costs=costs, out=tmp_path, **settings)
    deviation = load_file(tmp_path / "model.safetensors")["weight"].std().item() / 5
    assert result.scale < 1
    for account in {account.participation: account for account in result.statement.clients}.values():
        accountant = PRVAccountant()
        accountant.history = [(deviation * account.participation * 20 / 0.5, account.participation, 25)]
        assert account.epsilon == pytest.approx(accountant.get_epsilon(1e-5), rel=0.06)
        assert account.epsilon <= 4


@pytest.mark.slow
def test_the_epsilon_shown_before_signing_is_a_ceiling(cli, tmp_path):
    shown = {round(item["price"], 9): item["epsilon"] for item in cli("design", "--json", **PRIVATE).json["items"]}
    assert cli("run", "--out", "run", "--json", **PRIVATE).json["scale"] < 0.9
    for client in cli("statement", "run", "--json").json["clients"]:
        assert 0 < client["epsilon"] <= shown[round(client["price"], 9)]
    assert "ε" in (tmp_path / "run/report.html").read_text()


def test_draws_come_from_a_secret_that_no_other_file_holds(tmp_path):
    def run(name, **privacy):
        torch.manual_seed(0)
        result = train(nn.Linear(6, 3), blobs([3] * 30), tmp_path / name, privacy={"epsilon": 3} | privacy)
        return result.statement, (tmp_path / name / "model.safetensors").read_bytes()

    assert all(one != other for one, other in zip(run("a"), run("b"), strict=True))
    with pytest.warns(UserWarning, match="remove the noise"):
        assert run("c", insecure_repeatable=True) == run("d", insecure_repeatable=True)
    path = tmp_path / "a/private/secret"
    others = b"".join(file.read_bytes() for file in (tmp_path / "a").rglob("*") if file.is_file() and file != path)
    assert path.stat().st_mode & 0o077 == 0
    assert path.read_bytes() not in others
    assert bytes.fromhex(path.read_text()) not in others


def test_a_crash_never_releases_two_versions_of_a_round(tmp_path):
    def run(name, seen, crash_at=None):
        def local_train(model, *_):
            seen.append(model.weight.detach().numpy().tobytes())
            if len(seen) == crash_at:
                raise KeyboardInterrupt
            nudge(model)

        return train(
            nn.Linear(6, 3),
            blobs([3] * 30),
            tmp_path / name,
            privacy={"epsilon": 3},
            local_train=local_train,
            resume=True,
        )

    before, after, again = [], [], []
    with pytest.raises(KeyboardInterrupt):
        run("run", before, crash_at=40)
    assert not (tmp_path / "run/model.safetensors").exists()
    shutil.copytree(tmp_path / "run", tmp_path / "backup")
    shutil.copytree(tmp_path / "run", tmp_path / "lost", ignore=shutil.ignore_patterns("private"))
    run("run", after)
    run("backup", again)
    assert (after[0], after) == (before[-1], again)
    with pytest.raises(entire.EntireError, match="secret is missing"):
        run("lost", [])


@pytest.mark.parametrize(
    "setting",
    ["schedule=systematic", "aggregator=memory", "aggregator=drift", "aggregator=average", "availability_floor=0.5"],
)
def test_settings_that_void_the_guarantee_are_refused(cli, setting):
    done = cli("design", "--set", f"training.{setting}", **PRIVATE)
    assert (done.code, "voids [privacy]" in done.err) == (2, True)


def test_running_statistics_are_refused(tmp_path):
    with pytest.raises(entire.EntireError, match="GroupNorm"):
        train(nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 3)), blobs([4, 4]), tmp_path, privacy={"epsilon": 3})


def test_noise_is_found_even_when_confirmation_leaves_tiny_levels(cli):
    market = {"market__clients": 3, "market__costs": [5, 10, 25], "contracts__budget": 10}
    result = cli("run", "--out", "run", "--json", training__rounds=5, privacy__epsilon=8, **market).json
    assert result["scale"] < 1e-3
    assert all(client["epsilon"] <= 8 for client in cli("statement", "run", "--json").json["clients"])


class Remembering(nn.Linear):
    """It keeps a client's raw inputs, wherever `keep` puts them."""

    def __init__(self, keep):
        super().__init__(6, 3)
        self.keep = keep

    def forward(self, inputs):
        self.keep(self, inputs.detach().clone())
        return super().forward(inputs)


class WithExtraState(Remembering):
    seen = None

    def get_extra_state(self):
        return self.seen

    def set_extra_state(self, state):
        self.seen = state


def with_empty_buffer():
    model = Remembering(lambda module, inputs: setattr(module, "seen", inputs))
    model.register_buffer("seen", None)
    return model


@pytest.mark.parametrize(
    "make", [with_empty_buffer, lambda: WithExtraState(lambda module, inputs: setattr(module, "seen", inputs))]
)
def test_state_that_training_could_fill_is_refused_before_sign_up(tmp_path, make):
    with pytest.raises(entire.EntireError, match=r"0\.(seen|_extra_state) voids \[privacy\]"):
        train(nn.Sequential(make()), blobs([4, 4]), tmp_path / "run", privacy={"epsilon": 3})
    assert not (tmp_path / "run").exists()


def test_a_buffer_that_training_adds_stays_out_of_the_model_and_empty_norm_layers_are_welcome(tmp_path):
    layer = Remembering(lambda module, inputs: module.register_buffer("seen", inputs))
    model = nn.Sequential(layer, nn.BatchNorm1d(3, track_running_stats=False))
    before = set(model.state_dict())
    assert train(model, blobs([4, 4]), tmp_path, budget=4, privacy={"epsilon": 3}, rounds=3).updates == 6
    assert set(load_file(tmp_path / "model.safetensors")) == set(model.state_dict()) == before

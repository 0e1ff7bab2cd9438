"""Sampled work, its replay, and the rulings that follow."""

import collections
import dataclasses
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import entire
from entire.core.randomness import Randomness
from entire.core.weights import Assignment, Weights
from entire.data.commitments import commitment
from entire.screening.samples import Reservoir, Sample, kept_samples
from flower_grid import examples, make_model
from support import blobs, posted, train

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
CHECKED = {"screening": {"enabled": False, "spot_checks": 2}, "budget": 8, "rounds": 6}


def network():
    torch.manual_seed(0)
    frozen = nn.Linear(6, 6).requires_grad_(False)
    return nn.Sequential(frozen, nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, 3))


def adam(model, dataset, settings, skipped=0):
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(settings.epochs - skipped):
        for inputs, targets in DataLoader(dataset, 10, shuffle=True):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(inputs), targets).backward()
            optimiser.step()


def accounts(folder="run"):
    return {one.name or one.client: one for one in entire.statement(folder).clients}


def test_every_update_has_the_same_chance_to_be_kept_and_a_ruling_starts_a_new_sample():
    kept, weights = collections.Counter(), Weights(np.zeros(1))
    for secret in range(1000):
        reservoir = Reservoir(2, state := {}, Randomness.from_seed(secret))
        for number in range(1, 11):
            reservoir.consider(0, number > 2, Sample(number, weights, Assignment(number), weights))
        kept.update(sample.round for sample in kept_samples(state, 0, []))
    assert sorted(kept) == list(range(3, 11))
    assert all(abs(count - 250) < 4 * np.sqrt(1000 * 0.25 * 0.75) for count in kept.values())


@pytest.mark.parametrize("loop", [None, adam])
def test_honest_work_matches_on_its_own_examples_alone(cli, loop):
    datasets = blobs([40] * 4)
    result = train(network(), datasets, "run", local_train=loop, **CHECKED)
    assert (result.held, result.suspended, result.spent > 7.99) == (0, (), True)
    assert cli("spot-check", "run", "c1", "--out", "work").code == 0
    fresh = network()
    nn.init.zeros_(fresh[0].weight)  # The file brings the frozen weights.
    found = entire.replay("work", fresh, list(datasets[1]), local_train=loop)
    assert (bool(found), str(found).startswith("match"), len(found.repeats)) == (True, True, 2)
    assert not fresh[0].weight.any()
    assert "committed" in entire.replay("work", fresh, datasets[2], local_train=loop).reason
    assert not entire.replay("work", fresh, datasets[1], local_train=None if loop else adam)
    with pytest.raises(entire.EntireError, match="other tensors"):
        entire.replay("work", nn.Linear(6, 3), datasets[1])


@pytest.mark.parametrize("epochs", [2, 5, 40])
@pytest.mark.slow
def test_one_skipped_epoch_is_a_mismatch(cli, epochs):
    datasets, settings = blobs([20] * 4), CHECKED | {"local_epochs": epochs, "rounds": 2}
    train(network(), datasets, "run", local_train=lambda *arguments: adam(*arguments, skipped=1), **settings)
    cli("spot-check", "run", "c0", "--out", "work")
    assert str(entire.replay("work", network(), datasets[0], local_train=adam)).startswith("mismatch")


@pytest.mark.slow
def test_other_processor_instructions_pass(cli):
    def convolutional():
        return nn.Sequential(nn.Conv2d(1, 8, 3), nn.MaxPool2d(2), nn.ReLU(), nn.Flatten(), nn.Linear(200, 3))

    torch.manual_seed(0)
    datasets = [TensorDataset(torch.randn(90, 1, 12, 12), torch.randint(3, (90,))) for _ in range(4)]
    train(convolutional(), datasets, "run", **CHECKED | {"recipe": "paper", "learning_rate": 0.1})
    cli("spot-check", "run", "c0", "--out", "work")
    torch.save((convolutional(), datasets[0]), "job")
    script = (
        "import torch, entire; found = entire.replay('work', *torch.load('job', weights_only=False));"
        "print(found.match, max(one.distance for one in found.repeats) > 0)"
    )
    older = {"ATEN_CPU_CAPABILITY": "default", "ONEDNN_MAX_CPU_ISA": "SSE41", "MKL_CBWR": "COMPATIBLE"}
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | older, capture_output=True, text=True)
    assert done.stdout.split() == ["True", "True"], done.stderr


def test_a_loop_that_does_not_repeat_exactly_still_matches(tmp_path):
    shuffler = torch.Generator().manual_seed(0)

    def unseeded(model, dataset, settings):
        optimiser = torch.optim.SGD(model.parameters(), 0.02)
        for inputs, targets in DataLoader(dataset, 10, shuffle=True, generator=shuffler):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(inputs), targets).backward()
            optimiser.step()

    result = train(nn.Linear(6, 3), blobs([60] * 4), tmp_path, local_train=unseeded, **CHECKED)
    assert (result.held, result.suspended) == (0, ())


@pytest.mark.parametrize("kind", ["lazy", "flip", "random-labels", "copy"])
@pytest.mark.parametrize("privacy", [None, {"epsilon": 8, "insecure_repeatable": True}])
def test_a_simulation_checks_by_itself_and_pays_no_cheat(tmp_path, kind, privacy):
    result = train(nn.Linear(6, 3), blobs([40] * 4), tmp_path, cheats={kind: 0.25}, privacy=privacy, **CHECKED)
    (cheat,) = (one for one in result.statement.clients if one.status == "suspended")
    assert f"by {kind}: {cheat.client}." in " ".join(result.warnings)
    assert (cheat.earned, cheat.forfeited, cheat.held, result.held > 0) == (0, 0, result.held, True)
    assert "spot check" in cheat.held_for


def test_without_the_hold_pay_is_earned_as_it_comes(tmp_path):
    screening = CHECKED["screening"] | {"hold_until_checked": False}
    result = train(
        nn.Linear(6, 3), blobs([40] * 4), tmp_path, cheats={"lazy": 0.25}, **CHECKED | {"screening": screening}
    )
    assert (result.held, len(result.suspended)) == (0, 1)


def test_a_ruling_decides_and_brings_the_files_up_to_date(cli):
    result = train(nn.Linear(6, 3), blobs([40] * 4), "run", cheats={"zero": 0.5}, **CHECKED)
    (first, second), honest = result.suspended, next(name for name, one in accounts().items() if one.earned)
    for arguments, cause in [
        ([first], "one of"),
        ([first, "--release", "--forfeit"], "one of"),
        ([first, "--forfeit"], "needs a reason"),
        ([honest, "--forfeit", "--reason", "why not"], "Earned pay is final"),
        (["c9", "--release"], "No client"),
    ]:
        done = cli("rule", "run", *arguments)
        assert (done.code, cause in done.err) == (2, True)
    held, pictures = accounts(), Path("run/report.html").read_text().count("<img")
    assert cli("rule", "run", first, "--forfeit", "--reason", "<b>sent zeros</b>").code == 0
    assert cli("rule", "run", second, "--release", "--json").json["amount"] == float(held[second].held)
    assert (
        cli("rule", "run", second, "--release").code
        == cli("rule", "run", first, "--forfeit", "--reason", "x").code
        == 2
    )
    now = accounts()
    assert (now[first].forfeited, now[first].status) == (held[first].held, "suspended")
    assert (now[second].earned, now[second].due, now[second].status) == (held[second].held, held[second].held, "active")
    assert posted("run", "ruling")[0]["reason"] == "<b>sent zeros</b>"
    report = Path("run/report.html").read_text()
    assert ("&lt;b&gt;sent zeros" in report, report.count("<img")) == (True, pictures)
    assert cli("verify", "run").code == 0
    assert Path("run/statement.csv").read_bytes().decode() == cli("statement", "run", "--csv").out


def test_the_commands_on_the_books_load_neither_pytorch_nor_matplotlib(tmp_path):
    (cheat,) = train(nn.Linear(6, 3), blobs([40] * 4), tmp_path, cheats={"zero": 0.25}, **CHECKED).suspended
    script = f"""
import contextlib, sys
from entire.cli import main
for command in ("statement .", "spot-check . {cheat} --out w", "rule . {cheat} --release", "verify ."):
    with contextlib.suppress(SystemExit):
        main(command.split())
sys.exit(bool({{"torch", "matplotlib"}} & sys.modules.keys()))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "The ledger holds" in done.stdout, "Error" in done.stderr) == (0, True, False)


def test_what_cannot_be_checked_or_replayed_is_explained(cli):
    train(nn.Linear(6, 3), blobs([20] * 2), "run", rounds=2)
    assert "screening.spot_checks" in cli("spot-check", "run", "c0", "--out", "work").err
    Path("junk").write_bytes(b"junk")
    for file, cause in (("absent", "Cannot read"), ("junk", "damaged"), ("run/model.safetensors", "spot-check")):
        with pytest.raises(entire.EntireError, match=cause):
            entire.replay(file, nn.Linear(6, 3), blobs([20])[0])
    with pytest.raises(entire.EntireError, match=r"lower screening\.spot_checks"):
        train(nn.Linear(6, 3), blobs([20] * 2), "large", max_state_gb=1e-6, **CHECKED)


def test_spot_checks_change_nothing_in_the_model(tmp_path):
    for checks in (0, 3):
        train(network(), blobs([40] * 4), tmp_path / str(checks), screening={"spot_checks": checks}, rounds=6)
    torch.testing.assert_close(*(load_file(tmp_path / name / "model.safetensors") for name in "03"), atol=0, rtol=0)


def test_on_flower_pay_waits_for_the_operators_check(cli, grid):
    result = grid.serve(screening={"spot_checks": 1})
    assert [(one.earned, one.held, one.held_for) for one in result.statement.clients] == [
        (0, 3, "it waits for a spot check")
    ] * 2
    assert [(float(notice["earned"]), float(notice["held"])) for notice in grid.receipts("a")[-2:]] == [(0, 2), (0, 3)]
    assert cli("spot-check", "run", "a", "--out", "work").code == 0
    assert entire.replay("work", make_model(), examples(9))
    assert cli("rule", "run", "a", "--release", "--reason", "the check matched").code == 0
    assert (accounts()["a"].due, accounts()["b"].due) == (3, 0)


def test_on_flower_a_node_that_does_not_commit_is_not_signed(grid):
    def uncommitted(name, message, reply):
        if name == "b" and "commitment" in reply.content["body"]["json"]:
            reply.content["body"]["json"] = '{"version": 2, "item": 0, "examples": 9}'
        return reply

    grid.tamper = uncommitted
    assert [one.name for one in grid.serve(screening={"spot_checks": 1}).statement.clients] == ["a"]


@dataclasses.dataclass
class Example:
    values: object
    label: int


@pytest.mark.parametrize(
    "form",
    [
        lambda n: Example(torch.full((2,), n), 0),
        lambda n: SimpleNamespace(inner={"text": str(n)}),
        lambda n: np.array([str(n), None], dtype=object),
        lambda n: (torch.eye(2).mul(n).to_sparse(), 0),
    ],
)
def test_a_commitment_covers_examples_of_any_form(form):
    assert commitment([form(1)], checked=True) == commitment([form(1)]) != commitment([form(2)])


def test_examples_that_cannot_be_committed_to_are_refused_with_spot_checks(tmp_path):
    class Restless(list):
        def __getitem__(self, index):
            return np.random.default_rng().random(6, np.float32), 0

    for dataset, cause in (([object()], "cannot be read"), (Restless([0]), "differ each time")):
        with pytest.raises(entire.EntireError, match=cause):
            train(nn.Linear(6, 3), [dataset] * 4, tmp_path, local_train=print, **CHECKED)


def test_damage_to_the_file_is_no_mismatch_and_the_ledger_is_never_overwritten(cli):
    train(nn.Linear(6, 3), blobs([20] * 4), "run", **CHECKED)
    assert "nothing overwrites" in cli("spot-check", "run", "c0", "--out", "run/ledger.sqlite", "--force").err
    cli("spot-check", "run", "c0", "--out", "work")
    content = bytearray(Path("work").read_bytes())
    content[-9] ^= 64
    Path("work").write_bytes(content)
    with pytest.raises(entire.EntireError, match="damaged"):
        entire.replay("work", nn.Linear(6, 3), blobs([20])[0])


def test_a_ruling_stands_if_the_files_cannot_be_written_and_repeating_it_writes_them(cli):
    (cheat,) = train(nn.Linear(6, 3), blobs([20] * 4), "run", cheats={"zero": 0.25}, **CHECKED).suspended
    Path("run/.statement.csv.partial").mkdir()
    done = cli("rule", "run", cheat, "--forfeit", "--reason", "zeros")
    assert (done.code, "forfeits" in done.out, "The ruling is in the ledger" in done.err) == (2, True, True)
    assert not Path("run/statement.csv").exists()
    Path("run/.statement.csv.partial").rmdir()
    assert "ruling to forfeit already" in cli("rule", "run", cheat, "--forfeit", "--reason", "zeros").err
    assert (Path("run/statement.csv").exists(), cli("verify", "run").code) == (True, 0)
    Path("run/model.safetensors").write_bytes(b"junk")
    assert "not the model" in cli("verify", "run").err


@pytest.mark.parametrize(("make", "cautioned"), [(network, True), (lambda: nn.Linear(6, 3), False)])
def test_a_mismatch_names_the_device_if_that_could_be_the_cause(cli, make, cautioned):
    datasets = blobs([40] * 4)
    train(make(), datasets, "run", **CHECKED)
    assert cli("spot-check", "run", "c1", "--out", "work").code == 0
    found = entire.replay("work", make(), datasets[1], local_train=adam)
    assert (found.match, "same kind as cpu" in found.reason) == (False, cautioned)

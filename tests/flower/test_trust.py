"""What a node can claim or foresee, what it is told of its privacy, and what it does with bad settings."""

import io
import json
import logging
import shutil
import stat
import tomllib
import zipfile
from pathlib import Path

import pytest
import torch
from flwr.app import Message
from flwr.cli.build import build_fab_from_disk
from safetensors.torch import load_file

import entire.flower
from entire.core.randomness import Randomness
from entire.flower import messages
from flower_grid import Grid, examples, make_model

PRIVATE = "contracts.budget = 100\nprivacy.epsilon = 8\nfederation.pad_private_rounds = false\n"


def new_grid(folder, **sizes):
    folder.mkdir()
    grid = Grid(folder)
    for name, size in sizes.items():
        grid.join(name, examples=size) if name not in grid.nodes else grid.configs[name].update(examples=size)
    return grid


def claiming(**claims):
    def tamper(name, message, reply):
        if name not in claims or messages.MENU not in message.metadata.message_type:
            return reply
        choice = messages.body_of(reply.content, messages.Choice).model_copy(update={"examples": claims[name]})
        return Message(messages.pack(choice), reply_to=message)

    return tamper


def trained(grid, *arguments, **keywords):
    torch.manual_seed(0)
    grid.serve(*arguments, **keywords)
    return load_file(grid.folder / "run/model.safetensors")


def later(number):
    return f"period = {{ number = {number}, top_up = 0 }}\n"


@pytest.mark.parametrize("claims", [{"a": 10**6}, {"a": 10**12}, {"a": 10**6, "c": 10**12}])
def test_wild_claims_give_the_model_of_true_ones(grid, tmp_path, caplog, claims):
    honest, lying = (new_grid(tmp_path / name, c=9, d=9) for name in ("honest", "lying"))
    lying.tamper = claiming(**claims)
    models = [trained(one, "contracts.budget = 50") for one in (lying, honest)]
    torch.testing.assert_close(*models, atol=1e-3, rtol=0)  # Each run shuffles by its own secret.
    assert f"federation.max_examples = {claims['a']}" in caplog.text


def test_a_partner_with_61_percent_of_the_rows_gives_the_pooled_step(grid, tmp_path):
    sizes = {"a": 61, "b": 13, "c": 13, "d": 13}
    plain = 'contracts.budget = 50\ntraining.recipe = "paper"\ntraining.batch_size = 100\ntraining.local_epochs = 1'
    torch.manual_seed(0)
    pooled = make_model()
    inputs, labels = map(torch.cat, zip(*(examples(size).tensors for size in sizes.values()), strict=True))
    torch.nn.functional.cross_entropy(pooled(inputs), labels).backward()
    torch.optim.SGD(pooled.parameters(), lr=0.01).step()
    torch.testing.assert_close(trained(new_grid(tmp_path / "real", **sizes), plain, rounds=1), pooled.state_dict())


def test_a_later_period_believes_a_claim_no_more(grid):
    grid.serve()
    grid.tamper = claiming(a=10**12)
    result = grid.serve("period = { number = 2, top_up = 6 }", resume=True)
    assert [account.examples for account in result.statement.clients] == [9, 9]


def invitations(grid):
    return [[line["round"] for line in grid.receipts(name) if line["event"] == "invited"] for name in "ab"]


HALF = 'contracts = { budget = 30, budget_rule = "expected" }\nscreening.enabled = false\n'


def test_real_invitations_differ_between_runs_of_one_seed(grid, tmp_path):
    other = new_grid(tmp_path / "other")
    for one in (grid, other):
        one.serve(HALF, rounds=30)
    assert invitations(grid) != invitations(other)


def test_a_cut_run_resumes_to_the_same_invitations_and_model(grid, tmp_path):
    def cut(progress):
        if progress.round == 2:
            shutil.copytree(tmp_path / "run", other.folder / "run")

    other = new_grid(tmp_path / "other")
    whole = trained(grid, HALF, rounds=30, on_round=cut)
    torch.testing.assert_close(trained(other, HALF, rounds=30, resume=True), whole, atol=0, rtol=0)
    assert invitations(other) == [[number for number in own if number > 2] for own in invitations(grid)]


def test_no_message_follows_from_the_seed_or_holds_the_secret(grid):
    sent = []
    grid.tamper = lambda name, message, reply: sent.append(messages.text_of(message.content)) or reply
    entire.flower.add_handlers(
        app := type(grid.app)(), model=make_model, data=lambda _: examples(9), test=lambda _: examples(30)
    )
    grid.app = app
    grid.serve("seed = 987654321\ncontracts.budget = 6")
    seeds = Randomness.from_seed(987654321)
    known = [987654321, seeds.seed("training alone"), *(seeds.seed("local training", 1, index) for index in (0, 1))]
    known.append((grid.folder / "run/private/secret").read_text())
    assert '"alone":{' in "".join(sent)
    assert [one for one in known if str(one) in "".join(sent)] == []


@pytest.mark.parametrize("cut", [False, True], ids=["a later period", "a repeated round"])
def test_copies_of_a_private_run_share_their_noise_only_if_they_share_everything(grid, tmp_path, cut):
    """Updates are next to nothing, so a model moves by its noise."""
    settings = PRIVATE + 'training.recipe = "paper"\ntraining.learning_rate = 1e-4\nscreening.enabled = false\n'
    copies = {name: new_grid(tmp_path / name) for name in ("first", "same", "other rows", "other noise")}

    def model():
        return torch.nn.Sequential(torch.nn.Linear(6, 200), torch.nn.Linear(200, 3))

    def copy(*_):
        for one in copies.values():
            if not (one.folder / "run").exists():
                shutil.copytree(tmp_path / "run", one.folder / "run")

    for one in (grid, *copies.values()):
        one.app = type(grid.app)()
        entire.flower.add_handlers(
            one.app, model=model, data=lambda node: torch.utils.data.Subset(examples(20), range(*node["rows"]))
        )
        for config in one.configs.values():
            config["rows"] = (9, 18) if one is copies["other rows"] else (0, 9)
    seen = []
    grid.tamper = lambda name, message, reply: seen.append(messages.arrays_of(message.content, "parameters")) or reply
    start = trained(grid, settings, rounds=2, model=model(), on_round=copy if cut else None)["1.weight"]
    start = torch.tensor(*[one for one in seen if one][-1].values())[1400:2000].reshape(3, 200) if cut else start
    copy()
    moves = {}
    for name, one in copies.items():
        own = settings if cut else settings + later(2)
        own = own.replace("epsilon = 8", "epsilon = 4") if name == "other noise" and not cut else own
        moves[name] = (trained(one, own, rounds=2, model=model(), resume=True)["1.weight"] - start).flatten()
    assert torch.equal(moves["first"], moves["same"])
    for name in ["other rows"] if cut else ["other rows", "other noise"]:
        assert abs(torch.corrcoef(torch.stack([moves["first"], moves[name]]))[0, 1]) < 0.3


def test_a_node_is_told_its_growing_delta_and_both_sides_can_cap_it(grid, cli, caplog):
    grid.join("wary", max_delta=3e-5)
    grid.join("strict", max_delta=1e-6)
    menus = []

    def listen(name, message, reply):
        if name == "a" and messages.MENU in message.metadata.message_type:
            menus.append(json.loads(messages.text_of(message.content)).get("delta"))
        return reply

    grid.tamper = listen
    for number in (1, 2, 3):
        result = grid.serve(PRIVATE + (later(number) if number > 1 else ""), rounds=1, resume=True)
    told = {
        name: {line["period"]: line["terms"].get("delta") for line in grid.receipts(name) if "terms" in line}
        for name in ("a", "wary")
    }
    assert told == {"a": {1: 1e-5, 2: 3e-5, 3: 4e-5}, "wary": {1: 1e-5, 2: 3e-5}}
    assert menus == [1e-5, 3e-5, 4e-5]
    assert "strict" not in [account.name for account in result.statement.clients]
    assert cli("verify", grid.folder / "a").code == 0
    grid.join("new")
    result = grid.serve(PRIVATE + later(4) + "privacy.max_delta = 4e-5", rounds=1, resume=True)
    assert {one.name for one in result.statement.clients if one.status == "active"} == {"new"}
    assert "over privacy.max_delta" in caplog.text


def test_delta_has_a_limit_by_default(grid):
    settings = PRIVATE + "privacy.delta = 0.05\n"
    grid.serve(settings, rounds=1)
    with pytest.raises(entire.EntireError, match=r"δ to 0\.15"):
        grid.serve(settings + later(2), rounds=1, resume=True)


@pytest.mark.parametrize(
    ("key", "given"),
    [
        ("cost_per_round", {}),
        *(("cost_per_round", {"cost_per_round": cost}) for cost in (0, -7.25, "7,25", True, float("nan"))),
        ("max_epsilon", {"max_epsilon": "low"}),
        ("max_epsilon", {"max-epsilon": 3}),
        ("max_delta", {"max_delta": 5}),
        ("sensitivity", {"sensitivity": 0}),
        ("cost_exponent", {"cost_exponent": 0.5}),
        *(("device", {"device": device}) for device in ("gpu", "cuda:99")),
        ("receipts", {"receipts": "/no/such/folder/file"}),
        ("operator_key", {"operator_key": "ssh-nonsense"}),
    ],
)
def test_a_bad_setting_is_named_on_both_sides_without_a_traceback(grid, caplog, key, given):
    grid.configs["b"] = {"examples": 9} | ({"cost_per_round": 1} | given if given else {})
    assert [account.name for account in grid.serve().statement.clients] == ["a"]
    assert f"entire: declined, since {key} in this node's --node-config" in caplog.text
    assert f"Node 'b' counts as declining: {key} is missing or wrong" in caplog.text
    assert not [record for record in caplog.get_records("call") if record.exc_info and record.levelno >= logging.ERROR]
    assert not [value for value in ("7.25", "7,25", "/no/such") if value in "".join(grid.said)]


def test_receipts_are_their_owners_alone(grid):
    grid.serve()
    assert stat.S_IMODE((grid.folder / "a").stat().st_mode) == 0o600


@pytest.mark.parametrize("options", [(), ("--tables",)])
def test_the_bundle_that_nodes_get_holds_the_code_alone(cli, options):
    app = Path('my "app" é')
    cli("init", "--flower", app, *options)
    (app / "notes.md").write_text("The budget is 50.")
    bundle = zipfile.ZipFile(io.BytesIO(build_fab_from_disk(app)))
    assert sorted(bundle.namelist()) == [".info/CONTENT", "app.py", "pyproject.toml"]
    run_config = tomllib.loads(bundle.read("pyproject.toml").decode())["tool"]["flwr"]["app"]["config"]
    assert run_config["config"] == str(app.resolve() / "entire.toml")


def test_a_configuration_in_the_bundle_is_refused_before_any_message(grid, tmp_path, monkeypatch):
    monkeypatch.setenv("FLWR_HOME", str(tmp_path / "flwr"))
    grid.folder = tmp_path / "flwr/apps/operator.app.1.0"
    grid.folder.mkdir(parents=True)
    with pytest.raises(entire.EntireError, match="is in the app's bundle"):
        grid.serve()
    assert grid.said == []

"""What the manual of version 0.1.0 gives must keep working. Later releases add to this file and take nothing away."""

import csv
import inspect
import json
import re
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tomli_w
import torch
from flwr.clientapp import ClientApp
from flwr.supercore.task_identity import TaskIdentity
from safetensors.torch import load_file
from torch.nn import functional

import entire
import entire.flower
from entire.config.loading import dotted
from fixtures.make import Interruption, press_ctrl_c, write_table
from flower_grid import Grid, examples, make_model
from support import posted

# For each function: the arguments that may be given by position, in order, and then the other keywords.
SIGNATURES = {
    "Market": ("costs clients", "shares importance sensitivity cost_exponent"),
    "Menu": ("participation reward", "market budget"),
    "design": ("market budget mechanism", "min_participation"),
    "audit": ("menu", "min_participation"),
    "statement": ("folder", ""),
    "train": ("model datasets menu", "costs out test loss metrics local_train resume progress"),
    "flower.serve": ("grid model", "config out test loss metrics resume"),
    "flower.add_handlers": ("app", "model data loss local_train"),
}
TABLE_FLAGS = "--decimal --delimiter --encoding --header-row --sheet"
FLAGS = {
    "init": "--flower --force",
    "estimate": f"--items --out --column --per-round --coverage --clients --cost-exponent --force --json {TABLE_FLAGS}",
    "plan": "--set --budgets --variance-factor --plot --force --json",
    "design": "--set --csv --force --json",
    "audit": f"--set --json {TABLE_FLAGS}",
    "run": "--set --out --json",
    "resume": "--set --json",
    "statement": "--csv --json",
    "compare": "--set --vary --seeds --out --no-train --jobs --scheduler --json",
    "reproduce": "--out --quick --part --data --seeds --cifar-rounds --jobs --scheduler --json",
}
DEFAULTS = {
    "seed": 0,
    "market.clients": 100,
    "market.costs": [1, 2, 3, 4, 5, 6, 7, 8, 9, 10],
    "market.costs_per": "run",
    "market.sensitivity": 1,
    "market.cost_exponent": 1,
    "contracts.mechanism": "optimal",
    "contracts.budget": 100,
    "contracts.budget_rule": "hard",
    "contracts.overrun_risk": 0.01,
    "contracts.min_participation": 0,
    "contracts.currency_decimals": 6,
    "population.types": "balanced",
    "population.cost_factor": 1,
    "population.availability": 1,
    "population.outage_rounds": 1,
    "data.name": "digits",
    "data.partition": "sorted",
    "data.concentration": 0.5,
    "data.validation_share": 0,
    "data.fill_missing": True,
    "data.test_share": 0.2,
    "model.name": "mlp",
    "training.recipe": "tuned",
    "training.rounds": 200,
    "training.local_epochs": 2,
    "training.batch_size": 30,
    "training.model_average": 0,
    "training.availability_floor": 0.2,
    "training.forget_after": 5,
    "training.max_state_gb": 20,
    "training.device": "cpu",
}
TUNED = {
    "training.schedule": "systematic",
    "training.aggregator": "drift",
    "training.learning_rate": 0.0075,
    "training.equalise_steps": True,
    "training.server_optimiser": "muon",
    "training.server_momentum": 0.3,
    "training.server_decay": 1,
    "training.evaluate_every": 10,
}
PAPER = {
    "training.schedule": "independent",
    "training.aggregator": "unbiased",
    "training.learning_rate": 0.01,
    "training.equalise_steps": False,
    "training.server_optimiser": "sgd",
    "training.server_learning_rate": 1,
    "training.server_momentum": 0,
    "training.server_decay": 0,
}
PRIVACY_DEFAULTS = {"privacy.delta": 1e-5, "privacy.clip": 1, "privacy.insecure_repeatable": False}
FEDERATION_DEFAULTS = {
    "federation.signup_seconds": 600,
    "federation.round_seconds": 300,
    "federation.allow_unauthenticated": False,
}
CHOICES = {
    "market.costs_per": ["run", "round"],
    "contracts.mechanism": ["optimal", "paper", "complete", "uniform", "stackelberg", "pooled", "full"],
    "contracts.budget_rule": ["hard", "expected"],
    "population.types": ["balanced", "sampled", "by-label"],
    "population.costs": [[1, 2], {"a": 1}],
    "population.availability": [0.5, [0.5, 1], {"a": 1}],
    "data.name": ["digits", "mnist", "fashion-mnist", "cifar-10"],
    "data.path": ["images"],
    "data.partition": ["sorted", "iid", "dirichlet"],
    "data.task": ["classification", "regression"],
    "data.sheet": ["pumps"],
    "model.name": ["mlp", "cnn"],
    "training.schedule": ["independent", "systematic"],
    "training.aggregator": ["unbiased", "average", "memory", "drift"],
    "training.server_optimiser": ["sgd", "adam", "muon"],
    "training.device": ["cpu", "cuda"],
}
TRAINING = {
    "recipe": "paper",
    "rounds": 4,
    "local_epochs": 3,
    "batch_size": 7,
    "learning_rate": 0.02,
    "equalise_steps": True,
    "schedule": "systematic",
    "aggregator": "memory",
    "server_optimiser": "adam",
    "server_learning_rate": 0.03,
    "server_momentum": 0.4,
    "server_decay": 0.5,
    "model_average": 0.6,
    "max_update_norm": 8,
    "availability_floor": 0.3,
    "forget_after": 2,
    "max_state_gb": 1,
    "evaluate_every": 2,
    "workers": 1,
    "device": "cpu",
}

CHECKS = "budget_feasible individually_rational incentive_compatible"
MENU_FIELDS = "items expected_spend variance_factor audit mechanism clients budget rounds"
ITEM_FIELDS = "cost share participation expected_rounds price reward utility"
ESTIMATE_FIELDS = "costs shares observations clients costs_per column loss left_out chance_dearer warnings"
PLAN_FIELDS = {
    "budgets": "budget expected_spend variance_factor expected_cohort rent saving_over_pooled",
    "sign_ups": "spend scale chance_over_budget",
    "cost_rises": "rise switching staying_out expected_spend moves",
    "dropouts": "availability unspent",
}
RESULT_FIELDS = """accuracy metrics rounds_completed stop_reason updates missed rejected refused spent budget overspent
    unspent_by_dropouts scale declined never_delivered missing_data_share train_seconds warnings"""
STATEMENT_FIELDS = "clients spent budget unspent_by_dropouts currency rounds_completed finished"
ACCOUNT_FIELDS = "client participation reward price examples invited delivered rejected earned epsilon name public_key"
GROUP_FIELDS = "settings runs failed stopped_early audit_passed means difference"
COLUMNS = {
    "menu.csv": "item cost participation expected_rounds price reward rounds currency epsilon",
    "statement.csv": f"{ACCOUNT_FIELDS} currency",
    "metrics.csv": "round invited accepted spent accuracy loss",
    "results.csv": "seed budget expected_spend variance_factor expected_cohort audit_passed stop_reason error",
}
RUN_FILES = "ledger.sqlite model.safetensors preprocessing.json statement.csv metrics.csv report.html figures"


def assert_fields(found, names):
    """`found` is a JSON object, a list of them, or a Python object."""
    assert found not in (None, [])
    for one in found if isinstance(found, list) else [found]:
        assert set(names.split()) <= set(one if isinstance(one, dict) else dir(one))


def read_csv(path):
    rows = list(csv.DictReader(Path(path).read_text(encoding="utf-8-sig").splitlines()))
    assert_fields(rows, COLUMNS[Path(path).name])
    return rows


def assert_settings(run, expected):
    stored = dict(dotted(posted(run, "period opened")[0]["settings"]))
    assert {key: stored[key] for key in expected} == expected


def succeed(done):
    assert done.code == 0, done.err
    return done


@pytest.mark.parametrize("name", SIGNATURES)
def test_signatures(name):
    signature = inspect.signature(getattr(entire.flower if "." in name else entire, name.rpartition(".")[2]))
    positional, keywords = (names.split() for names in SIGNATURES[name])
    assert list(signature.parameters)[: len(positional)] == positional
    signature.bind(*positional, **dict.fromkeys(keywords))
    signature.bind(**dict.fromkeys(positional + keywords))


@pytest.mark.parametrize("command", FLAGS)
def test_flags(cli, command):
    assert set(FLAGS[command].split()) <= set(re.findall(r"--[a-z-]+", succeed(cli(command, "--help")).out))


def test_markets_menus_audits_and_the_bound():
    market = entire.Market([4, 1], 10, shares=[0.4, 0.6], importance=[1, 1], sensitivity=2, cost_exponent=1)
    assert (list(market.costs), list(market.shares), list(market.importance)) == ([1, 4], [0.6, 0.4], [1, 1])
    assert (market.clients, market.sensitivity, market.cost_exponent, market.full_budget) == (10, 2, 1, 20)
    assert min(entire.design(market, 5, "optimal", min_participation=0.2).participation) == pytest.approx(0.2)
    assert entire.design(market, 5).variance_factor == entire.design(market, 5, "optimal").variance_factor

    def generous(market, budget, extra):
        return entire.Menu([1, 0.5], [1, 1 + extra])

    assert list(entire.design(market, 20, generous, extra=1).reward) == [1, 2]
    menu = entire.Menu([1, 0.5], [1, 2], market=market, budget=20)
    assert [*menu.utility, menu.expected_spend, menu.variance_factor] == pytest.approx([1, 2, 14, 1.4])
    checked = entire.audit(menu, min_participation=0)
    assert [getattr(checked, check) for check in CHECKS.split()] == [True, True, False]
    assert (checked.passed, bool(checked)) == (False, False)
    (violation,) = checked.violations
    assert (violation.check, violation.cost, violation.prefers) == ("incentive_compatible", 1, 1)
    assert violation.size > 0

    bound = entire.convergence_bound(
        variance_factor=2,
        clients=10,
        rounds=100,
        learning_rate=0.1,
        smoothness=1,
        initial_gap=5,
        gradient_variance=3,
        heterogeneity=4,
    )
    assert bound == pytest.approx(1 + 0.1 * (8 + 6) / 10)
    with pytest.raises(entire.EntireError) as refused:
        entire.Market([-1], 2)
    assert isinstance(refused.value, ValueError)


def test_init(cli):
    succeed(cli("init"))
    assert [cli("init").code, cli("init", "--force").code, cli("init", "other.toml").code] == [2, 0, 0]
    succeed(cli("design", "other.toml"))
    succeed(cli("init", "--flower", "app"))
    assert {"pyproject.toml", "entire.toml", "app.py"} <= {path.name for path in Path("app").iterdir()}


def test_estimate_with_every_table_option(cli):
    Path("bids.csv").write_text("Gebote\nGröße;bid\n7;1,500\n8;2,500\n9;2,500\n6;90,000\n", encoding="cp1252")
    flags = "--items 2 --column bid --per-round --coverage 0.75 --clients 12 --cost-exponent 2 --out market.toml"
    table = "--force --decimal , --delimiter ; --encoding cp1252 --header-row 2 --json"
    found = succeed(cli("estimate", "bids.csv", *flags.split(), *table.split())).json
    assert_fields(found, ESTIMATE_FIELDS)
    assert (found["costs"], found["clients"], found["costs_per"], found["left_out"]) == ([1.5, 2.5], 12, "round", 0.25)
    assert [item["cost"] for item in cli("design", "market.toml", "--json").json["items"]] == [300, 500]


def test_plan(cli):
    found = succeed(cli("plan", "--budgets", "50,100", "--variance-factor", 3, "--plot", "plan.svg", "--json")).json
    for name, fields in PLAN_FIELDS.items():
        assert_fields(found[name], fields)
    assert ([row["budget"] for row in found["budgets"]], found["budget"]) == ([50, 100], 100)
    assert (found["wanted_variance_factor"], found["least_budget"] > 100) == (3, True)
    assert "<svg" in Path("plan.svg").read_text(encoding="utf-8")


def test_design_and_audit(cli):
    found = succeed(cli("design", "--json")).json
    assert_fields(found, MENU_FIELDS)
    assert_fields(found["items"], ITEM_FIELDS)
    assert_fields(found["audit"], f"{CHECKS} violations")
    assert cli("design", "--json", market__shares=[0.1] * 10, market__importance=[1] * 10).json == found

    settings = {"market__costs": [1, 2], "training__rounds": 4, "contracts__currency": "EUR", "privacy__epsilon": 1}
    found = succeed(cli("design", "--csv", "menu.csv", "--force", "--json", **settings)).json
    assert_fields(found["items"], "epsilon noise_multiplier")
    assert [float(row["reward"]) for row in read_csv("menu.csv")] == [item["reward"] for item in found["items"]]
    found = succeed(cli("audit", "menu.csv", "--json", **settings)).json
    assert_fields(found, MENU_FIELDS)
    assert [(pick["cost"], pick["item"]) for pick in found["picks"]] == [(1, 0), (2, 1)]

    with pd.ExcelWriter("menus.xlsx") as book:
        pd.DataFrame({"level": [0.1], "total": [1]}).to_excel(book, sheet_name="fair", index=False)
        pd.DataFrame({"level": [0.1], "total": [2]}).to_excel(book, sheet_name="dear", index=False)
    succeed(cli("audit", "menus.xlsx", "--sheet", "fair"))
    failed = cli("design", "--json", contracts__menu="menus.xlsx", contracts__menu_format__sheet="dear")
    assert (failed.code, failed.json["audit"]["budget_feasible"]) == (1, False)
    assert_fields(failed.json["audit"]["violations"], "check size cost prefers")
    assert cli("audit", "menus.xlsx", "--sheet", "dear").code == 1


@pytest.mark.parametrize("key", CHOICES)
def test_every_choice_is_accepted(cli, key):
    section, name = key.split(".")
    for choice in CHOICES[key]:
        Path("entire.toml").write_text(tomli_w.dumps({section: {name: choice}}))
        succeed(cli("design", "entire.toml"))
    assert cli("design", "--set", f"{key}x=1").code == 2


def test_a_mechanism_of_her_own_gets_its_options(cli):
    Path("released_mechanism.py").write_text(
        "import entire\ndef share(market, budget, part):\n    return entire.design(market, part * budget)\n"
    )
    done = cli("design", "--json", contracts__mechanism="released_mechanism:share", contracts__options__part=0.5)
    assert done.json["expected_spend"] == pytest.approx(50)


@pytest.mark.slow
def test_the_default_run_its_files_and_its_statement(cli):
    result = succeed(cli("run", "--out", "run", "--json", training__workers=1)).json
    assert_fields(result, RESULT_FIELDS)
    assert (result["stop_reason"], result["rounds_completed"]) == ("completed", 200)
    assert 0.9 < result["accuracy"] <= 1
    assert set(RUN_FILES.split()) <= {path.name for path in Path("run").iterdir()}
    assert list(Path("run/figures").glob("*.svg"))
    assert_settings("run", DEFAULTS | TUNED)
    assert sorted(tuple(one.shape) for one in load_file("run/model.safetensors").values()) == [
        (10,),
        (10, 50),
        (50,),
        (50, 64),
    ]

    owed = succeed(cli("statement", "run", "--json")).json
    assert_fields(owed, f"{STATEMENT_FIELDS} spent_exact")
    assert_fields(owed["clients"], f"{ACCOUNT_FIELDS} earned_exact")
    assert owed["clients"][0]["client"] == "client-00"
    lines = read_csv("run/statement.csv")
    assert [row["earned"] for row in lines] == [line["earned_exact"] for line in owed["clients"]]
    assert read_csv("run/metrics.csv")[-1]["spent"] == owed["spent_exact"]
    assert list(csv.DictReader(cli("statement", "run", "--csv").out.lstrip("\ufeff").splitlines())) == lines


@pytest.mark.slow
def test_a_table_with_every_key_interrupted_and_resumed(cli):
    write_table()
    table = pd.read_csv("data/pumps.csv").assign(serial=range(100), size=[1, 2] * 50)
    table.loc[3, "heat"] = None
    table.to_csv("pumps.csv", sep=";", decimal=",", encoding="cp1252", index=False)
    Path("menu.csv").write_text("level;total\n0,75;6,00\n")
    reading = {"decimal": ",", "delimiter": ";", "encoding": "cp1252", "header_row": 1}
    data = {"file": "pumps.csv", "label": "state", "client": "plant", "task": "classification", "ignore": ["serial"]}
    data |= {"categorical": ["size"], "fill_missing": True, "test_share": 0.1, "validation_share": 0.1}
    contracts = {"budget": 40, "budget_rule": "expected", "currency": "EUR", "currency_decimals": 2}
    config = {
        "seed": 3,
        "market": {"costs": [1, 2], "costs_per": "round", "shares": [0.4, 0.6], "importance": [2, 1]},
        "contracts": contracts | {"menu": "menu.csv", "menu_format": reading},
        "population": {"costs": [1, 1, 1, 1, 1.9], "cost_factor": 1.1, "availability": 0.9, "outage_rounds": 2},
        "data": data | reading,
        "model": {"name": "fixture_model:make_model"},
        "training": TRAINING,
    }
    Path("entire.toml").write_text(tomli_w.dumps(config))
    with Interruption(2, press_ctrl_c):
        assert cli("run", "entire.toml", "--out", "run").code == 130
    assert cli("run", "entire.toml", "--out", "run").code == 2
    assert cli("resume", "run", training__rounds=9).code == 2
    Path("pumps.csv").rename("moved.csv")
    done = cli("resume", "run", "--json", data__file="moved.csv", training__workers=1, training__device="cpu")
    assert_fields(succeed(done).json, RESULT_FIELDS)
    assert (done.json["declined"], done.json["spent"]) == (["west end"], 2 * done.json["updates"])
    assert_settings("run", {f"training.{key}": value for key, value in TRAINING.items()})
    encoding = json.loads(Path("run/preprocessing.json").read_text(encoding="utf-8"))
    features = {feature["column"]: feature for feature in encoding["features"]}
    assert (list(features), features["kind"]["categories"]) == (["kind", "heat", "hours", "size"], ["piston", "vane"])
    assert_fields(features["heat"], "mean deviation")
    assert_fields(features["size"], "categories")
    assert (encoding["label"]["column"], encoding["label"]["categories"]) == ("state", ["fine", "worn"])

    config["data"] |= {"file": "moved.csv", "preprocessing": "run/preprocessing.json"}
    config |= {"training": {"rounds": 4, "workers": 1}, "privacy": {"epsilon": 1}}
    Path("private.toml").write_text(tomli_w.dumps(config))
    succeed(cli("run", "private.toml", "--out", "private"))
    assert_settings("private", PRIVACY_DEFAULTS)
    assert Path("private/private/secret").is_file()
    assert all(0 < account.epsilon <= 1 for account in entire.statement("private").clients)


def test_arrays_the_papers_recipe_and_a_model_that_diverges(cli):
    inputs = np.linspace(-9, 9, 40, dtype=np.float32).reshape(20, 2)
    np.savez("own.npz", x=inputs, y=inputs[:, 0], client=["a", "b"] * 10, x_test=inputs, y_test=inputs[:, 0])
    settings = {"data__file": "own.npz", "training__recipe": "paper", "training__workers": 1, "market__costs": [1]}
    done = cli("run", "--out", "run", "--json", training__rounds=3, **settings)
    assert_settings("run", PAPER)
    assert (done.json["accuracy"], "rmse" in done.json["metrics"]) == (None, True)
    assert [account.client for account in entire.statement("run").clients] == ["a", "b"]
    done = cli("run", "--out", "wild", "--json", training__learning_rate=100, **settings)
    assert (done.code, done.json["stop_reason"]) == (1, "diverged")


def test_compare_and_reproduce(cli):
    grid = "--vary contracts.mechanism=optimal,pooled --vary contracts.budget=50,100 --seeds 2 --jobs 1 --json"
    found = succeed(cli("compare", *grid.split(), "--no-train", "--out", "grid")).json
    assert_fields(found["groups"], GROUP_FIELDS)
    assert_fields([found["groups"][1]["difference"], found["groups"][1]["means"]["variance_factor"]], "mean half_width")
    assert (len(found["groups"]), found["runs"], found["failed"]) == (4, len(read_csv("grid/results.csv")), 0)
    assert Path("grid/report.html").is_file()
    Path("images").mkdir()
    flags = "--quick --part table1 --data images --seeds 1 --cifar-rounds 1 --jobs 1 --out paper --json"
    assert_fields(succeed(cli("reproduce", *flags.split())).json, "groups runs failed")
    assert "Table 1" in Path("paper/report.html").read_text(encoding="utf-8")


def test_train_with_every_keyword(tmp_path):
    seen, model = set(), make_model()

    def local_train(model, dataset, settings):
        seen.add((settings.epochs, settings.batch_size, settings.learning_rate, str(settings.device)))
        model.bias.data += 1

    contracts = {"budget_rule": "expected", "overrun_risk": 0.1, "currency": "EUR", "currency_decimals": 2}
    result = entire.train(
        model,
        {"a": examples(9), "b": examples(9)},
        entire.design(entire.Market([1], 2), 2),
        costs={"a": 1, "b": 1},
        out=tmp_path,
        test=examples(12),
        loss=functional.cross_entropy,
        metrics={"count": lambda outputs, targets: len(targets)},
        local_train=local_train,
        resume=True,
        progress=False,
        seed=5,
        availability=0.9,
        outage_rounds=2,
        privacy=None,
        **contracts,
        **TRAINING,
    )
    assert (seen, result.metrics["count"]) == ({(3, 7, 0.02, "cpu")}, 12)
    assert (isinstance(result, entire.Result), isinstance(result.statement, entire.Statement)) == (True, True)
    assert_fields(result, RESULT_FIELDS)
    assert_fields(result.statement, STATEMENT_FIELDS)
    assert_fields(list(result.statement.clients), ACCOUNT_FIELDS)
    assert result.statement == entire.statement(tmp_path)
    assert {type(result.spent), type(result.statement.spent), type(result.statement.clients[0].earned)} == {Decimal}
    assert torch.equal(load_file(tmp_path / "model.safetensors")["bias"], model.bias)
    stored = {f"training.{key}": value for key, value in TRAINING.items()}
    stored |= {f"contracts.{key}": value for key, value in contracts.items()}
    assert_settings(tmp_path, stored | {"seed": 5, "population.availability": 0.9, "population.outage_rounds": 2})


def test_flower_and_the_keys_of_a_node(tmp_path, monkeypatch):
    for name in ("_run_id", "_node_id", "_task_id"):
        monkeypatch.setattr(TaskIdentity, name, 1)
    grid, trained = Grid(tmp_path), []
    grid.app = ClientApp()

    def one_step(model, dataset, settings):
        trained.append(len(dataset))
        functional.cross_entropy(model(dataset[:][0]), dataset[:][1]).backward()
        torch.optim.SGD(model.parameters(), settings.learning_rate).step()

    entire.flower.add_handlers(
        grid.app,
        model=make_model,
        data=lambda node: examples(node["examples"]),
        loss=functional.cross_entropy,
        local_train=one_step,
    )
    grid.join("eager", cost_per_round=1.5, sensitivity=2, cost_exponent=1, device="cpu")
    grid.join("dear", cost_per_round=1.5)
    grid.join("guarded", max_epsilon=5)
    config = tmp_path / "entire.toml"
    config.write_text("market = { clients = 5, costs = [2] }\ntraining.rounds = 2\nfederation.max_examples = 4")
    result = entire.flower.serve(
        grid,
        make_model(),
        config=config,
        out=tmp_path / "run",
        test=examples(12),
        loss=functional.cross_entropy,
        metrics={"count": lambda outputs, targets: len(targets)},
        resume=True,
    )
    accounts = {account.name: (account.examples, account.earned) for account in result.statement.clients}
    assert (accounts, result.metrics["count"]) == (dict.fromkeys(("a", "b", "eager"), (4, 2)), 12)
    assert trained == [9] * (5 + 6)  # Each node rehearses once.
    assert all(account.client.startswith("SHA256:") and account.public_key for account in result.statement.clients)
    assert Decimal(grid.receipts("a")[-1]["earned"]) == 2
    assert_settings(tmp_path / "run", FEDERATION_DEFAULTS)

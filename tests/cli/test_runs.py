import csv
import io
import subprocess
import sys
from decimal import Decimal

import pytest
import torch
from safetensors.torch import load_file

from entire.config.loading import load_config
from entire.contracts.mechanisms import MECHANISMS
from entire.simulation.population import true_costs

SHORT = {"training__rounds": 12, "training__workers": 1}


@pytest.mark.slow
def test_the_default_run_beats_the_papers_recipe_within_its_budget(cli, tmp_path):
    assert cli("init").code == 0
    assert cli("init").code == 2
    tuned = cli("run", "entire.toml", "--out", "tuned", "--json").json
    paper = cli("run", "entire.toml", "--out", "paper", "--json", training__recipe="paper").json
    assert tuned["accuracy"] > 0.94 > paper["accuracy"] > 0.7
    assert 90 < paper["spent"] < tuned["spent"] <= tuned["budget"] == 100
    rows = list(csv.DictReader(io.StringIO(cli("statement", "tuned", "--csv").out)))
    assert sum(Decimal(row["earned"]) for row in rows) == Decimal(str(tuned["spent"]))
    assert sum(int(row["delivered"]) for row in rows) == tuned["updates"]
    last = list(csv.DictReader(io.StringIO((tmp_path / "tuned/metrics.csv").read_text())))[-1]
    assert [float(last[name]) for name in ("round", "accuracy", "spent")] == [200, tuned["accuracy"], tuned["spent"]]


@pytest.mark.slow
def test_a_seed_repeats_to_the_byte_and_workers_change_nothing_that_matters(cli, tmp_path):
    for name, workers in (("a", 2), ("b", 2), ("one", 1), ("three", 3)):
        cli("run", "--out", name, training__rounds=12, training__workers=workers, data__partition="dirichlet")
    assert (tmp_path / "a/model.safetensors").read_bytes() == (tmp_path / "b/model.safetensors").read_bytes()
    for other in ("one", "three"):
        assert cli("statement", other, "--json").json == cli("statement", "a", "--json").json
        torch.testing.assert_close(
            *(load_file(f"{name}/model.safetensors") for name in ("a", other)), atol=1e-3, rtol=0
        )


@pytest.mark.parametrize("mechanism", MECHANISMS)
@pytest.mark.slow
def test_every_mechanism_runs_and_clients_end_up_with_their_types_terms(cli, mechanism):
    settings = SHORT | {
        "contracts__mechanism": mechanism,
        "contracts__budget_rule": "expected",
        "population__types": "by-label",
    }
    items = cli("design", "--json", **settings).json["items"]
    result = cli("run", "--out", "run", "--json", **settings).json
    signed = [client["participation"] for client in cli("statement", "run", "--json").json["clients"]]
    assert signed == pytest.approx(
        [item["participation"] for item in items for _ in range(10) if item["participation"]]
    )
    assert len(result["declined"]) == 100 - len(signed)
    assert result["overspent"] == pytest.approx(max(0, result["spent"] - 100))


@pytest.mark.parametrize(
    "settings",
    [
        {"market__clients": 1},
        {"market__costs": [4]},
        {"contracts__budget": 2},
        {"contracts__budget": 1e-4},
        {"model__name": "cnn"},
    ],
)
@pytest.mark.slow
def test_small_and_odd_federations_work(cli, settings):
    result = cli("run", "--out", "run", "--json", **SHORT | settings).json
    assert result["rounds_completed"] == 12
    assert result["spent"] <= result["budget"]


def test_a_menu_that_fails_its_audit_runs_with_a_warning(cli):
    settings = {"market__costs": [1, 2, 3], "market__shares": [0.45, 0.1, 0.45], "contracts__mechanism": "paper"}
    assert cli("design", **settings, contracts__budget=60).code == 1
    done = cli("run", "--out", "run", **SHORT, **settings, contracts__budget=60)
    assert (done.code, "fails its audit" in done.err) == (0, True)


def test_divergence_is_a_message_and_a_finite_model(cli):
    wild = {"training__recipe": "paper", "training__learning_rate": 1e9, "screening__enabled": "false"}
    done = cli("run", "--out", "run", "--json", **SHORT, **wild)
    assert (done.code, done.json["stop_reason"], "diverged" in done.err) == (1, "diverged", True)
    assert all(tensor.isfinite().all() for tensor in load_file("run/model.safetensors").values())


def test_sampled_types_vary_and_balanced_ones_do_not():
    def counts(types, seed):
        costs = true_costs(load_config(None, [f"population.types={types}", f"seed={seed}"]), range(100)).tolist()
        return [costs.count(cost) for cost in range(1, 11)]

    assert counts("balanced", 0) == counts("balanced", 1) == [10] * 10
    assert counts("sampled", 0) != counts("sampled", 1)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("market.costs=[1,0]", "market.costs (entry 2) has the value 0"),
        ("market.costs=[-1]", "greater than 0"),
        ("market.costs=[1,nan]", "finite number"),
        ("market.costs=[]", "at least one number"),
        ("contracts.budget=0", "contracts.budget has the value 0"),
        ("contracts.budget=nan", "finite number"),
        ("contracts.budget=1e15", "fewer decimals"),
        ("contracts.budget=1e-9", "smallest coin"),
        ("market.shares=[0.5,0.5]", "2 entries but market.costs has 10"),
        ("market.shares=[1,1,0,0,0,0,0,0,0,0]", "add up to 2"),
        ("contracts.budjet=5", "Did you mean contracts.budget?"),
        ("training.budget=5", "Did you mean contracts.budget?"),
        ("trainig.rounds=5", "Did you mean training?"),
        ("contracts.mechanism=optimum", "Did you mean optimal?"),
        ("contracts.mechanism=absent:menu", "must be installed or lie in"),
        ("market.clients=5000", "only 1,438 training examples"),
        ("market.clients=2000000", "holds up to 1,000,000"),
        ("training.rounds=2000000", "less than or equal to 1000000"),
        ("training.rounds=true", "training.rounds has the value True"),
        ("population.availability=[1,1]", "2 entries for 100 clients"),
        ("population.availability=1.5", "less than or equal to 1"),
        ("population.cost_factor=50", "None of the 100 clients signed"),
        ("data.file=absent.csv", "There is no file"),
        ("training.device=cuda:99", "CUDA devices"),
        ("privacy.delta=1e-6", "privacy.epsilon is missing"),
        ("rounds", "Write section.key=value"),
    ],
)
def test_bad_input_exits_2_with_its_cause_and_writes_nothing(cli, tmp_path, setting, cause):
    done = cli("run", "--out", "run", "--json", "--set", setting)
    assert cause in done.err
    assert (done.code, done.out, list(tmp_path.iterdir())) == (2, "", [])


def test_design_loads_nothing_heavy():
    script = (
        "import sys, entire.cli\n"
        "try: entire.cli.main(['design'])\n"
        "finally: print([name for name in ('torch', 'matplotlib', 'pandas', 'scipy') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1] == "[]"

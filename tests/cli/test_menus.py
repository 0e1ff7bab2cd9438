import csv
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pytest

JOB = """
[market]
clients = 12
costs = [30, 7.3, 12.9]
costs_per = "round"
[contracts]
budget = 4000
currency = "EUR"
currency_decimals = 2
[training]
rounds = 30
"""


@pytest.fixture
def job(cli):
    Path("job.toml").write_text(JOB, encoding="utf-8-sig", newline="\r\n")
    assert cli("design", "job.toml", "--csv", "menu.csv").code == 0
    with Path("menu.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_a_signed_off_menu_is_paid_at_exactly_its_prices(cli, job):
    assert cli("audit", "menu.csv", "job.toml").code == 0
    pd.read_csv("menu.csv").round({"participation": 7}).rename(columns=str.upper).to_excel("menu.xlsx", index=False)
    assert cli("run", "job.toml", "--out", "run", contracts__menu="menu.xlsx").code == 0
    clients = cli("statement", "run", "--json").json["clients"]
    assert {Decimal(client["earned_exact"]) / client["delivered"] for client in clients} == {
        Decimal(row["price"]) for row in job
    }
    assert {Decimal(row[name]).as_tuple().exponent for row in job for name in ("price", "reward")} == {-2}


def test_a_menu_file_refuses_other_rounds_and_prices_that_do_not_add_up(cli, job):
    assert (
        "made for 30 rounds"
        in cli("run", "job.toml", "--out", "run", contracts__menu="menu.csv", training__rounds=31).err
    )
    Path("menu.csv").write_text(Path("menu.csv").read_text().replace(job[0]["reward"], "999.00"))
    assert "row 2, column 'price'" in cli("run", "job.toml", "--out", "run", contracts__menu="menu.csv").err
    assert cli("audit", "menu.csv", "job.toml").code == 1
    assert "exists already" in cli("design", "job.toml", "--csv", "menu.csv").err


def test_audit_says_who_gains_and_how_much(cli):
    Path("menu.csv").write_text("Level;Total\n100%;1,5\n50%;1,25\n")
    done = cli("audit", "menu.csv", "--json", market__costs=[1, 3], market__clients=10, contracts__budget=12)
    assert done.code == 1
    assert [list(violation.values()) for violation in done.json["audit"]["violations"]] == [
        ["budget_feasible", 1.75, None, None],
        ["individually_rational", 0.25, 3, None],
        ["incentive_compatible", 0.25, 1, 1],
    ]
    assert [pick["item"] for pick in done.json["picks"]] == [1, None]


def test_design_reports_an_infinite_variance_factor_as_null(cli):
    assert cli("design", "--json", contracts__mechanism="uniform").json["variance_factor"] is None


def test_a_mechanism_is_found_from_the_configurations_folder(cli):
    Path("job").mkdir()
    Path("job/flat.py").write_text(
        "import entire\ndef menu(market, budget, level):\n    return entire.Menu([level] * 10, [1] * 10)"
    )
    Path("job/job.toml").write_text('[contracts]\nmechanism = "flat:menu"\n[contracts.options]\nlevel = 0.1')
    assert cli("design", "job/job.toml", "--json").json["variance_factor"] == pytest.approx(10)


def test_an_estimate_is_a_configuration(cli):
    Path("bids.csv").write_text("bid\n1\n1\n1\n8\n")
    found = cli("estimate", "bids.csv", "--per-round", "--out", "market.toml", "--json").json
    assert (found["costs"], found["shares"], found["observations"]) == ([1, 8], [0.75, 0.25], 4)
    assert [item["cost"] for item in cli("design", "market.toml", "--json").json["items"]] == [200, 1600]


def test_the_plan_agrees_with_designs_made_at_its_figures(cli):
    plan = cli("plan", "--json", "--variance-factor", 3, "--budgets", "50,400", "--plot", "plan.svg").json
    assert [row["budget"] for row in plan["budgets"]] == [50, 100, 400]
    assert cli("design", "--json", contracts__budget=plan["least_budget"]).json["variance_factor"] == pytest.approx(3)
    row, items = plan["budgets"][1], cli("design", "--json").json["items"]
    pooled = cli(
        "design", "--json", contracts__mechanism="pooled", contracts__budget=100 / (1 - row["saving_over_pooled"])
    )
    assert pooled.json["variance_factor"] == pytest.approx(row["variance_factor"])
    assert row["rent"] == pytest.approx(100 - 10 * sum(item["cost"] * item["participation"] for item in items))
    deviation = 10 * pd.Series([item["reward"] for item in items]).std(ddof=0)
    assert plan["sign_ups"]["spend"] == pytest.approx([100 - 1.645 * deviation, 100, 100 + 1.645 * deviation], abs=0.3)
    result = cli("run", "--out", "run", "--json", population__cost_factor=1.25, training__rounds=2).json
    assert plan["cost_rises"][1]["staying_out"] == pytest.approx(len(result["declined"]) / 100)
    assert "variance factor" in Path("plan.svg").read_text()
    assert "The lowest is 1" in cli("plan", "--variance-factor", 0.5).err


@pytest.mark.parametrize(
    ("column", "kept", "broken"),
    [("Price per round", "2", "1"), ("expected_rounds", "2", "3"), ("currency", "eur", "JPY"), ("epsilon", "8", "1")],
)
def test_a_run_keeps_every_promise_in_a_menu_file_or_refuses_it(cli, column, kept, broken):
    job = {"market__costs": [1], "market__clients": 2, "training__rounds": 4, "training__workers": 1}
    job |= {"contracts__currency": "EUR", "privacy__epsilon": 8}
    for cell, code in ((broken, 2), (kept, 0)):
        Path("menu.csv").write_text(f"level,total,{column},remark\n0.5,4,{cell},x\n")
        warnings = cli("audit", "menu.csv", **job).err
        assert ("would refuse" in warnings, "ignores them: remark" in warnings) == (code == 2, True)
        assert cli("run", "--out", "run", contracts__menu="menu.csv", **job).code == code


def test_levels_may_be_rounded_as_design_prints_them(cli):
    Path("menu.csv").write_text("level,total,price,rounds\n0.3333,10,1,30\n")
    done = cli("audit", "menu.csv", "--json", market__costs=[30], market__clients=2)
    assert (done.json["items"][0]["participation"], done.err) == (1 / 3, "")


def test_very_large_totals_can_be_quoted(cli):
    assert cli("design", "--csv", "m.csv", market__costs=[2e7], market__clients=10, contracts__budget=1e9).code == 0

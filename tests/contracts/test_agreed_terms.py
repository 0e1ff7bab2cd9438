"""Terms agreed by name, through every door."""

from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from torch import nn

import entire
from entire.contracts.confirmation import Confirmation, SignedItems
from entire.contracts.spend import independent_spend
from support import blobs, train

JOB = """
market = { clients = 4, costs = [150, 450], costs_per = "round" }
contracts = { budget = 6000, currency = "EUR", currency_decimals = 2, terms = "agreed.csv" }
population.costs = [150, 200, 300, 450]
training = { rounds = 6, workers = 1 }
"""
EVERYONE = "client,participation,price\nclient-0,1,160\nclient-1,0.5,210.50\nclient-2,0.5,300\nclient-3,0.25,460\n"


@pytest.fixture
def job(cli):
    def write(terms):
        Path("job.toml").write_text(JOB)
        Path("agreed.csv").write_text(terms, encoding="utf-8")
        return "job.toml"

    return write


def signed(folder="run"):
    return {one.client: (one.participation, one.price) for one in entire.statement(folder).clients}


@pytest.mark.parametrize("key", ["terms", "menu"])
def test_everyone_is_paid_the_price_that_was_agreed(cli, job, key):
    Path(job(EVERYONE)).write_text(JOB.replace("terms =", f"{key} =").replace("6000", "7000"))
    if key == "menu":
        Path("agreed.csv").write_text(
            "client,participation,reward\nclient-0,1,960\nclient-1,0.5,631.5\nclient-2,0.5,900\nclient-3,0.25,690\n"
        )
    done = cli("run", "job.toml", "--out", "run")
    assert (done.code, "Terms agreed by name" in done.out, "Menu:" in done.out) == (0, True, False), done.err
    assert signed() == {"client-0": (1, 160), "client-1": (0.5, 210.5), "client-2": (0.5, 300), "client-3": (0.25, 460)}
    for account in entire.statement("run").clients:
        assert account.earned == account.delivered * Decimal(str(account.price))
    assert "Terms agreed by name" in Path("run/report.html").read_text()


def test_the_others_get_a_menu_for_what_is_left_and_bear_the_confirmation(cli, job):
    config = job("client,expected_rounds,reward\nclient-0,6,960\n")
    designed = cli("design", config, "--json").json
    assert (designed["clients"], designed["budget"], designed["expected_spend"]) == (3, 5040, pytest.approx(6000))
    assert designed["agreed"] == [
        {"client": "client-0", "participation": 1, "expected_rounds": 6, "price": 160, "reward": 960}
    ]
    result = cli("run", config, "--out", "run", "--json").json
    assert signed()["client-0"] == (1, 160)
    assert result["scale"] < 1
    assert result["spent"] <= 6000


def test_a_client_whose_terms_do_not_cover_its_cost_declines(cli, job):
    assert cli("run", job(EVERYONE.replace("460", "449")), "--out", "run", "--json").json["declined"] == ["client-3"]


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        (EVERYONE.replace("0.25,460", "1,900"), "add up to 7,891.5"),
        ("client,participation,price\nclient-0,1,1000\n", "leaves nothing"),
        (EVERYONE.replace("client-3", "client-33"), "Did you mean client-3?"),
        (EVERYONE.replace("client-3", "client-2"), "earlier row"),
        (EVERYONE.replace("0.25", "25"), "from 0 to 1"),
        (EVERYONE.replace("460", "-460"), "no pay"),
        ("client,price\nclient-0,160\n", "how often"),
        ("who,participation,price\nclient-0,1,160\n", "no column named client"),
        ("client,participation,price,reward\nclient-0,1,160,900\n", "is not price"),
        ("client,participation,price,rounds\nclient-0,1,160,7\n", "training.rounds = 6"),
        ("client,participation,price,currency\nclient-0,1,160,USD\n", "contracts.currency"),
    ],
)
def test_terms_that_cannot_be_kept_are_refused_before_anyone_signs(cli, job, terms, cause):
    done = cli("run", job(terms), "--out", "run")
    assert (done.code, cause in done.err, Path("run").exists()) == (2, True, False), done.err


def test_the_audit_covers_agreed_terms(cli, job):
    for terms, check in [
        (EVERYONE.replace("0.25,460", "1,900"), "budget_feasible"),
        ("client,participation,price,cost\nclient-0,1,160,170\n", "individually_rational"),
    ]:
        done = cli("design", job(terms), "--json")
        assert (done.code, [one["check"] for one in done.json["audit"]["violations"]]) == (1, [check])
    done = cli("design", job(EVERYONE.replace("160", "149")))
    assert (done.code, "'client-0' do not cover" in done.err) == (0, True)


@pytest.mark.parametrize("agreed_reward", [20, 60, 79])
def test_confirmed_terms_with_deals_overrun_the_budget_no_more_often_than_the_risk(agreed_reward):
    rest = (100 - agreed_reward) / 3
    rule = Confirmation(budget=100, rounds=40, cost_exponent=2, spend=independent_spend, risk=0.05)
    scales = rule.scales(SignedItems.of([0.5] * 3, [rest] * 3), SignedItems.of([0.3], [agreed_reward]))
    rng, level = np.random.default_rng(0), 0.5 * scales.menu**0.5
    spent = rng.binomial(120, level, 100_000) * rest * scales.menu / (40 * level)
    spent += rng.binomial(40, 0.3 * scales.agreed, 100_000) * agreed_reward / 12
    assert 0.005 < np.mean(spent > 100) <= 0.05
    assert (scales.agreed == 1) == (agreed_reward == 20)


def test_from_python(tmp_path):
    (tmp_path / "agreed.csv").write_text("client,participation,reward\nc1,0.25,0.625\n")
    train(nn.Linear(6, 3), blobs([20] * 4), tmp_path / "run", terms=tmp_path / "agreed.csv", budget=3)
    assert signed(tmp_path / "run")["c1"] == (0.25, 0.125)


def test_on_flower_a_node_sees_its_own_terms_alone(tmp_path, grid):
    (tmp_path / "agreed.csv").write_text("client,participation,price\na,1,0.9\n")
    result = grid.serve('contracts = { budget = 6, terms = "agreed.csv" }')
    assert {one.name: one.earned for one in result.statement.clients} == {"a": Decimal("2.7"), "b": 3}


def test_on_flower_a_misspelt_name_is_refused(tmp_path, grid):
    (tmp_path / "agreed.csv").write_text("client,participation,price\naa,1,0.9\n")
    with pytest.raises(entire.EntireError, match="terms for 'aa'"):
        grid.serve('contracts = { budget = 6, terms = "agreed.csv" }')
    assert not grid.said

"""Pay by size in simulations, from a configuration and from Python."""

from pathlib import Path

import numpy as np
import pytest

import entire
from hospitals import patients
from programmes import accounts, assert_no_period_passes_its_budget, period
from support import blobs, posted

JOB = """
market.costs = [10, 20]
contracts.budget = 12
data = { file = "sites", label = "grade", label_threshold = 0, missing = [-9] }
model.name = "linear"
training.rounds = 4
"""


def sized(**sizes):
    return {"datasets": dict(zip(sizes, blobs(sizes.values()), strict=True)), "names": "".join(sizes)}


def levels(folder):
    signed = posted(folder, "signed up")[-1]
    return {name: signed["ceilings"][pick] for name, pick in zip(signed["clients"], signed["picks"], strict=True)}


@pytest.fixture
def job(cli):
    Path("sites").mkdir()
    for seed, (name, rows) in enumerate({"east": 50, "north": 100, "west": 200}.items()):
        patients(rows, seed).to_csv(f"sites/{name}.csv", index=False)
    Path("job.toml").write_text(JOB)
    return lambda command, *options, **changes: cli(command, "job.toml", *options, **changes)


def test_a_larger_partner_of_equal_cost_earns_more_within_the_budget_and_a_grown_table_counts_later(tmp_path):
    period(tmp_path, 1, money=60, rounds=30, availability=0.8, **sized(a=6, c=80, e=200))
    earned = [account.earned for account in accounts(tmp_path).values()]
    assert earned == sorted(set(earned))
    period(tmp_path, 2, money=1, **sized(a=200, c=40, i=20))
    assert levels(tmp_path)["a"] > levels(tmp_path)["c"] > levels(tmp_path)["i"]
    assert_no_period_passes_its_budget(tmp_path)
    assert "A menu for each size" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(("sizes", "by_size"), [({"a": 30, "b": 31}, True), ({"a": 10, "b": 50}, False)])
def test_equal_sizes_and_the_switch_give_the_one_menu_exactly(tmp_path, sizes, by_size):
    period(tmp_path, 1, money=5, rounds=2, by_size=by_size, **sized(**sizes))
    assert list(levels(tmp_path).values()) == entire.design(entire.Market([2, 4], 2), 5).participation.tolist()


def test_repricing_reads_each_pick_on_the_menu_of_its_size(job, cli):
    changes = {"contracts__reprice": "true", "market__size_exponent": 0.5}
    assert job("run", "--out", "run", "--json", **changes).json["declined"] == []
    (opened,) = posted("run", "period opened")
    by_size = opened["menus"][0]["by_size"]
    items = [by_size["items"][size]["participation"] for size in opened["sizes"]]
    dear = sum(own.index(level) for own, level in zip(items, levels("run").values(), strict=True))
    market = cli("estimate", "run", "--json").json
    assert (market["costs"], market["shares"][1], market["size_exponent"]) == ([2.5, 5], pytest.approx(dear / 3), 0.5)
    assert cli("extend", "run", "--budget", 12).code == 0
    newcomers, *others = posted("run", "period opened")[1]["menus"]
    assert newcomers["market"]["shares"][1] == pytest.approx((dear + 0.5) / 4)
    assert [bool(menu["by_size"]) for menu in others] == [True, True]


def test_design_offer_and_plan_show_the_menus_that_the_run_then_offers(job):
    designed, planned = job("design", "--json").json, job("plan", "--json").json
    assert "less money than one menu" in " ".join(job("offer", "--out", "offer.html").out.split())
    assert job("run", "--out", "run").code == 0
    offered = posted("run", "period opened")[0]["menus"][0]["by_size"]
    rewards = [[item["reward"] for item in size["items"]] for size in designed["by_size"]["sizes"]]
    assert rewards == [items["reward"] for items in offered["items"]]
    assert designed["expected_spend"] == pytest.approx(12) == np.dot(offered["clients"], rewards).mean()
    assert designed["variance_factor"] in [row["variance_factor"] for row in planned["budgets"]]
    largest = f"{offered['examples'][-1]:.0f} examples"
    assert [largest in Path(f"offer{name}.html").read_text() for name in ("", "-east", "-west")] == [False, False, True]


def test_the_output_says_when_sizes_play_no_part(job):
    for options, changes, why in (
        ((), {"privacy__epsilon": 3, "data__file": "nowhere"}, "[privacy] sizes play no part"),
        ((), {"contracts__mechanism": "pooled"}, "same menu"),
        (("--csv", "menu.csv"), {}, "no menu file does"),
    ):
        document = job("design", "--json", *options, **changes).json
        assert (document["by_size"], why in document["notes"][0]) == (None, True)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("client,rows\na,10\na,20\n", "earlier row"),
        ("client,examples\na,10\nb,0\n", "is no size"),
        ("client,cost\na,10\n", "no column named examples"),
        ("client,examples\na,10\nb,25\nTotal,35\n", "summary"),
    ],
)
def test_a_faulty_list_of_sizes_is_refused(cli, rows, cause):
    Path("sizes.csv").write_text(rows)
    done = cli("design", contracts__sizes="sizes.csv")
    assert (done.code, cause in done.err) == (2, True)


def test_more_sizes_than_clients_are_told_to_promise_more_than_the_budget(cli):
    Path("sizes.csv").write_text("client,examples\na,10\nb,20\nc,40\n")
    found = cli("design", "--json", contracts__sizes="sizes.csv", market__clients=2, contracts__budget=10).json
    assert (found["expected_spend"], "promise 50% more" in found["warnings"][0]) == (pytest.approx(15), True)

"""The offer for a later period is what that period then puts to its clients."""

import re
from pathlib import Path

import pytest

from hospitals import write_sites

JOB = """
market = { costs = [10, 20, 80], costs_per = "round" }
contracts = { budget = 200, budget_rule = "expected", reprice = true }
population.costs = [10, 10, 20]
training = { rounds = 5, workers = 1 }
data = { file = "sites", label = "grade", missing = [-9], label_threshold = 0 }
"""


def items(page):
    """Each item's share of the rounds and its price."""
    cells = re.findall(r"<td[^>]*>([\d.]+)%</td>\s*<td[^>]*>([\d.]+)</td>", Path(page).read_text())
    return [(float(share) / 100, float(price)) for share, price in cells]


@pytest.mark.parametrize("command", [("offer", "--out", "offer.html"), ("design",), ("plan",)])
def test_a_later_period_is_not_shown_at_the_first_ones_prices(cli, command):
    done = cli(*command, period__number=2, period__top_up=7)
    assert (done.code, done.out, "entire offer --run DIR" in done.err) == (2, "", True)


@pytest.mark.slow
def test_each_client_then_signs_an_item_of_its_own_page(cli, tmp_path):
    write_sites(tmp_path)
    Path("job.toml").write_text(JOB)
    assert cli("offer", "job.toml", "--out", "first.html").code == cli("run", "job.toml", "--out", "run").code == 0
    assert "period.top_up" in cli("offer", "--run", "run", "--out", "next.html").err
    before = Path("run/ledger.sqlite").read_bytes()
    done = cli("offer", "--run", "run", "--out", "next.html", period__top_up=60)
    assert (done.code, Path("run/ledger.sqlite").read_bytes()) == (0, before), done.err
    assert cli("extend", "run", "--budget", 60).code == 0
    for client in cli("statement", "run", "--json").json["clients"]:
        signed = pytest.approx((client["participation"], client["price"]), abs=0.006)
        assert signed in items(f"next-{client['client']}.html")
        assert signed not in items("first.html")


def test_on_flower_a_partners_page_has_the_privacy_of_all_its_periods(cli, grid):
    private = "contracts.budget = 100\nprivacy.epsilon = 8\nfederation.pad_private_rounds = false\n"
    grid.serve(private, rounds=1)
    with Path("entire.toml").open("a") as file:
        file.write("period = { number = 2, top_up = 0 }")
    done = cli("offer", "entire.toml", "--run", "run", "--out", "next.html")
    assert done.code == 0, done.err
    grid.serve(private + "period = { number = 2, top_up = 0 }", rounds=1, resume=True)
    terms, page = grid.receipts("a")[-1]["terms"], Path("next-a.html").read_text()
    assert "δ = 3e-05" in page
    assert "δ = 1e-05" in Path("next.html").read_text()
    assert pytest.approx(terms["epsilon"], rel=0.01) in [float(cell) for cell in re.findall(r">(\d+\.\d+)</td>", page)]

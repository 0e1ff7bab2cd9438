"""The page for partners, warnings of a thin budget, and the margin on the highest cost."""

import re
from pathlib import Path

import numpy as np
import pytest

from entire.config.loading import load_config
from entire.contracts.configured import configured_menu
from entire.contracts.confirmation import SignedItems
from entire.server.expectations import prospects
from entire.server.offer import make_offer
from entire.server.signup import Registrar

JOB = """
market = { clients = 4, costs = [150, 250, 350, 450], costs_per = "round" }
contracts = { budget = 6000, currency = "EUR", currency_decimals = 2 }
federation.round_seconds = 7200
training.workers = 1
"""


@pytest.fixture
def job(cli):
    Path("job.toml").write_text(JOB)
    return "job.toml"


def text_of(page):
    return " ".join(re.sub(r"<style>.*</style>|<[^>]+>", " ", Path(page).read_text(), flags=re.S).split())


def test_the_page_states_the_work_the_prices_and_the_rules_but_not_the_budget(cli, job):
    settings = {"training__rounds": 8, "screening__spot_checks": 2}
    assert cli("offer", job, "--out", "offer.html", **settings).code == 0
    text = text_of("offer.html")
    for item in cli("design", job, "--json", **settings).json["items"]:
        assert f"{item['price']:.2f}" in text
    for words in ("2 epochs in batches of 30", "within 2 hours", "scaled down", "pay is held", "spot check", "ruling"):
        assert words in text
    assert "6,000" not in text
    assert cli("offer", job, "--out", "offer.html").code == 2


def test_a_partner_with_terms_by_name_gets_a_page_of_its_own(cli, job):
    Path("agreed.csv").write_text("client,participation,price\n<b>North</b>,1,171.25\n../south,0.5,333.33\n")
    done = cli("offer", job, "--out", "offer.html", contracts__terms="agreed.csv", training__rounds=6)
    assert done.code == 0, done.err
    assert "&lt;b&gt;North" in Path("offer-b-North-b.html").read_text()
    pages = [text_of(f"offer{name}.html") for name in ("", "-b-North-b", "-south")]
    assert [("171.25" in page, "333.33" in page) for page in pages] == [(False, False), (True, False), (False, True)]


@pytest.mark.parametrize("rounds", [6, 200])
def test_the_ranges_hold_in_nine_sign_ups_of_ten(cli, job, rounds):
    config = load_config(Path(job), [f"training.rounds={rounds}"])
    menu, items = configured_menu(config)
    registrar, rng, scales = Registrar(config, menu), np.random.default_rng(1), {}
    offer = make_offer(config, menu, items)
    for prospect in prospects(offer, [offer.listing_for("")])[offer.listing_for("")]:
        own, counts = int(np.flatnonzero(menu.participation == prospect.level)[0]), []
        for others in rng.integers(4, size=(400, 3)):
            types = tuple(sorted([own, *others]))
            if types not in scales:
                signed = SignedItems.of(menu.participation[list(types)], menu.reward[list(types)])
                scales[types] = registrar.scales(signed).menu
            counts.append(rng.binomial(rounds, prospect.level * scales[types]))
        low, high = np.quantile(counts, [0.05, 0.95], method="nearest")
        assert low - 2 <= prospect.fewest <= low <= high <= prospect.most <= high + 3


@pytest.mark.parametrize("command", [["design"], ["plan"], ["run", "--out", "run"], ["offer", "--out", "o.html"]])
@pytest.mark.slow
def test_a_thin_budget_gets_a_number_of_rounds_that_fits(cli, job, command):
    said = cli(*command, job).err
    assert "clients a round" in said
    assert "confirmation takes" in said
    fitting = int(re.search(r"training.rounds = (\d+)", said)[1])
    for seed in range(3):
        result = cli("run", job, "--out", seed, "--json", training__rounds=fitting, seed=seed).json
        assert (result["scale"] >= 0.9, result["updates"] >= fitting, result["warnings"]) == (True, True, [])
    assert not cli("design", job, training__rounds=fitting).err


def test_no_rounds_fit_a_hopeless_budget_and_the_defaults_need_no_warning(cli, job):
    assert "Not even 1 round" in cli("design", job, contracts__budget=100).err
    assert not cli("design").err


@pytest.mark.parametrize("margin", ["0.1", "10%"])
def test_a_margin_raises_the_highest_cost_alone(cli, margin):
    Path("bids.csv").write_text("bid\n150\n250\n350\n450\n")
    plain = cli("estimate", "bids.csv", "--json").json["costs"]
    assert cli("estimate", "bids.csv", "--margin", margin, "--json").json["costs"] == [*plain[:-1], 495]
    for bad in ("-0.1", "10", "nan", "much"):
        assert cli("estimate", "bids.csv", f"--margin={bad}").code == 2

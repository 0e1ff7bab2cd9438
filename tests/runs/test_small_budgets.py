"""A budget that buys only a few updates from each client."""

import pytest

from entire.ledger.bookkeeper import read_books

PER_ROUND = {"market__costs": [cost / 200 for cost in range(1, 11)], "market__costs_per": "round"}


@pytest.mark.parametrize(("budget", "rounds"), [(100, 200), (10, 200), (3, 6)])
def test_the_plan_recommends_rounds_at_which_nothing_is_warned_of(cli, budget, rounds):
    settings = PER_ROUND | {"contracts__budget": budget}
    assert cli("plan", "--json", **settings).json["recommended_rounds"] == rounds
    done = cli("plan", training__rounds=rounds, **settings)
    assert (f"{rounds} rounds." in done.out, done.err) == (True, "")


def test_the_recipe_whitens_and_beats_muon_for_the_same_pay(cli, tmp_path):
    settings = PER_ROUND | {"contracts__budget": 3, "training__rounds": 6, "training__workers": 1}
    ours = cli("run", "--out", "ours", "--json", **settings).json
    muon = cli("run", "--out", "muon", "--json", training__server_optimiser="muon", **settings).json
    chosen = read_books(tmp_path / "ours").period.opened.settings["training"]
    assert [chosen[key] for key in ("server_optimiser", "schedule", "aggregator")] == ["whitened", "spread", "kinds"]
    assert (ours["spent"], ours["failed"]) == (muon["spent"], 0)
    assert ours["accuracy"] > max(0.75, muon["accuracy"])


def test_an_unbiased_aggregator_keeps_fresh_draws(cli, tmp_path):
    settings = PER_ROUND | {"contracts__budget": 3, "training__rounds": 6, "training__aggregator": "drift"}
    assert cli("run", "--out", "run", training__workers=1, **settings).code == 0
    assert read_books(tmp_path / "run").period.opened.settings["training"]["schedule"] == "systematic"

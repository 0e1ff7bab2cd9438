"""The score that a budget buys: from trials, from a pilot, and for a run's next period."""

from pathlib import Path

import numpy as np
import pytest

from entire.config.loading import build_config
from entire.server.budget_plan import Designs, planned_offer
from entire.server.forecast import forecast
from entire.studies.trial_curve import SEEDS, fitted_curve
from programmes import interrupt_after, period
from support import posted

SMALL = {"market__clients": 4, "training__rounds": 3, "model__name": "linear", "data__partition": "iid"}


def test_the_range_covers_nine_new_runs_in_ten_and_the_change_is_free_of_the_seeds_luck():
    rng, places, covered, margins = np.random.default_rng(0), np.log([0.01, 0.03, 0.1, 0.3, 1]), [], []

    def losses(places, seeds):
        noise = 0.001 / np.exp(places)[:, None]
        return 1 + 0.02 * rng.normal(size=seeds) + noise * rng.normal(4, 1, (len(places), seeds))

    for _ in range(40):
        curve = fitted_curve("loss", places, losses(places, SEEDS))
        new = losses(np.log(curve.reach), 1)[:, 0]
        covered.append((curve.low <= new) & (new <= curve.high))
        margins.append(
            np.interp(0.1, curve.reach, curve.margin)
            / np.interp(0.1, curve.reach, np.subtract(curve.high, curve.score))
        )
    assert 0.87 < np.mean(covered) < 0.98
    assert np.median(margins) < 0.25


@pytest.mark.parametrize(("metric", "sign"), [("accuracy", 1), ("rmse", -1)])
def test_the_budget_for_a_target_gives_that_score(metric, sign):
    places, designs = np.log([0.01, 0.1, 1]), Designs(planned_offer(build_config({}, Path.cwd())))
    curve = fitted_curve(metric, places, 0.5 + sign * np.add.outer([0, 0.2, 0.3], np.linspace(-0.01, 0.01, SEEDS)))
    target = forecast(curve, designs, [100], 0.5 + sign * 0.25).target
    even, safe = forecast(curve, designs, [target.budget, target.safe_budget]).scores
    assert [even.score, safe.low if sign > 0 else safe.high] == pytest.approx([target.score] * 2)
    assert forecast(curve, designs, [100], 0.5 + sign * 0.4).target.budget is None
    assert forecast(curve, designs, [1, 100]).scores[0].budget == 100


def test_trials_that_fail_or_learn_have_no_range_far_below_the_failures():
    scores = np.array([[0.5, 0.5, 0.5, 0.8, 0.8], [0.80, 0.81, 0.82, 0.81, 0.80], [0.81, 0.82, 0.83, 0.82, 0.81]])
    assert 0.47 < min(fitted_curve("accuracy", np.log([0.01, 0.1, 1]), scores).low) < 0.5


def test_trials_are_the_runs_that_the_configuration_gives_with_other_seeds(cli, monkeypatch):
    monkeypatch.setattr("entire.studies.trial_curve.SEEDS", 2)
    asked = ("--target", "50%", "--budgets", 10, "--jobs", 1, "--plot", "plan.svg", "--json")
    found = cli("plan", *asked, **SMALL, contracts__budget=30).json["forecast"]
    monkeypatch.setattr("entire.reporting.page.render", lambda chart: b"<svg/>")
    runs = [cli("run", "--out", seed, "--json", **SMALL, contracts__budget=30, seed=seed).json for seed in (1000, 1001)]
    assert [one["budget"] for one in found["scores"]] == [10, 30]
    assert found["scores"][1]["score"] == pytest.approx(np.mean([run["accuracy"] for run in runs]))
    assert ("accuracy" in Path("plan.svg").read_text(), found["target"]["score"]) == (True, 0.5)


def test_a_folder_gives_the_next_periods_money_menu_and_scores(cli, monkeypatch):
    monkeypatch.setattr("entire.reporting.page.render", lambda chart: b"<svg/>")
    first = period("run", 1, "abcg", 12, reprice=True)
    plan = cli("plan", "run", "--budgets", "0,20", "--metric", "loss", "--json").json
    left, scores = float(first.left), plan["forecast"]["scores"]
    assert [row["budget"] for row in plan["budgets"]] == pytest.approx([left, left + 12, left + 20])
    assert plan["forecast"]["now"] == first.metrics["loss"] > scores[-2]["score"] > scores[-1]["score"]
    assert "already reached" in cli("plan", "run", "--target", "1%").out
    period("run", 2, "abcg", 12, reprice=True)
    offered = posted("run", "period opened")[1]["menus"][0]
    variance = np.dot(offered["market"]["shares"], 1 / np.array(offered["by_type"]["participation"]))
    assert plan["budgets"][1]["variance_factor"] == pytest.approx(variance)


def test_a_pilot_is_forecast_to_repeat_itself_and_to_gain_from_money(cli):
    pilot = cli(
        "run", "--out", "pilot", "--json", **SMALL, contracts__budget=20, contracts__budget_rule="expected"
    ).json
    low, same, high = cli(
        "plan", "--pilot", "pilot", "--budgets", "5,40", "--json", **SMALL, contracts__budget=20
    ).json["forecast"]["scores"]
    assert same["low"] < pilot["accuracy"] < same["high"]
    assert low["score"] < same["score"] < high["score"]
    assert "new money" in cli("plan", "pilot", training__rounds=6).out


@pytest.mark.slow
def test_a_pilot_of_trees_on_a_rare_class_has_little_accuracy_to_lose(cli):
    rng = np.random.default_rng(0)
    rows = [f"{rng.normal():.3f},{'ab'[row % 2]},{int(rng.random() < 0.1)}" for row in range(600)]
    Path("table.csv").write_text("\n".join(["x,site,ill", *rows]))
    job = {"data__file": "table.csv", "data__label": "ill", "data__client": "site", "training__rounds": 8}
    accuracy = cli("run", "--out", "pilot", "--json", **job, contracts__budget=20).json["accuracy"]

    def plan(*options, **changes):
        return cli("plan", "--pilot", "pilot", *options, **job | {"contracts__budget": 2} | changes)

    assert accuracy - 0.02 < plan("--json").json["forecast"]["scores"][0]["score"] <= accuracy
    assert "tells nothing of 'mlp'" in plan(model__name="mlp").err
    too_small = plan("--budgets", 0.001, "--plot", "plan.svg", contracts__budget=0.001)
    assert (too_small.code, "leaves out 1 budget" in too_small.out) == (0, True)


def test_a_pilot_without_a_mistake_leaves_room_for_some(cli):
    rows = [f"{row % 2 * 9 + row / 100},{'ab'[row // 100]},{row % 2}" for row in range(200)]
    Path("table.csv").write_text("\n".join(["x,site,ill", *rows]))
    job = {"data__file": "table.csv", "data__label": "ill", "data__client": "site", "data__keep": '["x"]'}
    job |= {"training__rounds": 3, "contracts__budget": 20}
    assert cli("run", "--out", "pilot", "--json", **job).json["accuracy"] == 1
    last = cli("plan", "--pilot", "pilot", "--json", **job).json["forecast"]["scores"][-1]
    assert 0.85 < last["low"] < 0.95 < last["score"] < last["high"] == 1


def test_a_real_runs_folder_needs_no_configuration(cli, grid):
    grid.serve("contracts.budget = 4")
    plan = cli("plan", grid.folder / "run", "--json", period__top_up=1).json
    assert (plan["budget"], plan["forecast"], "not tested" in plan["notes"][0]) == (1 + plan["carried"], None, True)


def test_what_cannot_be_forecast_is_refused_with_the_reason(cli):
    with pytest.raises(KeyboardInterrupt):
        period("open", on_round=interrupt_after(1))
    for arguments, changes, cause in (
        (("open",), {}, "not finished"),
        (("--pilot", "open"), {}, "not finished"),
        (("open", "--forecast"), {}, "one source"),
        (("--forecast",), {"data__label": "grade"}, "stand-in data"),
        (("--target", "high"), {}, "Give a score"),
        (("--target", 85, "--jobs", 1), SMALL, "85%"),
        (("--metric", "acuracy", "--jobs", 1), SMALL, "accuracy"),
    ):
        done = cli("plan", *arguments, **changes)
        assert (done.code, cause in done.err) == (2, True), done.err

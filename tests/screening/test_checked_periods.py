"""A ruling covers the work that was checked, and a check the examples that were committed to."""

import zipfile
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
import torch
from flwr.clientapp import ClientApp
from torch import nn
from torch.utils.data import TensorDataset

import entire.flower
from flower_grid import examples, make_model
from hospitals import patients
from programmes import interrupt_after, period
from support import blobs, train

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
CHECKED = {"screening": {"enabled": False, "spot_checks": 1}}
TABLES = 'contracts.budget = 6\ndata = { label = "grade", label_threshold = 0, missing = [-9] }'


def account(name="a"):
    return next(one for one in entire.statement("run").clients if (one.name or one.client) == name)


def money(name="a"):
    return account(name).earned, account(name).held, account(name).forfeited


def second(grid, **keywords):
    return grid.serve("contracts.budget = 6\nperiod = { number = 2, top_up = 4 }", rounds=2, **CHECKED, **keywords)


@pytest.fixture
def two_periods(cli, grid):
    """Each node has 3 held for period 1, and 2 for period 2."""
    grid.serve(**CHECKED)
    second(grid)
    assert money() == (0, 5, 0)


@pytest.mark.parametrize(("chosen", "pay"), [([], 2), (["--period", 1], 3)])
@pytest.mark.parametrize("decision", ["--release", "--forfeit"])
def test_a_ruling_covers_the_checked_period_alone_also_if_it_is_typed_twice(cli, two_periods, chosen, pay, decision):
    assert cli("spot-check", "run", "a", "--out", "work", *chosen).code == 0
    codes = [cli("rule", "run", "a", decision, "--reason", "checked").code for _ in range(2)]
    assert (money(), codes) == ((pay, 5 - pay, 0) if decision == "--release" else (0, 5 - pay, pay), [0, 2])
    assert cli("spot-check", "run", "a", "--out", "rest").code == 0
    assert [one.round > 3 for one in entire.replay("rest", make_model(), examples(9)).repeats] == [pay == 3]
    assert cli("rule", "run", "a", "--release", "--json").json["amount"] == 5 - pay
    assert (money()[1], money("b"), cli("verify", "run").code) == (0, (0, 5, 0), 0)


def test_where_it_is_unclear_what_was_checked_a_ruling_needs_its_period(cli, two_periods):
    for checked in ([], [1, 2]):
        for number in checked:
            cli("spot-check", "run", "a", "--out", f"work-{number}", "--period", number)
        assert "period 1, period 2" in cli("rule", "run", "a", "--release").err
    assert "in period 3" in cli("rule", "run", "a", "--release", "--period", 3).err
    assert cli("rule", "run", "a", "--forfeit", "--reason", "mismatch", "--period", 2).code == 0
    assert cli("rule", "run", "a", "--release").code == 0
    assert (money(), account().status) == ((3, 0, 2), "suspended")


def test_a_release_is_refused_if_work_came_after_the_file(cli, grid):
    def check(progress):
        if progress.round == 1:
            cli("spot-check", "run", "a", "--out", "work")

    grid.serve(**CHECKED, on_round=check)
    assert ("2 more" in cli("rule", "run", "a", "--release").err, money()) == (True, (0, 3, 0))
    cli("spot-check", "run", "a", "--out", "work", "--force")
    assert (cli("rule", "run", "a", "--release").code, money()) == (0, (3, 0, 0))


def test_a_ruling_on_an_earlier_period_leaves_the_sample_of_the_live_one_whole(cli, grid):
    def decide(progress):
        if progress.round == 4:
            cli("spot-check", "run", "a", "--out", "first", "--period", 1)
            cli("rule", "run", "a", "--release")

    grid.serve(**CHECKED)
    settings = "contracts.budget = 6\nperiod = { number = 2, top_up = 4 }"
    grid.serve(settings, rounds=2, screening={"enabled": False, "spot_checks": 2}, on_round=decide)
    cli("spot-check", "run", "a", "--out", "work")
    assert [one.round for one in entire.replay("work", make_model(), examples(9)).repeats] == [4, 5]
    assert money() == (3, 2, 0)


def test_a_simulations_check_releases_its_own_period_alone(cli):
    with suppress(KeyboardInterrupt):
        period("run", on_round=interrupt_after(3), **CHECKED)
    unchecked = entire.stop("run").held
    result = period("run", 2, **CHECKED)
    assert (result.held, result.spent > 0) == (unchecked, True) != (0, True)


def test_pay_that_the_earlier_release_held_is_ruled_on_by_period(cli):
    with zipfile.ZipFile(Path(__file__).parents[1] / "fixtures/format-2-532b839-programme.zip") as stored:
        stored.extractall()
    held = account("b").held
    cli("spot-check", "run", "b", "--out", "work", "--period", 1)
    assert entire.replay("work", make_model(), examples(9))
    cli("rule", "run", "b", "--release")
    assert (account("b").earned + account("b").held, round(account("b").earned / held, 3) * 5) == (held, 3)


@pytest.mark.parametrize("form", [lambda rows: rows, list])
def test_examples_that_were_added_are_left_out_and_faked_work_still_fails(cli, form):
    *datasets, new = blobs([40] * 4 + [7])
    result = train(nn.Linear(6, 3), datasets, "run", cheats={"lazy": 0.25}, budget=8, rounds=4, **CHECKED)
    for number, own in enumerate(datasets):
        cli("spot-check", "run", f"c{number}", "--out", "work", "--force")
        for parts in ((own, new), (new, own)):
            grown = TensorDataset(*map(torch.cat, zip(*(part[:] for part in parts), strict=True)))
            found = entire.replay("work", nn.Linear(6, 3), form(grown))
            assert (found.match, len(found.repeats)) == (f"c{number}" not in result.suspended, 1)
        grown.tensors[0][20, 0] += 1
        assert "committed to" in entire.replay("work", nn.Linear(6, 3), form(grown)).reason
    assert len(result.suspended) == 1


@pytest.fixture
def tables(cli, grid):
    """Returns a function that runs the nodes a and b on a.csv and b.csv."""
    grid.app = ClientApp()
    entire.flower.add_handlers(grid.app)
    for seed, name in enumerate("ab"):
        patients(80, seed).to_csv(f"{name}.csv", index=False)
        grid.configs[name]["data"] = f"{name}.csv"

    def serve(**keywords):
        Path("job.toml").write_text(f"market = {{ clients = 2, costs = [3] }}\ntraining.rounds = 3\n{TABLES}")
        screening = {"enabled": False, "spot_checks": 3}
        entire.flower.serve(grid, config="job.toml", out="run", screening=screening, **keywords)
        assert cli("spot-check", "run", "a", "--out", "work").code == 0

    return serve


def test_a_table_with_rows_appended_passes(tables):
    tables()
    pd.concat([patients(80, 0), patients(30, 7)]).to_csv("a.csv", index=False)
    found = entire.replay("work", table="a.csv")
    assert (found.match, "examples of sign-up" in found.reason) == (True, True)
    assert not entire.replay("work", table="b.csv")


def test_a_table_that_grows_and_is_sorted_during_the_period_passes(tables):
    def grow(progress):
        pd.concat([patients(30, 7), patients(80, 0)]).sample(frac=1, random_state=0).to_csv("a.csv", index=False)

    tables(on_round=grow)
    found = entire.replay("work", table="a.csv")
    assert (found.match, len(found.repeats)) == (True, 3)


def test_a_node_that_lost_signed_rows_refuses_the_round(tables, caplog):
    tables(on_round=lambda progress: patients(80, 0)[20:].to_csv("a.csv", index=False))
    assert "signed with were changed or removed" in caplog.text
    assert account("a").delivered == 1

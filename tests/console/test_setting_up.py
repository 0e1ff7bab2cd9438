"""A new operator's steps write an ordinary configuration, and keep what she typed when they refuse it."""

import tomllib
from pathlib import Path

import pytest

from entire.config.editing import edited
from entire.console.jobs import Job
from hospitals import patients

MONEY = {
    "contracts.budget": "900",
    "contracts.currency": "EUR",
    "market.clients": "3",
    "market.costs": "10 20; 40",
    "market.costs_per": "round",
    "training.rounds": "10",
}


def saved():
    return tomllib.loads(Path("entire.toml").read_text())


@pytest.fixture
def budget(console):
    patients(90, 0).to_csv("a.csv", index=False)
    Path("entire.toml").write_text(
        '# Mine.\ndata = { file = "a.csv", label = "grade", task = "regression", missing = [-9] }\n'
    )
    return console(".").get()


def test_several_tables_stand_for_partners_and_each_size_has_its_menu(console, cli, started):
    for name, rows in {"a": 200, "b": 60}.items():
        patients(rows, rows).to_csv(f"{name}.csv", index=False)
    columns = console(".").get().follow("Set up a programme").send("tables", {"data.file": ["a.csv", "b.csv"]})
    wrong = columns.send("columns", {"data.label": "grade", "data.client": "grade", "data.missing": "-9"})
    assert ("both name" in wrong.field("data.label")[1], wrong.field("data.missing")[0]) == (True, "-9")
    budget = columns.send("columns", {"data.label": "grade", "data.missing": "-9", "data.ignore": ["sex"]})
    assert budget.field("market.clients") == ("2", "")
    trials = budget.send("budget", MONEY | {"market.clients": "2", "contracts.budget": "400"})
    shown, designed = trials.follow("3. Budget"), cli("design", "entire.toml", "--json").json
    assert all(f"{item['reward']:,.2f} EUR" in shown for item in designed["items"])
    assert "By size" in shown
    fewer = shown.send("budget", MONEY | {"market.clients": "1", "contracts.budget": "90"}).follow("3. Budget")
    assert ("Expected spend 90.00 EUR of 90.00 EUR" in fewer, "stands for 2 partners" in fewer) == (True, True)
    assert "With “Rounds” at 10, the budget buys" in fewer
    assert [trials.send("trial-1").url for _ in range(2)] == ["/runs/trial-1"] * 2
    assert started[1:] == [["run", str(Path("entire.toml").resolve()), "--out", str(Path("trial-1").resolve())]]


@pytest.mark.parametrize(
    ("key", "typed", "complaint"),
    [
        ("contracts.budget", "1,500", "without commas"),
        ("contracts.budget", "-3", "“Budget” has the value -3"),
        ("contracts.budget", "", "Fill this in"),
        ("market.clients", "2.5", "integer"),
        ("market.costs", "10 0", "above 0"),
        ("market.costs", "1,5 2", "without commas"),
        ("contracts.currency", "x" * 30, "at most 20"),
    ],
)
def test_an_error_stands_beside_its_field_and_nothing_is_saved(budget, key, typed, complaint):
    page = budget.send("budget", MONEY | {key: typed})
    assert (page.status, page.field(key)[0], complaint in page.field(key)[1]) == (422, typed, True), page
    assert page.field("training.rounds") == ("10", "")
    assert list(saved()) == ["data"]


def test_a_preview_saves_nothing_and_saving_keeps_what_the_terminal_wrote(budget):
    preview = budget.console.client.post(budget.url, data={"form": "budget", **MONEY}, headers={"hx-request": "true"})
    assert ("of 900.00 EUR" in preview.text, list(saved())) == (True, ["data"])
    with Path("entire.toml").open("a") as file:
        file.write("[market]\ncosts = [10, 30]  # From the tender.\nshares = [0.9, 0.1]\n")
    budget.send("budget", MONEY | {"market.costs": "10 30"})
    assert (saved()["market"]["shares"], saved()["contracts"]) == (
        [0.9, 0.1],
        {"budget": 900, "currency": "EUR", "currency_decimals": 2},
    )
    assert Path("entire.toml").read_text().count("#") == 2


@pytest.mark.parametrize(
    "text", ["training.rounds = 3\nseed = 1", "seed = 1\ntraining = { rounds = 3 }", "seed = 1\n[training]\nrounds = 3"]
)
def test_a_file_is_edited_however_its_sections_are_written(tmp_path, text):
    (tmp_path / "own.toml").write_text(text)
    edit = edited(
        tmp_path / "own.toml", {"training.workers": 2, "period.number": 2, "training.rounds": None, "data.label": None}
    )
    assert tomllib.loads(edit.text) == {"seed": 1, "training": {"workers": 2}, "period": {"number": 2}}


def test_one_pilot_gives_the_commands_forecast_for_whatever_is_typed(budget, started, cli):
    budget.send("budget", MONEY | {"training.rounds": "2", "contracts.budget": "100"})
    assert "its pilot failed" in budget.console.get(budget.url)
    ((*_, folder),) = [command[:4] for command in started]
    assert cli(*started[0]).code == 0
    page, expected = (
        budget.console.get(budget.url),
        cli("plan", "entire.toml", "--pilot", folder, "--json").json["forecast"],
    )
    assert len(expected["scores"]) > 2
    assert all(f"{one['low']:.4g} to {one['high']:.4g}" in page for one in expected["scores"])
    patients(91, 0).to_csv("a.csv", index=False)
    budget.console.get(budget.url)
    assert (len(started), Path(folder).exists()) == (2, False)


def test_a_failed_simulation_says_why(budget):
    budget.send("budget", MONEY).send("trial-1")
    Job(Path("trial-1"), "run")._log.write_text("Warning: thin\nError: The table has\nno rows.\n")
    assert "Stopped by an error The table has no rows." in budget.console.get("/runs/trial-1")

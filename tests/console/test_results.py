"""The pages show the same baselines, values and exported model as the commands."""

import json
import shutil
from pathlib import Path

import entire
from entire.reporting.estimates import brief
from entire.reporting.values import value_text


def test_the_overview_sets_the_model_beside_its_baselines(run):
    shown = run.get()
    assert all(words in shown for words in ("By its loss, the model", "a constant", "the pooled model"))


def test_a_partners_value_is_in_the_list_on_its_page_and_in_the_results(run):
    worth = next(one for one in entire.value("run").clients if one.client in ("east", "west") and one.value)
    listed = run.get("/runs/run/partners")
    assert brief(worth.value) in listed
    assert value_text(worth) in listed.follow(worth.client)
    assert value_text(worth) in run.get("/runs/run/results")


def test_a_large_simulations_values_are_worked_out_on_request(cli, console, simulated, started, monkeypatch):
    monkeypatch.setattr("entire.server.valuation.MOST_AT_CLOSE", 1)
    shutil.copy(simulated.parent / "sites.csv", "sites.csv")
    job = {"data__file": "sites.csv", "data__label": "grade", "data__client": "site", "training__rounds": 2}
    assert cli("run", "--out", "run", **job, data__missing="[-9]", data__label_threshold=0).code == 0
    pages = console("run")
    pages.get("/runs/run/results").send("value")
    assert started == [["value", str(Path("run").resolve())]]
    assert cli(*started[0]).code == 0
    assert "cannot be told from" in pages.get("/runs/run/results")


def test_the_export_is_the_commands(run, cli):
    exported = run.get("/runs/run/results").send("export").follow("Download it")
    assert cli("export", "run", "--out", "model.json").code == 0
    assert json.loads(exported.html) == json.loads(Path("model.json").read_text())

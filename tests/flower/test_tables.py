"""Nodes that each name a table give what a simulation of those files gives."""

import json
from pathlib import Path

import pandas as pd
import pytest
from flwr.clientapp import ClientApp

import entire.flower
from hospitals import patients, write_sites

pytestmark = pytest.mark.slow
JOB = """
market = { clients = 3, costs = [1, 2], costs_per = "round" }
contracts.budget = 50
federation = { signup_seconds = 0.01, round_seconds = 60, pad_private_rounds = false }
training.rounds = 12
data.label = "grade"
data.missing = [-9]
"""
COSTS = {"east": 1, "north": 2, "west": 2}
TWO_CLASSES = "data.label_threshold = 0"


@pytest.fixture
def serve(grid, cli, tmp_path):
    write_sites(tmp_path)
    grid.nodes.clear()
    for file in (tmp_path / "sites").iterdir():
        grid.join(file.stem, data=str(file), cost_per_round=COSTS[file.stem], receipts=str(tmp_path / file.stem))
    grid.app = ClientApp()
    entire.flower.add_handlers(grid.app)

    def call(settings=TWO_CLASSES, **keywords):
        Path("job.toml").write_text(JOB + settings)
        return entire.flower.serve(grid, config="job.toml", out="real", **keywords)

    return call


@pytest.mark.parametrize(
    "settings",
    [
        TWO_CLASSES,
        TWO_CLASSES + '\ntraining.personalise = true\ndata.class_weights = "balanced"',
        'data.task = "regression"\nmodel.name = "linear"',
        TWO_CLASSES + '\ndata.time = "blood pressure"\ndata.group = "age"\nmodel.name = "linear"',
    ],
)
def test_the_encoding_the_statement_and_the_metrics_are_the_simulations(serve, cli, monkeypatch, settings):
    monkeypatch.setitem(globals(), "JOB", JOB.replace("budget = 50", "budget = 72"))  # Real invitations are secret.
    real = serve(settings + "\ntraining.batch_size = 200")  # So are the orders of the rows.
    own = {"data__file": "sites", "population__costs": list(COSTS.values()), "training__workers": 1}
    simulated = cli("run", "job.toml", "--out", "simulated", "--json", **own).json
    assert Path("real/preprocessing.json").read_text() == Path("simulated/preprocessing.json").read_text()
    lines = [
        [
            (one.name or one.client, one.participation, one.examples, one.delivered, one.earned)
            for one in statement.clients
        ]
        for statement in (real.statement, entire.statement("simulated"))
    ]
    assert lines[0] == lines[1]
    assert (real.measured_at_clients, len(real.by_client)) == (True, 3)
    # Of about fifty held-out rows, one that changes sides moves an accuracy by 0.02.
    assert real.metrics == pytest.approx(simulated["metrics"], abs=0.07)
    assert real.metrics["loss"] == pytest.approx(simulated["metrics"]["loss"], rel=0.01)
    assert [one.kind for one in real.baselines] == ["constant", "alone"]
    assert {one.column for one in real.columns} == {one["column"] for one in simulated["columns"]} != set()
    predictions = [entire.load(run).predict("sites/east.csv").iloc[:, -1] for run in ("real", "simulated")]
    pd.testing.assert_series_equal(*predictions, atol=0.05)


def test_no_cell_of_a_measured_column_leaves_a_node(serve, grid):
    rows = patients(120, 1).assign(dose=lambda frame: 1000.123456 + frame.index)
    for name in COSTS:
        rows.to_csv(f"{name}.csv", index=False)
        grid.configs[name]["data"] = f"{name}.csv"
    serve()
    assert "dose" in Path("real/preprocessing.json").read_text()
    assert not [dose for dose in rows["dose"] if f"{dose:.6f}" in "".join(grid.said)]


def test_a_run_resumes_with_its_encoding_and_a_spot_check_needs_the_table_alone(serve, grid, cli):
    def crash(name, message, reply):
        if len(grid.said) == 20:
            raise KeyboardInterrupt
        return reply

    patients(150, 9).to_csv("own.csv", index=False)
    grid.tamper, keywords = crash, {"screening": {"spot_checks": 1}, "test": "own.csv", "reference": "own.csv"}
    with pytest.raises(KeyboardInterrupt):
        serve(**keywords)
    result = serve(**keywords, resume=True)
    assert (result.rounds_completed, result.measured_at_clients, "".join(grid.said).count("unlabelled")) == (
        12,
        False,
        3,
    )
    cli("spot-check", "real", "north", "--out", "work")
    assert entire.replay("work", table="sites/north.csv")
    assert not entire.replay("work", table="sites/east.csv")


def test_a_node_with_a_bad_table_stays_out_and_its_cells_stay_with_it(serve, grid, caplog):
    Path("bad.csv").write_text("age,secret\n41,x\n")
    grid.configs["west"]["data"] = "bad.csv"
    assert [one.name for one in serve().statement.clients] == ["east", "north"]
    assert "did not describe their tables, and their own logs say why: west" in caplog.text
    assert "secret" not in "".join(grid.said)


def test_under_privacy_the_operator_gives_the_encoding_and_the_nodes_tell_no_figure(serve, grid):
    private = TWO_CLASSES + "\nprivacy.epsilon = 8\n"
    with pytest.raises(entire.EntireError, match=r"data\.preprocessing"):
        serve(private)
    features = [{"column": "age", "mean": 55, "deviation": 15}]
    Path("public.json").write_text(
        json.dumps({"features": features, "label": {"column": "grade", "categories": ["0", "1"]}})
    )
    result = serve(private + 'data.preprocessing = "public.json"')
    assert (result.updates > 0, result.metrics, result.by_client) == (True, {}, ())
    assert not {"unlabelled", "gain_squares"} & set("".join(grid.said).replace('"', " ").split())


def test_one_node_with_other_columns_does_not_stop_the_run(serve, grid, caplog):
    patients(60, 3).drop(columns="pain").to_csv("odd.csv", index=False)
    grid.configs["west"]["data"] = "odd.csv"
    assert [one.name for one in serve().statement.clients] == ["east", "north"]
    assert "no say in the encoding: west" in caplog.text


def test_a_large_table_has_no_more_say_in_the_encoding_than_max_examples_gives_it(serve, grid):
    for name, (rows, age) in {"east": (100, 30), "north": (100, 60), "west": (600, 90)}.items():
        patients(rows, 1).assign(age=age).to_csv(f"{name}.csv", index=False)
        grid.configs[name]["data"] = f"{name}.csv"
    job = JOB.replace("signup_seconds", "max_examples = 50, signup_seconds").replace("rounds = 12", "rounds = 1")
    Path("job.toml").write_text(job + TWO_CLASSES)
    entire.flower.serve(grid, config="job.toml", out="real")
    (age,) = (
        one for one in json.loads(Path("real/preprocessing.json").read_text())["features"] if one["column"] == "age"
    )
    assert (age["mean"], age["deviation"]) == pytest.approx((60, 600**0.5))

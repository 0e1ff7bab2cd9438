"""Nothing that rests on fewer than `min_count` rows leaves a client, in a simulation or on a node."""

import json
import logging
from pathlib import Path

import numpy as np
import pytest
from flwr.clientapp import ClientApp
from hypothesis import given, settings
from hypothesis import strategies as st

import entire.flower
from entire import EntireError
from entire.config.data import DataSection
from entire.data.tabular.client_table import summarise_file
from hospitals import SETTINGS, corpus_in, model_inputs, patients

TEXT, NUMBER = "Zqxmarker", 7351.2941
MARKS = (TEXT.encode(), TEXT.lower().encode(), b"7351.29", b"7,351", b"735129")
JOB = """
market = { clients = 3, costs = [1, 2], costs_per = "round" }
contracts.budget = 12
federation = { signup_seconds = 0.01, round_seconds = 60 }
training = { rounds = 2, workers = 1 }
[data]
label = "ill"
"""


def table(seed, rows=60):
    frame = patients(rows, seed)
    ill, names = np.where(frame.pop("grade") > 0, "yes", "no"), [f"Person {seed}-{row // 2}" for row in range(rows)]
    return frame.assign(ill=ill, name=names, flag=0, dose=np.nan, note="", seen="2031-05-17").astype(object)


COLUMNS = list(table(0))
TEXTS = ("sex", "ill", "name", "note", "seen")


def planted(frame, column, rows):
    frame.loc[list(rows), column] = TEXT if column in TEXTS else NUMBER
    return frame


def marks_in(*contents):
    return [mark for mark in MARKS for content in contents if mark in content]


def stored(folder):
    return [path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()]


@pytest.fixture
def serve(grid, cli, tmp_path):
    grid.nodes.clear()
    Path("sites").mkdir()
    for seed, name in enumerate(("east", "north", "west")):
        table(seed).to_csv(f"sites/{name}.csv", index=False)
        grid.join(name, data=f"sites/{name}.csv", cost_per_round=1)
    grid.app = ClientApp()
    entire.flower.add_handlers(grid.app)

    def call(data=""):
        Path("job.toml").write_text(JOB + data)
        return entire.flower.serve(grid, config="job.toml", out="real")

    return call


@given(
    column=st.sampled_from(COLUMNS),
    least=st.integers(2, 8),
    places=st.permutations(range(60)),
    asks=st.sampled_from(["nothing", "categorical", "keep", "label"]),
)
@settings(max_examples=40)
@pytest.mark.slow
def test_a_summary_does_not_depend_on_what_a_few_rows_hold(tmp_path_factory, column, least, places, asks):
    """So no marker can be read from it, nor worked out. Only a measurement among others moves their mean."""
    asked = {"label": column, "task": "classification"} if asks == "label" else {asks: [column]}
    data = DataSection(**{"label": "ill", "min_count": least, "test_share": 0} | (asked if asks != "nothing" else {}))
    told, path = [], tmp_path_factory.mktemp("own") / "rows.csv"
    for mark in ((TEXT, NUMBER), ("Another", 8642.975)):
        frame = table(0)
        frame.loc[places[: least - 1], column] = mark[column not in TEXTS]
        frame.to_csv(path, index=False)
        try:
            summary = summarise_file(path, data, 0).model_dump()
        except EntireError:  # A node's errors stay with it.
            return
        assert not marks_in(json.dumps(summary).encode())
        for one in (summary["label"], *summary["columns"]):
            assert min([*(one["values"] or {}).values(), one["other"] or least, least]) >= least
        told.append([(one["kind"], one["values"], one["moments"]) for one in (summary["label"], *summary["columns"])])
    assert told[0] == told[1]


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 7))], ids="seed {}".format
)
@pytest.mark.draws
def test_a_marker_in_a_few_rows_of_any_column_reaches_nobody(serve, grid, cli, caplog, seed):
    rng, frame, sent = np.random.default_rng(seed), table(1), []
    for column in COLUMNS:
        planted(frame, column, rng.choice(60, rng.integers(1, 5), replace=False))
    frame.to_csv("sites/north.csv", index=False)
    grid.tamper = lambda name, message, reply: sent.append(str(message.content.config_records)) or reply
    with caplog.at_level(logging.INFO):
        result = serve(f"categorical = {json.dumps(rng.choice(COLUMNS[3:5] + COLUMNS[6:], seed).tolist())}")
    assert len(result.statement.clients) == 3
    logged = [record.getMessage() for record in caplog.records if "north.csv" not in record.getMessage()]
    receipts = [(grid.folder / name).read_bytes() for name in ("east", "west")]
    assert marks_in(*stored("real"), *receipts, *(text.encode() for text in (*grid.said, *sent, *logged))) == []

    done = cli("run", "job.toml", "--out", "simulated", data__file="sites", population__costs=[1, 1, 1])
    assert (done.code, marks_in(*stored("simulated"), done.out.encode(), done.err.encode())) == (0, [])


@pytest.mark.parametrize("asked", ['categorical = ["name"]\nmin_count = 1', 'keep = ["name"]\nmin_count = 1'])
def test_the_server_cannot_ask_a_node_for_its_rare_values(serve, grid, asked):
    serve(asked)
    assert "Person" not in "".join(grid.said)


def test_the_server_cannot_have_a_row_taken_for_the_header(serve, grid):
    row = table(0).iloc[[7]].replace({"": "x", np.nan: "y"}).assign(ill="ill", age=1, chol=2, pain=3, flag=4)
    row.to_csv("sites/east.csv", mode="a", header=False, index=False)
    table(0).to_csv("sites/east.csv", mode="a", header=False, index=False)
    serve("header_row = 62")
    assert "Person" not in "".join(grid.said)


def test_a_node_may_ask_for_more(serve, grid):
    table(1).assign(sex=np.resize(["f", "m", "f", "m", "unusual"], 60)).to_csv("sites/north.csv", index=False)
    grid.configs["north"]["min_count"] = 15
    assert len(serve().statement.clients) == 3
    assert "unusual" not in "".join(grid.said)


def test_a_node_that_declines_tells_nothing_of_its_table(serve, grid):
    planted(table(1), "sex", range(30)).to_csv("sites/north.csv", index=False)
    grid.configs["north"]["cost_per_round"] = 50
    assert len(serve().statement.clients) == 2
    assert marks_in(*stored("real"), "".join(grid.said).encode()) == []


def test_a_node_that_describes_its_table_and_then_declines_leaves_nothing_in_the_encoding(serve, grid):
    def raise_its_cost(name, message, reply):
        grid.configs["north"]["cost_per_round"] = 50 if name == "west" else grid.configs["north"]["cost_per_round"]
        return reply

    planted(table(1), "sex", range(30)).to_csv("sites/north.csv", index=False)
    grid.tamper = raise_its_cost
    assert len(serve().statement.clients) == 2
    assert (TEXT in "".join(grid.said), marks_in(*stored("real"))) == (True, [])


@pytest.mark.parametrize("stays_out", [{"population__costs": [1, 50, 1]}, {"population__absent": '["north"]'}])
def test_a_simulated_client_that_does_not_sign_leaves_nothing_in_the_encoding(serve, cli, stays_out):
    planted(planted(table(1), "sex", range(30)), "ill", range(20)).to_csv("sites/north.csv", index=False)
    Path("job.toml").write_text(JOB)
    done = cli("run", "job.toml", "--out", "run", data__file="sites", **{"population__costs": [1, 1, 1]} | stays_out)
    assert (done.code, marks_in(*stored("run"), done.out.encode(), done.err.encode())) == (0, [])
    others = corpus_in(Path(), file=["sites/east.csv", "sites/west.csv"], label="ill", label_threshold=None, missing=[])
    assert json.loads(Path("run/preprocessing.json").read_text()) == others.preprocessing
    assert cli("resume", "run").code == 0


def test_rare_values_share_one_category(tmp_path):
    frame = patients(200, 0).assign(job=[f"rare {row}" if row < 40 else "ab"[row % 2] for row in range(200)])
    frame.to_csv(tmp_path / "t.csv", index=False)
    corpus = corpus_in(tmp_path, file="t.csv")
    assert corpus.preprocessing["features"][-1]["categories"] == ["a", "b", "(other)"]
    assert model_inputs(corpus)[:, -1].tolist() == [1] * 40 + [0] * 160


@pytest.mark.parametrize("visits", [[1], [2], [4], [1, 1, 2, 1, 3, 1, 1, 2, 1, 9]], ids=str)
def test_a_column_of_names_is_left_out(tmp_path, visits):
    names = np.repeat([f"Person {n}" for n in range(300)], np.resize(visits, 300))[:300]
    patients(300, 0).assign(who=names).to_csv(tmp_path / "t.csv", index=False)
    assert "Person" not in summarise_file(tmp_path / "t.csv", DataSection(**SETTINGS), 0).model_dump_json()
    assert "who" not in json.dumps(corpus_in(tmp_path, file="t.csv", categorical=["who"]).preprocessing)


def test_a_table_with_too_few_rows_gives_no_summary(tmp_path):
    patients(4, 0).to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(EntireError, match="min_count"):
        summarise_file(tmp_path / "t.csv", DataSection(**SETTINGS), 0)

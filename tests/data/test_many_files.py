"""Each file is a client, and its owner can read it without the others."""

import json
import shutil
from contextlib import chdir

import numpy as np
import pandas as pd
import pytest

from entire import EntireError
from entire.config.data import DataSection
from entire.config.loading import build_config
from entire.data.corpus import deal
from entire.data.files import named_clients
from entire.data.tabular.client_table import examples_of_file, summarise_file
from entire.data.tabular.encoding_agreement import agree
from entire.data.tabular.summary import read_summary
from entire.studies.grid import make_grid
from fixtures.make import Interruption, press_ctrl_c
from hospitals import SETTINGS, corpus_in, model_inputs, patients, write_sites

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
FILES = {"east": "sites/east.csv", "north": "sites/north.csv", "west": "sites/west.parquet"}
MOMENTS = {"count": 5, "mean": 1.0, "deviation": 1.0, "reach": 4.0, "whole": False}
WRONG_MOMENTS = [{"mean": float("nan")}, {"mean": 1e300}, {"deviation": -1.0}, {"count": 10**6}, {"count": "3"}]


@pytest.fixture
def sites(tmp_path):
    return write_sites(tmp_path)


def tensors(examples):
    return examples.inputs[examples.rows].tobytes(), examples.targets[examples.rows].tolist()


@pytest.mark.parametrize("file", ["sites", "sites/*", list(FILES.values())[::-1], ["sites/*.csv", FILES["west"]]])
def test_files_give_what_their_merged_rows_would(tmp_path, sites, file):
    for junk in ("README.txt", ".DS_Store", "~$east.xlsx"):
        (tmp_path / "sites" / junk).write_text("no table")
    merged = pd.concat([frame.assign(site=name) for name, frame in sites.items()], ignore_index=True)
    merged.to_csv(tmp_path / "merged.csv", index=False)
    one = corpus_in(tmp_path, file="merged.csv", client="site", categorical=["pain"])
    many = corpus_in(tmp_path, file=file, categorical=["pain"])
    assert (many.owners.tolist(), many.test_owners.tolist()) == (one.owners.tolist(), one.test_owners.tolist())
    assert many.test_owners.tolist() == merged["site"][many.test.rows].tolist()
    np.testing.assert_allclose(model_inputs(many), model_inputs(one), atol=1e-5)
    assert many.train.targets.tolist() == (merged["grade"] > 0).tolist()
    chol, pain = many.preprocessing["features"][2:4]
    known = merged["chol"][many.train.rows].loc[lambda cells: cells != -9]
    assert (chol["mean"], chol["deviation"]) == pytest.approx((known.mean(), known.std(ddof=0)))
    assert not model_inputs(many)[merged["chol"].to_numpy() == -9, 2].any()
    assert (pain["categories"], many.warnings) == (["1", "2", "3", "4"], [])
    for data in ({"file": file}, {"file": "merged.csv", "client": "site"}):
        assert named_clients(build_config({"data": data}, tmp_path)) == list(FILES)


@pytest.mark.parametrize("changes", [{}, {"validation_share": 0.3, "categorical": ["pain"]}])
def test_clients_on_their_own_reach_the_simulations_encoding_and_rows(tmp_path, sites, changes):
    data, simulated = DataSection(**SETTINGS | changes), corpus_in(tmp_path, seed=7, **changes)
    sent = {name: summarise_file(tmp_path / file, data, 7).model_dump_json() for name, file in FILES.items()}
    encoding = agree({name: read_summary(sent[name], name) for name in reversed(sent)}, data).encoding
    assert encoding.model_dump(exclude_none=True) == simulated.preprocessing
    for name, dealt in deal(build_config({}, tmp_path), simulated).items():
        own = examples_of_file(tmp_path / FILES[name], data, 7, encoding)
        assert tensors(own.train) == tensors(dealt)
        assert tensors(own.held_out) == tensors(simulated.test.where(simulated.test_owners == name))


@pytest.mark.parametrize(
    "change",
    [
        *({"moments": MOMENTS | wrong} for wrong in WRONG_MOMENTS),
        {"name": "grade"},
        {"name": "x" * 1000},
        {"kind": "category"},
        {"values": {"a": 1}},
        {"codes": [5]},
        {"rows": [[1, 2]]},
    ],
    ids=str,
)
def test_a_faulty_summary_is_refused_in_its_clients_name(tmp_path, change):
    patients(30, 0).to_csv(tmp_path / "own.csv", index=False)
    sent = summarise_file(tmp_path / "own.csv", DataSection(**SETTINGS), 0).model_dump()
    sent["columns"][0]["moments"] = MOMENTS
    assert read_summary(json.dumps(sent), "east").rows > 15
    sent["columns"][0] |= change
    with pytest.raises(EntireError, match="'east'"):
        read_summary(json.dumps(sent), "east")


def test_a_test_file_replaces_the_split_and_belongs_to_the_client_it_is_named_after(tmp_path, sites):
    (tmp_path / "later").mkdir()
    patients(7, 8).to_csv(tmp_path / "later/north.csv", index=False)
    patients(5, 9).to_csv(tmp_path / "sites/unseen.csv", index=False)
    corpus = corpus_in(tmp_path, test_file=["later", "sites/unseen.csv"])
    assert (len(corpus.train), set(corpus.owners)) == (270, set(FILES))
    assert corpus.test_owners.tolist() == ["north"] * 7 + [""] * 5
    shutil.copy(tmp_path / FILES["east"], tmp_path / "again.csv")
    assert "100% of the rows" in corpus_in(tmp_path, test_file="again.csv").warnings[-1]


def test_arrays_may_be_one_file_a_client(tmp_path):
    for name, rows in (("a", 40), ("b", 25), ("test", 6)):
        np.savez(tmp_path / f"{name}.npz", x=np.random.default_rng(rows).normal(size=(rows, 3)), y=np.arange(rows) % 3)
    corpus = corpus_in(tmp_path, file="*.npz", test_file="test.npz", label=None, missing=[])
    assert (corpus.owners.tolist(), len(corpus.test), corpus.classes) == (["a"] * 40 + ["b"] * 25, 6, 2)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda frame: frame.rename(columns={"chol": "chole"}), "'east' has the column 'chol'.*'north'.*mean chole"),
        (lambda frame: frame.assign(notes="none"), "'north' has the column 'notes'.*data.ignore"),
        (lambda frame: frame.assign(age=np.where(frame["age"] > 50, "old", "young")), "numbers at 'east'.*'old'"),
        (lambda frame: frame.assign(age=["fifty", *frame["age"][1:]]), r"north\.csv, row 2, column 'age'"),
    ],
)
@pytest.mark.slow
def test_files_that_disagree_are_named(tmp_path, sites, edit, message):
    edit(sites["north"]).to_csv(tmp_path / FILES["north"], index=False)
    with pytest.raises(EntireError, match=message):
        corpus_in(tmp_path)


def test_names_of_files_and_columns_are_checked(tmp_path, sites):
    sites["north"].assign(notes="none").to_csv(tmp_path / FILES["north"], index=False)
    (tmp_path / "sites/south.xls").write_text("old")
    assert "south.xls is not read" in corpus_in(tmp_path, ignore=["notes"]).warnings[0]
    shutil.copy(tmp_path / FILES["east"], tmp_path / "east.csv")
    for changes, message in [
        ({"ignore": ["notes", "agee"]}, "Did you mean age"),
        ({"file": ["sites", "east.csv"]}, "both be the client 'east'"),
        ({"file": ["sites", "absent/*.csv"]}, "no file .*absent"),
        ({"task": "regression"}, "label_threshold"),
    ]:
        with pytest.raises(EntireError, match=message):
            corpus_in(tmp_path, **changes)


def test_a_study_notices_a_changed_added_or_renamed_file(tmp_path, sites):
    def key():
        return make_grid(build_config({"data": SETTINGS}, tmp_path), {}, 1)[0].key

    keys = [key()]
    for name in ("north", "south"):
        patients(9, 0).to_csv(tmp_path / f"sites/{name}.csv", index=False)
        keys.append(key())
    (tmp_path / "sites/south.csv").rename(tmp_path / "sites/southern.csv")
    assert len({*keys, key(), key()}) == 4


@pytest.mark.slow
def test_the_columns_are_shown_first_and_a_moved_project_resumes(cli, tmp_path):
    write_sites(tmp_path / "p")
    patients(20, 5).to_csv("p/test.csv", index=False)
    files = json.dumps([str(tmp_path / "p/sites/*.csv"), FILES["west"]])
    (tmp_path / "p/entire.toml").write_text(
        f'data = {{ file = {files}, test_file = "test.csv", label = "grade", label_threshold = 0 }}\n'
        "market = { costs = [1] }\ntraining = { rounds = 5, workers = 1 }\nmodel.name = 'mlp'"
    )
    with chdir("p"), Interruption(3, press_ctrl_c):
        begun = cli("run", "entire.toml", "--out", "run")
    assert begun.out.lstrip().startswith("How the columns were read")
    assert "3 clients: east (120), north (90), west (60)" in begun.out
    assert (begun.code, begun.err.count("-9 in 'chol'")) == (130, 1), begun.err
    (tmp_path / "p").rename("q")
    done = cli("resume", "q/run")
    assert done.code == 0, done.err

"""A row's side depends on that row and the seed."""

import numpy as np
import pandas as pd
import pytest

from hospitals import corpus_in, patients


def sides(folder, frame, seed=0, name="rows.csv", **changes):
    """The `tag`s of the rows on each side."""
    frame.to_parquet(folder / name) if name.endswith("parquet") else frame.to_csv(folder / name, index=False)
    corpus = corpus_in(folder, seed, file=name, ignore=["tag"], **changes)
    parts = {"train": corpus.train, "test": corpus.test, "reference": corpus.reference}
    return {side: set(frame["tag"].iloc[part.rows]) if part else set() for side, part in parts.items()}


@pytest.fixture
def frame():
    return patients(600, 0).assign(tag=range(600))


@pytest.mark.parametrize("changes", [{}, {"validation_share": 0.25}, {"reference": 40}], ids=str)
def test_adding_rows_anywhere_takes_no_row_out_of_training(tmp_path, frame, changes):
    before, after = (
        sides(tmp_path, frame[:300], **changes),
        sides(tmp_path, frame.sample(frac=1, random_state=0), **changes),
    )
    assert before["train"] <= after["train"]
    assert before["test"] == after["test"] & set(range(300))
    assert 90 < len(after["test"]) < 150
    assert len(after["reference"]) == changes.get("reference", 0)


def test_spelling_order_and_codes_move_no_row_but_the_seed_does(tmp_path, frame):
    usual = sides(tmp_path, frame)
    other = frame.astype({"age": float, "blood pressure": "float32"}).iloc[:, ::-1].rename(columns={"sex": " SEX"})
    assert sides(tmp_path, other, name="other.parquet") == usual
    assert sides(tmp_path, frame, missing=[], label_threshold=None, categorical=["pain"]) == usual
    assert len(sides(tmp_path, frame, seed=1)["test"] & usual["test"]) < 45


def test_a_record_entered_twice_is_on_one_side(tmp_path, frame):
    split = sides(tmp_path, pd.concat([frame, frame]))
    assert split["test"]
    assert not split["train"] & split["test"]
    split = sides(tmp_path, pd.concat([frame[:100].assign(dose=frame["tag"] + 1000.5)] * 8))
    assert not split["train"] & split["test"]


def test_cases_that_merely_look_alike_are_on_both_sides(tmp_path):
    kinds = pd.DataFrame({"deck": ["upper", "lower"] * 400, "grade": [0, 0, 1, 1] * 200, "tag": range(800)})
    tested = sides(tmp_path, kinds)["test"]
    assert all(20 < count < 60 for count in np.bincount([tag % 4 for tag in tested]))
    assert sides(tmp_path, kinds[:400])["test"] == tested & set(range(400))


def test_every_client_keeps_a_training_row(tmp_path, frame):
    pairs = frame.assign(site=frame["tag"] // 2)
    split = sides(tmp_path, pairs, client="site", test_share=0.6, validation_share=0.5, min_count=1)
    assert {tag // 2 for tag in split["train"]} == set(range(300))


def test_rows_of_arrays_keep_their_side_too(tmp_path):
    inputs, tested = np.random.default_rng(0).normal(size=(400, 2, 2)), []
    for rows in (200, 400):
        np.savez(tmp_path / "rows.npz", x=inputs[:rows], y=np.arange(rows) % 2)
        tested.append(corpus_in(tmp_path, file="rows.npz", label=None, missing=[]).test.rows.tolist())
    assert 20 < len(tested[0]) < 60
    assert tested[0] == [row for row in tested[1] if row < 200]

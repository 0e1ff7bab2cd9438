import numpy as np
import pandas as pd
import pytest

import entire
from entire.core.errors import InputError
from hospitals import corpus_in

DATA = {"file": "t.csv", "label": "y", "client": "site"}


def write(folder, label, rows=900):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=rows).round(3), "site": np.arange(rows) % 3})
    (frame := frame.assign(y=label(frame["x"], rng))).to_csv(folder / "t.csv", index=False)
    return frame


def read(folder, **changes):
    return corpus_in(folder, **DATA | {"label_threshold": None, "missing": []} | changes)


def test_a_long_tail_of_counts_keeps_its_rows_and_is_bounded_in_training_alone(tmp_path):
    frame = write(tmp_path, lambda x, rng: np.append([10**5, 10**11], np.exp(2 + x + rng.normal(size=900))[2:].round()))
    frame.to_csv(tmp_path / "test.csv", index=False)
    corpus = read(tmp_path, test_file="test.csv")
    label = corpus.preprocessing["label"]
    trained, tested = (
        own.targets[own.rows, 0] * label["deviation"] + label["mean"] for own in (corpus.train, corpus.test)
    )
    kept = frame["y"].drop(1)
    np.testing.assert_allclose(tested, kept, rtol=1e-5, atol=1e-3)
    np.testing.assert_allclose(trained, kept.clip(upper=label["range"][1]), rtol=1e-5, atol=1e-3)
    assert kept[1:].max() <= trained[0] < 5000


def test_a_short_run_on_a_rare_class_is_calibrated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = write(tmp_path, lambda x, rng: (x + rng.logistic(size=900) > 3.8).astype(int))
    settings = {"model.name": "linear", "training.rounds": 4, "training.workers": 1, "market.costs": [1]}
    entire.run({"data": DATA}, set=settings, out="run")
    assert entire.load("run").predict(frame)["probability_1"].mean() == pytest.approx(frame["y"].mean(), rel=0.3)
    assert ["have the rare class" in warning for warning in read(tmp_path, test_share=0.03).warnings] == [True]
    assert read(tmp_path, test_share=0.4).warnings == []


def test_several_classes_that_are_rare_everywhere_are_left_out_unless_they_are_most_of_a_clients_rows(tmp_path):
    def with_rare_ones(at_the_last):
        labels = [*"abcd" * 20, *"a" * at_the_last, *"xxxyyy"]
        frame = pd.DataFrame({"y": labels, "site": ["large"] * 80 + ["small"] * (at_the_last + 6)})
        frame.assign(x=np.random.default_rng(0).normal(size=len(frame))).to_csv(tmp_path / "t.csv", index=False)
        frame[:80].assign(x=0.5).to_csv(tmp_path / "test.csv", index=False)
        return read(tmp_path, test_file="test.csv")

    corpus = with_rare_ones(20)
    assert corpus.preprocessing["label"]["categories"] == [*"abcd"]
    assert len(corpus.train) == 100
    assert any("too few rows to be learnt" in note for note in corpus.notes)
    with pytest.raises(InputError, match="'x' is not one of the classes"):
        with_rare_ones(5)

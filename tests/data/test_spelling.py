"""Tables as people keep them: four sites of 500 rows, judged by the loss on rows that nobody has seen."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

import entire
from entire.config.loading import build_config
from entire.runs.builders.configured import ConfiguredBuilder
from entire.runs.lifecycle import start_or_resume
from hospitals import corpus_in, model_inputs

DIAGNOSES = {"345.1": -1.5, "345.10": 1.5, "250.0": 0, "401.9": 0}
POSTCODES = {"06520": 1.5, "02139": -1.5, "94305": -1.5, "60637": 1.5}
DATA = {"file": "sites", "label": "ill", "missing": [], "label_threshold": None}


def cases(rows, seed):
    """With each row's true chance of illness."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "lab": rng.normal(10, 2, rows).round(2),
            "diagnosis": rng.choice(list(DIAGNOSES), rows),
            "postcode": rng.choice(list(POSTCODES), rows),
            "habit": rng.choice(["non smoker", "smoker"], rows),
        }
    )
    odds = 0.8 * (frame["lab"] - 10) + frame["diagnosis"].map(DIAGNOSES) + frame["postcode"].map(POSTCODES)
    chance = expit(odds + np.where(frame["habit"] == "smoker", 1, -1))
    return frame.assign(ill=np.where(rng.random(rows) < chance, "yes", "no")), chance


def write(folder, **changes):
    (folder / "sites").mkdir(exist_ok=True)
    for seed, name in enumerate("abcd"):
        changes.get(name, lambda rows: rows)(cases(500, seed)[0]).to_csv(folder / f"sites/{name}.csv", index=False)


def categories(corpus):
    encoding = corpus.preprocessing
    return {one["column"]: one.get("categories") for one in (*encoding["features"], encoding["label"])}


def with_dates(rows, column="lab"):
    rows.loc[[3, 77], column] = 20240317
    return rows


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("untidy")
    write(
        folder, a=with_dates, b=lambda rows: rows.assign(ill=rows["ill"].str.title(), habit=rows["habit"].str.upper())
    )
    training = {"rounds": 30, "workers": 1}
    config = build_config({"data": DATA, "market": {"costs": [1]}, "training": training}, folder)
    start_or_resume(ConfiguredBuilder(config), folder / "run", report=False)
    return entire.load(folder / "run")


def test_untidy_tables_give_nearly_the_true_chances(model):
    rows, chance = cases(3000, 9)
    predicted = model.predict(rows)
    assert list(predicted) == ["prediction", "probability_no", "probability_yes"]
    assert log_loss(rows["ill"], predicted["probability_yes"]) < 1.04 * log_loss(rows["ill"], chance)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_prediction_does_not_depend_on_spelling(model):
    rows = cases(50, 9)[0]
    other = rows.assign(habit=rows["habit"].str.title().str.replace(" ", "-"), postcode=rows["postcode"].astype(int))
    pd.testing.assert_frame_equal(model.predict(other), model.predict(rows))


def test_an_extreme_cell_in_a_new_row_counts_as_a_gap_and_moves_no_other_row(model):
    rows = cases(100, 9)[0]
    with pytest.warns(UserWarning, match="row 4, column 'lab'.*counts as a gap"):
        predicted = model.predict(with_dates(rows.copy()))
    rows.loc[[3, 77], "lab"] = np.nan
    pd.testing.assert_frame_equal(predicted, model.predict(rows))


def test_codes_are_categories_also_where_a_spreadsheet_has_dropped_their_zeros(tmp_path):
    write(tmp_path)
    clean = corpus_in(tmp_path, **DATA)
    assert categories(clean)["diagnosis"] == ["250", "345.1", "345.10", "401.9"]
    assert categories(clean)["postcode"] == ["02139", "06520", "60637", "94305"]
    write(tmp_path, a=lambda rows: rows.astype({"postcode": int}), b=lambda rows: rows.astype({"postcode": float}))
    assert (model_inputs(corpus_in(tmp_path, **DATA)) == model_inputs(clean)).all()


def test_what_one_table_keeps_apart_stays_apart(tmp_path):
    write(tmp_path, **dict.fromkeys("abcd", lambda rows: rows.assign(gene=np.resize(["AA", "Aa", "aa"], 500))))
    assert categories(corpus_in(tmp_path, **DATA))["gene"] == ["AA", "Aa", "aa"]


def test_a_label_in_two_spellings_within_one_table_has_two_classes(tmp_path):
    write(tmp_path, a=lambda rows: rows.assign(ill=rows["ill"].where(rows.index < 250, rows["ill"].str.upper())))
    assert categories(corpus_in(tmp_path, **DATA))["ill"] == ["no", "yes"]


@pytest.mark.parametrize("slip", [20240317, -1e15, 1e90, 130])
@pytest.mark.parametrize("cells", [1, 15])
def test_a_few_cells_do_not_move_a_columns_scale(tmp_path, slip, cells):
    write(tmp_path, c=lambda rows: rows.assign(lab=rows["lab"].where(rows.index >= cells, slip)))
    corpus = corpus_in(tmp_path, **DATA)
    lab = corpus.preprocessing["features"][0]
    assert (lab["mean"], lab["deviation"]) == pytest.approx((10, 2), abs=0.15)
    assert abs(model_inputs(corpus)[:, 0]).max() < 5


def test_a_long_tail_and_a_rare_flag_are_no_slips(tmp_path):
    def skewed(rows):
        rng = np.random.default_rng(int(rows["lab"].sum()))
        return rows.assign(income=rng.lognormal(10, 1, 500), gain=(rows.index % 40 == 0) * rng.lognormal(8, 1, 500))

    write(tmp_path, **dict.fromkeys("abcd", skewed))
    corpus = corpus_in(tmp_path, **DATA, test_share=0)
    written = pd.concat(pd.read_csv(file) for file in sorted((tmp_path / "sites").iterdir()))[["income", "gain"]]
    np.testing.assert_allclose(
        model_inputs(corpus)[:, -2:], (written - written.mean()) / written.std(ddof=0), atol=1e-4
    )


def test_an_extreme_label_leaves_its_row_out(tmp_path):
    write(tmp_path, a=with_dates)
    corpus = corpus_in(tmp_path, **DATA | {"label": "lab"})
    assert (len(corpus.train) + len(corpus.test), corpus.label_deviation) == (1998, pytest.approx(2, abs=0.15))

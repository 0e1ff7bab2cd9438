"""How a column is read, what is left out, and what stops a run."""

import re
import tomllib

import numpy as np
import pytest

from entire import EntireError
from hospitals import corpus_in, model_inputs, patients, write_sites

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
ROWS = 120
RNG = np.random.default_rng(0)
SCATTERED = RNG.choice(10**6, ROWS, replace=False)


def with_columns(folder, columns, **changes):
    frame = patients(ROWS, 0)[["age", "grade"]]
    frame.assign(**{name: np.resize(cells, ROWS) for name, cells in columns.items()}).to_csv(
        folder / "t.csv", index=False
    )
    return corpus_in(folder, **{"file": "t.csv", "missing": []} | changes)


def feature(corpus, name="x"):
    return next((each for each in corpus.preprocessing["features"] if each["column"] == name), None)


@pytest.mark.parametrize(
    ("cells", "categories"),
    [
        (["0", "1", "2", "3+"], ["0", "1", "2", "3+"]),
        (["1.0", "1", "2", "10", "2", ">10"], ["1", "2", "10", ">10"]),
        (["None", "Mild", "Severe"], ["Mild", "None", "Severe"]),
        (["TRUE", "False", "true"], ["False", "True"]),
        (["1-2", "3-4", "10-12"], ["1-2", "10-12", "3-4"]),
        (["Jan", "May", "March"], ["Jan", "March", "May"]),
    ],
)
def test_few_values_are_categories_in_one_spelling(tmp_path, cells, categories):
    corpus = with_columns(tmp_path, {"x": cells})
    assert (feature(corpus)["categories"], corpus.warnings) == (categories, [])


def test_one_clients_text_makes_anothers_few_numbers_categories(tmp_path):
    sites = write_sites(tmp_path)
    sites["north"].replace({"pain": {4: "4+"}}).to_csv(tmp_path / "sites/north.csv", index=False)
    assert feature(corpus_in(tmp_path), "pain")["categories"] == ["1", "2", "3", "4", "4+"]
    sites["north"].assign(sex=sites["north"]["age"] % 2).to_csv(tmp_path / "sites/north.csv", index=False)
    assert "'sex' has 'f', 'm' among numbers" in corpus_in(tmp_path).warnings[0]


@pytest.mark.parametrize(
    ("mark", "changes"),
    [
        *((mark, {}) for mark in ("", "-", ".", "None", "-9", "-999", "9999", "999.9", "-999.25")),
        ("", {"missing": [-9]}),
        ("-9.0", {"missing": [-9]}),
        ("-9", {"missing": ["-9"]}),
        ("Not done", {"missing": ["not done"]}),
        ("0", {"missing": {"X": [0]}}),
    ],
)
def test_gaps_among_numbers_get_the_mean_however_many_they_are(tmp_path, mark, changes):
    corpus = with_columns(tmp_path, {"x": [mark, "2.5", mark, mark, "2.5"]}, **changes)
    assert feature(corpus)["mean"] == 2.5
    assert not model_inputs(corpus)[:, 1].any()


def test_a_text_among_numbers_is_refused_and_a_gap_on_request(tmp_path):
    with pytest.raises(EntireError, match=r"row 3, column 'x'.*fill_missing"):
        with_columns(tmp_path, {"x": ["1", "-"]}, fill_missing=False)
    with pytest.raises(EntireError, match=r"row 2, column 'x': '1O'"):
        with_columns(tmp_path, {"x": ["1O", *["10", "20"] * ROWS]})


def test_a_label_is_never_filled_in(tmp_path):
    corpus = with_columns(tmp_path, {"grade": [0, 2, -9, 0]}, missing=[-9])
    assert corpus.train.targets.tolist() == [0, 1, 0] * 30
    assert corpus.warnings == ["Rows without a label in 'grade' are left out: 30."]
    with pytest.raises(EntireError, match=r"-9 in 'grade'.*missing = { \"grade\" = \[-9\] }"):
        with_columns(tmp_path, {"grade": [0, 2, -9, 0]})
    with pytest.raises(EntireError, match="row 3, column 'grade'"):
        with_columns(tmp_path, {"grade": ["0", "", "1"]})


@pytest.mark.parametrize("task", [None, "classification"])
def test_a_label_has_one_class_for_each_value(tmp_path, task):
    corpus = with_columns(tmp_path, {"grade": ["1", "0.0", "1.0", "0", "2", "2"]}, label_threshold=None, task=task)
    assert corpus.train.targets.tolist() == [1, 0, 1, 0, 2, 2] * 20


def test_one_date_for_all_rows_is_left_out_with_a_warning(tmp_path):
    corpus = with_columns(tmp_path, {"x": ["17 May 2031"]})
    assert feature(corpus) is None
    assert ["dates" in warning for warning in corpus.warnings] == [True]


@pytest.mark.parametrize(
    "name", ["PatientID", "patient_id", "patientid", "Patient Id", "ID", "MRN", "Case No.", "record_number", "IDNum"]
)
def test_an_id_is_left_out_under_any_usual_spelling(tmp_path, name):
    corpus = with_columns(tmp_path, {name: SCATTERED})
    assert (feature(corpus, name), ["left out" in each for each in corpus.warnings]) == (None, [True])
    assert feature(with_columns(tmp_path, {name: SCATTERED}, keep=[name]), name)["deviation"] > 10**5


@pytest.mark.parametrize(
    ("cells", "warning"),
    [
        (np.arange(ROWS) + 500, "left out"),
        (RNG.permutation(3 * ROWS)[:ROWS], "left out"),
        (SCATTERED * 800 + 10**8, "left out"),
        ([f"P-{number}" for number in SCATTERED], "left out"),
        ([-999, *RNG.normal(size=9)], "-999 in 'x' is read as a missing value"),
        ([-9, 0, 1], "-9 in 'x' is read as a missing value"),
        ([7], "one value only"),
        ([f"{weight} kg" for weight in range(60, 72)], "Take units off"),
    ],
    ids=range(8),
)
def test_an_odd_column_gets_one_warning(tmp_path, cells, warning):
    assert [warning in each for each in with_columns(tmp_path, {"x": cells}).warnings] == [True]


def follow_the_advice(folder, columns, complaint):
    """The corpus under each line that the refusal offers."""
    with pytest.raises(EntireError, match=complaint) as refused:
        with_columns(folder, columns)
    lines = re.findall(r"add this line to \[data\]: (.*?) \(the setting", str(refused.value))
    return [with_columns(folder, columns, **tomllib.loads(line)) for line in lines]


@pytest.mark.parametrize(
    "cells",
    [
        patients(ROWS, 0)["grade"] * 2.5 + RNG.random(ROWS),
        np.where(patients(ROWS, 0)["grade"], "treated", "sent home"),
        np.where(patients(ROWS, 0)["grade"], RNG.random(ROWS), np.nan),
    ],
    ids=["number", "category", "gap"],
)
def test_a_column_that_gives_the_label_away_stops_the_run_with_the_line_to_add(tmp_path, cells):
    ignored, kept = follow_the_advice(tmp_path, {"x": cells}, "gives the label away")
    assert (feature(ignored), feature(kept) is None) == (None, False)


@pytest.mark.parametrize("code", [99, -1, 7777])
def test_a_number_that_may_be_a_code_for_a_gap_stops_the_run_with_the_line_to_add(tmp_path, code):
    coded, kept = follow_the_advice(tmp_path, {"x": [code, 4, 4, 4]}, f"{code} in 'x' looks like a code")
    assert (feature(coded)["mean"], feature(kept)["mean"]) == (4, pytest.approx(3 + code / 4, rel=0.2))


def test_two_spellings_among_many_numbers_may_be_codes_or_amounts(tmp_path):
    cells = np.repeat(["1.5", "1.50", *(f"{number}.25" for number in range(20))], [20, 20, *[4] * 20])
    with pytest.raises(EntireError, match=r'two spellings of one number.*categorical = \["x"\].*keep = \["x"\]'):
        with_columns(tmp_path, {"x": cells})
    assert "mean" in feature(with_columns(tmp_path, {"x": cells}, keep=["x"]))


def test_honest_columns_get_none(tmp_path):
    honest = {
        "lipid": RNG.normal(5, 1, ROWS).round(2),
        "number of visits": RNG.poisson(4, ROWS),
        "income": SCATTERED,
        "degrees": RNG.integers(-15, 25, ROWS),
        "score": RNG.integers(40, 100, ROWS),
        "vote": RNG.integers(-1, 2, ROWS),
        "ward_id": RNG.choice(["a", "b", "c"], ROWS),
        "signal": (patients(ROWS, 0)["grade"] > 0) * 2 + RNG.normal(size=ROWS),
    }
    assert with_columns(tmp_path, honest).warnings == []


def test_a_column_that_is_constant_at_one_client_is_pointed_out(tmp_path):
    sites = write_sites(tmp_path)
    sites["north"].assign(chol=0).to_csv(tmp_path / "sites/north.csv", index=False)
    (by_file,) = corpus_in(tmp_path).warnings
    assert "'chol' is always 0 at 'north'" in by_file
    sites["north"]["chol"] = 0
    for name, frame in sites.items():
        frame.assign(site=name, beds=len(frame)).to_csv(tmp_path / f"{name}.csv", index=False)
    assert corpus_in(tmp_path, file="*.csv", client="site").warnings == [by_file]


@pytest.mark.parametrize("name", ["patientid", "patient_nbr", "Patient No", "SUBJID", "subject", "SEQN", "Fallnummer"])
def test_an_id_is_left_out_although_each_patient_has_several_rows(tmp_path, name):
    assert feature(with_columns(tmp_path, {name: np.repeat(SCATTERED[:40], 3)}), name) is None


def two_sites(folder, change, **settings):
    (folder / "sites").mkdir(exist_ok=True)
    for name, seed in (("a", 1), ("b", 2)):
        rows = patients(400, seed).assign(grade=lambda table: table["grade"].clip(upper=1))
        (change(rows) if name == "b" else rows).to_csv(folder / f"sites/{name}.csv", index=False)
    return corpus_in(folder, label_threshold=None, **settings)


@pytest.mark.parametrize(
    ("column", "change", "complaint"),
    [
        ("grade", lambda cells: cells + 1, "the same codes"),
        ("grade", lambda cells: cells.map({0: "no", 1: "yes"}), "the same codes"),
        ("grade", lambda cells: 1 - cells, "swapped"),
        ("age", lambda cells: cells / 100, "another unit"),
        ("age", lambda cells: cells * 12, "another unit"),
        ("blood pressure", lambda cells: cells * 2.2, "another unit"),
        ("blood pressure", lambda cells: cells / 7.5, "another unit"),
    ],
    ids=range(7),
)
@pytest.mark.parametrize("task", [None, "classification"])
def test_a_client_with_another_unit_or_coding_stops_the_run(tmp_path, column, change, complaint, task):
    def changed(rows):
        return rows.assign(**{column: change(rows[column])})

    with pytest.raises(EntireError, match=rf'{complaint}.*keep = \["{column}"\]'):
        two_sites(tmp_path, changed, task=task)
    assert len(set(two_sites(tmp_path, changed, task=task, keep=[column]).owners)) == 2


def test_clients_with_older_patients_or_more_illness_do_not(tmp_path):
    assert two_sites(tmp_path, lambda rows: rows[rows["age"] > 62]).warnings == []


def test_a_few_far_cells_are_no_other_unit(tmp_path):
    def rare(rows):
        return rows.assign(age=rows["age"].where(rows.index % 25 > 0, 2500))[:50]

    assert len(set(two_sites(tmp_path, rare).owners)) == 2


def test_a_few_rows_that_miss_a_long_tail_are_no_other_unit_but_many_are(tmp_path):
    def rates(rows):
        body, tail = np.geomspace(0.01, 1.5, 20), np.geomspace(3, 60, 7)
        for name, count, cells in (("big", 270, [*body, *tail]), ("other", rows, body)):
            patients(count, count).assign(rate=np.resize(cells, count)).to_csv(tmp_path / f"{name}.csv", index=False)
        return corpus_in(tmp_path, file=["big.csv", "other.csv"])

    assert feature(rates(30), "rate")
    with pytest.raises(EntireError, match="another unit"):
        rates(300)


def test_garbled_text_is_pointed_out(tmp_path):
    corpus = two_sites(tmp_path, lambda rows: rows.replace({"sex": {"m": "männlich"}}), encoding="cp1252")
    assert ["looks like UTF-8" in warning for warning in corpus.warnings] == [True]


def test_test_files_that_belong_to_no_client_are_named(tmp_path):
    write_sites(tmp_path)
    (tmp_path / "tests").mkdir()
    for seed, name in enumerate(["east", "north_test"], 7):
        patients(30, seed).to_csv(tmp_path / f"tests/{name}.csv", index=False)
    assert "on them: north_test." in " ".join(corpus_in(tmp_path, test_file="tests").warnings)


@pytest.mark.parametrize("name", ["patient_name", "SSN", "Resident ID"])
@pytest.mark.parametrize("cells", [[f"Doe {letter}" for letter in "ABCDEFGH"], SCATTERED[:8]], ids=["texts", "numbers"])
def test_a_few_people_with_many_visits_are_left_out_whatever_the_server_asks(tmp_path, name, cells):
    assert feature(with_columns(tmp_path, {name: cells}), name) is None
    assert feature(with_columns(tmp_path, {name: cells}, categorical=[name]), name) is None


@pytest.mark.parametrize("classes", [["Y", "N", "1", "0"], ["ill"]])
def test_a_client_with_further_spellings_of_the_classes_stops_the_run(tmp_path, classes):
    with pytest.raises(EntireError, match="the same codes"):
        two_sites(tmp_path, lambda rows: rows.assign(grade=np.resize(classes, len(rows))))

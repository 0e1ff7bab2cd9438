import json

import numpy as np
import pandas as pd
import pytest

from entire import EntireError
from entire.data.tabular.encoding import Preprocessing
from entire.data.tabular.new_rows import encode_table
from entire.tables.options import TableOptions
from entire.tables.reader import table_of_frame
from hospitals import corpus_in

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
RNG = np.random.default_rng(0)
WHEN = pd.Series(pd.Timestamp("1998-06-01") + pd.to_timedelta(RNG.integers(0, 2 * 10**6, 60), "min"))
OTHERS = {"x": RNG.normal(size=60).round(3), "grade": RNG.integers(0, 2, 60)}


def read(folder, *columns, suffix="csv", **changes):
    (folder / "sites").mkdir(exist_ok=True)
    for place, cells in enumerate(columns):
        write = getattr(pd.DataFrame({"when": cells, **OTHERS}), {"xlsx": "to_excel"}.get(suffix, f"to_{suffix}"))
        write(folder / f"sites/{place}.{suffix}", index=False)
    return corpus_in(folder, test_share=0, **changes)


def parts(when, *, hour=True):
    days = (when - pd.Timestamp("1970-01-01")) / pd.Timedelta(days=1)
    return np.column_stack([days, when.dt.month - 1, when.dt.day_of_week, when.dt.hour][: 3 + hour])


def new_rows(corpus, cells):
    table = table_of_frame(pd.DataFrame({"when": cells, "x": 0}), TableOptions())
    return encode_table(table, Preprocessing.model_validate(corpus.preprocessing), gaps_expected=True).inputs[:, :-1]


def test_every_way_to_write_a_time_means_the_same(tmp_path):
    days = ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%y", "%a, %d %B %Y", "%b %d, %Y"]
    forms = [f"{day} %H:%M" for day in days] + [
        "%FT%TZ",
        "%F %T.000+02:00",
        "%m/%d/%Y %I:%M %p",
        "%d%b%Y:%T",
        "%F %T CET",
    ]
    corpus = read(tmp_path, *map(WHEN.dt.strftime, forms))
    np.testing.assert_allclose(corpus.train.inputs[:, :4], np.tile(parts(WHEN), (len(forms), 1)), rtol=1e-12)
    assert (corpus.columns[1].detail, corpus.warnings) == ("trend, month, weekday, hour", [])
    np.testing.assert_allclose(new_rows(corpus, WHEN.dt.tz_localize("Asia/Tokyo")), parts(WHEN), rtol=1e-12)


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_stored_dates_and_their_gaps_are_read(tmp_path, suffix):
    days = WHEN.dt.normalize()
    expected = parts(days, hour=False)
    expected[3] = np.nan, -1, -1
    np.testing.assert_array_equal(
        read(tmp_path, days.mask(days.index == 3), suffix=suffix).train.inputs[:, :-1], expected
    )


@pytest.mark.parametrize(
    ("form", "expected"), [("%Y-%m", "trend, month"), ("%Y-01-01", "trend"), ("%H:%M", "hour"), ("%d-%b", "month")]
)
def test_only_the_parts_that_vary_are_features(tmp_path, form, expected):
    assert read(tmp_path, WHEN.dt.strftime(form)).columns[1].detail == expected


def test_an_unclear_order_is_never_guessed(tmp_path):
    early = WHEN.map(lambda when: when.replace(day=when.day % 12 + 1)).dt.normalize()
    with pytest.raises(EntireError, match=r"1\.csv.*the day or the month first.*data\.day_first"):
        read(tmp_path, WHEN.dt.strftime("%d/%m/%Y"), early.dt.strftime("%m/%d/%Y"))
    mixed = read(tmp_path, day_first=False)
    np.testing.assert_array_equal(mixed.train.inputs[60:, :3], parts(early, hour=False))
    for form, month in (("%d/%m/%Y", 3), ("%m/%d/%Y", 2)):
        corpus = read(tmp_path, WHEN.dt.strftime(form), WHEN.dt.strftime("%F"))
        assert new_rows(corpus, ["03/04/2000", "03.04.2000"])[:, 1].tolist() == [month, 3]
    with pytest.raises(EntireError, match="the day or the month first"):
        new_rows(read(tmp_path, *[WHEN.dt.strftime("%F")] * 2), ["03/04/2000"])


@pytest.mark.parametrize(("cell", "why"), [("12/31/2000", "another order"), ("01/01/55", "either century")])
def test_a_cell_that_could_be_misread_is_refused(tmp_path, cell, why):
    with pytest.raises(EntireError, match=f"row 6, column 'when'.*{why}"):
        read(tmp_path, WHEN.dt.strftime("%d/%m/%Y").mask(WHEN.index == 4, cell))


def test_a_few_cells_that_are_no_dates_are_gaps_of_which_the_owner_is_told(tmp_path):
    odd = ["31/02/2000", "2000-13-01", "00/01/2000", "01/01/2000 25:00", "unknown", "36526", "9999-12-31"]
    corpus = read(tmp_path, [*odd, *WHEN.dt.strftime("%d/%m/%Y")[7:]])
    np.testing.assert_array_equal(corpus.train.inputs[:7, :3], [[np.nan, -1, -1]] * 7)
    assert ["row 2" in note and "6 more" in note for note in corpus.notes] == [True]
    with pytest.raises(EntireError, match="'36526' is not a date"):
        new_rows(corpus, [36526])


def test_day_numbers_at_one_client_are_refused_and_a_late_date_is_no_gap(tmp_path):
    assert (
        new_rows(corpus := read(tmp_path, WHEN), ["2150-01-01"])[0, 0]
        == corpus.preprocessing["features"][0]["range"][1]
    )
    with pytest.raises(EntireError, match="holds dates at '0', but not at '1'"):
        read(tmp_path, WHEN, 36000 + np.arange(60) ** 2 % 700)


def test_an_encoding_without_the_dates_does_not_read_them(tmp_path):
    (tmp_path / "old.json").write_text(
        json.dumps({"features": [{"column": "x"}], "label": {"column": "grade", "categories": ["0", "1"]}})
    )
    corpus = read(tmp_path, ["01/02/55"] * 60, preprocessing="old.json")
    assert (corpus.train.inputs[:, 0].tolist(), corpus.warnings) == (OTHERS["x"].tolist(), [])

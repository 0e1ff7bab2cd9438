import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest

from entire import EntireError
from entire.config.loading import build_config
from entire.contracts.costs_file import read_costs
from entire.contracts.menu_file import read_menu
from entire.data.corpus import load_corpus
from entire.tables.options import TableOptions
from entire.tables.reader import read_table
from hospitals import model_inputs

pytestmark = pytest.mark.filterwarnings("error")


def corpus(path, **changes):
    data = {"file": path.name, "label": "y", "min_count": 1} | changes
    return load_corpus(build_config({"data": data}, path.parent))


def workbook(path, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("bidder,staff,bid\nA,100,Rs 10\nB,200,Rs. 12", [10, 12]),
        ("bidder,bid_count,offer\nA,3,10\nB,2,12", [10, 12]),
        ("bidder,staff,cost per year\nA,100,10\nB,200,12", [10, 12]),
        ("bidder,bid status,paid\nA,won,10\nB,lost,12", [10, 12]),
        ("bidder,quote,price\nA,Q-17,10\nB,Q-18,12", [10, 12]),
        ("bidder,ward,paid\nA,Ward 1,10\nB,Ward 2,12", [10, 12]),
        ("bidder,staff,bid\nA,100,Tk 10\nB,200,Tk 12", "row 2, column 'bid'.*--column"),
        ("bidder,staff,bid\nA,100,10 a round\nB,200,12 a round", "row 2, column 'bid'"),
        ("bidder,staff,bid\nA,100,10\nB,200,tbd", "row 3, column 'bid'"),
        ("bidder,staff,bid\nA,100,ten\nB,200,twelve", "Several columns.*--column"),
        ("bidder,staff,bid\nA,100,\nB,200,", "Several columns.*--column"),
        ("bidder,fee,bid\nA,1,10k\nB,2,12k", "Several columns.*--column"),
        ("bidder,staff,kaina\nA,100,10 Lt\nB,200,12 Lt", "Several columns.*--column"),
    ],
)
def test_costs_never_come_from_another_column_because_theirs_is_unreadable(tmp_path, content, expected):
    (tmp_path / "bids.csv").write_text(content)
    if isinstance(expected, str):
        with pytest.raises(EntireError, match=expected):
            read_costs(tmp_path / "bids.csv", None, TableOptions())
    else:
        assert read_costs(tmp_path / "bids.csv", None, TableOptions())[1].tolist() == expected


@pytest.mark.parametrize(("cell", "cause"), [("#DIV/0!", "#DIV/0!"), ("#REF!", "#REF!"), ("=1+2", "never computed")])
@pytest.mark.slow
def test_a_failed_or_uncomputed_formula_is_refused_where_it_is_used(tmp_path, cell, cause):
    with pytest.raises(EntireError, match=f"row 3, column 'cost'.*{cause}"):
        read_costs(workbook(tmp_path / "costs.xlsx", [["cost"], [7], [cell], [9]]), None, TableOptions())
    for place, column in enumerate(["site", "x", "kind", "y"]):
        rows = [["site", "x", "kind", "y"], *(["north", row, "vane", "ab"[row % 2]] for row in range(10))]
        rows[4][place] = cell
        path = workbook(tmp_path / "data.xlsx", rows)
        with pytest.raises(EntireError, match=f"row 5, column '{column}'.*{cause}"):
            corpus(path, client="site")
        if column == "kind":
            assert len(corpus(path, ignore=["kind"]).train.inputs) == 10


def test_a_computed_formula_gives_its_result_even_if_that_is_empty(tmp_path):
    path = workbook(tmp_path / "written.xlsx", [["site", "x"], ["a", "=1+2"], ["b", '=""'], ["c", 4]])
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(tmp_path / "computed.xlsx", "w") as computed:
        for name in source.namelist():
            text = source.read(name).decode().replace("<v />", "<v/>").replace("<v></v>", "<v/>")
            computed.writestr(name, text.replace("2</f><v/>", "2</f><v>3</v>").replace('r="B3"', 'r="B3" t="str"'))
    numbers = read_table(tmp_path / "computed.xlsx", TableOptions()).numbers("x", empty_allowed=True)
    np.testing.assert_array_equal(numbers, [3, np.nan, 4])


@pytest.mark.parametrize("mark", [",", ".", None])
@pytest.mark.parametrize("kind", [Decimal, float])
@pytest.mark.parametrize("dtype", [None, "category"])
def test_stored_numbers_have_no_decimal_mark_to_misread(tmp_path, mark, kind, dtype):
    pd.DataFrame({"cost": [kind("1.250"), kind("12.125")]}, dtype=dtype).to_parquet(tmp_path / "costs.parquet")
    assert read_costs(tmp_path / "costs.parquet", None, TableOptions(decimal=mark))[1].tolist() == [1.25, 12.125]


@pytest.mark.parametrize("huge", ["1e200", "-1e200", "1.7e308", "1e31"])
@pytest.mark.slow
def test_a_huge_cost_or_reward_is_named(tmp_path, huge):
    (tmp_path / "costs.csv").write_text(f"site,cost\na,7\nb,{huge}\nTotal,{huge}\n")
    with pytest.raises(EntireError, match=r"row 3, column 'cost'.*too large"):
        read_costs(tmp_path / "costs.csv", None, TableOptions())
    for column in ("level", "total", "cost", "rounds", "price", "expected_rounds", "epsilon"):
        menu = pd.DataFrame({"level": ["0.5", "0.2"], "total": "4", column: ["1", huge]})
        menu.to_csv(tmp_path / "menu.csv", index=False)
        with pytest.raises(EntireError, match=rf"row 3, column '{column}'.*too large"):
            read_menu(tmp_path / "menu.csv", TableOptions(), build_config({}, tmp_path))


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
@pytest.mark.parametrize(("column", "task"), [("x", None), ("y", None), ("y", "regression")])
@pytest.mark.slow
def test_a_huge_feature_or_label_is_named(tmp_path, suffix, column, task):
    frame = pd.DataFrame({"x": np.arange(20.0), "y": np.arange(20.0) % 2})
    frame.loc[19, column] = 1e200
    getattr(frame, {".csv": "to_csv", ".xlsx": "to_excel", ".parquet": "to_parquet"}[suffix])(tmp_path / f"t{suffix}")
    with pytest.raises(EntireError, match=f"row {20 if suffix == '.parquet' else 21}, column '{column}'.*too large"):
        corpus(tmp_path / f"t{suffix}", task=task)


def test_large_features_are_read_and_a_far_test_cell_counts_as_a_gap(tmp_path):
    frame = pd.DataFrame({"x": np.arange(20.0) * 1e30, "y": np.arange(20) % 2})
    frame.to_csv(tmp_path / "stars.csv", index=False)
    assert abs(model_inputs(corpus(tmp_path / "stars.csv"))).max() < 3
    frame.loc[3, "x"] = 1e90
    frame.to_csv(tmp_path / "test.csv", index=False)
    assert np.isnan(corpus(tmp_path / "stars.csv", test_file="test.csv").test.inputs[20 + 3, 0])


@pytest.mark.parametrize("name", ["x", "y", "x_test", "y_test"])
def test_a_huge_number_in_an_array_is_named(tmp_path, name):
    arrays = {"x": np.ones((4, 2)), "y": np.arange(4.0), "x_test": np.ones((2, 2)), "y_test": np.arange(2.0)}
    arrays[name][1] = 1e200
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(EntireError, match=rf"'{name}' at \[1.*1e\+200 is too large"):
        corpus(tmp_path / "data.npz")

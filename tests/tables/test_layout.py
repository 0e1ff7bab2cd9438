import csv

import numpy as np
import openpyxl
import pandas as pd
import pytest

from entire import EntireError
from entire.contracts.costs_file import read_costs
from entire.tables.options import TableOptions
from entire.tables.reader import read_table


def read(tmp_path, lines, **options):
    (tmp_path / "table.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return read_table(tmp_path / "table.csv", TableOptions(**options))


def patients(count=300):
    return [["id", "ward", "dose", "note"], *([str(row), "east", f"{row}.5", "well"] for row in range(count))]


@pytest.mark.parametrize("delimiter", [",", ", ", ";", "\t"])
@pytest.mark.parametrize(
    "strays",
    [
        {(50, 1): '"east', (150, 1): 'east"'},
        {(50, 1): '"east', (51, 1): 'east"'},
        {(50, 1): '"east', (150, 1): '"east'},
        {(50, 1): '"', (51, 1): '"'},
        {(50, 3): '"well', (51, 0): '7"'},
        {(50, 0): '"7', (250, 3): 'well"'},
        {(50, 3): '"well', (250, 3): 'a 5" cut'},
        {(50, 3): '"well'},
    ],
)
def test_stray_quotes_that_swallow_rows_are_refused_with_their_line(tmp_path, delimiter, strays):
    rows = patients()
    for (row, column), cell in strays.items():
        rows[row][column] = cell
    with pytest.raises(EntireError, match=r"line 51, opens a quote"):
        read(tmp_path, map(delimiter.join, rows))


def test_a_stray_quote_is_named_in_a_long_file_and_in_a_single_column(tmp_path):
    rows = patients(20_000)
    rows[4][1] = '"east'
    with pytest.raises(EntireError, match=r"line 5, .*stray quote"):
        read(tmp_path, map(",".join, rows))
    with pytest.raises(EntireError, match="line 3, opens a quote"):
        read(tmp_path, ["grade", "good", '"poor', "fair", 'good"'])


@pytest.mark.parametrize("delimiter", [",", ";"])
@pytest.mark.parametrize("others", [["7"], ["spam"], ["spam", "ham"], ["7", "8"]])
def test_real_cells_with_line_breaks_and_quotes_are_read(tmp_path, delimiter, others):
    notes = ["plain", "two\nlines", "12 Main St\nSpringfield, IL", "Main St, 12\nBerlin, DE", 'a 5" cut\n\n"deep"']
    notes += ["Dear Ann,\nthanks, and\nbye", "06520", "345.10"]
    for place in range(len(others) + 1):
        header = ["a", "b"][: len(others)]
        with (tmp_path / "notes.csv").open("w", newline="") as file:
            writer = csv.writer(file, delimiter=delimiter)
            writer.writerow([*header[:place], "free\ntext", *header[place:]])
            writer.writerows([*others[:place], note, *others[place:]] for note in notes)
        assert read_table(tmp_path / "notes.csv", TableOptions()).as_written()["free\ntext"] == notes


def test_an_inch_mark_is_text(tmp_path):
    assert read(tmp_path, ["pipe,cost", '5",7', '6" wide,8']).text("pipe").tolist() == ['5"', '6" wide']


@pytest.mark.parametrize("row", [1, 250, 300])
def test_a_short_row_is_refused_with_its_line(tmp_path, row):
    rows = patients()
    del rows[row][1]
    with pytest.raises(EntireError, match=f"line {row + 3}, is too short: it has 3 of the table's 4 cells"):
        read(tmp_path, ["Patients", "", *map(",".join, rows)])


def test_a_long_row_is_refused_unless_its_extra_cells_are_empty(tmp_path):
    lines = list(map(",".join, patients()))
    assert len(read(tmp_path, [lines[0] + ",", *lines[1:], ",", "300,east,1.5,,,,"])) == 301
    with pytest.raises(EntireError, match="line 302, has 5 cells"):
        read(tmp_path, [*lines, "300,east,1,5,well"])


@pytest.mark.parametrize(
    ("cells", "beside", "expected"),
    [
        (["950", "1.250", "2.500"], "7", None),
        (["950", "1.251", "NA"], "7", None),
        (["950", "1.250", "2.5"], "7", [950, 1.25, 2.5]),
        (["950", "1.250", "2.500"], "2.5", None),
        (["1.125", "1.250", "2.500"], "2.5", [1.125, 1.25, 2.5]),
        (["950", "1.250", "2.500"], '"2,5"', [950, 1250, 2500]),
        (["950", "1.250", "1.002.500"], "7", [950, 1250, 1002500]),
        (["0.125", "1.250", "12.500"], "7", [0.125, 1.25, 12.5]),
        (["0", "-1.250", "12.500"], "7", [0, -1.25, 12.5]),
    ],
)
def test_a_point_before_three_digits_is_read_as_the_file_shows(tmp_path, cells, beside, expected):
    table = read(tmp_path, ["x,other", *(f"{cell},{beside}" for cell in cells)])
    if expected is None:
        with pytest.raises(EntireError, match=r"row 3, column 'x'.*thousands separator"):
            table.numbers("x", empty_allowed=True)
    else:
        assert table.numbers("x").tolist() == expected


def test_rounded_measurements_that_pandas_wrote_are_read(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).uniform(1, 900, (4, 30)).round(3)).add_prefix("x")
    frame.to_csv(tmp_path / "table.csv", index=False)
    table = read_table(tmp_path / "table.csv", TableOptions())
    np.testing.assert_array_equal(np.column_stack([table.numbers(name) for name in table.columns]), frame)


def bids(tmp_path, change):
    book = openpyxl.Workbook()
    for row in (["Bids"], [], ["region", "site", "cost"], ["north", "a", 7], [None, "b", 9], [], ["south", "c", 13]):
        book.active.append(row)
    change(book.active)
    book.save(tmp_path / "bids.xlsx")
    return read_costs(tmp_path / "bids.xlsx", None, TableOptions())[1].tolist()


def filter_north(sheet):
    sheet.auto_filter.ref = "A3:C7"
    sheet.auto_filter.add_filter_column(0, ["north"])
    sheet.row_dimensions.group(5, 7, hidden=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda sheet: setattr(sheet.row_dimensions[5], "hidden", True), "row 5, is hidden"),
        (filter_north, "row 5, is hidden or filtered out, as are 1 more"),
        (lambda sheet: sheet.column_dimensions.group("B", "E", hidden=True), "column B, is hidden"),
        (lambda sheet: sheet.merge_cells("A4:A5"), "row 4, has the merged cells A4:A5"),
        (lambda sheet: sheet.merge_cells("A7:B7"), "row 7, has the merged cells A7:B7"),
    ],
)
def test_what_a_sheet_hides_or_merges_is_refused_with_its_place(tmp_path, change, message):
    with pytest.raises(EntireError, match=message):
        bids(tmp_path, change)


def test_a_title_and_empty_cells_may_be_merged_or_hidden(tmp_path):
    def change(sheet):
        sheet.merge_cells("A1:C1")
        sheet.merge_cells("A6:C6")
        sheet.row_dimensions[1].hidden = sheet.row_dimensions[6].hidden = True
        sheet.column_dimensions.group("D", "Z", hidden=True)

    assert bids(tmp_path, change) == [7, 9, 13]


def test_percentages_beside_bare_numbers_are_refused(tmp_path):
    assert read(tmp_path, ["x,y", "5%,1", "0.5,1", "0,1"]).numbers("x").tolist() == [0.05, 0.5, 0]
    with pytest.raises(EntireError, match="row 3, column 'x': '7' has no %"):
        read(tmp_path, ["x,y", "5%,1", "7,1"]).numbers("x")


def test_a_row_without_height_is_hidden(tmp_path):
    book = openpyxl.Workbook()
    for row in patients(5):
        book.active.append(row)
    book.active.row_dimensions[3].height = 0.1
    book.save(tmp_path / "table.xlsx")
    with pytest.raises(EntireError, match="row 3, is hidden"):
        read_table(tmp_path / "table.xlsx", TableOptions())


def test_a_stray_quote_is_refused_also_on_a_line_with_a_stray_comma(tmp_path):
    rows = patients()
    rows[50][1], rows[150][1] = '"east,wing', 'east"'
    with pytest.raises(EntireError, match="line 51, opens a quote"):
        read(tmp_path, map(",".join, rows))

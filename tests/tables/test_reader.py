import numpy as np
import openpyxl
import pandas as pd
import pytest

from entire import EntireError
from entire.contracts.costs_file import read_costs
from entire.tables.numbers import readings
from entire.tables.options import TableOptions

COSTS = [7.5, 2400.25, 13]
SAVED = {
    "clean": "site,cost\na,7.5\nb,2400.25\nc,13\n",
    "windows": "\ufeffSite,Cost\r\na,7.5\r\nb,2400.25\r\nc,13",
    "continental": "site;cost\na;7,50\nb;2.400,25\nc;13\n",
    "french": "site;cost\na;7,50 €\nb;2\u202f400,25 €\nc;13 €\n",
    "swiss": "site\tbid (CHF)\na\tCHF 7.50\nb\tCHF 2'400.25\nc\tCHF 13\n",
    "dollars": 'site, cost\na, "$7.50"\nb, "$2,400.25"\nc, $13\n',
    "title": "Bids,\n,\n Site , COST \na,7.5\n\nb,2400.25\n,\nc,13\n\n\n",
    "title with a comma": "Bids, spring\n\nsite,cost\na,7.5\nb,2400.25\nc,13\n",
    "separator hint": "sep=;\nsite;cost\na;7,5\nb;2400,25\nc;13\n",
    "one column": "cost\n7.5\n2400.25\n13\n",
    "one column with a title": "Bids\n\ncost\n7.5\n2400.25\n13\n",
    "one column of decimal commas": "cost\n7,5\n2400,25\n13\n",
    "index and ids": ",id,paid,\n0,11,7.5,\n1,12,2400.25,\n2,13,13,\n",
    "margin": ",,\n,site,cost\n,a,7.5\n,b,2400.25\n,c,13\n",
}
REFUSED = {
    "site,cost\na,7.5\n\nb,n/a\nc,13\n": "row 4, column 'cost': 'n/a' is not a number",
    "site,cost\na,n/a\nb,7\nc,13\n": "row 2, column 'cost': 'n/a'",
    "site,cost\na,\nb,7\nc,13\n": "row 2, column 'cost': ''",
    "site,cost\na,7\nb,-1\n": "row 3, column 'cost': '-1' is no cost",
    "site,cost\na,7\nb,(5)\n": "row 3.*no cost",
    "site,cost\na,7\nb,inf\nc,1\n": "row 3.*not a number",
    "site;cost\na;1.250\nb;13\n": "thousands separator. Set --decimal",
    'site,cost\na,"1,250"\nb,13\n': "thousands separator. Set --decimal",
    "site;cost\na;1,5\nb;2.5\nc;3,5\n": "row 3.*decimal mark ','",
    "site,cost\na,$5\nb,€6\n": "mixes the currencies",
    "site,cost\na,7,5\nb,13\n": "row 2, has a value in column 3",
    "site,cost\na,7,5\nb,13,5\nc,1,5\n": "row 2, has a value in column 3",
    "site,cost\na,7\nb,13\nTotal,20\n": "row 4.*summary",
    "site,cost\na,7\nb,13\nTotal (EUR),20\n": "row 4.*summary",
    "site,cost\na,7\nb,13\nc,1\nd,2\ne,4\n,27\n": "row 7.*has no name, and holds the sum",
    "a,7.5\nb,13\n": "row 1, should be the header.*--header-row",
    "site,bid,cost\na,1,2\n": "Several columns.*--column",
    "site,cost,Cost\na,1,2\n": "two columns named",
    "Exported,2031\n\nsite,cost\na,7.5\n": "row 1, should be the header.*--header-row",
    "site,cost\na,950\nb,1.250\nc,2.500\n": "row 3, column 'cost': '1.250'.*thousands separator. Set --decimal",
    "site,cost\na,1.250\nb,2.500\n": "row 2, column 'cost': '1.250'.*thousands separator",
    "site,cost\n": "no rows",
    "\n\n": "is empty",
}


def costs_of(tmp_path, content, column=None, **options):
    (tmp_path / "costs.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_costs(tmp_path / "costs.csv", column, TableOptions(**options))[1].tolist()


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, form):
    assert costs_of(tmp_path, SAVED[form]) == COSTS


@pytest.mark.parametrize("content", REFUSED)
def test_a_faulty_or_ambiguous_file_is_refused_with_the_place_and_the_cause(tmp_path, content):
    with pytest.raises(EntireError, match=REFUSED[content]):
        costs_of(tmp_path, content)


def test_plain_numbers_read_the_same_beside_other_cells():
    cells = ["0", "-7", "007", "1.5", "1.250", "-999.001", "0.125", "1234.567", "12.3456", "0.1", "9" * 30]
    alone, beside = readings(pd.Series(cells)), readings(pd.Series([*cells, "$1"]))
    for mark in ".,":
        np.testing.assert_array_equal(alone.by_mark[mark], beside.by_mark[mark][:-1])


def test_options_settle_what_is_ambiguous(tmp_path):
    assert costs_of(tmp_path, "site;cost\na;1.250\n", decimal=",") == [1250]
    assert costs_of(tmp_path, "site;cost\na;1.250\n", decimal=".") == [1.25]
    assert costs_of(tmp_path, "a,7.5\nb,13\n", header_row=0) == [7.5, 13]
    assert costs_of(tmp_path, "site,bid,cost\na,1,2\n", " BID") == [1]
    with pytest.raises(EntireError, match="--encoding"):
        costs_of(tmp_path, "site,cost\né,5 €\n".encode("cp1252"))
    assert costs_of(tmp_path, "site,cost\né,5 €\n".encode("cp1252"), encoding="cp1252") == [5]


def test_workbooks_and_parquet_keep_their_numbers(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Bids"], [], ["Site", "Cost"], ["a", 1.125], [], ["b", "2.400,25"], ["c", 13]):
        book.active.append(row)
    book.save(tmp_path / "one.xlsx")
    book.create_sheet("Notes").append(["nothing"])
    book.save(tmp_path / "two.xlsx")
    pd.DataFrame({"site": list("abc"), "cost": [1.125, 2400.25, 13]}).to_parquet(tmp_path / "costs.parquet")
    for name, options in (("one.xlsx", {}), ("two.xlsx", {"sheet": "Sheet"}), ("costs.parquet", {})):
        assert read_costs(tmp_path / name, None, TableOptions(**options))[1].tolist() == [1.125, 2400.25, 13]
    with pytest.raises(EntireError, match="--sheet"):
        read_costs(tmp_path / "two.xlsx", None, TableOptions())
    (tmp_path / "cut.xlsx").write_bytes((tmp_path / "one.xlsx").read_bytes()[:300])
    with pytest.raises(EntireError, match="Cannot read"):
        read_costs(tmp_path / "cut.xlsx", None, TableOptions())

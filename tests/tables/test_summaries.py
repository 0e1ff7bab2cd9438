import statistics

import numpy as np
import pandas as pd
import pytest

from entire import EntireError
from entire.contracts.costs_file import read_costs
from entire.tables.options import TableOptions
from entire.tables.reader import read_table

BIDS = ["A,10", "B,12", "C,15", "D,20"]
FIRMS = ["Acme,10", "Bolt Ltd,12", "Corvus,15", "Delta Labs,20"]
SUMMARIES = [
    *["Count,4", "Number of bids,4", "Anzahl,4", "Median,13.5", "MÉDIANE,13.5"],
    *["Avg,14.25", "Average,14.3", "Mean bid (EUR),14.2", "Durchschnittspreis,14.25", "Moyenne,14.25"],
    *["Total cost,57", "Total,57", "SUM:,57", "Sub-total,57", "Gesamtkosten,57", "ИТОГО,57", "合計金額,57"],
    *["Total,45", "Grand total,66", ",57", "-,57", ",14.25"],
]


def written(tmp_path, rows, header="bidder,bid"):
    (tmp_path / "table.csv").write_text("\n".join([header, *rows]) + "\n", encoding="utf-8")
    return tmp_path / "table.csv"


def costs_of(tmp_path, rows, header="bidder,bid"):
    return read_costs(written(tmp_path, rows, header), None, TableOptions())[1].tolist()


@pytest.mark.parametrize("summary", SUMMARIES)
def test_a_summary_among_bids_is_refused_wherever_it_stands(tmp_path, summary):
    for bids, place in ((BIDS, 0), (BIDS, 2), (BIDS, 4), (FIRMS, 4)):
        with pytest.raises(EntireError, match=f"row {place + 2} .*summary"):
            costs_of(tmp_path, [*bids[:place], summary, *bids[place:]])


@pytest.mark.parametrize(
    ("header", "rows", "row"),
    [
        ("bidder,bid", "Total,57 A,10 B,12 C,15 D,20 Total,57", 2),
        ("bidder,bid", "A,10 B,12 C,15 D,20 Total,57 Total,57", 6),
        ("bidder,bid", "A,10 B,12 C,15 D,20 Count,4 Mean,14.25 Min,10 Max,20 Total,57", 6),
        ("bidder,bid", "A,10 B,12 C,15 D,20 ,14.25 ,4 ,10 ,20 ,57", 10),
        ("bidder,bid", "A,10 B,12 Subtotal,22 C,15 D,20 Subtotal,35", 4),
        ("bidder,bid", "A,10 B,12 north_total,22 C,15 D,20 E,3", 4),
        ("bidder,bid", "A,10 B,12 ,22 C,15 D,20 ,35", 4),
        ("bidder,bid", "A,10 Max,12 C,15 D,20 Mean,14.25 Count,4", 6),
        ("bidder,bid", "A,10 B,12 C,15 Max,20 Mean,14.25 Count,4", 6),
        ("bidder,bid", "A,10 B,12 C,15 D,20 Total,45", 6),
        ("bidder,bid", "A,10 B,20 Average,15", 4),
        ("bidder,bid", "A,10 B,20 ,30", 4),
        ("bidder,bid", "A,10100 B,12000 C,15030 D,20000 Mean,14283", 6),
        ("bid,bidder", "10,A 12,B 15,C 20,D 57,Total", 6),
        ("bidder,bid,note", "A,10, B,12, C,15, D,20, ,14.25,average", 6),
        ("id,bid", "1,10 2,12 3,15 4,20 ,57", 6),
        ("no,bidder,staff,bid", "1,A,7,10 2,B,9,12 3,C,3,15 4,D,8,20 5,Mean,,14.25", 6),
        (",bid", "0,10 1,12 2,15 3,20 mean,14.25", 6),
    ],
)
def test_summaries_together_in_groups_or_without_labels_are_refused(tmp_path, header, rows, row):
    with pytest.raises(EntireError, match=f"row {row} .*summary"):
        costs_of(tmp_path, rows.split(), header)


@pytest.mark.parametrize(
    "rows",
    [
        ["A,10", "B,20", "C,30"],
        ["Acme,12", "Bolt,18", "Corvus,25", "Delta,45", "Echo,100"],
        [*BIDS, "Max,20"],
        [*BIDS, "Acme,57"],
        ["Acme,1", "Bolt,2", "Corvus,3"],
        ["Acme,10", "Bolt,20", "Corvus,30", "Delta,60"],
        ["Acme,10", "Bolt,20", "Corvus,30", "Delta,40", "Echo,100"],
        ["A,10", "B,20", "C,30", "Acme,20"],
        ["K,10", "L,12", "M,15", "N,3"],
        *([*BIDS, f"E,{bid}"] for bid in (57, 14.25, 13.5, 4, 10, 20)),
        *([*FIRMS, f"Echo,{bid}"] for bid in (14.25, 13.5, 4, 10, 20)),
        *([*BIDS, row] for row in ("Average,13", "Average,14.00", "Max,18", "Max,25", "Total,16", "Count,11", ",17")),
        *([*BIDS, row] for row in ("Total Energies,35", "Max Planck Institute,20", "Summit,14", "Mean Well,14")),
        ["Q1,10", "Q2,12", "Q3,15", "Q4,20", "Q2,13.5"],
        ["P10,10", "P20,12", "P30,15", "P40,20", "P50,13.5"],
        [*BIDS, "Q3,17"],
        ["Average,13"],
        ["A,10", "Average,13"],
        ["Average,11", "Max,12", "Total Energies,15", "D,20"],
        ["A,10", "Max,20", "B,20", "Max,14", "A,11", "Max,12"],
        ["A,10", ",10", "C,15", "D,20"],
        ["Acme,10", "Bolt,20", "Max,20", "Corvus,30", "Delta,40"],
    ],
)
def test_real_bidders_are_read_whatever_their_names_and_sums(tmp_path, rows):
    assert costs_of(tmp_path, rows) == [float(row.split(",")[1]) for row in rows]


@pytest.mark.parametrize("bids", [[1, 2, 3], [10, 20, 30], [10, 20, 30, 60], [12, 18, 25, 45, 100]])
def test_a_single_column_is_read_despite_a_chance_sum(tmp_path, bids):
    assert costs_of(tmp_path, map(str, bids), "bid") == bids


def test_a_total_is_found_in_a_long_table(tmp_path):
    bids = np.random.default_rng(0).integers(5, 500, 12_000)
    rows = [f"{'Max' if place % 7 else 'Acme'},{bid}" for place, bid in enumerate(bids)]
    assert costs_of(tmp_path, rows) == bids.tolist()
    with pytest.raises(EntireError, match="row 5002 "):
        costs_of(tmp_path, [*rows[:5000], f"Total,{bids.sum()}", *rows[5000:]])


@pytest.fixture
def examples():
    rng = np.random.default_rng(0)
    sites = rng.choice(["north", "south", "Max", "Total"], 60)
    return pd.DataFrame({"site": sites, "age": rng.integers(20, 80, 60), "dose": rng.normal(50, 9, 60).round(1)})


def saved(frame, path):
    if path.suffix == ".parquet":
        frame.astype(dict.fromkeys(frame.select_dtypes(object, exclude="string"), str)).to_parquet(path, index=False)
    else:
        (frame.to_excel if path.suffix == ".xlsx" else frame.to_csv)(path, index=False)
    return path


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
@pytest.mark.parametrize(
    ("label", "compute"),
    [("Count", len), ("Total", sum), ("Mean", statistics.mean), ("Median", statistics.median), ("", sum)],
)
@pytest.mark.slow
def test_a_summary_among_examples_is_refused_even_under_a_real_clients_name(tmp_path, examples, suffix, label, compute):
    assert len(read_table(saved(examples, tmp_path / f"clean{suffix}"), TableOptions())) == 60
    summary = {name: round(compute(examples[name].tolist()), 2) for name in ("age", "dose")}
    examples = pd.DataFrame([*examples.to_dict("records"), {"site": label} | summary])
    with pytest.raises(EntireError, match=f"row {61 if suffix == '.parquet' else 62} .*summary"):
        read_table(saved(examples, tmp_path / f"summed{suffix}"), TableOptions())


@pytest.mark.parametrize("summary", ["Total,1.3,30,12", "Average,0.43,10,12", ",1.3,30,"])
def test_a_summary_under_a_menu_is_refused(tmp_path, summary):
    rows = ["1,0.2,6,12", "2,0.3,9,12", "3,0.8,15,12", summary]
    with pytest.raises(EntireError, match=r"row 5 .*summary"):
        read_table(written(tmp_path, rows, "item,level,reward,rounds"), TableOptions())


def test_random_tables_of_ten_rows_are_read(tmp_path):
    rng = np.random.default_rng(0)
    for _ in range(40):
        frame = pd.DataFrame({"x": rng.integers(0, 4, 10) ** 3, "y": rng.integers(0, 2, 10)})
        assert len(read_table(saved(frame, tmp_path / "ten.csv"), TableOptions())) == 10


@pytest.mark.slow
def test_small_tables_with_such_words_as_categories_are_read(tmp_path):
    rng = np.random.default_rng(1)
    for _ in range(20):
        size = rng.integers(12, 40)
        frame = pd.DataFrame(
            {"site": rng.choice(["Count", "Mean", "Max", "north"], size), "ill": rng.integers(0, 2, size)}
        )
        frame["risk"] = rng.choice(["low", "average", "high", "total"], size)
        frame["age"] = rng.integers(20, 80, size)
        assert len(read_table(saved(frame, tmp_path / "small.csv"), TableOptions())) == size


@pytest.mark.parametrize("again", ["site,kind,grade", "\ufeffSite, KIND ,Grade", "grade,site,kind", "site,kind,label"])
def test_a_repeated_header_is_refused(tmp_path, again):
    rows = ["north,site,good", again, "south,vane,poor"]
    with pytest.raises(EntireError, match="row 3, repeats the header"):
        read_table(written(tmp_path, rows, "site,kind,grade"), TableOptions())

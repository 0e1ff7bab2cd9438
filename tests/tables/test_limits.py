import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from entire import EntireError
from entire.tables import options as limits
from entire.tables.options import MAX_CELLS, MAX_COLUMNS, MAX_ROWS, TableOptions
from entire.tables.reader import read_table


def test_the_limits_admit_long_tables_and_wide_ones(tmp_path):
    limits.check_size(tmp_path, 1_000_000, 50)
    limits.check_size(tmp_path, 2_000, 5_000)
    with pytest.raises(EntireError, match=f"{MAX_CELLS:,} cells"):
        limits.check_size(tmp_path, MAX_ROWS, MAX_COLUMNS)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
@pytest.mark.parametrize(
    ("rows", "columns", "refusal"),
    [(20, 2, None), (21, 2, "20 rows"), (2, 6, None), (2, 7, "6 columns"), (12, 5, None), (13, 5, "60 cells")],
)
def test_a_table_is_read_up_to_each_limit_and_no_further(tmp_path, monkeypatch, suffix, rows, columns, refusal):
    for name, limit in (("MAX_ROWS", 20), ("MAX_COLUMNS", 6), ("MAX_CELLS", 60)):
        monkeypatch.setattr(limits, name, limit)
    frame, path = pd.DataFrame(np.ones((rows, columns))).add_prefix("x"), tmp_path / f"table{suffix}"
    getattr(frame, {".csv": "to_csv", ".xlsx": "to_excel", ".parquet": "to_parquet"}[suffix])(path, index=False)
    if refusal:
        with pytest.raises(EntireError, match=f"limit of {refusal}"):
            read_table(path, TableOptions())
    else:
        assert len(read_table(path, TableOptions())) == rows


def test_a_csv_past_a_limit_is_refused_before_its_rows_are_parsed(tmp_path):
    """Parsing would stop at the faulty row."""
    (tmp_path / "long.csv").write_text("x,y\n" + "1,2\n" * 300 + "1,2,3\n" + "1,2\n" * MAX_ROWS)
    with pytest.raises(EntireError, match=f"limit of {MAX_ROWS:,} rows"):
        read_table(tmp_path / "long.csv", TableOptions())
    (tmp_path / "wide.csv").write_text("x," * MAX_COLUMNS + "y\n" + "1," * MAX_COLUMNS + "2\n")
    with pytest.raises(EntireError, match=f"limit of {MAX_COLUMNS:,} columns"):
        read_table(tmp_path / "wide.csv", TableOptions())


@pytest.mark.slow
def test_a_sheet_past_the_limit_is_refused_before_it_is_parsed(tmp_path):
    """Parsing would fail, since the XML has no root."""
    openpyxl.Workbook().save(tmp_path / "empty.xlsx")
    with (
        zipfile.ZipFile(tmp_path / "empty.xlsx") as empty,
        zipfile.ZipFile(tmp_path / "large.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as large,
    ):
        for name in empty.namelist():
            with large.open(name, "w") as member:
                if name.endswith("sheet1.xml"):
                    member.writelines([b"<row>" + b"<c><v>1</v></c>" * 1000 + b"</row>"] * (MAX_CELLS // 990))
                else:
                    member.write(empty.read(name))
    with pytest.raises(EntireError, match=f"limit of {MAX_CELLS:,} cells"):
        read_table(tmp_path / "large.xlsx", TableOptions())

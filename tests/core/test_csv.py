import csv
import io
from decimal import Decimal

import numpy as np
import pytest

from entire.core.text import csv_of_columns

CELLS = [
    "a",
    "",
    None,
    "b,c",
    'say "no"',
    "two\nlines",
    "x\ry",
    " é ",
    1,
    1.0,
    True,
    0.0,
    -0.0,
    np.float32(0.1),
    [1, 2],
]


@pytest.mark.parametrize("width", [1, 3])
def test_it_is_what_pythons_own_writer_gives(width):
    rng, file = np.random.default_rng(0), io.StringIO()
    columns = {f"c,{place}": [CELLS[pick] for pick in rng.integers(len(CELLS), size=200)] for place in range(width)}
    csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    assert csv_of_columns(columns) == file.getvalue().encode("utf-8-sig")


def test_equal_amounts_keep_their_own_digits_and_a_formula_is_defused():
    columns = {"=pay": [Decimal("1.0"), Decimal("1.00"), Decimal("1e-8")], "who": ["=1,2", "-x", -1]}
    assert csv_of_columns(columns) == b"'=pay,who\r\n1.0,\"'=1,2\"\r\n1.00,'-x\r\n0.00000001,-1\r\n"

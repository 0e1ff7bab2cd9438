"""Numbers as people write them: decimal commas, grouped thousands, currency signs."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from entire.core.arrays import Array
from entire.tables.patterns import contain, match_whole

LARGEST_CELL = 1e100  # Squares of such numbers can still be summed.

_SIGNS = "$€£¥₹₩₽₺₪₫₴₦฿"
_CODES = "USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR|KRW|SGD|HKD|kr|zł|Kč"
_CURRENCY = f"(?:(?:US|CA|AU|NZ|HK|R|C|A)?[{_SIGNS}]|{_CODES}|Rs[. ])"
_SPACES = " \u00a0\u202f\u2009"


def _pattern(point: str, group: str) -> str:
    marks = f"[{group}{_SPACES}'\u2019]"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{marks}\d{{3}})+|[1-9]\d?(?:{marks}\d\d)+{marks}\d{{3}})"
    return rf"[+-]?(?:{whole}(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][+-]?\d+)?".replace(r"\d", "[0-9]")


@dataclass(frozen=True)
class Readings:
    """A column read both ways: each cell's value with a decimal point and with a decimal comma, or NaN."""

    by_mark: dict[str, Array]
    currencies: list[str]
    percentages: Array | None = None  # A mask, if there are any.

    @property
    def numeric(self) -> Array:
        return np.asarray(~np.isnan(self.by_mark["."]) | ~np.isnan(self.by_mark[","]))

    def needs(self, mark: str) -> Array:
        """The cells that are numbers with this decimal mark only."""
        return np.asarray(~np.isnan(self.by_mark[mark]) & np.isnan(self.by_mark["," if mark == "." else "."]))

    @property
    def ambiguous(self) -> Array:
        return np.asarray(np.abs(self.by_mark["."] - self.by_mark[","]) > 0)

    @property
    def likely_mark(self) -> str:
        return "," if self.needs(",").sum() > self.needs(".").sum() else "."


def readings(cells: "pd.Series[str]") -> Readings:
    text, factor, currencies = cells.astype("string[pyarrow]"), np.ones(len(cells)), []
    if match_whole(text, r"-?[0-9]{1,100}(?:\.[0-9]+)?").all():
        return _plain_readings(text)
    if not contain(text, "[0-9]").any():  # The patterns below take longer to compile than a small table to read.
        return Readings({mark: np.full(len(text), np.nan) for mark in ".,"}, [])
    if contain(text, r"[^0-9.,eE+-]").any():
        money = text[contain(text, _CURRENCY)]
        signs = money.str.replace(f"^.*?({_CURRENCY}).*$", r"\1", regex=True).unique()
        currencies = sorted({sign.rstrip(". ") for sign in signs})
        text = text.str.replace("\u2212", "-").str.replace(r"^\((.+)\)$", r"-\1", regex=True)
        text = text.str.replace(f"^([+-]?){_CURRENCY}[{_SPACES}]*", r"\1", regex=True)
        factor[text.str.endswith("%").to_numpy(bool)] = 100
        text = text.str.replace(f"[{_SPACES}]*(?:{_CURRENCY}|%)$", "", regex=True)
    by_mark = {}
    for point, group in (".,", ",."):
        valid = match_whole(text, _pattern(point, group))
        bare = text[valid].str.replace(f"[{group}{_SPACES}'\u2019]|^[+]", "", regex=True).str.replace(",", ".")
        values = np.full(len(text), np.nan)
        values[valid] = bare.astype("float64[pyarrow]").to_numpy(float)
        by_mark[point] = np.where(np.isfinite(values), values / factor, np.nan)
    return Readings(by_mark, currencies, factor > 1 if (factor > 1).any() else None)


def _plain_readings(text: "pd.Series[str]") -> Readings:
    """Most columns hold digits and a point alone, which is several times quicker to read."""
    with_point = text.astype("float64[pyarrow]").to_numpy(float)
    with_comma = np.where(contain(text, r"\."), np.nan, with_point)
    grouped = match_whole(text, r"-?[1-9][0-9]{0,2}\.[0-9]{3}")
    with_comma[grouped] = np.rint(1000 * with_point[grouped])
    return Readings({".": with_point, ",": with_comma}, [])


def are_numbers(cells: list[str]) -> Array:
    return readings(pd.Series(cells, dtype="string[pyarrow]")).numeric

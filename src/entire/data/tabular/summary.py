"""What a client tells about its table, so that an encoding can be agreed without its rows."""

import math
from fractions import Fraction
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from entire.core.errors import InputError
from entire.data.tabular.dates import CYCLES, Cycle
from entire.data.tabular.encoding import MAX_CATEGORIES
from entire.data.tabular.extremes import CODES
from entire.tables.numbers import LARGEST_CELL
from entire.tables.options import MAX_COLUMNS, header_key

MAX_TEXT = 500
MAX_SUMMARY_BYTES = 32_000_000

# `names` are texts and `ids` numbers that tell rows or people apart. An `unsure` column may hold numbers or codes.
Kind: TypeAlias = Literal["number", "category", "date", "names", "ids", "unsure", "empty"]
_Count = Annotated[int, Field(ge=0, le=10**10)]
_Text = Annotated[str, Field(max_length=MAX_TEXT)]


class _Told(BaseModel):
    """Figures from a stranger."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True, strict=True)


class Moments(_Told):
    """A column's numbers: how many, their mean, their deviation, and a round `reach` beyond which none lies.

    A label's have a `long_tail` if their kurtosis is above an exponential distribution's.
    """

    count: int = Field(ge=1, le=10**10)
    mean: float = Field(ge=-LARGEST_CELL, le=LARGEST_CELL)
    deviation: float = Field(ge=0, le=2 * LARGEST_CELL)
    reach: float = Field(ge=0, le=1e4 * LARGEST_CELL)
    whole: bool
    long_tail: bool = False


class ColumnSummary(_Told):
    """One column's training rows at one client.

    `values` has the rows of each common category, or of each number if there are few. `other` rows have a rare one.
    `codes` are usual codes for a gap that lie apart from its other numbers. `unexplained` is the share of the label's
    variation that is left between neighbours in this column, and `trend` its correlation with a label of two classes.
    Of dates, `moments` are in days since 1970, `cycles` are those that vary, and `day_first` is how they are written.
    """

    name: Annotated[str, Field(min_length=1, max_length=MAX_TEXT)]
    kind: Kind
    moments: Moments | None = None
    values: dict[_Text, _Count] | None = Field(default=None, max_length=MAX_CATEGORIES)
    other: _Count = 0
    codes: list[int | float] = Field(default=[], max_length=len(CODES))
    unexplained: float = Field(default=1.0, ge=0, le=1)
    cycles: list[Cycle] = Field(default=[], max_length=len(CYCLES))
    day_first: bool | None = None
    trend: float = Field(default=0.0, ge=-1, le=1)

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        has_its_moments = self.kind == "date" or (self.kind == "number") == bool(self.moments)
        if (self.kind == "category" and self.values is None) or not has_its_moments:
            raise ValueError("a column lacks the figures of its kind")
        if not set(self.codes) <= set(CODES):
            raise ValueError("a code for a gap is no usual one")
        return self

    def scaled(self, share: Fraction) -> Self:
        """Counts round up, so that nothing is lost."""
        changes = {
            "moments": self.moments
            and self.moments.model_copy(update={"count": math.ceil(self.moments.count * share)}),
            "values": self.values and {text: math.ceil(rows * share) for text, rows in self.values.items()},
            "other": math.ceil(self.other * share),
        }
        return self.model_copy(update=changes)


class TableSummary(_Told):
    """One client's table: `rows` train, and `unlabelled` are left out. Nothing in it rests on under `min_count` rows.

    `ignored` names its other columns. `evidence` is about how many rows differ from their neighbour in the label.
    If the rows are in `groups`, `min_count` counts those.
    """

    rows: int = Field(ge=1, le=10**10)
    groups: _Count = 0
    unlabelled: _Count
    evidence: float = Field(ge=0, le=1e10)
    label: ColumnSummary
    columns: list[ColumnSummary] = Field(max_length=MAX_COLUMNS)
    ignored: list[_Text] = Field(max_length=MAX_COLUMNS)

    @model_validator(mode="after")
    def _adds_up(self) -> Self:
        columns = [self.label, *self.columns]
        if len({header_key(column.name) for column in columns}) < len(columns):
            raise ValueError("two columns have one name")
        for column in columns:
            counted = self.rows if column.values is None else sum(column.values.values()) + column.other
            if counted != self.rows or max(column.other, column.moments.count if column.moments else 0) > self.rows:
                raise ValueError(f"the counts of {column.name!r:.60} do not add up to its rows")
        if max(self.evidence, self.groups) > self.rows:
            raise ValueError("it has more evidence or groups than rows")
        if self.label.kind not in ("number", "category", "empty"):
            raise ValueError("its label is neither numbers nor classes")
        return self

    @property
    def cases(self) -> int:
        """How many independent ones it has."""
        return self.groups or self.rows

    @property
    def headers(self) -> list[str]:
        return [self.label.name, *(column.name for column in self.columns), *self.ignored]

    def capped(self, most_rows: int) -> Self:
        """With the same shares, means and deviations, but the weight of at most so many rows."""
        if self.rows <= most_rows:
            return self
        share = Fraction(most_rows, self.rows)
        label, *columns = (column.scaled(share) for column in (self.label, *self.columns))
        changes = {"rows": most_rows, "evidence": self.evidence * share, "label": label, "columns": columns}
        return self.model_copy(update=changes | {"groups": math.ceil(self.groups * share)})


def read_summary(text: str | bytes, client: str) -> TableSummary:
    """From the JSON that `model_dump_json` gave at the client."""
    if len(text) > MAX_SUMMARY_BYTES:
        raise InputError(f"The summary of {client!r}'s table is over the limit of {MAX_SUMMARY_BYTES // 10**6} MB.")
    try:
        return TableSummary.model_validate_json(text)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        raise InputError(f"The summary of {client!r}'s table is invalid: {place:.80} {fault['msg']:.200}.") from None

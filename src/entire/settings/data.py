"""The section `[data]`."""

from typing import Annotated, Literal

from pydantic import Field, StrictFloat, ValidationInfo, field_validator
from pydantic_core import PydanticCustomError

from entire.settings.section import BelowOne, Section
from entire.tables.options import TableOptions, header_key

_Path = Annotated[str, Field(min_length=1)]
_Files = _Path | Annotated[list[_Path], Field(min_length=1)]
_Codes = list[StrictFloat | str]


class TableFormat(Section):
    """How to read a table that is ambiguous."""

    decimal: Literal[".", ","] | None = None
    delimiter: str | None = None
    encoding: str = "utf-8-sig"
    header_row: int | None = Field(default=None, ge=0)
    sheet: str | None = None

    def options(self, prefix: str) -> TableOptions:
        return TableOptions(self.decimal, self.delimiter, self.encoding, self.header_row, self.sheet, prefix)


class DataSection(TableFormat):
    """Where a simulation's examples come from, and how they are dealt out."""

    name: Literal["digits", "mnist", "fashion-mnist", "cifar-10"] = "digits"
    path: str | None = None
    partition: Literal["sorted", "iid", "dirichlet"] = "sorted"
    concentration: float = Field(default=0.5, ge=1e-3, le=1e6)
    validation_share: BelowOne = 0.0
    reference: int = Field(default=0, ge=0)
    class_weights: Literal["balanced"] | None = None
    min_count: int = Field(default=5, ge=1, le=10**9)
    file: _Files | None = None
    test_file: _Files | None = None
    label: str | None = None
    label_threshold: float | None = None
    client: str | None = None
    task: Literal["classification", "regression"] | None = None
    ignore: list[str] = Field(default=[])
    categorical: list[str] = Field(default=[])
    keep: list[str] = Field(default=[])
    fill_missing: bool = True
    missing: _Codes | dict[str, _Codes] = Field(default=[])
    test_share: BelowOne = 0.2
    preprocessing: str | None = None

    @field_validator("task")
    @classmethod
    def _fits_the_threshold(cls, task: str | None, info: ValidationInfo) -> str | None:
        if task == "regression" and info.data.get("label_threshold") is not None:
            raise PydanticCustomError("task", "data.label_threshold makes two classes. Keep one of the two keys")
        return task

    def codes(self, column: str) -> list[float | str]:
        """What stands for a gap in this column. In a table of codes, `*` is every column."""
        if isinstance(self.missing, list):
            return self.missing
        keys = ("*", header_key(column))
        return [code for name, codes in self.missing.items() if header_key(name) in keys for code in codes]

    def keeps(self, column: str) -> bool:
        """Whether the operator vouches that this column means what it says, however it looks."""
        return header_key(column) in map(header_key, self.keep)

    @property
    def has_codes(self) -> bool:
        return any(self.missing.values()) if isinstance(self.missing, dict) else bool(self.missing)

    @property
    def fills(self) -> bool:
        """Whether a gap among numbers gets the column's mean."""
        return self.fill_missing or self.has_codes

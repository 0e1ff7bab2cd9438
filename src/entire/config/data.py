"""The section `[data]`."""

from typing import Annotated, Any, Literal

from pydantic import Field, StrictFloat, ValidationInfo, field_validator
from pydantic_core import PydanticCustomError

from entire.config.section import Applies, BelowOne, Section, setting
from entire.tables.options import TableOptions, header_key

_Path = Annotated[str, Field(min_length=1)]
_Files = _Path | Annotated[list[_Path], Field(min_length=1)]
_Codes = list[StrictFloat | str]
_MOVABLE_PATH: dict[str, Any] = {"changes": "on resuming", "is_path": True}


class TableFormat(Section):
    """How to read a table that is ambiguous."""

    decimal: Literal[".", ","] | None = setting(None, "The decimal mark.", applies=Applies.TABLE)
    delimiter: str | None = setting(None, "What separates the columns.", applies=Applies.TABLE)
    encoding: str = setting("utf-8-sig", "The text's encoding.", applies=Applies.TABLE)
    header_row: int | None = setting(None, "The header's row, or 0 for none.", applies=Applies.TABLE, ge=0)
    sheet: str | None = setting(None, "The sheet of a workbook.", applies=Applies.TABLE)

    def options(self, prefix: str) -> TableOptions:
        return TableOptions(self.decimal, self.delimiter, self.encoding, self.header_row, self.sheet, prefix)


class DataSection(TableFormat):
    """Where the examples come from, how they are read, and how they are dealt out."""

    name: Literal["digits", "mnist", "fashion-mnist", "cifar-10"] = setting(
        "digits", "A built-in data set.", applies=Applies.BUILT_IN_DATA, changes="never"
    )
    path: str | None = setting(
        None, "Its folder. Without one, it is downloaded.", applies=Applies.BUILT_IN_DATA, **_MOVABLE_PATH
    )
    partition: Literal["sorted", "iid", "dirichlet"] = setting(
        "sorted", "Deals examples out by label, at random, or in unequal sizes and mixes.", applies=Applies.DEALT
    )
    concentration: float = setting(0.5, "Lower makes `dirichlet` more unequal.", applies=Applies.DEALT, ge=1e-3, le=1e6)
    validation_share: BelowOne = setting(
        0.0,
        "Training rows that choose the model. Without `patience` or `select_by`, they replace the test set.",
        applies=Applies.NAMED_DATA,
        changes="never",
    )
    reference: int = setting(
        0, "Examples that the server keeps for the screen.", applies=Applies.NAMED_DATA | Applies.SIMULATED, ge=0
    )
    class_weights: Literal["balanced"] | None = setting(None, "Makes every class count equally.", keyword=True)
    min_count: int = setting(
        5, "No figure that rests on fewer rows, or groups, leaves a client.", keyword=True, ge=1, le=10**9
    )
    file: _Files | None = setting(None, "Your tables or `.npz` files.", applies=Applies.SIMULATED, **_MOVABLE_PATH)
    test_file: _Files | None = setting(None, "Files to test on.", applies=Applies.OWN_FILES, **_MOVABLE_PATH)
    label: str | None = setting(None, "The column to predict.", applies=Applies.OWN_FILES, changes="never")
    label_threshold: float | None = setting(
        None, "A label above it is class 1, and any other 0.", applies=Applies.OWN_FILES, changes="never"
    )
    client: str | None = setting(None, "The column with each row's client.", applies=Applies.OWN_FILES)
    task: Literal["classification", "regression"] | None = setting(
        None, "By default it follows from the label.", applies=Applies.OWN_FILES, changes="never"
    )
    time: str | None = setting(
        None, "The column of survival times. The label is then the event.", applies=Applies.OWN_FILES, changes="never"
    )
    group: str | None = setting(
        None, "Rows with one value in this column are never split.", applies=Applies.OWN_FILES, changes="never"
    )
    day_first: bool | None = setting(None, "Whether 03/04/2024 is in April, if unclear.", applies=Applies.OWN_FILES)
    ignore: list[str] = setting([], "Columns to leave out.", applies=Applies.OWN_FILES)
    categorical: list[str] = setting([], "Columns to read as categories.", applies=Applies.OWN_FILES, changes="never")
    keep: list[str] = setting([], "Columns that are right as they are, however they look.", applies=Applies.OWN_FILES)
    fill_missing: bool = setting(True, "If false, a gap is refused unless `missing` is set.", applies=Applies.TABLE)
    missing: _Codes | dict[str, _Codes] = setting(
        [], 'Codes for a gap: `[-9]`, or by column `{ "*" = [-9], chol = [0] }`.', applies=Applies.OWN_FILES
    )
    test_share: BelowOne = setting(0.2, "A row's chance to be held out.", applies=Applies.OWN_FILES, changes="never")
    preprocessing: str | None = setting(
        None, "An encoding to use in place of fitting one.", applies=Applies.OWN_FILES, changes="never", is_path=True
    )

    @field_validator("task")
    @classmethod
    def _fits_the_threshold(cls, task: str | None, info: ValidationInfo) -> str | None:
        if task == "regression" and info.data.get("label_threshold") is not None:
            raise PydanticCustomError("task", "data.label_threshold makes two classes. Keep one of the two keys")
        return task

    @field_validator("time")
    @classmethod
    def _fits_the_task(cls, time: str | None, info: ValidationInfo) -> str | None:
        for key in ("task", "class_weights") if time is not None else ():
            if info.data.get(key):
                raise PydanticCustomError("time", f"data.time makes the task survival. Remove data.{key}")
        return time

    @property
    def roles(self) -> dict[str, str]:
        """The columns that are never features, by their keys."""
        named = {"label": self.label, "client": self.client, "time": self.time, "group": self.group}
        return {key: name for key, name in named.items() if name}

    @property
    def counted(self) -> str:
        """What `min_count` counts."""
        return f"groups by {self.group!r}" if self.group else "rows"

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

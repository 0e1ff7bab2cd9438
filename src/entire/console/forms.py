"""Forms that keep what was typed, and show each error beside its field."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from entire.console.workspace import Upload
from entire.core.errors import EntireError, InputError


@dataclass
class Field:
    """`name` is the setting's key or the command's option, by which a message names it. `value` is text, or several.

    `choices` maps values to labels. A `rare` field is folded away unless it is filled or wrong.
    """

    name: str
    label: str
    kind: Literal["text", "long", "number", "select", "radio", "checks", "file", "files"] = "text"
    value: Any = ""
    hint: str = ""
    choices: Mapping[str, str] = field(default_factory=dict)
    required: bool = False
    rare: bool = False
    error: str = ""

    def __post_init__(self) -> None:
        if self.value is None:
            self.value = ""
        elif isinstance(self.value, int | float):
            self.value = typed(self.value)

    def read(self) -> Any:
        """None if it is empty. A browser can be made to send anything, so a choice is checked too."""
        value = self.value.strip() if self.kind in ("text", "long", "number") else self.value
        if not value:
            if self.required:
                raise InputError("Fill this in." if self.kind in ("text", "long", "number") else "Choose one.")
            return None
        chosen = {"select": [value], "radio": [value], "checks": value}.get(self.kind, ())
        if not set(chosen) <= self.choices.keys():
            raise InputError("That is not one of the choices, or no longer is.")
        return number_in(value) if self.kind == "number" else value


def typed(number: float) -> str:
    return repr(number).removesuffix(".0")


def number_in(text: str) -> float:
    """A comma may mark thousands or decimals, so none is taken."""
    if not re.fullmatch(r"-?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?", text) or not math.isfinite(float(text)):
        raise InputError(f"{text[:40]!r} is not a plain number. Write it without commas or signs, as in 1500.50.")
    return int(float(text)) if float(text).is_integer() and abs(float(text)) < 2**53 else float(text)


@dataclass
class Form:
    """It is sent to the page that shows it, which knows it by its `name`. A `live` one is previewed as it changes."""

    name: str
    button: str
    fields: Sequence[Field] = ()
    live: bool = False
    tone: str = "primary"
    title: str = ""
    is_sent: bool = False
    error: str = ""

    def __getitem__(self, name: str) -> Field:
        return next(one for one in self.fields if one.name == name)

    @property
    def has_errors(self) -> bool:
        return bool(self.error) or any(one.error for one in self.fields)

    def fill(self, sent: Mapping[str, list[str | Upload]]) -> None:
        self.is_sent = True
        for one in self.fields:
            wanted = Upload if one.kind in ("file", "files") else str
            given = [value for value in sent.get(one.name, ()) if isinstance(value, wanted)]
            one.value = given if one.kind in ("checks", "files") else next(iter(given), "")

    def values(self) -> dict[str, Any]:
        """By the fields' names. Call it inside `checking`."""
        values = {}
        for one in self.fields:
            try:
                values[one.name] = one.read()
            except InputError as error:
                one.error = str(error)
        if self.has_errors:
            raise InputError("")
        return values

    @contextmanager
    def checking(self, fallback: str | None = None) -> Iterator[None]:
        """A refusal ends the block. It goes to the first field that it names, or else to `fallback` or the form."""
        try:
            yield
        except EntireError as error:
            for message in str(error).splitlines():
                self._place(message, fallback)

    def with_labels(self, message: str) -> str:
        """The settings and options that it names are called as their fields are."""
        return self._keys.sub(lambda found: f"“{self[found[0]].label}”", message)

    @property
    def _keys(self) -> re.Pattern[str]:
        names = [one.name for one in self.fields if one.name.startswith("--") or "." in one.name]
        return re.compile("|".join(rf"{re.escape(name)}(?!\w)" for name in names) or "$^")

    def _place(self, message: str, fallback: str | None) -> None:
        named = self[found[0]] if (found := self._keys.search(message)) else self[fallback] if fallback else self
        named.error = f"{named.error} {self.with_labels(message)}".strip()


def format_fields(prefix: str, given: Mapping[str, Any]) -> list[Field]:
    """How an ambiguous table is written. `prefix` is `data.` for settings, and `--` for options."""
    marks = {"": "Find out", ".": "Point: 1.5", ",": "Comma: 1,5"}
    fields = [
        Field("decimal", "Decimal mark", "select", choices=marks),
        Field("delimiter", "Column separator", hint="Such as ; or |"),
        Field("encoding", "Text encoding", hint="Such as cp1252. It is UTF-8 otherwise."),
        Field("header_row", "Row of the headers", "number", hint="0 if there is none."),
        Field("sheet", "Sheet of the workbook"),
    ]
    return [
        Field(_spelt(prefix, one.name), one.label, one.kind, given.get(one.name), one.hint, one.choices, rare=True)
        for one in fields
    ]


def _spelt(prefix: str, key: str) -> str:
    return prefix + (key.replace("_", "-") if prefix == "--" else key)


def keywords(values: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that are named as options, by the names that Python has for those."""
    return {name[2:].replace("-", "_"): value for name, value in values.items() if name.startswith("--")}

"""Printing. Nothing is read as markup, so users' text stays text."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from rich.cells import cell_len
from rich.console import Console

from entire.core.files import write_whole
from entire.core.text import Sheet, json_text, visible
from entire.ledger.folder import check_destination

_SPELT = {"ε": "epsilon", "δ": "delta", "α": "alpha", "±": "+/-", "–": "-", "−": "-", "×": "x"}
_LONE_SYMBOL = re.compile(rf"(?<!\w)[{''.join(_SPELT)}](?!\w)")


def show(*blocks: Sheet | str) -> None:
    """Tables keep their full width, so that a narrow terminal never cuts an amount or a name."""
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    for block in blocks:
        if isinstance(block, str):
            console.print(_legible(block))
            continue
        header, *rows = _aligned(block)
        console.print(f"\n{_legible(block.title)}\n{header}", style="bold")
        console.out("\n".join([*rows, "", *([_legible(block.note)] if block.note else [])]))


def _legible(text: str) -> str:
    """Text as the terminal can show it: our symbols in words, and other letters that it lacks as escapes."""
    text, encoding = visible(text), sys.stdout.encoding or "utf-8"
    if text.isascii():
        return text
    text = _LONE_SYMBOL.sub(lambda found: found[0] if found[0].encode(encoding, "ignore") else _SPELT[found[0]], text)
    return text.encode(encoding, "backslashreplace").decode(encoding)


def _aligned(sheet: Sheet) -> list[str]:
    rows = [[_legible(cell) for cell in row] for row in (sheet.columns, *sheet.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(cell: str, place: int) -> str:
        gap = " " * (widths[place] - cell_len(cell))
        return cell + gap if place < sheet.text_columns else gap + cell

    return [("  " + "  ".join(padded(cell, place) for place, cell in enumerate(row))).rstrip() for row in rows]


def show_json(document: Any) -> None:
    print(json_text(document))


def complain(message: str) -> None:
    print("\n".join(map(visible, message.split("\n"))), file=sys.stderr)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"Warning: {visible(warning)}", file=sys.stderr)


@contextmanager
def only_json(as_json: bool) -> Iterator[None]:
    """Keep what users' own code prints out of the JSON."""
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        yield


def save(path: Path, content: str | bytes, *, force: bool, purpose: str = "") -> None:
    check_destination(path, force=force)
    write_whole(path, content)
    complain(f"Wrote {path}{purpose}.")

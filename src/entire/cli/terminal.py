"""Printing. Nothing is read as markup, so users' text stays text."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from itertools import repeat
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
        print("\n".join([*rows, "", *([_legible(block.note)] if block.note else [])]))


def _legible(text: str) -> str:
    """Text as the terminal can show it: our symbols in words, and other letters that it lacks as escapes."""
    text, encoding = visible(text), sys.stdout.encoding or "utf-8"
    if text.isascii():
        return text
    text = _LONE_SYMBOL.sub(lambda found: found[0] if found[0].encode(encoding, "ignore") else _SPELT[found[0]], text)
    return text.encode(encoding, "backslashreplace").decode(encoding)


def _aligned(sheet: Sheet) -> list[str]:
    columns = zip(sheet.columns, *sheet.rows, strict=True)
    padded = [
        _padded(cells, str.ljust if place < sheet.text_columns else str.rjust) for place, cells in enumerate(columns)
    ]
    return [("  " + "  ".join(row)).rstrip() for row in zip(*padded, strict=True)]


def _padded(cells: Sequence[str], justify: Callable[[str, int], str]) -> Iterator[str]:
    if (whole := "".join(cells)).isascii() and whole.isprintable():  # Each letter is one cell wide, as it stands.
        return map(justify, cells, repeat(max(map(len, cells))))
    cells = list(map(_legible, cells))
    width = max(map(cell_len, cells))
    return (justify(cell, width + len(cell) - cell_len(cell)) for cell in cells)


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

"""One request, as a page's function sees it, and the answers other than a page."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias, TypeVar
from urllib.parse import urlencode

from starlette.exceptions import HTTPException

from entire.console.confirmations import Confirmation
from entire.console.forms import Form
from entire.console.layout import Link, Notice, Page, Pager, Panel
from entire.console.workspace import Run, Upload, Workspace
from entire.reporting.page import Part

ROWS_A_PAGE = 25
_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Go:
    """Send the browser on, so that a reload repeats nothing. The `notices` are shown there."""

    url: str
    notices: Sequence[Notice] = ()


@dataclass(frozen=True)
class Download:
    """A file for the browser to save."""

    name: str
    content: bytes


Answer: TypeAlias = Page | Go | Download | Confirmation


@dataclass(frozen=True)
class Visit:
    """`sent` has a form's fields, and is empty for a GET. A preview sends them too, and must change nothing."""

    workspace: Workspace
    path: str
    query: Mapping[str, str]
    sent: Mapping[str, list[str | Upload]] = field(default_factory=dict)
    is_preview: bool = False
    run_name: str | None = None

    @property
    def run(self) -> Run:
        if (run := self.workspace.runs().get(self.run_name or "")) is None:
            raise HTTPException(404)
        return run

    def filled(self, form: Form) -> Form:
        """With what was typed, if this is the form that was sent."""
        if self.sent.get("form") == [form.name]:
            form.fill(self.sent)
        return form

    def page_of(
        self, key: str, items: Sequence[_Item], words: Callable[[_Item], str]
    ) -> tuple[Sequence[_Item], Pager | None]:
        """The items that the address asks for. A search looks through the `words` of each."""
        search, asked = self.query.get(f"{key}-search", "").strip(), self.query.get(f"{key}-page", "")
        if len(items) <= ROWS_A_PAGE and not search:
            return items, None
        wanted = search.casefold()
        found = [item for item in items if wanted in words(item).casefold()] if search else items
        pages = max(1, math.ceil(len(found) / ROWS_A_PAGE))
        page = min(max(1, int(asked[:9]) if asked.isdecimal() else 1), pages)
        start, end = (page - 1) * ROWS_A_PAGE, min(page * ROWS_A_PAGE, len(found))
        turns = {"First": 1, "Previous": page - 1, "Next": page + 1, "Last": pages}
        links = [
            Link(name, f"{self.path}?{urlencode({**self.query, f'{key}-page': other})}#{key}-list")
            for name, other in turns.items()
            if 1 <= other <= pages and other != page
        ]
        words_shown = f"{start + 1:,} to {end:,} of {len(found):,}" if found else "Nothing matches."
        return found[start:end], Pager(key, search, words_shown, links)

    def paged(self, key: str, part: Part) -> Part:
        """With its last table in pages, if that is long."""
        if not part.sheets:
            return part
        *others, last = part.sheets
        rows, pager = self.page_of(key, last.rows, " ".join)
        return replace(Panel(**vars(part)), sheets=[*others, replace(last, rows=rows)], pager=pager)

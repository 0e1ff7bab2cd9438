"""What a page is made of, beyond a report's cards and parts. One template shows it all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from entire.console.forms import Form
from entire.reporting.page import Card, Part

Tone: TypeAlias = Literal["plain", "good", "warn", "bad"]


class Link(str):
    """Text that leads somewhere. It can stand in a table's cell."""

    href: str

    def __new__(cls, text: str, href: str) -> "Link":
        link = super().__new__(cls, text)
        link.href = href
        return link


class Badge(str):
    """A state, in a word and a colour. It can stand in a table's cell."""

    tone: Tone

    def __new__(cls, text: str, tone: Tone) -> "Badge":
        badge = super().__new__(cls, text)
        badge.tone = tone
        return badge


@dataclass(frozen=True)
class Notice:
    """A line that stands out, with the way to act on it. `progress` is what is done, and of how much."""

    tone: Tone
    text: str
    link: Link | None = None
    title: str = ""
    progress: tuple[int, int] | None = None


@dataclass(frozen=True)
class Pager:
    """The search and the pages of a long list, whose `key` starts their names in the address."""

    key: str
    search: str
    words: str
    links: Sequence[Link]


@dataclass(frozen=True)
class Panel(Part):
    """`meter` has the shares of a whole, each with its amount in words. `texts` are files or logs, by their titles."""

    notices: Sequence[Notice] = ()
    meter: Sequence[tuple[str, str, float]] = ()
    texts: Mapping[str, Sequence[str]] = field(default_factory=dict)
    texts_open: bool = False
    pager: Pager | None = None
    forms: Sequence[Form] = ()
    links: Sequence[Link] = ()


@dataclass(frozen=True)
class Page:
    """A `live` page renews itself. `aside` has a form that stands beside the rest, which previews it.

    While a preview `is_pending`, it is asked for again.
    """

    title: str
    panels: Sequence[Part] = ()
    cards: Sequence[Card] = ()
    notices: Sequence[Notice] = ()
    live: bool = False
    aside: Panel | None = None
    is_pending: bool = False

    @property
    def forms(self) -> list[Form]:
        return [form for panel in (*self.panels, self.aside) if isinstance(panel, Panel) for form in panel.forms]

"""A statement for one client or one span of time, taken while the whole ledger is read and checked."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from entire.core.files import given_path
from entire.ledger import migrations
from entire.ledger.bookkeeper import reading
from entire.ledger.books import Books
from entire.ledger.dates import Span, When
from entire.ledger.entries import Posted
from entire.ledger.rulings import find_client
from entire.ledger.statement import Account, Statement, statement_of

# What is counted within a span. Any other figure is as it stood at the span's end.
_FLOWS = {
    Account: ("invited", "delivered", "rejected", "failed", "earned", "forfeited", "paid"),
    Statement: ("spent", "unspent_by_dropouts", "rounds_completed", "forfeited", "paid"),
}
_Figures = TypeVar("_Figures", Account, Statement)


@dataclass(frozen=True)
class Extract:
    """A statement of part of the books, with the whole that it was taken from."""

    statement: Statement
    books: Books
    span: Span

    @property
    def warnings(self) -> list[str]:
        return migrations.date_warnings(self.books) if self.span.words else []


def statement(
    folder: str | os.PathLike[str], *, client: str | None = None, start: When = None, end: When = None
) -> Statement:
    """The statement of the run in `folder`, finished or not: for one `client`, or else for all.

    With `start` or `end`, such as `"2027-03"`, work, earnings and payouts are those from the beginning of the one to
    the end of the other, in UTC. `held` and `due` are then as they stood at that end.
    """
    return extract(given_path(folder), None if client is None else str(client), Span.between(start, end)).statement


def extract(folder: Path, client: str | None, span: Span) -> Extract:
    books, snapshots = Books(), list[Statement | None]()

    def snapshot() -> Statement | None:
        members = books.members
        only = None if client is None else members.where((members.client == client) | (members.name == client))
        return statement_of(books, only) if books.length else None

    def watched(history: Iterable[Posted]) -> Iterator[Posted]:
        bounds = [span.start, span.end]
        for posted in history:
            while bounds and posted.time >= bounds[0]:
                snapshots.append(snapshot())
                del bounds[0]
            yield posted

    with reading(folder) as ledger:
        books.read(watched(ledger.unread()))
    only = None if client is None else [books.members[find_client(books, client)]]
    if len(snapshots) < 2:
        snapshots += [statement_of(books, only)] * (2 - len(snapshots))
    before, after = (one or _empty(books) for one in snapshots)
    if not before.periods:
        return Extract(after, books, span)
    earlier = {account.client: account for account in before.clients}
    accounts = tuple(_less(one, earlier[one.client]) if one.client in earlier else one for one in after.clients)
    return Extract(replace(_less(after, before), clients=accounts), books, span)


def _empty(books: Books) -> Statement:
    blank = Books()
    blank.opened = books.opened
    return statement_of(blank)


def _less(later: _Figures, earlier: _Figures) -> _Figures:
    return replace(later, **{name: getattr(later, name) - getattr(earlier, name) for name in _FLOWS[type(later)]})

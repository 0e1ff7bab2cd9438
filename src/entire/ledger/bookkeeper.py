"""Reading the books from a run's folder, and adding to them."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path

from entire.ledger import migrations
from entire.ledger.books import Books
from entire.ledger.database import connected, format_version
from entire.ledger.entries import Entry, PeriodOpened, Posted
from entire.ledger.folder import LEDGER, require_run
from entire.ledger.journal import Ledger, dismiss_witness, entries_witnessed


class Bookkeeper:
    """The books together with their open ledger. No entry is written that the books would not count."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.books = ledger, Books()
        with ledger.snapshot():
            self.books.read(ledger.unread())
        # A live run holds the ledger from a round's first update to its commit.
        ledger.wait_seconds += 2 * self.books.period.opened.settings.get("federation", {}).get("round_seconds", 0)

    @contextmanager
    def transaction(self) -> Iterator[Books]:
        """Yields the books as they stand now, since another process may have added a ruling or a payout."""
        with self.ledger.transaction():
            yield self.books.read(self.ledger.unread())

    def post(self, entry: Entry) -> None:
        """Call it inside `transaction`, which an entry that breaks a rule rolls back."""
        self.books.add(self.ledger.append(entry))

    def catch_up(self) -> Books:
        if self.ledger.has_unread:
            with self.transaction():
                pass
        return self.books


@contextmanager
def reading(folder: Path) -> Iterator[Ledger]:
    """The ledger at one moment, whatever its format. No file changes."""
    require_run(folder)
    witnessed = entries_witnessed(folder)  # Before the ledger is read, since a live run moves both on.
    with connected(folder / LEDGER, write=False) as stored, migrations.readable(stored, folder) as connection:
        ledger = Ledger(connection, folder, witnessed)
        ledger.format = format_version(stored)
        yield ledger


def read_books(folder: Path, through: int | None = None) -> Books:
    """As they stand, or as they stood before the period after `through` opened."""
    books = Books()

    def is_wanted(posted: Posted) -> bool:
        return not (isinstance(posted.entry, PeriodOpened) and len(books.periods) == through)

    with reading(folder) as ledger:
        return books.read(takewhile(is_wanted, ledger.unread()))


def read_on(folder: Path, books: Books) -> Books:
    """Count what was added since these books were read."""
    with reading(folder) as ledger:
        ledger.length, ledger.hash = books.length, books.head
        return books.read(ledger.unread())


def checked_books(folder: Path) -> Books:
    """Everything is checked before anything is written, so that a damaged folder stays as it was found."""
    with reading(folder) as ledger:
        books = Books().read(ledger.unread())
        ledger.check_storage()
    return books


@contextmanager
def keeping_books(folder: Path) -> Iterator[Bookkeeper]:
    """The books, to add to. A ledger of an earlier format is migrated first."""
    require_run(folder)
    migrations.migrate(folder)
    witnessed = entries_witnessed(folder)
    with connected(folder / LEDGER, write=True) as connection:
        keeper = Bookkeeper(Ledger(connection, folder, witnessed))
        yield keeper
        if keeper.books.period.closed:
            keeper.ledger.fold_log()
    dismiss_witness(folder)

"""Payouts: all that is due is recorded as paid in one entry, and then written as a list for finance."""

import functools
import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import numpy as np

from entire.contracts.money import amount
from entire.core.arrays import objects
from entire.core.errors import InputError
from entire.ledger import entries, migrations
from entire.ledger.bookkeeper import Bookkeeper
from entire.ledger.books import Books
from entire.ledger.receipts import programme_id

_SHORT_NAMES = {"dollar": "USD", "pound": "GBP", "franc": "CHF", "yen": "JPY", "won": "KRW", "rupee": "INR"}


@dataclass(frozen=True, slots=True)
class Payment:
    """What one payee gets. On Flower, `payee` is its key's fingerprint, and `name` what the operator registered.

    `paid_to_date` is the sum of the run's payments to it, with this one.
    """

    payee: str
    name: str | None
    amount: Decimal
    id: str
    paid_to_date: Decimal


@dataclass(frozen=True)
class Payout:
    """The payments that were recorded together. `is_new` is false if an earlier call recorded them."""

    number: int
    time: datetime
    total: Decimal
    currency: str | None
    payments: tuple[Payment, ...] = field(repr=False)
    run_id: str
    is_new: bool = False


def recorded_payout(books: Books, number: int) -> Payout:
    if not 1 <= number <= len(books.payouts):
        made = f"They run from 1 to {len(books.payouts)}." if books.payouts else "None has been made."
        raise InputError(f"There is no payout {number}. {made}")
    return _payout(books, number)


def planned_payout(books: Books) -> entries.Payout | None:
    """All whole coins that are due, unless none is."""
    decimals = payable_decimals(books.opened.currency, books.opened.decimals)
    coin = 10 ** (books.opened.decimals - decimals)
    due = (books.members.earned - books.members.paid) // coin * coin
    if not (indexes := np.flatnonzero(due).tolist()):
        return None
    number = len(books.payouts) + 1
    return entries.Payout(payout=number, indexes=indexes, amounts=due[indexes].tolist(), decimals=decimals)


def record_payout(
    keeper: Bookkeeper, file: Path, before_paying: Callable[[], None], shown: entries.Payout | None = None
) -> Payout | None:
    """The planned payout, or else the one that was `shown` to the operator. `before_paying` may still refuse."""
    with keeper.transaction() as books:
        if shown and shown.payout != len(books.payouts) + 1:
            raise InputError(f"Payout {shown.payout} has been made meanwhile, so nothing more was paid.")
        if (planned := shown or planned_payout(books)) is None:
            return None
        before_paying()
        keeper.post(planned.model_copy(update={"file": str(file)}))
    return _payout(books, planned.payout, is_new=True)


def _payout(books: Books, number: int, *, is_new: bool = False) -> Payout:
    dated, run = books.payouts[number - 1], _run_id(books)
    entry, counts, totals = dated.entry, np.zeros(len(books.members), int), np.zeros(len(books.members), object)
    for so_far in books.payouts[:number]:
        at = np.array(so_far.entry.indexes, int)  # In the end, this payout's.
        counts[at] += 1
        totals[at] += objects(so_far.entry.amounts)
    decimals = books.opened.decimals if entry.decimals is None else entry.decimals

    @functools.cache
    def coins(units: int) -> Decimal:
        return amount(units // 10 ** (books.opened.decimals - decimals), decimals)

    clients, names = books.members.client[at].tolist(), books.members.name[at].tolist()
    # An id leaves out all in which two copies of a run can differ: the amount, the date and the payout's number.
    ids = [
        _id(f"payment\n{run}\n{count}\n{client}") for count, client in zip(counts[at].tolist(), clients, strict=True)
    ]
    payments = tuple(map(Payment, clients, names, map(coins, entry.amounts), ids, map(coins, totals[at].tolist())))
    return Payout(number, dated.time, coins(sum(entry.amounts)), books.opened.currency, payments, run, is_new)


def _run_id(books: Books) -> str:
    return _id("\n".join(map(str, ["run", *parts]))) if (parts := migrations.identity(books)) else programme_id(books)


def _id(text: str) -> str:
    """It fits the 35 characters of a bank transfer's reference."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]


def payable_decimals(currency: str | None, counted: int) -> int:
    """Those of a currency that is given by its code, or its sign or its English name. Never more than are `counted`.

    Any other unit, such as points or a token, is paid as finely as it is counted.
    """
    if currency is None:
        return counted
    from babel import Locale, numbers  # Only a payout needs its tables.

    codes = {code.casefold(): code for code in numbers.list_currencies()}
    english = Locale("en").currencies
    for locale in ("en", "en_001", "sv", "pl", "cs"):  # Between them they have `$`, `US$`, `kr`, `zł` and `Kč`.
        codes = {sign.casefold(): code for code, sign in Locale.parse(locale).currency_symbols.items()} | codes
    codes = {name.casefold(): code for code, name in english.items()} | _SHORT_NAMES | codes
    name = currency.strip().casefold()
    code = codes.get(name) or codes.get(name.removesuffix("s"))
    return counted if code is None else min(counted, numbers.get_currency_precision(code))

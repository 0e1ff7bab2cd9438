"""Who is owed what."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from decimal import Decimal
from operator import attrgetter
from typing import Any

import numpy as np

from entire.contracts.money import amount
from entire.core.arrays import Array, map_shared
from entire.ledger.books import Books
from entire.ledger.members import Member, Status, status_of

_NOTHING = Decimal(0)
_COUNTS = ("invited", "delivered", "rejected", "failed")


@dataclass(slots=True, unsafe_hash=True)  # A frozen one takes five times as long to make.
class Account:
    """One client's line: its confirmed terms, its work, and its pay. `price` is for one accepted update.

    `earned` is owed for good: it is `paid` or `due`. `failed` counts the delivered updates that failed the screen.
    `held` is neither the client's nor the operator's yet, for the reason `held_for`. A ruling took `forfeited`.
    On Flower, `client` is the fingerprint of `public_key`, and `name` is what the operator registered.
    """

    client: str
    participation: float
    reward: float
    price: float
    examples: int
    invited: int
    delivered: int
    rejected: int
    earned: Decimal
    epsilon: float | None
    name: str | None
    public_key: str | None
    held: Decimal = _NOTHING
    forfeited: Decimal = _NOTHING
    paid: Decimal = _NOTHING
    due: Decimal = _NOTHING
    status: Status = "active"
    failed: int = 0
    held_for: str | None = None


@dataclass(frozen=True)
class Statement:
    """Every client's account. `spent` is exactly the sum of what they earned, and is final once `finished`
    with nothing `held`. `budget` is the money of all the `periods`, of which a further one could spend `left`.
    """

    clients: tuple[Account, ...]
    spent: Decimal
    budget: Decimal
    unspent_by_dropouts: Decimal
    currency: str | None
    rounds_completed: int
    finished: bool
    held: Decimal = _NOTHING
    forfeited: Decimal = _NOTHING
    paid: Decimal = _NOTHING
    due: Decimal = _NOTHING
    left: Decimal = _NOTHING
    periods: int = 1


def statement_of(books: Books, only: Sequence[Member] | None = None) -> Statement:
    decimals, members = books.opened.decimals, books.members
    at = slice(None) if only is None else [member.index for member in only]
    money = functools.cache(functools.partial(amount, decimals=decimals))  # Most amounts recur.

    def own(column: Array) -> list[Any]:
        return list(column[at].tolist())

    terms, held_for = own(members.terms), np.full(len(members), None)
    for member in members.where(members.held) if only is None else only:
        held_for[member.index] = member.held_for
    sums = {name: own(getattr(members, name)) for name in ("earned", "held", "forfeited", "paid")}
    sums["due"] = own(members.earned - members.paid)
    columns: dict[str, Iterable[Any]] = {
        **{name: own(getattr(members, name)) for name in ("client", "name", "examples", *_COUNTS)},
        **{name: map(attrgetter(name), terms) for name in ("participation", "reward", "epsilon")},
        **{name: map(money, units) for name, units in sums.items()},
        "price": map_shared(lambda one: one.shown_price(decimals), terms),
        "public_key": [payee and payee.public_key for payee in own(members.payee)],
        "status": map(status_of, own(members.suspended), own(members.left)),
        "held_for": own(held_for),
    }
    total = {name: money(sum(units)) for name, units in sums.items()}
    return Statement(
        clients=tuple(map(Account, *(columns[field.name] for field in fields(Account)))),
        spent=total["earned"],
        budget=money(books.budget),
        unspent_by_dropouts=money(sum(own(members.all_forgone()))),
        currency=books.opened.currency,
        rounds_completed=books.rounds_completed,
        finished=bool(books.periods and books.period.closed),
        held=total["held"],
        forfeited=total["forfeited"],
        paid=total["paid"],
        due=total["due"],
        left=money(books.left),
        periods=len(books.periods),
    )

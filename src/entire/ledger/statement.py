"""Who is owed what."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from entire.contracts.money import amount
from entire.ledger.books import Books
from entire.ledger.members import Member, Status

_NOTHING = Decimal(0)


@dataclass(frozen=True, slots=True)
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
    decimals, members = books.opened.decimals, books.members if only is None else only
    money = functools.cache(functools.partial(amount, decimals=decimals))  # Most amounts recur.
    accounts = tuple(
        Account(
            client=member.client,
            participation=member.terms.participation,
            reward=member.terms.reward,
            price=member.terms.shown_price(decimals),
            examples=member.examples,
            invited=member.invited,
            delivered=member.delivered,
            rejected=member.rejected,
            earned=money(member.earned),
            epsilon=member.terms.epsilon,
            name=member.name,
            public_key=member.payee.public_key if member.payee else None,
            held=money(member.held),
            forfeited=money(member.forfeited),
            paid=money(member.paid),
            due=money(member.due),
            status=member.status,
            failed=member.failed,
            held_for=member.held_for,
        )
        for member in members
    )
    return Statement(
        clients=accounts,
        spent=money(sum(member.earned for member in members)),
        budget=money(books.budget),
        unspent_by_dropouts=money(sum(member.forgone for member in members)),
        currency=books.opened.currency,
        rounds_completed=books.rounds_completed,
        finished=bool(books.periods and books.period.closed),
        held=money(sum(member.held for member in members)),
        forfeited=money(sum(member.forfeited for member in members)),
        paid=money(sum(member.paid for member in members)),
        due=money(sum(member.due for member in members)),
        left=money(books.left),
        periods=len(books.periods),
    )

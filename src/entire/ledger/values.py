"""What each client adds to the model, beside what it earned, and what follows for the next period."""

from dataclasses import dataclass
from decimal import Decimal
from numbers import Integral
from typing import Literal, TypeAlias

from entire.contracts.money import amount
from entire.core.errors import InputError
from entire.ledger.books import Books
from entire.ledger.entries import ClientValue
from entire.ledger.members import Member

Advice: TypeAlias = Literal["invite", "unclear", "review", "unknown"]
_USUAL_REPEATS, _USUAL_TRAININGS, _MOST_REPEATS = 8, 72, 1000
NO_TEST = "The run has no held-out examples, on which a value is measured. Give it a test set."
NO_SUMS = (
    "No values were estimated. That needs held-out examples, two clients that delivered and sent their sums, and a "
    "model that gives each example one class, amount or risk. A client withholds sums that a few of its rows dominate, "
    "as those of a rare class do."
)
PRIVATE = (
    "The run has [privacy], so it has no values. A value is an exact figure on one client's rows, which is what the "
    "noise is there to hide."
)


@dataclass(frozen=True)
class Worth:
    """The `value` is the rise in held-out loss without the client, with its 95% interval, or None if it is unknown.

    It cannot be told from the clients in `alike`. If it is not `explained`, its labels seem unrelated to the model, and
    its held-out rows do not count. `advice` is "invite" if it clearly helps, and "review" if it
    clearly hurts, is not explained, or most of its work failed the screen.
    """

    client: str
    name: str | None
    examples: int
    value: float | None
    low: float | None
    high: float | None
    earned: Decimal
    advice: Advice
    alike: tuple[str, ...] = ()
    explained: bool = True

    @property
    def label(self) -> str:
        return self.name or self.client


@dataclass(frozen=True)
class Values:
    """The `clients` from the most to the least useful, for the model of `period`, whose held-out `loss` is given.

    The `method` is "estimated", or "retrained" with so many `repeats`. `examples` counts the held-out ones.
    """

    clients: tuple[Worth, ...]
    method: str
    period: int
    examples: int
    loss: float | None
    currency: str | None
    repeats: int = 1


def is_private(books: Books) -> bool:
    """In any period, since exact figures would undo that period's promise."""
    return any(period.opened.settings.get("privacy") for period in books.periods)


def has_values(books: Books) -> bool:
    return any(period.valuation for period in books.periods) and not is_private(books)


def check_repeats(retrain: bool, repeats: int | None) -> None:
    if repeats is not None and not retrain:
        raise InputError("Repeats are those of retraining. Ask for retraining too, or leave them out.")
    if repeats is not None and not (isinstance(repeats, Integral) and 0 < repeats <= _MOST_REPEATS):
        raise InputError(f"The number of repeats is {repeats!r}. Give a whole number from 1 to {_MOST_REPEATS}.")


def repeats_of(books: Books, retrain: bool, repeats: int | None) -> int:
    """How often to retrain without each client, or 0 for the estimate. Any retraining that the ledger has will do."""
    check_repeats(retrain, repeats)
    if repeats:
        return int(repeats)
    if retrain and (known := books.period.valuation) and known.method == "retrained":
        return known.repeats
    return retrain * min(_USUAL_REPEATS, max(1, _USUAL_TRAININGS // (1 + len(books.members))))


def needs_working_out(books: Books, repeats: int = 0) -> bool:
    """While a period is open, the values of an earlier one stand."""
    if books.period.closed is None:
        return bool(repeats) or not has_values(books)
    known = books.period.valuation
    return known is None or (bool(repeats) and (known.method, known.repeats) != ("retrained", repeats))


def refuse_values(books: Books, repeats: int = 0, *, has_job: bool = False) -> None:
    """Unless the ledger has them, or they can be worked out."""
    if is_private(books):
        raise InputError(PRIVATE)
    if repeats and books.is_real:
        raise InputError("Only a simulation can retrain, since real partners keep their rows. Leave --retrain out.")
    if not needs_working_out(books, repeats):
        return
    if books.period.closed is None:
        raise InputError("Values are measured when a period closes. Wait for that, or end it with `entire stop`.")
    if books.period.stop_reason == "diverged":
        raise InputError("The model diverged, so no client's value can be measured on it.")
    if len(books.members) < 2:
        raise InputError("The run has one client, and without it there would be no model to compare with.")
    if books.is_real:
        raise InputError(f"{NO_SUMS} Partners are asked only at a period's close, while the server is running.")
    if not (books.is_configured or has_job):
        wanted = '"retrain"' if repeats else "True"
        raise InputError(
            "This run was started from Python, and its folder has neither the model's code nor the data. Make the "
            f"same call again, as entire.train(..., resume=True, value={wanted})."
        )


def values_of(books: Books) -> Values:
    """Of the latest period that has any. The pay is that of the whole programme so far."""
    period = next(period for period in reversed(books.periods) if period.valuation)
    assert period.valuation
    found, decimals = {one.client: one for one in period.valuation.clients}, books.opened.decimals
    members = [books.members[books.indexes[client]] for client in found]
    members += [member for member in books.members if member.client not in found]
    return Values(
        clients=tuple(_worth(member, found.get(member.client), decimals) for member in members),
        method=period.valuation.method,
        period=period.number,
        examples=period.valuation.examples,
        loss=period.valuation.loss,
        currency=books.opened.currency,
        repeats=period.valuation.repeats,
    )


def _worth(member: Member, found: ClientValue | None, decimals: int) -> Worth:
    value, low, high = (found.value.value, found.value.low, found.value.high) if found else (None, None, None)
    advice: Advice = "unknown" if found is None else "invite" if (low or 0) > 0 else "unclear"
    alike, explained = (tuple(found.alike), found.explained) if found else ((), True)
    if (high or 0) < 0 or not explained or member.suspended or 2 * member.failed > member.delivered:
        advice = "review"
    earned = amount(member.earned, decimals)
    return Worth(member.client, member.name, member.examples, value, low, high, earned, advice, alike, explained)

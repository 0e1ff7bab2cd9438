"""Exact money: integer minor units, and prices as fractions of them."""

import functools
import math
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

from entire.core.errors import InputError

MAX_UNITS = 2**62  # SQLite's integers have 64 bits.


@dataclass(frozen=True, slots=True)
class Terms:
    """A confirmed contract, which all who signed the same item share.

    `price` is the pay for an accepted update, in minor units. `epsilon` and `delta` cover earlier periods too.
    """

    participation: float
    reward: float
    price: Fraction
    epsilon: float | None = None
    delta: float | None = None

    def earned(self, updates: int) -> int:
        """The running total is rounded down, never each instalment, so that errors do not add up."""
        numerator, denominator = self.price.as_integer_ratio()
        return updates * numerator // denominator

    def shown_price(self, decimals: int) -> float:
        """The price in the currency, to a float's precision."""
        numerator, denominator = self.price.as_integer_ratio()
        return float(numerator / (denominator * 10**decimals))

    def instalment(self, earlier_updates: int) -> int:
        """The pay for one more update."""
        numerator, denominator = self.price.as_integer_ratio()
        return (earlier_updates * numerator % denominator + numerator) // denominator


@functools.lru_cache(maxsize=4096)
def exact_price(participation: float, reward: float, rounds: int, decimals: int) -> Fraction:
    """r / (q·T) in minor units. Floats that stand for a simple fraction, as 0.1 does, become it."""
    price = Fraction(reward) / (Fraction(participation) * rounds)
    unit = Fraction(10**decimals)
    for simple in (price.limit_denominator(10**6) * unit, (price * unit).limit_denominator(10**6)):
        if abs(simple - price * unit) * 10**14 <= simple:
            return simple
    return price * unit


def to_units(money: float, decimals: int) -> int:
    """An amount as it was written, rounded down to the currency."""
    return int(Fraction(str(money)) * 10**decimals)


def as_budget(units: int, decimals: int) -> float:
    """The largest float that stands for no more than this."""
    budget = float(amount(units, decimals))
    return budget if to_units(budget, decimals) <= units else math.nextafter(budget, 0)


def budget_units(budget: float, decimals: int) -> int:
    units = to_units(budget, decimals)
    if units < 1:
        raise InputError(
            f"contracts.budget = {budget:g} is less than the smallest coin at "
            f"contracts.currency_decimals = {decimals}. Raise one of the two."
        )
    check_countable(units, decimals)
    return units


def check_countable(units: int, decimals: int) -> None:
    if units > MAX_UNITS:
        raise InputError(
            f"The run could pay {units / 10**decimals:g}, but at contracts.currency_decimals = {decimals} the "
            f"ledger counts up to {MAX_UNITS / 10**decimals:.3g}. Use fewer decimals or a larger unit of money."
        )


def amount(units: int, decimals: int) -> Decimal:
    """Minor units as an exact amount of the currency."""
    return Decimal(f"{units}e-{decimals}")

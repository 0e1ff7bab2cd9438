"""From clients' answers to their final terms."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from entire.contracts.confirmation import SignedItems, confirmed_scale
from entire.contracts.money import Terms, budget_units, check_countable, exact_price
from entire.errors import InputError
from entire.federation.fleet import Answer


@dataclass(frozen=True)
class PayRules:
    """`risk` is the accepted chance of reaching the cap; with None there is no scaling and no cap."""

    budget: float
    rounds: int
    decimals: int
    cost_exponent: float
    schedule: str
    risk: float | None
    proven: bool = False

    def scale(self, signed: SignedItems) -> float:
        if self.risk is None:
            return 1.0
        return confirmed_scale(
            signed,
            budget=budget_units(self.budget, self.decimals) / 10**self.decimals,
            rounds=self.rounds,
            cost_exponent=self.cost_exponent,
            schedule=self.schedule,
            risk=self.risk,
            proven=self.proven,
        )


@dataclass(frozen=True)
class SignUp:
    """Terms are in the order of the clients' ids, so a run does not depend on who answered first."""

    terms: list[Terms]
    signed_levels: list[float]
    declined: dict[str, int | None]
    scale: float


def sign_up(answers: Iterable[Answer], rules: PayRules) -> SignUp:
    answers = sorted(answers, key=lambda answer: answer.client)
    signed = [answer for answer in answers if answer.participation > 0]
    if not signed:
        raise InputError(
            f"None of the {len(answers):,} clients signed a contract. Their costs lie above what the menu "
            "pays: design it for higher market.costs."
        )
    scale = rules.scale(SignedItems.of(*np.array([(one.participation, one.reward) for one in signed]).T))
    level_scale = scale ** (1 / rules.cost_exponent)
    terms = [
        Terms(
            client=answer.client,
            participation=answer.participation * level_scale,
            reward=answer.reward * scale,
            examples=answer.examples or 0,
            price=exact_price(
                answer.participation, answer.reward * (scale / level_scale), rules.rounds, rules.decimals
            ),
        )
        for answer in signed
    ]
    most, cap = sum(one.earned(rules.rounds) for one in terms), budget_units(rules.budget, rules.decimals)
    if rules.risk is None:
        check_countable(most, rules.decimals)
    elif 0 < (most - cap) * 10**13 < cap:  # Floats' last digits must not cost a fully funded run its last round.
        shaved = Fraction(cap, rules.rounds) / sum(one.price for one in terms)
        terms = [replace(one, price=one.price * shaved) for one in terms]
    declined = {answer.client: answer.examples for answer in answers if answer.participation == 0}
    return SignUp(terms, [answer.participation for answer in signed], declined, scale)

"""From clients' answers to their final terms."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

from entire.config.schema import Config
from entire.contracts.confirmation import NO_ITEMS, Confirmation, Scales, SignedItems
from entire.contracts.menu import Menu, bound_by_budget
from entire.contracts.money import Terms, budget_units, check_countable, exact_price
from entire.core.errors import InputError
from entire.ledger.entries import SignedUp
from entire.server.fleet import Answer, Fleet
from entire.server.method import Method
from entire.server.offer import Offer

NOBODY_SIGNED = (
    "None of the {:,} clients signed a contract. Their costs lie above what the menu "
    "pays: design it for higher market.costs, or agree on higher prices."
)
_TIMES, _LARGE = 3, 10_000


@dataclass(frozen=True)
class SignUp:
    """A sign-up's outcome: its entry for the ledger, and the deviation of the noise that its terms need."""

    signed: SignedUp
    noise: float


class _Item(NamedTuple):
    """What a client signed, from the menu or by name."""

    level: float
    reward: float
    agreed: bool


def _distinct(items: list[_Item]) -> SignedItems:
    return SignedItems.of([item.level for item in items], [item.reward for item in items])


def ask_clients(fleet: Fleet, offer: Offer) -> tuple[Offer, list[Answer]]:
    """The offer as it was last put, and the answers to it.

    A client tells its size only as it signs. If that is under what was vouched for, the menus are made again for the
    sizes that count, and put to those who signed. So nobody signs a larger size's menu.
    """
    offer = offer.addressed_to(fleet.profiles())
    answers = {answer.client: answer for answer in fleet.offer(offer)}
    counted = [
        replace(one, examples=min(one.examples, answer.examples))
        if one.examples and (answer := answers.get(one.client)) and answer.examples
        else one
        for one in offer.profiles
    ]
    if offer.heeds_sizes and counted != list(offer.profiles):
        first, offer = offer, offer.for_sizes(counted)
        if first.by_size or offer.by_size:
            signers = {one.client: one for one in counted if answers[one.client].participation}
            for answer in fleet.offer(replace(offer, profiles=list(signers.values()))) if signers else ():
                if profile := signers.get(answer.client):
                    has_shrunk = (answer.examples or math.inf) < (profile.examples or 0)
                    answers[answer.client] = Answer(answer.client) if has_shrunk else answer
    return offer, list(answers.values())


class Registrar:
    """Confirms what clients sign on `menu`, within the budget and the privacy that the settings give."""

    def __init__(self, config: Config, menu: Menu) -> None:
        self._contracts, self._rounds, self._method = config.contracts, config.training.rounds, Method.of(config)
        self._exponent = menu.market.cost_exponent
        self.capped = config.contracts.budget_rule == "hard" and bound_by_budget(menu)

    @property
    def budget(self) -> int:
        return budget_units(self._contracts.budget, self._contracts.currency_decimals)

    def scales(self, signed: SignedItems, agreed: SignedItems = NO_ITEMS) -> Scales:
        if not self.capped:
            return Scales()
        proven = self._method.privacy.overrun_risk
        rule = Confirmation(
            budget=self.budget / 10**self._contracts.currency_decimals,
            rounds=self._rounds,
            cost_exponent=self._exponent,
            spend=self._method.schedule.spend,
            risk=min(self._contracts.overrun_risk, proven or 1),
            proven=proven is not None,
        )
        return rule.scales(signed, agreed)

    def sign_up(self, answers: Iterable[Answer], offer: Offer) -> SignUp:
        """Clients are listed in the order of their names, so a run does not depend on who answered first."""
        answers, privacy = sorted(answers, key=lambda answer: (answer.rank, answer.client)), self._method.privacy
        signed = [answer for answer in answers if answer.participation > 0]
        if not signed and answers and all(offer.listing_for(answer.client).refusal for answer in answers):
            first = answers[0].client
            raise InputError(
                f"None of the {len(answers):,} clients may sign. The first is {first!r}: "
                f"{offer.listing_for(first).refusal}."
            )
        if not signed:
            raise InputError(NOBODY_SIGNED.format(len(answers)))
        items = [_Item(answer.participation, answer.reward, answer.agreed) for answer in signed]
        scales = self.scales(
            *(_distinct([item for item in items if item.agreed == agreed]) for agreed in (False, True))
        )
        counts = Counter(items)
        terms = self._within_the_cap([self._scaled(item, scales) for item in counts], list(counts.values()))
        levels = {own.participation: item.level for item, own in zip(counts, terms, strict=True)}
        by_item = dict(zip(counts, terms, strict=True))
        kinds = [(item, offer.pasts.get(answer.client, ())) for item, answer in zip(items, signed, strict=True)]
        places = {kind: place for place, kind in enumerate(dict.fromkeys(kinds))}
        pasts = [(by_item[item].participation, past) for item, past in places if past]
        calibration = privacy.recalibrate(offer.calibration, levels, pasts)
        entry = SignedUp(
            terms=[
                replace(
                    by_item[item],
                    epsilon=calibration.epsilon(by_item[item].participation, past),
                    delta=calibration.delta(past),
                )
                for item, past in places
            ],
            clients=[answer.client for answer in signed],
            picks=[places[kind] for kind in kinds],
            examples=[answer.examples or 0 for answer in signed],
            payees={answer.client: answer.payee for answer in signed if answer.payee},
            commitments={answer.client: answer.commitment for answer in signed if answer.commitment},
            declined={answer.client: answer.examples for answer in answers if answer.participation == 0},
            ceilings=[item.level for item, _ in places],
            scale=min(scales.menu, scales.agreed),
            shown=[offer.places.get(answer.client, 0) for answer in signed] if offer.repriced else [],
        )
        return SignUp(entry, privacy.noise_for(calibration, len(signed)))

    def _scaled(self, item: _Item, scales: Scales) -> Terms:
        level, reward, scale = item.level, item.reward, scales.agreed if item.agreed else scales.menu
        level_scale = scale if item.agreed else scale ** (1 / self._exponent)
        price = exact_price(level, reward * (scale / level_scale), self._rounds, self._contracts.currency_decimals)
        return Terms(level * level_scale, reward * scale, price)

    def _within_the_cap(self, terms: list[Terms], counts: list[int]) -> list[Terms]:
        most = sum(count * own.earned(self._rounds) for own, count in zip(terms, counts, strict=True))
        if not self.capped:
            check_countable(most, self._contracts.currency_decimals)
        elif 0 < (most - self.budget) * 10**13 < self.budget:
            # Floats' last digits must not cost a fully funded run its last round.
            a_round = sum(count * own.price for own, count in zip(terms, counts, strict=True))
            return [replace(own, price=own.price * Fraction(self.budget, self._rounds) / a_round) for own in terms]
        return terms


def believed_sizes(
    claims: Mapping[str, int],
    vouched_most: int | None = None,
    vouched: Mapping[str, int] | None = None,
    typical: int | None = None,
) -> dict[str, int]:
    """What each claim counts for. It is believed up to the operator's word: its own in `vouched`, or `vouched_most`.

    Otherwise nobody counts for more than the `typical` size, if one is known, or than three times all the others
    together. And a large claim that dwarfs all smaller ones counts like the largest that is believed, so that liars
    cannot cover for each other.
    """
    words = {client: word for client in claims if (word := (vouched or {}).get(client, vouched_most))}
    sizes = {client: min(claim, words.get(client, typical or claim)) for client, claim in claims.items()}
    most = _largest_believed(sorted(sizes.values()))
    sizes = {client: size if client in words else min(size, most) for client, size in sizes.items()}
    total = sum(sizes.values())
    return {
        client: size if client in words else min(size, _TIMES * (total - size) or size)
        for client, size in sizes.items()
    }


def _largest_believed(rising: list[int]) -> int:
    """The smaller half is always believed, or one tiny claim would discredit everybody."""
    largest = total = 0
    for place, claim in enumerate(rising):
        if 2 * place >= len(rising) and claim >= _LARGE and claim > _TIMES * total > 0:
            break
        largest, total = claim, total + claim
    return largest

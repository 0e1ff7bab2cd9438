"""Clients that choose by their own utility and train real models, all on this machine."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from entire.accounts.receipts import Notary
from entire.aggregation.assessment import Assessment, Request
from entire.arrays import Array
from entire.contracts.choice import STAYS_OUT, Envelope
from entire.contracts.market import Market, with_costs
from entire.contracts.mechanisms import design
from entire.contracts.menu import Menu, offers_choice
from entire.contracts.money import Terms
from entire.errors import InputError, suggestion
from entire.federation.fleet import Answer, Invitation, Listing, Offer, Reply, Round
from entire.fleets.simulated.cheating import Cheaters
from entire.fleets.simulated.dropouts import Dropouts
from entire.fleets.simulated.workers import Workers
from entire.learning.local import Turn
from entire.weights import Weights


@dataclass(frozen=True)
class Population:
    """The clients in the order of their names, each with its true cost for the whole run.

    `assess` is a client's answer to a request, if it has anything to say. The `absent` are not asked to sign.
    """

    names: Sequence[str]
    costs: Array
    examples: Sequence[int]
    own_loop: bool = False
    commitments: Mapping[str, str] = field(default_factory=dict)
    assess: Callable[[str, Weights, Request], Assessment | None] = lambda client, weights, request: None
    absent: Collection[str] = ()


class SimulatedFleet:
    """A population that answers the menu and trains on this machine's workers."""

    def __init__(self, population: Population, workers: Workers, dropouts: Dropouts, cheaters: Cheaters | None) -> None:
        self._population, self._workers, self._dropouts, self._cheaters = population, workers, dropouts, cheaters
        self._indices = {name: index for index, name in enumerate(population.names)}

    def offer(self, offer: Offer) -> Iterator[Answer]:
        population, names, groups = self._population, self._population.names, defaultdict(list)
        for what, given in (
            ("There are terms for", offer.agreements.deals),
            ("population.absent has", population.absent),
        ):
            if unknown := sorted(set(given) - self._indices.keys()):
                raise InputError(
                    f"{what} the client {unknown[0]!r}, which has no data. {suggestion(unknown[0], names[:20])}"
                )
        absent = set(population.absent)
        for place, name in enumerate(names):
            if name not in absent:
                groups[offer.listing_for(name)].append(place)
        for listing, places in groups.items():
            shown, items = self._picks(offer, listing, population.costs[places])
            for place, item in zip(places, items.tolist(), strict=True):
                level, reward = (0, 0) if item == STAYS_OUT else (shown.participation[item], shown.reward[item])
                name, examples = names[place], population.examples[place]
                commitment = population.commitments.get(name)
                yield Answer(
                    name, float(level), float(reward), examples, population.own_loop, None, commitment, listing.agreed
                )

    def _picks(self, offer: Offer, listing: Listing, costs: Array) -> tuple[Menu, Array]:
        menu, market, everyone = offer.menu, offer.menu.market, self._population.costs
        if offers_choice(menu) or listing.refusal:
            return listing.items, _choices(listing.items, market, costs)
        if menu.mechanism == "stackelberg" or not np.isin(everyone, market.costs).all():
            menu = design(with_costs(market, everyone), menu.budget, menu.mechanism)
        return menu, np.searchsorted(menu.market.costs, costs)

    def attach(self, notary: Notary) -> None:
        """Simulated clients keep no books."""

    def confirm(self, terms: Mapping[str, Terms]) -> None:
        """Simulated clients keep no books."""

    def train(self, current: Round, invitations: Iterable[Invitation]) -> Iterator[Reply]:
        """Replies come in a fixed order, so that a run repeats to the byte. A dropout just stays silent."""
        reachable, names = self._dropouts.reachable(current.number), self._population.names
        turns = (Turn(self._indices[invitation.client], invitation.assignment) for invitation in invitations)
        turns = (turn for turn in turns if reachable[turn.dataset])
        places = [place for place in map(self._indices.__getitem__, current.clients) if reachable[place]]
        updates: Iterable[tuple[int, Weights]]
        if self._cheaters:
            updates = self._with_cheats(self._cheaters, current, places, turns)
        else:
            updates = zip(places, self._workers.train(current.weights, current.local, turns, len(places)), strict=True)
        return (Reply(names[place], current.number, current.attempt, update) for place, update in updates)

    def train_ahead(self, likely: Round, invitations: Iterable[Invitation]) -> Iterator[Reply] | None:
        """Cheats have a memory, and a user's loop may leave traces."""
        is_harmless = not (self._cheaters or self._population.own_loop)
        return self.train(likely, invitations) if is_harmless and self._workers.are_beside else None

    def assess(self, weights: Weights, requests: Mapping[str, Request]) -> dict[str, Assessment]:
        answers = {client: self._population.assess(client, weights, request) for client, request in requests.items()}
        return {client: answer for client, answer in answers.items() if answer}

    def notify(self, event: str, clients: Sequence[str]) -> None:
        """Simulated clients keep no books."""

    def settle(self, clients: Sequence[str]) -> None:
        """Simulated clients keep no books."""

    def _with_cheats(
        self, cheaters: Cheaters, current: Round, places: Sequence[int], turns: Iterable[Turn]
    ) -> Iterator[tuple[int, Weights]]:
        """The honest reply first, so that a cheat can have overheard them."""
        honest = [place for place in places if not cheaters.fakes(place, current.number)]
        faking: list[Turn] = []
        last_honest: list[Turn] = []

        def honest_turns(working: set[int]) -> Iterator[Turn]:
            for turn in turns:
                if turn.dataset in working:
                    last_honest[:] = [turn]
                    yield turn
                else:
                    faking.append(turn)

        sorting, overheard = honest_turns(set(honest)), None
        updates = self._workers.train(current.weights, current.local, sorting, len(honest))
        for place, update in zip(honest, updates, strict=True):
            if place == honest[-1] and update.parameters.shape == current.weights.parameters.shape:
                correction = last_honest[0].assignment.correction
                overheard = update.parameters - (0 if correction is None else correction)
            yield place, update
        next(sorting, None)  # The cheats after the last honest client.
        yield from zip((turn.dataset for turn in faking), cheaters.forge(current, faking, overheard), strict=True)


def _choices(items: Menu, market: Market, costs: Array) -> Array:
    return Envelope(items.participation, items.reward, market.sensitivity, market.cost_exponent).choose(costs)

"""Clients that choose by their own utility and train real models, all on this machine."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

import numpy as np

from entire.contracts.choice import STAYS_OUT, Envelope
from entire.contracts.market import Market, with_costs
from entire.contracts.mechanisms import design
from entire.contracts.menu import Menu, offers_choice
from entire.contracts.money import Terms
from entire.core.arrays import Array
from entire.core.errors import InputError, suggestion
from entire.core.randomness import Randomness
from entire.core.state import State
from entire.core.weights import Weights
from entire.evaluation.assessment import Assessment, Request
from entire.evaluation.readout import ClientSums
from entire.ledger.receipts import ReceiptSigner
from entire.screening.repetition import Work
from entire.server.fleet import Answer, Invitation, Reply, Round
from entire.server.learner import Learner, Turn
from entire.server.offer import Listing, Offer, Profile
from entire.simulation.cheaters import Cheaters


@dataclass(frozen=True)
class Population:
    """The clients in the order of their names, each with its true cost for the whole run.

    The `absent` are not asked to sign, and the `unable` decline.
    """

    names: Sequence[str]
    costs: Array
    examples: Sequence[int]
    commitments: Mapping[str, str] = field(default_factory=dict)
    absent: Collection[str] = ()
    unable: Collection[str] = ()


class SimulatedFleet:
    """A population that answers the menu, and whose work the `learner` does on this machine."""

    is_real = False

    def __init__(
        self,
        population: Population,
        learner: Learner,
        dropouts: "Dropouts | None" = None,
        cheaters: Cheaters | None = None,
    ) -> None:
        self._population, self._learner, self._dropouts, self._cheaters = population, learner, dropouts, cheaters
        self._indices = {name: index for index, name in enumerate(population.names)}

    def profiles(self) -> list[Profile]:
        """A simulation vouches for the true sizes."""
        names, absent = self._population.names, set(self._population.absent)
        if unknown := sorted(absent - self._indices.keys()):
            advice = suggestion(unknown[0], names[:20])
            raise InputError(f"population.absent has the client {unknown[0]!r}, which has no data. {advice}")
        sizes = zip(names, self._population.examples, strict=True)
        return [Profile(name, examples=examples) for name, examples in sizes if name not in absent]

    def offer(self, offer: Offer) -> Iterator[Answer]:
        population, names, groups = self._population, self._population.names, defaultdict(list)
        if unknown := [name for name in offer.absent if name not in self._indices]:
            advice = suggestion(unknown[0], names[:20])
            raise InputError(f"There are terms for the client {unknown[0]!r}, which has no data. {advice}")
        for profile in offer.profiles:
            groups[offer.listing_for(profile.client)].append(self._indices[profile.client])
        for listing, places in groups.items():
            shown, items = self._picks(offer, listing, population.costs[places])
            for place, item in zip(places, items.tolist(), strict=True):
                name, examples = names[place], population.examples[place]
                declines = item == STAYS_OUT or name in population.unable
                level, reward = (0, 0) if declines else (shown.participation[item], shown.reward[item])
                commitment = population.commitments.get(name)
                yield Answer(name, float(level), float(reward), examples, commitment=commitment, agreed=listing.agreed)

    def _picks(self, offer: Offer, listing: Listing, costs: Array) -> tuple[Menu, Array]:
        menu, market, everyone = offer.menu, offer.menu.market, self._population.costs
        if offers_choice(menu) or listing.refusal:
            return listing.items, _choices(listing.items, market, costs)
        if menu.mechanism == "stackelberg" or not np.isin(everyone, market.costs).all():
            menu = design(with_costs(market, everyone), menu.budget, menu.mechanism)
        return menu, np.searchsorted(menu.market.costs, costs)

    def attach(self, signer: ReceiptSigner) -> None:
        """Simulated clients keep no books."""

    def training(self, state: State) -> AbstractContextManager[object]:
        if self._cheaters:
            self._cheaters.state = state
        return self._learner.working()

    def work_of(self, client: str) -> Work:
        place = self._indices[client]
        return lambda weights, local, assignment: self._learner.work(weights, local, Turn(place, assignment))

    def confirm(self, terms: Mapping[str, Terms]) -> None:
        """Simulated clients keep no books."""

    def departed(self) -> Sequence[str]:
        return ()

    def train(self, current: Round, invitations: Iterable[Invitation]) -> Iterator[Reply]:
        """Replies come in a fixed order, so that a run repeats to the byte. A dropout just stays silent."""
        names = self._population.names
        reachable = self._dropouts.reachable(current.number) if self._dropouts else np.ones(len(names), bool)
        turns = (Turn(self._indices[one.client], one.assignment, one.on_made) for one in invitations)
        turns = (turn for turn in turns if reachable[turn.dataset])
        places = [place for place in map(self._indices.__getitem__, current.clients) if reachable[place]]
        updates: Iterable[tuple[int, Weights]]
        if self._cheaters:
            updates = self._with_cheats(self._cheaters, current, places, turns)
        else:
            updates = zip(
                places, self._learner.work_all(current.weights, current.local, turns, len(places)), strict=True
            )
        return (Reply(names[place], current.number, current.attempt, update) for place, update in updates)

    def train_ahead(self, likely: Round, invitations: Iterable[Invitation]) -> Iterator[Reply] | None:
        """Cheats have a memory."""
        return self.train(likely, invitations) if self._learner.works_ahead and not self._cheaters else None

    def assess(self, weights: Weights, requests: Mapping[str, Request]) -> dict[str, Assessment]:
        answers = {name: self._learner.assess(self._indices[name], weights, asked) for name, asked in requests.items()}
        return {client: answer for client, answer in answers.items() if answer}

    def value_sums(
        self, weights: Weights, request: Request, clients: Sequence[str]
    ) -> Iterator[tuple[str, ClientSums]]:
        for client in clients:
            place = self._indices[client]
            forged = self._cheaters and self._cheaters.value_sums(place, weights, request)
            yield client, forged or self._learner.value_sums(place, weights, request)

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
        updates = self._learner.work_all(current.weights, current.local, sorting, len(honest))
        for place, update in zip(honest, updates, strict=True):
            if place == honest[-1] and update.parameters.shape == self._learner.zero_update(current.weights).shape:
                correction = last_honest[0].assignment.correction
                overheard = update.parameters - (0 if correction is None else correction)
            yield place, update
        next(sorting, None)  # The cheats after the last honest client.
        yield from zip((turn.dataset for turn in faking), cheaters.forge(current, faking, overheard), strict=True)


def _choices(items: Menu, market: Market, costs: Array) -> Array:
    return Envelope(items.participation, items.reward, market.sensitivity, market.cost_exponent).choose(costs)


class Dropouts:
    """Who is reachable when. A client is up or down for a whole spell of `outage_rounds`."""

    def __init__(self, availability: Array, outage_rounds: int, randomness: Randomness) -> None:
        self._availability, self._length, self._randomness = availability, outage_rounds, randomness
        self._phases = (randomness.uniform(len(availability), "outage phases") * outage_rounds).astype(int)

    def reachable(self, round_number: int) -> Array:
        if (self._availability == 1).all():
            return np.ones(len(self._availability), dtype=bool)
        spells, draws = (round_number + self._phases) // self._length, np.empty(len(self._availability))
        for spell in np.unique(spells).tolist():
            draws[spells == spell] = self._randomness.uniform(len(draws), "dropouts", spell)[spells == spell]
        return np.asarray(draws < self._availability)

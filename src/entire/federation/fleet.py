"""How the server reaches its clients. It cannot tell a simulated fleet from a real one."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from entire.accounts.pay import Failure
from entire.accounts.receipts import Notary
from entire.aggregation.accountant import Past
from entire.aggregation.assessment import Assessment, Request
from entire.aggregation.privacy import Calibration
from entire.contracts.agreed import Agreements, Deal
from entire.contracts.audit import Audit
from entire.contracts.menu import Menu
from entire.contracts.money import Terms
from entire.local_work import Assignment
from entire.settings.resolved import LocalTraining
from entire.store.entries import Payee
from entire.weights import Weights

_NOTHING = Menu([0], [0])


@dataclass(frozen=True, eq=False)
class Listing:
    """What one client may sign, with the ε and δ that it would then have. `refusal` says why there is nothing."""

    items: Menu
    epsilons: Sequence[float | None]
    agreed: bool = False
    refusal: str | None = None
    delta: float | None = None


_BARRED = Listing(_NOTHING, (), refusal="it is suspended, and waits for a ruling")


@dataclass(frozen=True)
class Offer:
    """What is put to the clients: the menu by type, every item that may be signed, and each level's privacy.

    A client with a deal in `agreements` is offered that alone. One in `places` is offered that one of the `repriced`
    menus, counted from 1. The `barred` wait for a ruling. `pasts` has the privacy that clients have spent, and
    nobody is offered an item that takes it over `max_epsilon` or `max_delta`.
    """

    menu: Menu
    items: Menu
    audit: Audit
    calibration: Calibration
    agreements: Agreements
    repriced: Sequence[Menu] = ()
    places: Mapping[str, int] = field(default_factory=dict)
    barred: Collection[str] = frozenset()
    pasts: Mapping[str, Past] = field(default_factory=dict)
    max_epsilon: float | None = None
    max_delta: float = 1
    _listings: dict[object, Listing] = field(default_factory=dict, init=False, repr=False)

    def listing_for(self, client: str, *names: str) -> Listing:
        """For the client with this id or one of these names. Clients who are shown the same get the same object."""
        if client in self.barred:
            return _BARRED
        deal = next(filter(None, map(self.agreements.deals.get, (client, *names))), None)
        key = deal or self.places.get(client, 0), self.pasts.get(client, ())
        if key not in self._listings:
            self._listings[key] = self._listing(*key)
        return self._listings[key]

    def _listing(self, source: Deal | int, past: Past) -> Listing:
        if (delta := self.calibration.delta(past)) and delta > self.max_delta:
            return Listing(
                _NOTHING, (), refusal=f"another period would take its δ to {delta:g}, over privacy.max_delta"
            )
        if isinstance(source, Deal):
            items = source.menu
        else:
            items = _NOTHING if self.agreements.cover_everyone else [self.items, *self.repriced][source]
        levels = items.participation.tolist() if self.calibration.guarantee else ()
        epsilons, refusal = [self.calibration.epsilon(level, past) for level in levels], None
        allowed = [(epsilon or 0) <= (self.max_epsilon or math.inf) for epsilon in epsilons]
        if not all(allowed):
            items = Menu(items.participation * allowed, items.reward * allowed)
            refusal = None if items.participation.any() else "every item would take its ε over privacy.max_epsilon"
        return Listing(items, epsilons, isinstance(source, Deal), refusal, delta)


@dataclass(frozen=True, slots=True)
class Answer:
    """A client's answer to the menu: the item that it signs, or level 0 if it declines.

    It is `agreed` if the item was for this client alone. Clients are listed by `rank`, and then by `client`.
    """

    client: str
    participation: float = 0
    reward: float = 0
    examples: int | None = None
    own_loop: bool = False
    payee: Payee | None = None
    commitment: str | None = None
    agreed: bool = False
    rank: str = ""


@dataclass(frozen=True)
class Round:
    """What all of a round's invitees are sent. `deadline` is in seconds from now."""

    number: int
    attempt: int
    clients: Sequence[str]
    weights: Weights
    local: LocalTraining
    deadline: float


@dataclass(frozen=True)
class Invitation:
    """One client's call to a round."""

    client: str
    assignment: Assignment
    checked_on: tuple[str, int] | None = None  # With spot checks: the digest and number of the examples it signed with.


@dataclass(frozen=True)
class Reply:
    """A client's answer to a round: the change in the parameters with its buffers, or why there is none."""

    client: str
    round: int
    attempt: int
    content: Weights | Failure


class Fleet(Protocol):
    """The clients, as the server reaches them."""

    def offer(self, offer: Offer) -> Iterable[Answer]:
        """Show the menu and collect the answers."""

    def attach(self, notary: Notary) -> None:
        """Called once the ledger is open, with what signs the receipts."""

    def confirm(self, terms: Mapping[str, Terms]) -> None:
        """Tell each client its final terms. It is called again when a run resumes."""

    def train(self, current: Round, invitations: Iterable[Invitation]) -> Iterator[Reply]:
        """Yield the replies that arrive before the deadline, in any order."""

    def train_ahead(self, likely: Round, invitations: Iterable[Invitation]) -> Iterator[Reply] | None:
        """Begin a round that is not in the ledger yet and may never be, or give None if a client would work for it.

        The replies are those of `train`. They may be dropped unread.
        """

    def notify(self, event: str, clients: Sequence[str]) -> None:
        """Tell these clients how their accounts stand after the event, without waiting for them."""

    def settle(self, clients: Sequence[str]) -> None:
        """Tell each client how its account stands at the period's end."""

    def assess(self, weights: Weights, requests: Mapping[str, Request]) -> Mapping[str, Assessment]:
        """Put each client's request to it. Those that give no valid answer in time are left out."""

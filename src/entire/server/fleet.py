"""How the server reaches its clients. It cannot tell a simulated fleet from a real one."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from entire.config.resolved import LocalTraining
from entire.contracts.money import Terms
from entire.core.state import State
from entire.core.weights import Assignment, Weights
from entire.evaluation.assessment import Assessment, Request
from entire.evaluation.readout import ClientSums
from entire.ledger.entries import Payee
from entire.ledger.paymaster import Failure
from entire.ledger.receipts import ReceiptSigner
from entire.screening.repetition import Work
from entire.server.offer import Offer, Profile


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
    on_made: Callable[[Weights], None] | None = None  # As in a `Turn`.


@dataclass(frozen=True)
class Reply:
    """A client's answer to a round: the change in the parameters with its buffers, or why there is none."""

    client: str
    round: int
    attempt: int
    content: Weights | Failure


class Fleet(Protocol):
    """The clients, as the server reaches them."""

    is_real: bool

    def profiles(self) -> Sequence[Profile]:
        """Who is there to be asked. It is the first step of a sign-up, and no client has seen a menu yet."""

    def offer(self, offer: Offer) -> Iterable[Answer]:
        """Show each client of `offer.profiles` its menu, and collect the answers."""

    def attach(self, signer: ReceiptSigner) -> None:
        """Called once the ledger is open, with what signs the receipts."""

    def training(self, state: State) -> AbstractContextManager[object]:
        """It is entered for a period's rounds. What the fleet keeps in `state` is committed with them."""

    def work_of(self, client: str) -> Work | None:
        """A way to do the client's work again, if its examples are at hand."""

    def confirm(self, terms: Mapping[str, Terms]) -> None:
        """Tell each client its final terms. It is called again when a run resumes."""

    def departed(self) -> Sequence[str]:
        """The confirmed clients who have left since it was last asked."""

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

    def value_sums(
        self, weights: Weights, request: Request, clients: Sequence[str]
    ) -> Iterable[tuple[str, ClientSums]]:
        """From those that answer in time. They sum their held-out examples too if the request is to `evaluate`."""

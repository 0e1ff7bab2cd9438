"""How the server reaches its clients. It cannot tell a simulated fleet from a real one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from entire.contracts.menu import Menu
from entire.contracts.money import Terms
from entire.local_work import Assignment, LocalTraining
from entire.weights import Weights


@dataclass(frozen=True)
class Proposal:
    """`items` is everything that may be signed, and `epsilons` the ε of each level if there is one."""

    menu: Menu
    items: Menu
    epsilons: Mapping[float, float]


@dataclass(frozen=True, slots=True)
class Answer:
    """A client's answer to the menu: the item that it signs, or level 0 if it declines."""

    client: str
    participation: float = 0
    reward: float = 0
    examples: int | None = None
    own_loop: bool = False
    name: str | None = None
    public_key: str | None = None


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
    """`earned` is the client's committed pay so far, in minor units."""

    client: str
    earned: int
    assignment: Assignment


@dataclass(frozen=True)
class Failure:
    outcome: Literal["missed", "rejected"]
    reason: str


@dataclass(frozen=True)
class Reply:
    """`content` is the change in the parameters with the client's buffers, or why there is none."""

    client: str
    round: int
    attempt: int
    content: Weights | Failure


class Fleet(Protocol):
    def offer(self, proposal: Proposal) -> Iterable[Answer]:
        """Show the menu and collect the answers."""

    def confirm(self, terms: Sequence[Terms], epsilons: Mapping[float, float]) -> None:
        """Tell each client its final terms. It is called again when a run resumes."""

    def train(self, current: Round, invitations: Iterable[Invitation]) -> Iterator[Reply]:
        """Yield the replies that arrive before the deadline, in any order."""

    def settle(self, earned: Mapping[str, int]) -> None:
        """Tell each client its total, in minor units."""

"""What a screen is given, and what is asked of it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from entire.core.arrays import Array
from entire.core.state import State
from entire.core.weights import Weights
from entire.ledger.verdicts import Verdict


@dataclass(frozen=True)
class Update:
    """A well-formed reply: the change in the parameters with the client's buffers, and what it was asked to do.

    `correction` is what the client was told to add, and `travel` its local rate times its local steps.
    `commitment` is the digest of its examples that it gave at sign-up.
    """

    client: int
    content: Weights
    correction: Array | None = None
    examples: int = 1
    travel: float = 1.0
    commitment: str | None = None


class Reference(Protocol):
    """Examples that only the server has, in `groups` groups (0 if unusable). `gaps` says what they lack.

    They are `complete` if they are enough, and of every class, to speak against an update.
    """

    @property
    def groups(self) -> int: ...
    @property
    def complete(self) -> bool: ...
    @property
    def gaps(self) -> Sequence[str]: ...
    def directions(self, weights: Weights, sketch: Callable[[Array], Array]) -> Array:
        """Sketched descent directions by (part, group): on the real inputs, and on fake ones."""


class UpdateScreen(Protocol):
    """A learner's screen. All that outlives a round belongs in the run's state, under `screen/`."""

    def review(self, weights: Weights, updates: Iterable[Update]) -> Iterator[tuple[Update, Verdict]]:
        """A verdict on each of a round's updates, in any order. An update is valid until the next is asked for."""

    def can_go_on_from(self, state: State) -> bool:
        """Whether a later period can use what an earlier one's screen stored."""

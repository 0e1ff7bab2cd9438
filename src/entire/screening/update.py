"""What a screen is given, and what is asked of it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

import numpy as np

from entire.core.arrays import Array
from entire.core.state import State
from entire.core.weights import Weights
from entire.ledger.verdicts import Verdict
from entire.screening.geometry import norm

OVERFLOWING = 1e18  # A length whose square does not fit in 32 bits.


class Update:
    """A well-formed reply. `content` is what was sent less the `correction` that the client was told to add.

    Its parameters are a new array, since a fleet reuses its memory and an aggregator may keep what it gets. `norm` is
    their length. `commitment` is the digest of its examples that the client gave at sign-up.
    """

    sketch: Array | None = None  # The screen's.

    @np.errstate(over="ignore", invalid="ignore")
    def __init__(
        self,
        client: int,
        sent: Weights,
        correction: Array | None = None,
        examples: int = 1,
        commitment: str | None = None,
    ) -> None:
        self.client, self.correction, self.examples, self.commitment = client, correction, examples, commitment
        own = sent.parameters.copy() if correction is None else sent.parameters - correction
        self.content, self.norm = Weights(own, sent.buffers), norm(own)
        if not self.norm < OVERFLOWING:
            self.norm = min(math.inf, norm(own.astype(np.float64)))
        self.untouched = not (sent.parameters[-1] or sent.parameters.any())
        self.steer = 0 if correction is None else norm(correction)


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
        """A sketched descent direction for each group."""


class UpdateScreen(Protocol):
    """A learner's screen. All that outlives a round belongs in the run's state, under `screen/`."""

    def prepare(self, update: Update) -> None:
        """Measure what needs the update alone. It may be called in any thread, or not at all."""
        return

    def review(self, weights: Weights, updates: Iterable[Update]) -> Iterator[tuple[Update, Verdict]]:
        """A verdict on each of a round's updates, in any order."""

    def can_go_on_from(self, state: State) -> bool:
        """Whether a later period can use what an earlier one's screen stored."""

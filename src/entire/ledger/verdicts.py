"""The screen's verdicts, and what a client's record of them means for its pay."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

SUSPENDING_DOUBT = 6
Outcome: TypeAlias = Literal["passed", "failed", "abstained"]


SCORES = ("size", "fit", "freshness")


TOO_LARGE = "it is far larger than other clients' updates"


NO_CHANGE = "it does not change the model"


REPEATED = "it is made of earlier updates and models"


COPIED = "it is made of other clients' updates"


NOISE = "what is new in it is noise"


NO_FIT = "it does not look like training on such data"


STALE = "it holds no news about this round's model"


CONTRARY = "it points against training on such data"


IMPOSSIBLE = "no rows can have these sums"


PLAIN_FAULTS = (IMPOSSIBLE, TOO_LARGE, NO_CHANGE, REPEATED, COPIED)  # Honest work does not meet these by bad luck.


class Doubt(NamedTuple):
    """A client's record with the screen since its last ruling.

    A failure raises `level` by 1, a pass lowers it, and an abstention leaves it. `plain` counts the failures
    that are no matter of chance, such as a repeat.
    """

    level: int = 0
    passes: int = 0
    failures: int = 0
    abstentions: int = 0
    plain: int = 0

    def after(self, outcome: Outcome, reason: str | None = None) -> "Doubt":
        if outcome == "failed":
            plain = self.plain + (reason in PLAIN_FAULTS)
            return self._replace(level=self.level + 1, failures=self.failures + 1, plain=plain)
        if outcome == "passed":
            return self._replace(level=max(0, self.level - 1), passes=self.passes + 1)
        return self._replace(abstentions=self.abstentions + 1)

    @property
    def holds_pay(self) -> bool:
        """Whether the pay for the latest update is held, whatever its verdict. If not, all that is held is released.

        Otherwise a cheat that is found out would be paid again as soon as the screen loses its power.
        """
        return self.level > 0

    @property
    def suspends(self) -> bool:
        return self.level >= SUSPENDING_DOUBT

    @property
    def releases_at_close(self) -> bool:
        """If not, what is held waits for a ruling. One failure by chance is excused, however few the updates."""
        plainly = self.plain > self.passes + self.abstentions / 10
        mostly = self.level > 1 and self.failures > self.passes + self.abstentions / 2
        return not (self.suspends or plainly or mostly)


@dataclass(frozen=True)
class Verdict:
    """The screen's finding on one update. An abstention is used like a pass, but vouches for nothing.

    With a `reason`, an update that did not fail is flagged for the operator, and paid all the same. A client may
    be told `outcome` and why it failed, never the scores, which are None where they were not measured. `size` is a
    multiple of the usual norm; `fit` and `freshness` are cosines. An update that is used is first multiplied by
    `scale`, after its correction is taken off.
    """

    outcome: Outcome
    reason: str | None = None
    scale: float = 1.0
    size: float | None = None
    fit: float | None = None
    freshness: float | None = None

    @property
    def failed(self) -> bool:
        return self.outcome == "failed"

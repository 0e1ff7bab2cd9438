"""Pay for a round: whether it fits under the cap, and the entries that settle it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from entire.config.schema import ScreeningSection
from entire.ledger import entries
from entire.ledger.bookkeeper import Bookkeeper
from entire.ledger.books import Books
from entire.ledger.holds import Holds
from entire.ledger.verdicts import SCORES, Verdict


@dataclass(frozen=True)
class Failure:
    """Why an invitation brought no usable update."""

    outcome: Literal["missed", "rejected"]
    reason: str


@dataclass
class RoundRecord:
    """What has happened so far in an open round, by the invitees' indexes.

    An update that fails the screen counts as delivered: as a dropout, it would raise the weight of the next one.
    """

    invited: entries.Invited
    delivered: set[int] = field(default_factory=set)
    failures: dict[int, Failure] = field(default_factory=dict)
    verdicts: dict[int, Verdict] = field(default_factory=dict)
    refusals: list[entries.Refusal] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)
    seconds: float = 0
    stop_reason: entries.StopReason | None = None


class Paymaster:
    """Opens rounds that the budget can bear, and pays for their work.

    With `charges_invitations`, the cap counts every invitation as paid, so that it falls by the draws alone.
    """

    def __init__(self, keeper: Bookkeeper, screening: ScreeningSection, *, charges_invitations: bool) -> None:
        self._holds = Holds(keeper, screening)
        self._keeper, self._charges_invitations = keeper, charges_invitations
        members = keeper.books.members
        at = np.flatnonzero(members.period_invited)
        self._invitations: int = members.pay_between(at, np.zeros_like(at), members.period_invited[at]).sum()

    def open_round(self, drawn: Sequence[int]) -> RoundRecord | entries.StopReason:
        """Record the invitations, which voids any earlier attempt; or say why there can be no round."""
        with self._keeper.transaction() as books:
            if books.period.stop_asked:
                return "stopped"
            indexes = self.invitable(drawn)
            if books.period.opened.capped and self._charge(books, indexes) > books.period.budget:
                return "budget"
            attempt = books.open_round.attempt + 1 if books.open_round else 1
            invited = entries.Invited(round=books.rounds_completed + 1, attempt=attempt, indexes=indexes)
            self._keeper.post(invited)
        return RoundRecord(invited)

    def invitable(self, drawn: Sequence[int]) -> list[int]:
        at = np.array(drawn, int)
        return list(at[self._keeper.books.members.are_invitable(at)].tolist())

    def end_round(self, record: RoundRecord) -> list[int]:
        """Call it inside the keeper's transaction, which also commits the training state. Returns who is suspended."""
        books, delivered, unpaid = self._keeper.books, sorted(record.delivered), defaultdict(list)
        for index in sorted(record.failures):
            unpaid[record.failures[index]].append(index)
        if self._charges_invitations:
            self._invitations = self._charge(books, record.invited.indexes)
        self._keeper.post(
            entries.RoundEnded(
                round=record.invited.round,
                attempt=record.invited.attempt,
                delivered=delivered,
                pay=books.members.next_instalments(np.array(delivered, int)).tolist(),
                held=self._holds.of_round(delivered, record.verdicts),
                verdicts=_as_recorded(delivered, record.verdicts) if record.verdicts else None,
                unpaid=[entries.Unpaid(**vars(failure), indexes=indexes) for failure, indexes in unpaid.items()],
                refusals=record.refusals,
                metrics=record.metrics,
                seconds=record.seconds,
                stop_reason=record.stop_reason,
            )
        )
        return self._holds.after_round(sorted(record.verdicts))

    def _charge(self, books: Books, indexes: Sequence[int]) -> int:
        """The period's total against the cap, if all of these deliver."""
        members, at = books.members, np.array(indexes, int)
        if self._charges_invitations:
            invited = members.period_invited[at]
            return self._invitations + int(members.pay_between(at, invited, invited + 1).sum())
        return books.period.committed + int(members.next_instalments(at).sum())


def _as_recorded(delivered: Sequence[int], verdicts: Mapping[int, Verdict]) -> entries.Verdicts:
    failed, flagged = defaultdict[str, list[int]](list), defaultdict[str, list[int]](list)
    for index in delivered:
        if (verdict := verdicts[index]).failed or verdict.reason:
            (failed if verdict.failed else flagged)[str(verdict.reason)].append(index)
    columns = {name: [getattr(verdicts[index], name) for index in delivered] for name in SCORES}
    return entries.Verdicts(
        failed=failed,
        flagged=flagged,
        abstained=[index for index in delivered if verdicts[index].outcome == "abstained"],
        scores={
            name: [score and round(score, 3) for score in column] for name, column in columns.items() if any(column)
        },
    )

"""Held pay: what is held, and when it is released. Nothing here takes money; only a ruling does."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from entire.config.schema import ScreeningSection
from entire.ledger import entries
from entire.ledger.bookkeeper import Bookkeeper
from entire.ledger.past_periods import screening_of
from entire.ledger.verdicts import Verdict


class Holds:
    """The rules by which verdicts and spot checks hold and release pay. Use it inside the keeper's transaction."""

    def __init__(self, keeper: Bookkeeper, screening: ScreeningSection) -> None:
        self._keeper, self._members = keeper, keeper.books.members
        by_period = [*map(screening_of, keeper.books.periods[:-1]), screening]
        self._awaits_check = {number: one.holds_all_pay for number, one in enumerate(by_period, 1)}
        self._period = len(by_period)

    def of_round(self, delivered: Sequence[int], verdicts: Mapping[int, Verdict]) -> dict[entries.Hold, list[int]]:
        """Whose pay for a round is held, asked before the round is posted."""
        held: dict[entries.Hold, list[int]] = defaultdict(list)
        for index in delivered:
            if index in verdicts and self._members.doubt[index].after(verdicts[index].outcome).holds_pay:
                held["doubted"].append(index)
            elif self._awaits_check[self._period]:
                held["unchecked"].append(index)
        return held

    def after_round(self, judged: Sequence[int]) -> list[int]:
        """Release and suspend as the round's verdicts require. Returns who was suspended."""
        members = self._members
        cleared = (index for index in judged if not members.doubt[index].holds_pay)
        self._clear(cleared, "later updates passed")
        suspended = [index for index in judged if members.doubt[index].suspends]
        for index in suspended:
            self._keeper.post(entries.Suspended(index=index, reason=members[index].failures))
        return suspended

    def at_close(self, checked: entries.SpotChecked | None) -> None:
        members = self._members
        if checked:
            checked = self._unruled(checked)
            self._keeper.post(checked)
            for index, rounds in checked.mismatches.items():
                reason = f"a spot check did not match its update of round {rounds[0]}"
                self._keeper.post(entries.Suspended(index=index, reason=reason))
        cleared = (member.index for member in members.where(members.held) if member.doubt.releases_at_close)
        self._clear(cleared, "the period closed")
        if checked:
            self._release(checked.indexes, self._period, "unchecked", "a spot check matched")

    def _unruled(self, checked: entries.SpotChecked) -> entries.SpotChecked:
        """Work that a ruling has covered is settled."""
        indexes = [
            index for index in checked.indexes if self._members[index].delivered > self._members[index].ruled_after
        ]
        mismatches = {index: checked.mismatches[index] for index in indexes if index in checked.mismatches}
        return entries.SpotChecked(indexes=indexes, mismatches=mismatches)

    def _clear(self, indexes: Iterable[int], reason: str) -> None:
        """Doubt is the client's, whatever the period. What its pay then waits for is each period's own rule."""
        holding = [index for index in indexes if self._members.held[index]]
        for period in self._awaits_check:
            self._release(holding, period, "doubted", reason)

    def _release(self, indexes: Iterable[int], period: int, source: entries.Hold, reason: str) -> None:
        members = self._members
        free = [index for index in indexes if (period, source) in members[index].holds and not members[index].suspended]
        if free:
            waits = source == "doubted" and self._awaits_check[period]
            self._keeper.post(
                entries.Released(
                    source=source,
                    target="unchecked" if waits else "earned",
                    reason=reason,
                    indexes=free,
                    amounts=[members[index].holds[period, source] for index in free],
                    period=period,
                )
            )

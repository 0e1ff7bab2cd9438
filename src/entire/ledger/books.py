"""The books: every balance as a sum of the ledger's entries, each of which must keep the rules to be counted."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import singledispatchmethod

import numpy as np

from entire.core.arrays import Array, objects
from entire.ledger import entries
from entire.ledger.database import DamageError
from entire.ledger.members import Members


class BrokenRuleError(Exception):
    """An entry does not follow from those before it."""


def _require(holds: object, complaint: str) -> None:
    if not holds:
        raise BrokenRuleError(complaint)


def _among(some: Collection[int], indexes: Sequence[int]) -> bool:
    return not some or set(some) <= set(indexes)


@dataclass
class Period:
    """One period's entries, with its money so far. `committed` is all pay for its work, whatever became of it.

    `signers` has the index of each client in `signed`.
    """

    number: int
    opened: entries.PeriodOpened
    began: datetime
    budget: int
    rounds_before: int
    signed: entries.SignedUp | None = None
    signers: Array = field(default_factory=lambda: np.zeros(0, int))
    closed: entries.PeriodClosed | None = None
    valuation: entries.Valuation | None = None
    committed: int = 0
    rounds: list[entries.RoundEnded] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    stop_asked: bool = False
    last_invited: datetime | None = None

    @property
    def last_round(self) -> int:
        """Rounds are numbered through the whole programme."""
        return self.rounds_before + self.opened.rounds

    @property
    def stop_reason(self) -> entries.StopReason | None:
        """Why no more rounds may be run, if a round or the close has said so."""
        last = self.closed or (self.rounds[-1] if self.rounds else None)
        return last.stop_reason if last else None

    @property
    def latest_metrics(self) -> dict[str, float]:
        if self.closed:
            return self.closed.metrics
        return next((ended.metrics for ended in reversed(self.rounds) if ended.metrics), self.opened.start_metrics)

    @property
    def end_reason(self) -> entries.StopReason:
        """With which it would close now."""
        return self.stop_reason or ("completed" if len(self.rounds) == self.opened.rounds else "stopped")


@dataclass(frozen=True)
class DatedPayout:
    """A payout, and when it was recorded."""

    entry: entries.Payout
    time: datetime


class Books:
    """What a ledger's entries add up to. The same rules check an entry when it is written and when it is read.

    `time` and `head` are the latest entry's. A clock that was set back does not take `time` with it.
    `sampled` has, by client and period, the work that is out to be checked.
    `timeline` has the entries with their times, less the invitations, which a round's end repeats.
    """

    opened: entries.Opened

    def __init__(self) -> None:
        self.periods: list[Period] = []
        self.members = Members()
        self.indexes = self.members.indexes
        self.rulings: list[entries.Ruling] = []
        self.sampled: dict[tuple[int, int], entries.Sampled] = {}
        self.payouts: list[DatedPayout] = []
        self.awaited_file: str | None = None  # Of the latest payout, until it is known to be written.
        self.rounds_completed = self.length = 0
        self.time, self.head, self.first_hash = datetime.min.replace(tzinfo=UTC), "", ""
        self.open_round: entries.Invited | None = None
        self.timeline: list[tuple[datetime, entries.Entry]] = []

    @property
    def period(self) -> Period:
        return self.periods[-1]

    @property
    def is_real(self) -> bool:
        """Whether the clients are real, and not simulated."""
        return self.opened.origin == "flower"

    @property
    def is_configured(self) -> bool:
        """Whether the settings describe the whole job, so that any process can go on with it."""
        return self.opened.origin == "command"

    @property
    def has_given_menu(self) -> bool:
        """Whether the latest menu came from the caller's code."""
        return self.period.opened.menu_given or self.opened.origin == "python"

    @property
    def budget(self) -> int:
        return sum(period.opened.added for period in self.periods)

    @property
    def left(self) -> int:
        """What a further period could spend. Forfeited pay is the operator's, but no longer the programme's."""
        return max(0, self.budget - sum(period.committed for period in self.periods))

    @property
    def forfeits(self) -> list[int]:
        return [ruling.index for ruling in self.rulings if ruling.decision == "forfeit"]

    @property
    def secret_mark(self) -> str | None:
        marks = [self.opened.secret_mark, *(period.opened.secret_mark for period in self.periods)]
        return next(filter(None, reversed(marks)), None)

    def read(self, history: Iterable[entries.Posted]) -> "Books":
        for posted in history:
            try:
                self.add(posted)
            except BrokenRuleError as error:
                raise DamageError(f"entry {posted.number} ({posted.entry.kind}) {error}") from None
        if not self.periods or self.period.signed is None:
            raise DamageError(f"it ends at entry {self.length}, before anyone has signed")
        return self

    def add(self, posted: entries.Posted) -> None:
        entry, self.time = posted.entry, max(self.time, posted.time)
        _require(isinstance(entry, entries.Opened) == (self.length == 0), "is out of order")
        _require(self.periods or isinstance(entry, entries.Opened | entries.PeriodOpened), "comes before any period")
        self._count(entry)
        if not isinstance(entry, entries.Invited):
            self.timeline.append((self.time, entry))
        self.length += 1
        self.head, self.first_hash = posted.hash, self.first_hash or posted.hash

    @singledispatchmethod
    def _count(self, entry: entries.Entry) -> None:
        raise NotImplementedError(entry.kind)

    @_count.register
    def _opened(self, entry: entries.Opened) -> None:
        self.opened = entry

    @_count.register
    def _encoded(self, entry: entries.Encoded) -> None:
        _require(self.opened.encoding is None, "replaces the encoding")
        self.opened = self.opened.model_copy(update={"encoding": entry.encoding})

    @_count.register
    def _period_opened(self, entry: entries.PeriodOpened) -> None:
        _require(not self.periods or self.period.closed, "opens a period inside another")
        _require(entry.added >= 0 and entry.rounds > 0, "has no rounds, or negative money")
        number, budget, warnings = len(self.periods) + 1, entry.added + self.left, list(entry.warnings)
        self.periods.append(Period(number, entry, self.time, budget, self.rounds_completed, warnings=warnings))
        self.members.leave_period()

    @_count.register
    def _signed_up(self, entry: entries.SignedUp) -> None:
        _require(self.period.signed is None, "repeats the period's sign-up")
        _require(len(entry.clients) == len(entry.picks) == len(entry.examples), "does not list each client once")
        _require(entry.clients and 0 <= min(entry.picks) <= max(entry.picks) < len(entry.terms), "names no terms")
        _require(all(0 < one.participation <= 1 and one.price >= 0 for one in entry.terms), "has impossible terms")
        lengths = {len(entry.shown), len(self.period.opened.sizes)}
        _require(lengths <= {0, len(entry.clients)}, "does not give each client one menu")
        _require(len(entry.ceilings) in (0, len(entry.terms)), "does not give all terms a ceiling")
        at = self.members.enrol(entry.clients, entry.payees)
        _require(np.bincount(at).max() == 1, "does not list each client once")
        self._require_each(at, ~self.members.awaits_ruling[at], "signs {!r}, who waits for a ruling")
        self.members.sign(at, entry, self.period.number)
        self.period.signed, self.period.signers = entry, at

    @_count.register
    def _left(self, entry: entries.Left) -> None:
        _require(self.period.signed and not self.period.closed, "lies outside a period")
        at = self._distinct(entry.indexes)
        self._require_each(at, ~self.members.left[at], "lets {!r} leave twice")
        self.members.left[at] = True
        self._distinct(list(entry.levels))
        for index, level in entry.levels.items():
            terms = (member := self.members[index]).terms
            _require(member.invitable and terms.participation <= level <= member.ceiling, "breaks a contract")
            member.terms = replace(terms, participation=level, reward=terms.reward * level / terms.participation)

    @_count.register
    def _resumed(self, entry: entries.Resumed) -> None:
        self.period.warnings += [warning for warning in entry.warnings if warning not in self.period.warnings]

    @_count.register
    def _stop_asked(self, entry: entries.StopAsked) -> None:
        _require(self.period.signed and not self.period.closed, "stops no open period")
        self.period.stop_asked = True

    @_count.register
    def _invited(self, entry: entries.Invited) -> None:
        period = self.period
        _require(period.signed and not period.stop_reason and not period.stop_asked, "lies outside a period")
        _require(entry.round == self.rounds_completed + 1 <= period.last_round, "is not for the next round")
        _require(entry.attempt > (self.open_round.attempt if self.open_round else 0), "repeats an attempt")
        _require(self.members.are_invitable(self._distinct(entry.indexes)).all(), "invites a client who is out")
        self.open_round, period.last_invited = entry, self.time

    @_count.register
    def _round_ended(self, entry: entries.RoundEnded) -> None:
        invited, period = self.open_round, self.period
        if invited is None or (invited.round, invited.attempt) != (entry.round, entry.attempt):
            raise BrokenRuleError("ends a round that is not open")
        answered = [*entry.delivered, *(index for group in entry.unpaid for index in group.indexes)]
        _require(sorted(answered) == sorted(invited.indexes), "does not give each invitee one outcome")
        _require(len(entry.pay) == len(entry.delivered), "does not give each update its pay")
        holds = {index: hold for hold, indexes in entry.held.items() for index in indexes}
        _require(_among(holds, entry.delivered), "holds pay for no work")
        at = np.array(entry.delivered, int)
        if entry.pay != (owed := self.members.next_instalments(at)).tolist():
            index, pay, due = next(one for one in zip(at, entry.pay, owed, strict=True) if one[1] != one[2])
            raise BrokenRuleError(f"pays {self.members.client[index]!r} {pay}, but its terms give {due}")
        self.members.deliver(at, owed, holds, period.number)
        if entry.verdicts:
            self._verdicts(entry, entry.verdicts, at)
        for group in entry.unpaid:
            self.members.fail_to_deliver(np.array(group.indexes, int), rejected=group.outcome == "rejected")
        period.committed += sum(entry.pay)
        _require(not period.opened.capped or period.committed <= period.budget, "takes pay over the budget")
        period.rounds.append(entry)
        self.rounds_completed, self.open_round = entry.round, None

    def _verdicts(self, entry: entries.RoundEnded, verdicts: entries.Verdicts, delivered: Array) -> None:
        faults = {index: reason for reason, indexes in verdicts.failed.items() for index in indexes}
        judged = {*verdicts.abstained, *faults}
        _require(
            _among(judged.union(*verdicts.flagged.values()), entry.delivered), "judges an update that did not come"
        )
        _require(all(len(column) == len(entry.delivered) for column in verdicts.scores.values()), "lacks a score")
        note = self.members.note_verdicts
        if judged:
            for reason in verdicts.failed:
                failed = [index for index in faults if faults[index] == reason]
                note(np.array(failed, int), entry.round, "failed", reason)
            note(np.array(list(judged - faults.keys()), int), entry.round, "abstained")
            delivered = np.array([index for index in entry.delivered if index not in judged], int)
        note(delivered, entry.round, "passed")

    @_count.register
    def _released(self, entry: entries.Released) -> None:
        self._transfers(entry.indexes, entry.amounts)
        for index, amount in zip(entry.indexes, entry.amounts, strict=True):
            member = self.members[index]
            holds = member.holds
            keys = [key for key in holds if key[1] == entry.source and entry.period in (None, key[0])]
            held = sum(holds[key] for key in keys)
            _require(amount <= held, f"releases more than is held for {member.client!r}")
            _require(not member.suspended, f"releases the pay of {member.client!r} without a ruling")
            _require(amount == held, f"releases only a part of what is held for {member.client!r}")
            member.end_holds(keys)
            for key in keys:
                member.credit(holds[key], key[0], None if entry.target == "earned" else entry.target)

    @_count.register
    def _suspended(self, entry: entries.Suspended) -> None:
        self._distinct([entry.index])
        self.members[entry.index].suspend(entry.reason)

    @_count.register
    def _spot_checked(self, entry: entries.SpotChecked) -> None:
        for index in self._distinct(entry.indexes).tolist():
            self.members[index].check = index not in entry.mismatches
            self.sampled.pop((index, self.period.number), None)

    @_count.register
    def _sampled(self, entry: entries.Sampled) -> None:
        self._distinct([entry.index])
        _require(1 <= entry.period <= self.period.number and entry.through <= self.rounds_completed, "names no work")
        self.sampled[entry.index, entry.period] = entry

    @_count.register
    def _ruling(self, entry: entries.Ruling) -> None:
        self._distinct([entry.index])
        held = (member := self.members[entry.index]).held_in(entry.period)
        _require(entry.amount == held, f"decides on {entry.amount}, but {held} is held")
        member.rule(entry)
        self.rulings.append(entry)
        self.sampled.pop((entry.index, entry.period or 0), None)

    @_count.register
    def _payout(self, entry: entries.Payout) -> None:
        _require(entry.payout == len(self.payouts) + 1 and not self.awaited_file, "is not the next payout")
        at = self._transfers(entry.indexes, entry.amounts)
        paid = self.members.paid[at] + objects(entry.amounts)
        self._require_each(at, paid <= self.members.earned[at], "pays {!r} more than is due")
        self.members.paid[at] = paid
        self.payouts.append(DatedPayout(entry, self.time))
        self.awaited_file = entry.file

    @_count.register
    def _payout_file(self, entry: entries.PayoutRedirected | entries.PayoutWritten) -> None:
        _require(self.awaited_file and entry.payout == len(self.payouts), "is for no open payout")
        self.awaited_file = entry.file if isinstance(entry, entries.PayoutRedirected) else None

    @_count.register
    def _period_closed(self, entry: entries.PeriodClosed) -> None:
        period = self.period
        _require(period.signed and not period.closed, "closes no open period")
        _require(
            entry.stop_reason != "completed" or self.rounds_completed == period.last_round, "follows too few rounds"
        )
        judged = {scores.client for scores in entry.by_client} | entry.personal.keys()
        _require(judged <= self.indexes.keys(), "has figures of an unknown client")
        period.closed, self.open_round = entry, None
        self._take_values(entry.valuation)

    @_count.register
    def _valued(self, entry: entries.Valued) -> None:
        _require(self.period.closed, "values the model of an open period")
        self._take_values(entry.valuation)

    def _take_values(self, valuation: entries.Valuation | None) -> None:
        named = {name for one in valuation.clients for name in (one.client, *one.alike)} if valuation else set()
        _require(named <= self.indexes.keys(), "has the value of an unknown client")
        self.period.valuation = valuation

    def _distinct(self, indexes: Sequence[int]) -> Array:
        _require(len(set(indexes)) == len(indexes), "names a client twice")
        _require(not indexes or 0 <= min(indexes) <= max(indexes) < len(self.members), "names an unknown client")
        return np.array(indexes, int)

    def _transfers(self, indexes: Sequence[int], amounts: Sequence[int]) -> Array:
        _require(len(indexes) == len(amounts) and min(amounts, default=1) > 0, "lacks a positive amount for a client")
        return self._distinct(indexes)

    def _require_each(self, at: Array, holds: Array, complaint: str) -> None:
        """The complaint names the first client for which the rule does not hold."""
        if not holds.all():
            raise BrokenRuleError(complaint.format(self.members.client[at[holds.argmin()]]))

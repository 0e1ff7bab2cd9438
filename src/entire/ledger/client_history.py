"""All that the ledger says about one client, and nothing about any other."""

from dataclasses import dataclass, field
from datetime import datetime

from entire.contracts.money import Terms
from entire.ledger import entries
from entire.ledger.books import Books
from entire.ledger.dates import Span
from entire.ledger.extracts import is_called


@dataclass(frozen=True)
class Signing:
    """The terms that a client had in one period."""

    time: datetime
    period: int
    rounds: int
    terms: Terms


@dataclass(frozen=True)
class Work:
    """A round to which the client was invited. `pay` is in minor units, and was `held` at first or not."""

    time: datetime
    round: int
    outcome: str
    verdict: str = ""
    pay: int = 0
    held: bool = False


@dataclass(frozen=True)
class Event:
    """Something else that befell its account."""

    time: datetime
    what: str
    amount: int | None = None


@dataclass
class ClientHistory:
    """Collects a client's entries within a span, as the books count them. `client` is its id or its name."""

    client: str
    span: Span
    signings: list[Signing] = field(default_factory=list)
    work: list[Work] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    payouts: list[Event] = field(default_factory=list)
    _index: int | None = None

    def note(self, posted: entries.Posted, books: Books) -> None:
        entry, time = posted.entry, books.time
        if isinstance(entry, entries.SignedUp):
            self._note_sign_up(books)
        if (index := self._index) is None or time < self.span.start:
            return
        match entry:
            case entries.RoundEnded():
                self._note_round(entry, index, books)
            case entries.Released() if index in entry.indexes:
                what = "Released" if entry.target == "earned" else "Cleared, but held for a spot check"
                self.events.append(Event(time, f"{what}: {entry.reason}", entry.amounts[entry.indexes.index(index)]))
            case entries.Suspended() if entry.index == index:
                self.events.append(Event(time, f"Suspended: {entry.reason}"))
            case entries.SpotChecked() if index in entry.indexes:
                self.events.append(Event(time, f"Spot check: {'mismatch' if index in entry.mismatches else 'match'}"))
            case entries.Ruling() if entry.index == index:
                scope = f" for period {entry.period}" if entry.period else ""
                self.events.append(Event(time, f"Ruling to {entry.decision}{scope}: {entry.reason}", entry.amount))
            case entries.Payout() if index in entry.indexes:
                self.payouts.append(Event(time, str(entry.payout), entry.amounts[entry.indexes.index(index)]))

    def _note_sign_up(self, books: Books) -> None:
        if self._index is None:
            named = (index for index, member in enumerate(books.members) if is_called(member, self.client))
            self._index = books.indexes.get(self.client, next(named, None))
        if books.time <= self.span.start:
            self.signings.clear()  # Only the terms that were in force at the start matter.
        if self._index is not None and not (member := books.members[self._index]).left:
            self.signings.append(Signing(books.time, books.period.number, books.period.opened.rounds, member.terms))

    def _note_round(self, ended: entries.RoundEnded, index: int, books: Books) -> None:
        member = books.members[index]
        if index in ended.delivered:
            pay, held = ended.pay[ended.delivered.index(index)], any(index in own for own in ended.held.values())
            verdict = f"failed: {member.fault}" if member.verdict == "failed" else member.verdict or ""
            self.work.append(Work(books.time, ended.round, "delivered", verdict if ended.verdicts else "", pay, held))
        for group in ended.unpaid:
            if index in group.indexes:
                self.work.append(Work(books.time, ended.round, f"{group.outcome}: {group.reason}"))

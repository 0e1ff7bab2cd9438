"""All that the ledger says about one client, and nothing about any other."""

from dataclasses import dataclass, field
from datetime import datetime

from entire.contracts.money import Terms
from entire.ledger import entries
from entire.ledger.books import Books
from entire.ledger.dates import Span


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
    """A client's entries within a span."""

    signings: list[Signing] = field(default_factory=list)
    work: list[Work] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    payouts: list[Event] = field(default_factory=list)

    @classmethod
    def of(cls, books: Books, index: int, span: Span) -> "ClientHistory":
        history, client, periods = cls(), books.members[index].client, iter(books.periods)
        for time, entry in books.timeline:
            if time >= span.end:
                break
            if isinstance(entry, entries.SignedUp):
                period = next(periods)
                if time <= span.start:
                    history.signings.clear()  # Only the terms that were in force at the start matter.
                if client in entry.clients:
                    terms = entry.terms[entry.picks[entry.clients.index(client)]]
                    history.signings.append(Signing(time, period.number, period.opened.rounds, terms))
            elif time >= span.start:
                history._note(entry, index, time)
        return history

    def _note(self, entry: entries.Entry, index: int, time: datetime) -> None:
        match entry:
            case entries.RoundEnded():
                self._note_round(entry, index, time)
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

    def _note_round(self, ended: entries.RoundEnded, index: int, time: datetime) -> None:
        if index in ended.delivered:
            pay, held = ended.pay[ended.delivered.index(index)], any(index in own for own in ended.held.values())
            self.work.append(Work(time, ended.round, "delivered", _verdict(ended.verdicts, index), pay, held))
        for group in ended.unpaid:
            if index in group.indexes:
                self.work.append(Work(time, ended.round, f"{group.outcome}: {group.reason}"))


def _verdict(verdicts: entries.Verdicts | None, index: int) -> str:
    if verdicts is None:
        return ""
    failures = (f"failed: {reason}" for reason, indexes in verdicts.failed.items() if index in indexes)
    return next(failures, "abstained" if index in verdicts.abstained else "passed")

"""The clients' running records: a column for each figure, so that an entry is counted for all its clients at once."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias, TypeVar

import numpy as np

from entire.contracts.money import Terms
from entire.core.arrays import Array, objects
from entire.ledger.entries import Hold, Payee, Ruling, SignedUp
from entire.ledger.verdicts import Doubt, Outcome

Status: TypeAlias = Literal["active", "suspended", "left"]
_Figure = TypeVar("_Figure")
_doubt_after = functools.lru_cache(2**14)(Doubt.after)  # Most clients have the same record as many others.


class _Column(Generic[_Figure]):
    """A figure of a `Member`, which lies in the array of that name in `Members`.

    Money is held as Python's integers, which never overflow.
    """

    def __init__(self, initial: Any = None, dtype: type = object) -> None:
        self.initial: Array = objects([initial]).astype(dtype)

    def __set_name__(self, _: type, name: str) -> None:
        self._name = name

    def __get__(self, member: "Member", _: type) -> _Figure:
        figure: _Figure = vars(member.members)[self._name].item(member.index)
        return figure

    def __set__(self, member: "Member", figure: _Figure) -> None:
        vars(member.members)[self._name][member.index] = figure


@dataclass(slots=True)
class Member:
    """A client that has signed, with its latest terms, its work, and its money in minor units. It follows the books.

    Pay for its work is `earned`, `held` or `forfeited`. `paid` is the part of `earned` that was paid out.
    `holds` has the held pay by the period of the work, and `period` is the last for which it signed.
    `ceiling` is the level that it signed for, before confirmation. `name` is the one that the operator registered.
    `fault` is why its last failed update failed, and `check` how its last spot check came out. `rulings` has those
    that began its record and its sample anew, the last of them after `ruled_after` updates.
    """

    members: "Members"
    index: int

    client = _Column[str]()
    name = _Column[str | None]()
    payee = _Column[Payee | None]()
    terms = _Column[Terms]()
    price_numerator = _Column[int]()
    price_denominator = _Column[int]()
    ceiling = _Column[float](0, float)
    examples = _Column[int]()
    period = _Column[int](0, int)
    invited = _Column[int](0, int)
    delivered = _Column[int](0, int)
    rejected = _Column[int](0, int)
    misses_in_a_row = _Column[int](0, int)
    period_invited = _Column[int](0, int)
    period_delivered = _Column[int](0, int)
    earned = _Column[int](0)
    held = _Column[int](0)
    holds = _Column[Mapping[tuple[int, Hold], int]]({})
    forfeited = _Column[int](0)
    paid = _Column[int](0)
    forgone = _Column[int](0)  # What the invitations that it did not deliver on would have earned, in past periods.
    left = _Column[bool](False, bool)
    suspended = _Column[str | None]()
    awaits_ruling = _Column[bool](False, bool)
    doubt = _Column[Doubt](Doubt())
    failed = _Column[int](0, int)
    fault = _Column[str | None]()
    verdict = _Column[Outcome | None]()
    judged = _Column[int | None]()
    check = _Column[bool | None]()
    rulings = _Column[tuple[Ruling, ...]](())
    ruled_after = _Column[int](0, int)

    def held_in(self, period: int | None) -> int:
        """In all periods, for None."""
        return sum(amount for (number, _), amount in self.holds.items() if period in (None, number))

    @property
    def open_periods(self) -> list[int]:
        """Those on which a ruling is still to be made."""
        return sorted({period for period, _ in self.holds} | ({self.period} if self.awaits_ruling else set()))

    @property
    def status(self) -> Status:
        return status_of(self.suspended, self.left)

    @property
    def held_for(self) -> str | None:
        """Why its pay is held, if any is."""
        if not self.held:
            return None
        if self.suspended or any(hold == "doubted" for _, hold in self.holds):
            return (self.suspended or self.failures) + (", but its spot check matched" if self.check else "")
        return "it waits for a spot check"

    @property
    def failures(self) -> str:
        return f"{self.failed} of {self.delivered} updates failed the screen, the last because {self.fault}"

    @property
    def due(self) -> int:
        return self.earned - self.paid

    @property
    def invitable(self) -> bool:
        return not self.left and not self.suspended

    def credit(self, amount: int, period: int, hold: Hold | None) -> None:
        if hold is None:
            self.earned += amount
        elif amount:
            self.holds = {**self.holds, (period, hold): self.holds.get((period, hold), 0) + amount}
            self.held += amount

    def end_holds(self, keys: Sequence[tuple[int, Hold]]) -> None:
        self.holds = {key: amount for key, amount in self.holds.items() if key not in keys}
        self.held = sum(self.holds.values())

    def suspend(self, reason: str) -> None:
        self.suspended, self.awaits_ruling = "; ".join(filter(None, [self.suspended, reason])), True

    def rule(self, ruling: Ruling) -> None:
        """A release of its latest work lifts a suspension. After a forfeit, it is suspended to the period's end."""
        self.end_holds([key for key in self.holds if ruling.period in (None, key[0])])
        if is_on_latest := ruling.period in (None, self.period):
            self.awaits_ruling, self.doubt = False, Doubt()
            self.rulings += (ruling,)
            self.ruled_after = self.delivered
        if ruling.decision == "release":
            self.earned += ruling.amount
            self.suspended = None if is_on_latest else self.suspended
        else:
            self.forfeited += ruling.amount
            self.suspended = self.suspended or "its held pay was forfeited"


def status_of(suspended: str | None, left: bool) -> Status:
    return "suspended" if suspended else "left" if left else "active"


_INITIAL = {name: column.initial for name, column in vars(Member).items() if isinstance(column, _Column)}


class Members:
    """All who have ever signed. Each figure of a `Member` is an array here, and `at` lists distinct indexes."""

    if TYPE_CHECKING:

        def __getattr__(self, column: str) -> Array: ...

    def __init__(self) -> None:
        self.indexes: dict[str, int] = {}
        vars(self).update({name: initial[:0] for name, initial in _INITIAL.items()})

    def __len__(self) -> int:
        return len(self.client)

    def __getitem__(self, index: int) -> Member:
        return Member(self, index)

    def __iter__(self) -> Iterator[Member]:
        return map(Member, repeat(self), range(len(self)))

    def where(self, column: Array) -> list[Member]:
        """Those whose figure in it is true."""
        return [Member(self, index) for index in np.flatnonzero(column).tolist()]

    def shown_names(self) -> Array:
        """The name of each, or else its id."""
        return np.where(self.name.astype(bool), self.name, self.client)

    def enrol(self, clients: Sequence[str], payees: Mapping[str, Payee]) -> Array:
        """Their indexes. A new client gets the next that is free."""
        indexes, known = self.indexes, len(self)
        at = np.fromiter(map(indexes.get, clients, repeat(-1)), int)
        if new := [clients[place] for place in np.flatnonzero(at < 0).tolist()]:
            at[at < 0] = [indexes.setdefault(client, len(indexes)) for client in new]
            for name, initial in _INITIAL.items():
                vars(self)[name] = np.concatenate([vars(self)[name], initial.repeat(len(indexes) - known)])
            self.client[at[at >= known]] = objects(new)
            for client in payees.keys() & new:
                self.payee[indexes[client]], self.name[indexes[client]] = payees[client], payees[client].name
        return at

    def sign(self, at: Array, signed: SignedUp, period: int) -> None:
        picks, prices = np.array(signed.picks), [terms.price for terms in signed.terms]
        self.terms[at], self.examples[at] = objects(signed.terms)[picks], objects(signed.examples)
        self.price_numerator[at] = objects([price.numerator for price in prices])[picks]
        self.price_denominator[at] = objects([price.denominator for price in prices])[picks]
        self.ceiling[at] = np.array(signed.ceilings or [terms.participation for terms in signed.terms])[picks]
        self.period[at], self.left[at], self.misses_in_a_row[at] = period, False, 0

    def are_invitable(self, at: Array) -> Array:
        invitable: Array = ~(self.left[at] | self.suspended[at].astype(bool))
        return invitable

    def pay_between(self, at: Array, earlier: Array, later: Array) -> Array:
        """What each earns from so many updates in the period to so many, by the rule of `Terms.earned`."""
        numerator, denominator = self.price_numerator[at], self.price_denominator[at]
        pay: Array = later * numerator // denominator - earlier * numerator // denominator
        return pay

    def next_instalments(self, at: Array) -> Array:
        delivered = self.period_delivered[at]
        return self.pay_between(at, delivered, delivered + 1)

    def all_forgone(self) -> Array:
        """With the open period's."""
        forgone, at = self.forgone.copy(), np.flatnonzero(self.period_invited > self.period_delivered)
        forgone[at] += self.pay_between(at, self.period_delivered[at], self.period_invited[at])
        return forgone

    def deliver(self, at: Array, pay: Array, holds: Mapping[int, Hold], period: int) -> None:
        for count in (self.invited, self.period_invited, self.delivered, self.period_delivered):
            count[at] += 1
        self.misses_in_a_row[at] = 0
        if holds:
            is_held = np.isin(at, list(holds))
            for index, amount in zip(at[is_held].tolist(), pay[is_held], strict=True):
                self[index].credit(amount, period, holds[index])
            at, pay = at[~is_held], pay[~is_held]
        self.earned[at] += pay

    def fail_to_deliver(self, at: Array, *, rejected: bool) -> None:
        for count in (self.invited, self.period_invited, self.misses_in_a_row):
            count[at] += 1
        self.rejected[at] += rejected

    def note_verdicts(self, at: Array, round_number: int, outcome: Outcome, fault: str | None = None) -> None:
        self.doubt[at] = objects([_doubt_after(doubt, outcome, fault) for doubt in self.doubt[at].tolist()])
        self.verdict[at], self.judged[at] = outcome, round_number
        if fault:
            self.failed[at] += 1
            self.fault[at] = fault

    def leave_period(self) -> None:
        self.forgone[:], self.left[:] = self.all_forgone(), True
        self.period_invited[:] = self.period_delivered[:] = 0
        self.suspended[~self.awaits_ruling] = None

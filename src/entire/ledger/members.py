"""One client's running record."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from entire.contracts.money import Terms
from entire.ledger.entries import Hold, Payee, Ruling
from entire.ledger.verdicts import Doubt, Outcome

Status: TypeAlias = Literal["active", "suspended", "left"]
_NO_DOUBT = Doubt()


@dataclass(slots=True)
class Member:
    """A client that has signed, with its latest terms, its work, and its money in minor units.

    Pay for its work is `earned`, held or `forfeited`. `paid` is the part of `earned` that was paid out.
    `holds` has the held pay by the period of the work, and `period` is the last for which it signed.
    `fault` is why its last failed update failed, and `check` how its last spot check came out. `rulings` has those
    that began its record and its sample anew, the last of them after `ruled_after` updates.
    """

    client: str
    terms: Terms
    examples: int
    payee: Payee | None = None
    period: int = 1
    invited: int = 0
    delivered: int = 0
    rejected: int = 0
    misses_in_a_row: int = 0
    period_invited: int = 0
    period_delivered: int = 0
    earned: int = 0
    holds: dict[tuple[int, Hold], int] = field(default_factory=dict)
    forfeited: int = 0
    paid: int = 0
    left: bool = False
    suspended: str | None = None
    awaits_ruling: bool = False
    doubt: Doubt = _NO_DOUBT
    failed: int = 0
    fault: str | None = None
    verdict: Outcome | None = None
    judged: int | None = None
    check: bool | None = None
    rulings: tuple[Ruling, ...] = ()
    ruled_after: int = 0
    _forgone_before: int = 0

    @property
    def name(self) -> str | None:
        """Under which the operator registered or invited it."""
        return self.payee.name if self.payee else None

    @property
    def held(self) -> int:
        return sum(self.holds.values()) if self.holds else 0

    def held_in(self, period: int | None) -> int:
        """In all periods, for None."""
        return sum(amount for (number, _), amount in self.holds.items() if period in (None, number))

    @property
    def open_periods(self) -> list[int]:
        """Those on which a ruling is still to be made."""
        return sorted({period for period, _ in self.holds} | ({self.period} if self.awaits_ruling else set()))

    @property
    def status(self) -> Status:
        return "suspended" if self.suspended else "left" if self.left else "active"

    @property
    def held_for(self) -> str | None:
        """Why its pay is held, if any is."""
        if not self.held:
            return None
        if self.suspended or any(hold == "doubted" for _, hold in self.holds):
            return (self.suspended or self.failures) + (", but its spot check matched" if self.check else "")
        return "it waits for a spot check"

    @property
    def doubted_ever(self) -> bool:
        return self.failed > 0 or self.check is False

    @property
    def failures(self) -> str:
        return f"{self.failed} of {self.delivered} updates failed the screen, the last because {self.fault}"

    @property
    def due(self) -> int:
        return self.earned - self.paid

    @property
    def invitable(self) -> bool:
        return not self.left and not self.suspended

    @property
    def forgone(self) -> int:
        """What the invitations that it did not deliver on would have earned."""
        if self.period_invited == self.period_delivered:
            return self._forgone_before
        return self._forgone_before + self.terms.earned(self.period_invited) - self.terms.earned(self.period_delivered)

    def next_instalment(self) -> int:
        return self.terms.instalment(self.period_delivered)

    def deliver(self, pay: int, hold: Hold | None) -> None:
        self.invited += 1
        self.period_invited += 1
        self.delivered += 1
        self.period_delivered += 1
        self.misses_in_a_row = 0
        self.credit(pay, self.period, hold)

    def note_verdict(self, round_number: int, outcome: Outcome, fault: str | None) -> None:
        self.doubt, self.verdict, self.judged = self.doubt.after(outcome, fault), outcome, round_number
        if fault:
            self.failed, self.fault = self.failed + 1, fault

    def fail_to_deliver(self, *, rejected: bool) -> None:
        self.invited += 1
        self.period_invited += 1
        self.rejected += rejected
        self.misses_in_a_row += 1

    def credit(self, amount: int, period: int, hold: Hold | None) -> None:
        if hold is None:
            self.earned += amount
        elif amount:
            self.holds[period, hold] = self.holds.get((period, hold), 0) + amount

    def suspend(self, reason: str) -> None:
        self.suspended, self.awaits_ruling = "; ".join(filter(None, [self.suspended, reason])), True

    def rule(self, ruling: Ruling) -> None:
        """A release of its latest work lifts a suspension. After a forfeit, it is suspended to the period's end."""
        self.holds = {key: amount for key, amount in self.holds.items() if ruling.period not in (None, key[0])}
        if is_on_latest := ruling.period in (None, self.period):
            self.awaits_ruling, self.doubt = False, _NO_DOUBT
            self.rulings += (ruling,)
            self.ruled_after = self.delivered
        if ruling.decision == "release":
            self.earned += ruling.amount
            self.suspended = None if is_on_latest else self.suspended
        else:
            self.forfeited += ruling.amount
            self.suspended = self.suspended or "its held pay was forfeited"

    def leave_period(self) -> None:
        self._forgone_before, self.left = self.forgone, True
        self.period_invited = self.period_delivered = 0
        if not self.awaits_ruling:
            self.suspended = None

    def sign_again(self, terms: Terms, examples: int, period: int) -> None:
        self.terms, self.examples, self.period, self.left = terms, examples, period, False
        self.misses_in_a_row = 0

"""The operator's decision on a client's held pay, which is the only way to take money."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias

from entire.core.errors import InputError, suggestion
from entire.ledger import migrations
from entire.ledger.bookkeeper import keeping_books, read_books
from entire.ledger.books import Books
from entire.ledger.entries import Ruling
from entire.ledger.folder import STATEMENT, require_writable
from entire.ledger.past_periods import screening_of

if TYPE_CHECKING:  # It loads cryptography.
    from entire.ledger.findings import SignedFinding

Decision: TypeAlias = Literal["release", "forfeit"]
MAX_REASON = 2000


def find_client(books: Books, client: str) -> int:
    """By its id or, on Flower, by the name under which it was registered."""
    if client in books.indexes:
        return books.indexes[client]
    names = books.members.name.tolist()
    named = [index for index, name in enumerate(names) if name == client]
    if len(named) > 1:
        ids = ", ".join(books.members[index].client for index in named)
        raise InputError(f"{len(named)} clients have the name {client!r}. Give one of their ids: {ids}.")
    if not named:
        known = [name or member.client for name, member in zip(names[:20], books.members, strict=False)]
        advice = suggestion(client, known) if len(names) <= 20 else "`entire statement` lists those who did."
        raise InputError(f"No client {client!r} has signed in this run. {advice}")
    return named[0]


def rule(
    folder: Path,
    client: str,
    decision: Decision,
    reason: str,
    on_wait: Callable[[int], None] = lambda _: None,
    period: int | None = None,
    finding: "SignedFinding | None" = None,
    shown: Ruling | None = None,
) -> tuple[Ruling, Books]:
    """It also works while the run goes on, between two commits. `on_wait` is told the round that may hold it up.

    If the operator was `shown` the planned ruling, no other is made.
    """

    def ruling_on(books: Books) -> Ruling:
        ruling = planned_ruling(books, client, decision, reason, period, finding)
        if shown not in (None, ruling):
            raise InputError(f"The pay that is held for {client!r} has changed meanwhile, so no ruling was made.")
        return ruling

    ruling_on(books := read_books(folder))  # A refusal leaves the folder as it is.
    require_writable(folder, "no ruling was made")
    if books.open_round:
        on_wait(books.open_round.round)
    with keeping_books(folder) as keeper, keeper.transaction() as books:
        ruling = ruling_on(books)
        (folder / STATEMENT).unlink(missing_ok=True)  # Better none than one that is out of date.
        keeper.post(ruling)
    return ruling, books


def planned_ruling(
    books: Books, client: str, decision: Decision, reason: str, period: int | None, finding: "SignedFinding | None"
) -> Ruling:
    if not 0 < len(reason.strip()) <= MAX_REASON:
        raise InputError(f"A ruling needs a reason of 1 to {MAX_REASON:,} characters. Give one with --reason.")
    if finding:
        finding.check_against(books, find_client(books, client), period)
    ruling = _ruling(books, client, decision, reason, finding.period if finding else period)
    return ruling.model_copy(update={"finding": finding.text}) if finding else ruling


def _ruling(books: Books, client: str, decision: Decision, reason: str, period: int | None) -> Ruling:
    index = find_client(books, client)
    member = books.members[index]
    last = next((ruling for ruling in reversed(books.rulings) if ruling.index == index), None)
    periods = member.open_periods
    if member.suspended and decision == "release" and (period or not periods):
        periods.append(member.period)  # To lift the suspension that came with a forfeit.
    if not periods or period not in (None, *periods):
        earlier = f" The ledger has a ruling to {last.decision} already: {last.reason!r:.200}." if last else ""
        scope = "" if period is None else f" in period {period}"
        raise InputError(
            f"No pay is held for {client!r}{scope}, so there is nothing to {decision}.{earlier} Earned pay is final."
        )
    # After a ruling on an earlier period, the same command typed twice must not go on to the next.
    looked_back = last is not None and last not in member.rulings
    if period is None and (looked_back or any(screening_of(books.periods[one - 1]).spot_checks for one in periods)):
        sampled = [one for one in periods if (index, one) in books.sampled]
        if len(sampled) != 1 and (looked_back or periods != [member.period]):
            raise InputError(
                f"A spot check covers one period, and so does a ruling. Still open for {client!r}: "
                f"{', '.join(f'period {one}' for one in periods)}. Name the one that was checked, with --period."
            )
        (period,) = sampled or periods
    can_check = period and migrations.is_repeatable(books.periods[period - 1])
    if decision == "release" and period and can_check and (unchecked := _delivered_since_sampled(books, index, period)):
        raise InputError(
            f"{client!r} has delivered {unchecked:,} more of period {period}'s updates since `entire spot-check` wrote "
            "its work, and a release would pay for those unchecked. Write the work again, and have that repeated."
        )
    return Ruling(index=index, decision=decision, amount=member.held_in(period), reason=reason.strip(), period=period)


def _delivered_since_sampled(books: Books, index: int, period: int) -> int:
    sampled = books.sampled.get((index, period))
    through = sampled.through if sampled else books.rounds_completed
    return sum(index in ended.delivered for ended in books.periods[period - 1].rounds if ended.round > through)

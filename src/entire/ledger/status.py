"""How a run stands, also while a period is open."""

import os
from dataclasses import dataclass, field
from datetime import datetime

from entire.core.files import given_path
from entire.ledger.bookkeeper import read_books
from entire.ledger.entries import StopReason
from entire.ledger.result import Progress, history_of
from entire.ledger.statement import Statement, statement_of


@dataclass(frozen=True)
class Status:
    """The latest `period` as of the ledger's last entry, which has this `time`. Rounds count through all periods.

    `invited` names the clients of a round that is still open. `stop_reason` is None until the period has closed.
    `metrics` are the latest that were measured, and `history` has each committed round.
    """

    period: int
    rounds_completed: int
    last_round: int
    invited: tuple[str, ...]
    stop_asked: bool
    stop_reason: StopReason | None
    metrics: dict[str, float]
    declined: tuple[str, ...]
    warnings: tuple[str, ...]
    time: datetime
    statement: Statement = field(repr=False)
    history: tuple[Progress, ...] = field(repr=False)


def status(folder: str | os.PathLike[str]) -> Status:
    """How the run in `folder` stands, whether it is live, interrupted or finished. It neither waits nor writes."""
    books = read_books(given_path(folder))
    period, invited = books.period, books.open_round.indexes if books.open_round else []
    return Status(
        period=period.number,
        rounds_completed=books.rounds_completed,
        last_round=period.last_round,
        invited=tuple(books.members[index].client for index in invited),
        stop_asked=period.stop_asked,
        stop_reason=period.closed.stop_reason if period.closed else None,
        metrics=period.latest_metrics,
        declined=tuple(period.signed.declined if period.signed else ()),
        warnings=tuple(period.warnings),
        time=books.time,
        statement=statement_of(books),
        history=tuple(history_of(books)),
    )

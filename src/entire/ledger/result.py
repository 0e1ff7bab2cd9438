"""A finished run, read back from its books."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal

import numpy as np

from entire.contracts.money import amount
from entire.ledger.books import Books
from entire.ledger.entries import Baseline, ClientScores, ColumnUse, RoundEnded, StopReason
from entire.ledger.statement import Statement, statement_of


@dataclass(frozen=True)
class Result:
    """What a run achieved and what it cost.

    `accuracy` and `metrics` are the saved model's on the test set. `scale` is the factor by which
    confirmation lowered the signed rewards. `missing_data_share` is the share of the examples held by
    clients that declined or never delivered; a real client that declines does not reveal its size.
    `failed` counts the `updates` that the screen kept out of the model, and `unchecked` says what it could not see.
    `held` is pay that waits for a ruling, and is no part of `spent`. A further period could spend `left`.
    Money, rounds and updates are those of all periods, and the rest is of the latest `period`.

    `confusion_matrix` has a row for each true class. With no test set, the figures are `measured_at_clients`.
    `by_client` sets the model beside each client's own. `best_round` gave the saved model, if one was selected.
    On a table, `baselines` sets it beside other models, and `columns` says which matter.
    `training_path` says how simulated clients trained a network: compiled, replayed, or plain and why.
    """

    accuracy: float | None
    metrics: dict[str, float]
    rounds_completed: int
    stop_reason: StopReason
    updates: int
    missed: int
    rejected: int
    refused: int
    spent: Decimal
    budget: Decimal
    overspent: Decimal
    unspent_by_dropouts: Decimal
    scale: float
    declined: tuple[str, ...]
    never_delivered: tuple[str, ...]
    missing_data_share: float
    train_seconds: float
    warnings: tuple[str, ...]
    statement: Statement = field(repr=False)
    failed: int = 0
    held: Decimal = Decimal(0)
    suspended: tuple[str, ...] = ()
    unchecked: tuple[str, ...] = ()
    start_metrics: dict[str, float] = field(default_factory=dict)  # Before the period's first round.
    confusion_matrix: list[list[int]] | None = field(default=None, repr=False)
    by_client: tuple[ClientScores, ...] = field(default=(), repr=False)
    measured_at_clients: bool = False
    best_round: int | None = None
    left: Decimal = Decimal(0)
    period: int = 1
    baselines: tuple[Baseline, ...] = field(default=(), repr=False)
    columns: tuple[ColumnUse, ...] = field(default=(), repr=False)
    training_path: str = ""


@dataclass(frozen=True)
class Progress:
    """Where a run stood after one round. `spent` includes held pay, and `metrics` is empty unless it was evaluated."""

    round: int
    invited: int
    accepted: int
    spent: Decimal
    metrics: dict[str, float]
    period: int


def result_of(books: Books) -> Result:
    period, statement = books.period, statement_of(books)
    assert period.signed and period.closed
    members, metrics, declined = books.members, period.closed.metrics, period.signed.declined
    rounds = [ended for each in books.periods for ended in each.rounds]
    declined_examples = sum(examples or 0 for examples in declined.values())
    silent = ~members.left & (members.invited > 0) & (members.delivered == 0)
    all_examples = declined_examples + members.examples[~members.left].sum()
    return Result(
        accuracy=metrics.get("accuracy"),
        metrics=metrics,
        rounds_completed=statement.rounds_completed,
        stop_reason=period.closed.stop_reason,
        updates=int(members.delivered.sum()),
        missed=int(np.sum(members.invited - members.delivered - members.rejected)),
        rejected=int(members.rejected.sum()),
        refused=sum(len(ended.refusals) for ended in rounds),
        spent=statement.spent,
        budget=statement.budget,
        overspent=max(statement.spent + statement.held + statement.forfeited - statement.budget, Decimal(0)),
        unspent_by_dropouts=statement.unspent_by_dropouts,
        scale=period.signed.scale,
        declined=tuple(declined),
        never_delivered=tuple(members.client[silent]),
        missing_data_share=(declined_examples + members.examples[silent].sum()) / (all_examples or 1),
        train_seconds=float(sum(ended.seconds for ended in rounds)),
        warnings=(*period.warnings, *quality_regression(period.opened.start_metrics, metrics)),
        start_metrics=period.opened.start_metrics,
        statement=statement,
        failed=int(members.failed.sum()),
        held=statement.held,
        suspended=tuple(members.client[members.suspended.astype(bool)]),
        unchecked=tuple(period.opened.unchecked),
        confusion_matrix=period.closed.diagnostics.confusion if period.closed.diagnostics else None,
        by_client=tuple(period.closed.by_client),
        measured_at_clients=period.closed.measured_at_clients,
        best_round=period.closed.best_round,
        left=statement.left,
        period=period.number,
        baselines=tuple(period.closed.baselines),
        columns=tuple(period.closed.columns),
        training_path=period.opened.training_path,
    )


def history_of(books: Books) -> list[Progress]:
    history, spent = [], 0
    for period in books.periods:
        for ended in period.rounds:
            spent += sum(ended.pay)
            history.append(_progress(ended, amount(spent, books.opened.decimals), period.number))
    return history


def latest_progress(books: Books) -> Progress:
    spent = sum(period.committed for period in books.periods)
    return _progress(books.period.rounds[-1], amount(spent, books.opened.decimals), books.period.number)


def _progress(ended: RoundEnded, spent: Decimal, period: int) -> Progress:
    invited = len(ended.delivered) + sum(len(group.indexes) for group in ended.unpaid)
    return Progress(ended.round, invited, len(ended.delivered), spent, dict(ended.metrics), period)


def quality_regression(before: Mapping[str, float], after: Mapping[str, float]) -> list[str]:
    """By the accuracy if that has changed, and else by the loss."""
    shared = before.keys() & after.keys()
    if "accuracy" in shared and before["accuracy"] != after["accuracy"]:
        is_worse = after["accuracy"] < before["accuracy"]
        change = f"accuracy fell from {before['accuracy']:.2%} to {after['accuracy']:.2%}"
    elif "loss" in shared:
        is_worse = after["loss"] > before["loss"] + 1e-6 * abs(before["loss"])
        change = f"loss rose from {before['loss']:.4g} to {after['loss']:.4g}"
    else:
        return []
    remedy = 'For pretrained weights use training.recipe = "finetune", or a lower training.learning_rate.'
    return [f"The model ended worse than it started: its test {change}. {remedy}"] if is_worse else []

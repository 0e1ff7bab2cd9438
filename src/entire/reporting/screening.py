"""The report's part on screening: what was checked, what is held and why, and each doubted client's scores."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from entire.contracts.money import amount
from entire.core.text import Sheet, counted, money, spread
from entire.ledger.books import Books
from entire.ledger.statement import Statement, statement_of
from entire.reporting.accounts import holds_sheets, payee
from entire.reporting.charts import Chart, Series
from entire.reporting.page import Part

_MOST_CHARTS, _MOST_POINTS, _MOST_ROWS = 24, 500, 200
_COSINES = ("fit", "freshness")


@dataclass(frozen=True)
class _Judged:
    """One update's verdict and scores."""

    round: int
    failed: bool
    scores: dict[str, float]


def screening_part(books: Books, statement: Statement) -> Part:
    members = books.members
    doubted = np.flatnonzero((members.failed > 0) | np.equal(members.check, False)).tolist()
    charted = sorted(doubted, key=lambda index: (members[index].check is not False, -members[index].failed))
    charted = sorted(charted[:_MOST_CHARTS])
    charts = scores_charts(books, charted)
    lines = [*_tally(books), *books.period.opened.unchecked]
    if len(doubted) > len(charted):
        lines.append(f"Scores are drawn for the {len(charted)} most doubted of {len(doubted):,} clients.")
    if flags := _flags(books, statement):
        lines.append(
            "Flagged updates are paid, since honest work on unlike data can look the same. Those that are far too "
            "large, contrary, or large and unlike stay out of the model. Ask these clients about their data and its "
            "units, or have their work repeated."
        )
    sheets = [*holds_sheets(statement, _MOST_ROWS), *flags, *_rulings(books, statement)]
    return Part("Screening", lines, charts, sheets)


def scores_charts(books: Books, indexes: list[int]) -> list[Chart]:
    """One for each of these clients that the screen has judged."""
    judged = _judged(books, set(indexes))
    accounts = statement_of(books, [books.members[index] for index in indexes]).clients
    pairs = zip(indexes, accounts, strict=True)
    return [_scores_chart(index, payee(account), judged[index]) for index, account in pairs if judged[index]]


def _tally(books: Books) -> list[str]:
    rounds = [(ended, ended.verdicts) for period in books.periods for ended in period.rounds if ended.verdicts]
    updates, failed = sum(len(ended.delivered) for ended, _ in rounds), int(books.members.failed.sum())
    abstained = sum(len(verdicts.abstained) for _, verdicts in rounds)
    checks = [check for check in books.members.check.tolist() if check is not None]
    lines = []
    if updates:
        lines.append(
            f"Of {counted(updates, 'update')}, the screen passed {updates - failed - abstained:,}, failed {failed:,} "
            f"and abstained on {abstained:,}."
        )
    if checks:
        lines.append(f"The spot checks of {sum(checks):,} of {counted(len(checks), 'client')} matched.")
    return lines


def _judged(books: Books, indexes: set[int]) -> dict[int, list[_Judged]]:
    judged = defaultdict(list)
    for ended in (ended for period in books.periods for ended in period.rounds if indexes):
        if verdicts := ended.verdicts:
            failed = {index for group in verdicts.failed.values() for index in group}
            for place, index in enumerate(ended.delivered):
                if index in indexes:
                    scores = {name: column[place] for name, column in verdicts.scores.items()}
                    known = {name: score for name, score in scores.items() if score is not None}
                    judged[index].append(_Judged(ended.round, index in failed, known))
    return judged


def _scores_chart(index: int, name: str, judged: list[_Judged]) -> Chart:
    """Cosines where there is a reference, and else the size. A failed update without a score is marked at 0."""
    judged = [judged[place] for place in spread(len(judged), _MOST_POINTS)]
    cosines = [score for score in _COSINES if any(score in one.scores for one in judged)]
    shown, rounds = cosines or ["size"], np.array([one.round for one in judged])
    series = [Series(score, rounds, [one.scores.get(score, math.nan) for one in judged], "marked") for score in shown]
    if failed := [one for one in judged if one.failed]:
        heights = [one.scores.get(shown[-1], one.scores.get(shown[0], 0.0)) for one in failed]
        series.append(Series("failed", [one.round for one in failed], heights, "crosses"))
    label = "cosine with the reference" if cosines else "size, as a multiple of the usual"
    return Chart(f"scores-{index}", f"Scores of {name[:40]}", "round", label, series)


def _flags(books: Books, statement: Statement) -> list[Sheet]:
    """The clients with more than one flagged update, and the commonest reason."""
    reasons = defaultdict[int, Counter[str]](Counter)
    for ended in (ended for period in books.periods for ended in period.rounds):
        for reason, indexes in ended.verdicts.flagged.items() if ended.verdicts else ():
            for index in indexes:
                reasons[index][reason] += 1
    rows = [
        [payee(statement.clients[index]), own.most_common(1)[0][0], f"{own.total():,}"]
        for index, own in sorted(reasons.items(), key=lambda pair: -pair[1].total())[:_MOST_ROWS]
        if own.total() > 1
    ]
    return [Sheet("Flagged, and paid", ["client", "why", "updates"], rows, text_columns=2)] if rows else []


def _rulings(books: Books, statement: Statement) -> list[Sheet]:
    rows = [
        [
            payee(statement.clients[ruling.index]),
            ruling.decision + (f" for period {ruling.period}" if ruling.period else ""),
            ruling.reason,
            money(amount(ruling.amount, books.opened.decimals)),
        ]
        for ruling in books.rulings
    ]
    return [Sheet("Rulings", ["client", "decision", "reason", "amount"], rows, text_columns=3)] if rows else []

"""A run's headline score and its learning curves, also while a period is open. The report and the console show them."""

from decimal import Decimal

from entire.core.text import counted, number, percent, spread
from entire.ledger.books import Books
from entire.ledger.result import Progress, history_of
from entire.reporting.charts import Chart, Series
from entire.reporting.page import Card


def main_score(books: Books) -> str:
    """The metric that stands for the model: one that was followed through the rounds, or measured at the clients."""
    closed = books.period.closed
    measured = {name for period in books.periods for ended in period.rounds for name in ended.metrics}
    followed = [
        name
        for name in books.period.latest_metrics
        if name != "loss" and (name in measured or not closed or closed.measured_at_clients)
    ]
    return "accuracy" if "accuracy" in followed else next(iter(followed), "loss")


def score_card(books: Books) -> Card:
    closed, metrics, score = books.period.closed, books.period.latest_metrics, main_score(books)
    if not metrics:
        return Card("Test score", "–", "not measured" if closed else "measured when the period closes")
    return Card(
        f"Test {score}",
        (percent if score == "accuracy" else number)(metrics.get(score)),
        f"after {counted((closed and closed.best_round) or books.rounds_completed, 'round')}",
        bad=books.period.stop_reason == "diverged",
    )


def learning_charts(books: Books) -> list[Chart]:
    """The score against the rounds and against the money, if it was followed."""
    score, currency = main_score(books), books.opened.currency
    history = [Progress(0, 0, 0, Decimal(0), books.periods[0].opened.start_metrics, 1), *history_of(books)]
    rows = [row for row in history if score in row.metrics]
    rows = [rows[index] for index in spread(len(rows), 1000)]
    label, factor = ("test accuracy (%)", 100) if score == "accuracy" else (f"test {score}", 1)
    pay = "pay, held included" if books.members.held.any() or books.members.forfeited.any() else "spent"
    axes = {"round": ("rounds", "round"), "spent": ("money", f"{pay} ({currency})" if currency else pay)}
    return [
        Chart(
            f"learning-by-{noun}",
            f"Test {score} against {noun}",
            x_label,
            label,
            [
                Series(
                    "",
                    [row.round if x == "round" else float(row.spent) for row in rows],
                    [factor * row.metrics[score] for row in rows],
                    "marked" if len(rows) <= 30 else "line",
                )
            ],
        )
        for x, (noun, x_label) in axes.items()
        if rows
    ]

"""The files that a finished run leaves beside its model."""

from pathlib import Path

import numpy as np

from entire.contracts.agreed import Agreements
from entire.contracts.audit import audit_offer, audit_sizes
from entire.core.files import write_whole
from entire.core.text import counted, csv_bytes, money, percent, spread
from entire.ledger.books import Books
from entire.ledger.folder import CLIENTS, METRICS, STATEMENT
from entire.ledger.members import Members
from entire.ledger.result import history_of, result_of
from entire.reporting.accounts import contracts_sheet, start_lines, statement_csv, statement_sheet, summary_lines
from entire.reporting.charts import Chart, Series
from entire.reporting.learning import learning_charts, main_score, score_card
from entire.reporting.menu_charts import report_charts
from entire.reporting.menus import audit_lines, offer_sheets
from entire.reporting.page import Card, Part, write_page
from entire.reporting.programme import programme_parts
from entire.reporting.quality import client_rows, quality_parts
from entire.reporting.screening import screening_part
from entire.reporting.settings import applying, settings_sheet
from entire.reporting.values import values_part
from entire.server.offer import PRIVATE_SIZES


def write_run_files(folder: Path, books: Books, *, redraw: bool = True) -> None:
    """No chart depends on a ruling or a payout, so after one the report keeps the figures that it has."""
    result, history = result_of(books), history_of(books)
    rows = [vars(row) | row.metrics for row in history]
    measured = sorted({name for row in history for name in row.metrics})
    periods = ["period"] * (len(books.periods) > 1)
    write_whole(folder / METRICS, csv_bytes(rows, ["round", "invited", "accepted", "spent", *measured, *periods]))
    write_whole(folder / STATEMENT, statement_csv(result.statement))
    if scores := client_rows(result):
        write_whole(folder / CLIENTS, csv_bytes(scores, list(dict.fromkeys(name for row in scores for name in row))))
    else:
        (folder / CLIENTS).unlink(missing_ok=True)  # An earlier period's.

    settings, offered, statement = books.period.opened.settings, books.period.opened.menus[0], result.statement
    menu, by_size, epsilons = offered.menu, offered.size_menus, dict(offered.epsilons)
    floor, agreements = settings["contracts"]["min_participation"], offered.agreements or Agreements()
    budget = settings["contracts"]["budget"] if books.period.number > 1 else float(result.budget)
    of_menu = audit_sizes(by_size, floor) if by_size else audit_offer(menu, offered.items, floor)
    checked, score = agreements.audit(of_menu, menu.market, budget, floor), main_score(books)
    cards = [
        score_card(books),
        Card(
            "Spent",
            money(result.spent, statement.currency),
            f"{percent(float(result.spent / result.budget))} of the budget of {money(result.budget.normalize())}",
            bad=result.overspent > 0,
        ),
        Card(
            "Audit",
            "Passed" if checked.passed else "Failed",
            f"mechanism: {menu.mechanism}",
            bad=not checked.passed,
        ),
    ]
    if result.held:
        waiting = sum(1 for account in statement.clients if account.held)
        detail = f"for {counted(waiting, 'client')}, until a ruling"
        cards.append(Card("Held", money(result.held, statement.currency), detail, bad=True))
    versions = books.opened.versions | {"training path": result.training_path or None}
    parts = [
        Part("Summary", [*summary_lines(result), *start_lines(result), *result.warnings, *audit_lines(checked)]),
        *programme_parts(books, history, score),
        Part(
            "Menu" if books.period.number == 1 else f"Menu of period {books.period.number}",
            [PRIVATE_SIZES] if settings.get("privacy") else [],
            charts=[] if agreements.cover_everyone else report_charts(by_size or menu),
            sheets=offer_sheets(by_size or menu, agreements, settings["training"]["rounds"], epsilons),
        ),
        Part("Training", charts=[*learning_charts(books), _delivery_chart(books.members)]),
        *quality_parts(books, result),
        *filter(None, [values_part(books)]),
        Part("Pay", sheets=[contracts_sheet(statement), statement_sheet(statement, most=200)]),
        screening_part(books, statement),
        Part(
            "Settings",
            sheets=[settings_sheet("Settings", applying(books)), settings_sheet("Versions", versions)],
        ),
    ]
    write_page(folder, "Federated run", cards, parts, redraw=redraw)


def _delivery_chart(members: Members) -> Chart:
    base = members.delivered.max() + 1
    points = np.unique(members.invited * base + members.delivered)
    invited, delivered = np.divmod(points[spread(len(points), 2000)], base)
    ends = [0, invited.max()]
    series = [Series("clients", invited, delivered, "points"), Series("all delivered", ends, ends, "guide")]
    return Chart("deliveries", "Invited against delivered", "rounds invited", "updates delivered", series)

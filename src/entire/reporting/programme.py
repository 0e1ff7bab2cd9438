"""The report's part on a programme: its periods, who joined and left, each period's menu, and the payouts."""

import numpy as np

from entire.contracts.agreed import Agreements
from entire.contracts.money import amount
from entire.core.arrays import Array
from entire.core.text import Sheet, counted, listed, money, number, percent, spread
from entire.ledger.books import Books, Period
from entire.ledger.result import Progress
from entire.reporting.charts import Chart, Series
from entire.reporting.menus import offer_sheets
from entire.reporting.page import Part

_MOST_MENUS = 60


def programme_parts(books: Books, history: list[Progress], score: str) -> list[Part]:
    payouts = [Part("Payouts", sheets=[_payouts_sheet(books)])] if books.payouts else []
    if len(books.periods) == 1:
        return payouts
    sheets = [_periods_sheet(books, score), _members_sheet(books)]
    menus = [sheet for period in books.periods[-_MOST_MENUS:] for sheet in _menu_sheets(period)]
    return [
        Part("Programme", charts=[_spend_chart(books, history)], sheets=sheets),
        Part("Menus", sheets=menus),
        *payouts,
    ]


def _money(books: Books, units: int) -> str:
    return money(amount(units, books.opened.decimals))


def _periods_sheet(books: Books, score: str) -> Sheet:
    rows = [
        [
            str(period.number),
            f"{period.began:%Y-%m-%d}",
            period.stop_reason or "",
            f"{len(period.rounds):,} of {period.opened.rounds:,}",
            *(_money(books, units) for units in (period.opened.added, period.budget, period.committed)),
            (percent if score == "accuracy" else number)(period.closed.metrics.get(score) if period.closed else None),
        ]
        for period in books.periods
    ]
    columns = ["period", "began (UTC)", "ended as", "rounds", "new money", "budget", "pay", f"test {score}"]
    note = "A period's budget is its new money plus what was left. Pay includes what was held or forfeited."
    return Sheet("Periods", columns, rows, note, text_columns=3)


def _members_sheet(books: Books) -> Sheet:
    shown = books.members.shown_names()

    def names(mask: Array) -> str:
        return listed(sorted(shown[mask]), 20) or "–"

    rows, before = [], np.zeros(len(books.members), bool)
    for period in books.periods:
        now = np.zeros_like(before)
        now[period.signers] = True
        rows.append([str(period.number), names(now & ~before), names(before & ~now), f"{len(period.signers):,}"])
        before = now
    return Sheet("Who joined and left", ["period", "joined", "left", "clients"], rows, text_columns=3)


def _menu_sheets(period: Period) -> list[Sheet]:
    first, *repriced = period.opened.menus
    sheets = offer_sheets(
        first.size_menus or first.menu, first.agreements or Agreements(), period.opened.rounds, dict(first.epsilons)
    )
    others = counted(len(repriced), "other")
    note = f"This is a newcomer's menu. Each earlier client had one of {others}, designed without its own pick."
    return [
        Sheet(
            f"Period {period.number}: {sheet.title}",
            sheet.columns,
            sheet.rows,
            f"{sheet.note} {note}" if repriced and not place else sheet.note,
            sheet.text_columns,
        )
        for place, sheet in enumerate(sheets)
    ]


def _spend_chart(books: Books, history: list[Progress]) -> Chart:
    rows, unit = [history[index] for index in spread(len(history), 1000)], 10**books.opened.decimals
    rounds, budgets, added = [], [], 0
    for period in books.periods:
        added += period.opened.added
        rounds += [period.rounds_before, period.rounds_before + len(period.rounds)]
        budgets += [added / unit] * 2
    pay = Series("pay", [0, *(row.round for row in rows)], [0.0, *(float(row.spent) for row in rows)])
    series = [pay, Series("money put in", rounds, budgets, "guide")]
    return Chart("programme-spend", "Pay over all periods", "round", books.opened.currency or "money", series)


def _payouts_sheet(books: Books) -> Sheet:
    rows = [
        [
            str(one.entry.payout),
            f"{one.time:%Y-%m-%d %H:%M}",
            f"{len(one.entry.indexes):,}",
            _money(books, sum(one.entry.amounts)),
        ]
        for one in books.payouts
    ]
    return Sheet("Payouts", ["payout", "time (UTC)", "payees", "total"], rows, text_columns=2)

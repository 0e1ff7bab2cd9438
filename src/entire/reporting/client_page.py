"""One client's statement as a page to send. It says nothing of any other client, nor of the budget."""

from collections.abc import Sequence
from datetime import datetime

from entire.contracts.money import amount
from entire.core.text import Sheet, money, number
from entire.ledger.client_history import ClientHistory
from entire.ledger.extracts import Extract
from entire.ledger.rulings import find_client
from entire.reporting.accounts import payee
from entire.reporting.page import Card, Part, page_text


def client_page(extract: Extract, name: str) -> str:
    accounts = extract.statement.clients
    return page_text(f"Statement for {payee(accounts[0]) if accounts else name}", *client_statement(extract, name), {})


def client_statement(extract: Extract, name: str) -> tuple[list[Card], list[Part]]:
    history = ClientHistory.of(extract.books, find_client(extract.books, name), extract.span)
    books, statement, span = extract.books, extract.statement, extract.span.words
    decimals, currency = books.opened.decimals, books.opened.currency
    unit = f" ({currency})" if currency else ""

    def coins(units: int | None) -> str:
        return "" if units is None else money(amount(units, decimals))

    account = statement.clients[0] if statement.clients else None
    figures = {"Earned": "spent", "Paid": "paid", "Due": "due", "Held": "held", "Forfeited": "forfeited"}
    cards = [
        Card(label, money(getattr(statement, field), currency))
        for label, field in figures.items()
        if getattr(statement, field) or label in ("Earned", "Paid", "Due")
    ]
    lines = [f"Work, earnings and payouts {span}. What is due or held is as at the end of that time."] if span else []
    if account is None:
        lines.append("You had not signed by then.")
    else:
        lines.append(f"Status: {account.status}. Invited to {account.invited:,}, and delivered {account.delivered:,}.")
        lines += [f"Pay is held because {account.held_for}."] if account.held_for else []
    private = any(signing.terms.epsilon is not None for signing in history.signings)
    terms = [
        [
            _when(one.time),
            str(one.period),
            f"{one.rounds:,}",
            number(one.terms.participation),
            f"{one.terms.shown_price(decimals):,.10g}",
            number(one.terms.reward),
            *([number(one.terms.epsilon)] if private else []),
        ]
        for one in history.signings
    ]
    work = [
        [_when(one.time), one.outcome, one.verdict, "held at first" * one.held, f"{one.round:,}", coins(one.pay)]
        for one in history.work
    ]
    columns = ["signed (UTC)", "period", "rounds", "level", f"price an update{unit}", f"expected reward{unit}"]
    sheets = [
        Sheet("Terms", [*columns, *(["ε so far"] if private else [])], terms, _TERMS, 1),
        Sheet(
            "Payouts",
            ["time (UTC)", "payout", f"amount{unit}"],
            [[_when(one.time), one.what, coins(one.amount)] for one in history.payouts],
            "",
            1,
        ),
        Sheet(
            "Held pay and rulings",
            ["time (UTC)", "event", f"amount{unit}"],
            [[_when(one.time), one.what, coins(one.amount)] for one in history.events],
            "",
            2,
        ),
        Sheet("Rounds", ["time (UTC)", "outcome", "verdict", "note", "round", f"pay{unit}"], work, "", 4),
    ]
    return cards, [Part("Summary", lines), *_parts(sheets)]


_TERMS = "The level is the chance of being invited to a round. Running totals are rounded down to the smallest coin."


def _parts(sheets: Sequence[Sheet]) -> list[Part]:
    return [Part(one.title, sheets=[one]) if one.rows else Part(one.title, ["None."]) for one in sheets]


def _when(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M}"

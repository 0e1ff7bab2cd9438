"""What the operator decides: held pay, payouts, and when periods begin and end."""

from starlette.exceptions import HTTPException

from entire.console.confirmations import Confirmation
from entire.console.forms import Form
from entire.console.layout import Link, Page, Panel
from entire.console.pages.periods import period_panel
from entire.console.visits import Answer, Download, Visit
from entire.console.workspace import Run
from entire.core.text import Sheet, counted
from entire.ledger import entries
from entire.ledger.books import Books
from entire.ledger.payouts import planned_payout, recorded_payout
from entire.reporting.page import Card
from entire.reporting.payouts import payout_csv
from entire.runs.payouts import pay_out


def decisions(visit: Visit) -> Answer:
    books = visit.run.books()
    answers = [_held_panel(visit, books), _payout_panel(visit, books)] if books else []
    answers.append(period_panel(visit, books))
    if asked := next((one for one in answers if isinstance(one, Confirmation)), None):
        return asked
    return Page("Decisions", [one for one in answers if isinstance(one, Panel)], live=True)


def _held_panel(visit: Visit, books: Books) -> Panel:
    run, cases = visit.run, [one for one in books.members if one.open_periods or one.suspended]
    if not cases:
        return Panel("Held pay", ["No pay is held. If work looks fake, its pay waits here for your ruling."])
    shown, pager = visit.page_of("held", cases, lambda one: one.name or one.client)
    rows = [
        [
            Link(name := one.name or one.client, run.address("/decisions/ruling", name)),
            one.held_for or f"suspended: {one.suspended}",
            run.money(one.held),
        ]
        for one in shown
    ]
    lines = ["Held pay is neither the partner's nor yours yet. Open a case to see its evidence, and to decide."]
    return Panel(
        "Held pay", lines, sheets=[Sheet("Held pay", ["partner", "why", "held"], rows, text_columns=2)], pager=pager
    )


def _payout_panel(visit: Visit, books: Books) -> Panel | Confirmation:
    run, planned = visit.run, books.payouts[-1].entry if books.awaited_file else planned_payout(books)
    form = visit.filled(Form("payout", "Review the payout"))
    if planned is None:
        lines = ["Nothing is due."]
    elif form.is_sent:
        return _payout(run, books, planned)
    elif books.awaited_file:
        lines = [f"Payout {planned.payout} is recorded, but was cut off before its file was written."]
    else:
        lines = [f"{run.money(sum(planned.amounts))} is due to {counted(len(planned.indexes), 'partner')}."]
    written = books.payouts[: len(books.payouts) - bool(books.awaited_file)]
    shown, pager = visit.page_of("payouts", written[::-1], lambda one: f"{one.entry.payout} {one.time:%Y-%m-%d}")
    rows = [
        [
            Link(_file_name(one.entry.payout), f"{run.url}/decisions/payout?number={one.entry.payout}"),
            f"{one.time:%Y-%m-%d %H:%M}",
            f"{len(one.entry.indexes):,}",
            run.money(sum(one.entry.amounts)),
        ]
        for one in shown
    ]
    note = "Finance pays from these files alone, and each payment_id once. A second download is the same payout."
    sheets = (
        [Sheet("Payouts", ["file", "time (UTC)", "partners", "total"], rows, note, text_columns=2)] if written else []
    )
    return Panel("Payouts", lines, sheets=sheets, pager=pager, forms=[form] if planned else [])


def _file_name(number: int) -> str:
    return f"payout-{number}.csv"


def _payout(run: Run, books: Books, planned: entries.Payout) -> Confirmation:
    total, number, is_recorded = sum(planned.amounts), planned.payout, bool(books.awaited_file)
    paid, due = sum(one.paid for one in books.members), sum(one.due for one in books.members)
    added, amount, back = 0 if is_recorded else total, run.money(total), f"{run.url}/decisions"

    def pay() -> str:
        file = run.folder / "payouts" / _file_name(number)
        if is_recorded:
            pay_out(run.folder, file, payout=number)
        else:
            pay_out(run.folder, file, shown=planned)
        return f"Payout {number} of {amount} is recorded. Download {file.name} below, and hand it to finance."

    names = (books.members[index].name or books.members[index].client for index in planned.indexes)
    rows = [[name, run.money(units)] for name, units in zip(names, planned.amounts, strict=True)]
    lines = [
        "It is recorded already, and only its file is written now."
        if is_recorded
        else "Exactly these amounts are recorded as paid, for good. You get a file for finance, which makes the "
        "transfers. Held pay is not in it."
    ]
    return Confirmation(
        f"Make payout {number}?",
        f"Record a payout of {amount}",
        back,
        act=pay,
        basis=lambda: (now := run.books()) and (len(now.payouts), now.awaited_file),
        cards=[
            Card("This payout", amount, f"to {counted(len(rows), 'partner')}"),
            Card("Paid out in all", run.money(paid + added), f"now {run.money(paid)}"),
            Card("Due afterwards", run.money(due - added), f"now {run.money(due)}"),
        ],
        panels=[
            Panel("Who gets what", lines, sheets=[Sheet("Who gets what", ["partner", "amount"], rows, text_columns=1)])
        ],
    )


def payout_file(visit: Visit) -> Answer:
    books, number = visit.run.books(), visit.query.get("number", "")
    if books is None or not number.isdecimal() or (books.awaited_file and int(number[:9]) == len(books.payouts)):
        raise HTTPException(404)
    payout = recorded_payout(books, int(number[:9]))
    return Download(_file_name(payout.number), payout_csv(payout))

"""A run at a glance: its health, its model, its money, and what waits for a decision."""

from collections import Counter
from collections.abc import Iterator
from datetime import timedelta

from entire.console.layout import Link, Notice, Page, Panel
from entire.console.visits import Answer, Visit
from entire.console.workspace import Run
from entire.core.text import counted, listed, percent
from entire.ledger.books import Books
from entire.ledger.journal import now
from entire.ledger.payouts import planned_payout
from entire.ledger.result import result_of
from entire.reporting.accounts import stop_line
from entire.reporting.baselines import baseline_lines, baselines_part
from entire.reporting.learning import learning_charts, score_card
from entire.reporting.page import Card, Part
from entire.reporting.quality import gain_lines
from entire.reporting.status import Standing, standings

_LATELY = timedelta(seconds=30)


def overview(visit: Visit) -> Answer:
    run = visit.run
    books, everyone = run.books(), standings(run.folder, run.books())[1]
    panels: list[Part] = []
    if waiting := list(_waiting(run, books, everyone)):
        panels.append(Panel("Needs a decision", notices=waiting))
    if books:
        panels += [_money_panel(run, books), _model_part(books)]
    if books and books.period.closed and visit.workspace.is_project and not run.is_real:
        steps = [Link("Try another budget", "/setup/budget"), Link("Start the real programme", "/setup/start")]
        panels.append(Panel("What next", ["This was a simulation, so no real money is owed."], links=steps))
    warnings = [Notice("warn", warning) for warning in (books.period.warnings if books else ())]
    if (log := run.job.last_lines) or warnings:
        panels.append(Panel("Notes", notices=warnings, texts={"The latest lines of the log": log} if log else {}))
    cards = _cards(run, books) if books else []
    if states := Counter(one.state for one in everyone).most_common():
        cards.append(Card("Partners", f"{len(everyone):,}", ", ".join(f"{count:,} {state}" for state, count in states)))
    return Page("Overview", panels, cards, [health(run, everyone)], live=True)


def health(run: Run, everyone: list[Standing] | None = None) -> Notice:
    """Of a run that neither the console nor `entire serve` started, only the ledger's last entry tells."""
    is_served, books, decide = run.is_served, run.books(), Link("Decide", f"{run.url}/decisions")
    everyone = everyone or []
    since = books.time.timestamp() if books else 0
    if not is_served and (failure := run.stopper.failure(since) or run.job.failure(since)):
        back = decide if books or run.is_real else Link("Back to the set-up", "/setup/trials")
        return Notice("bad", failure, back, "Stopped by an error")
    if books is None or (books.period.closed and is_served):
        return _between_periods(run, everyone, is_served=is_served)
    period = books.period
    if closed := period.closed:
        results = Link("See the results", f"{run.url}/results")
        text = stop_line(closed.stop_reason, books.rounds_completed)
        return Notice(
            "bad" if closed.stop_reason == "diverged" else "good", text, results, f"Period {period.number} has ended"
        )
    done = (len(period.rounds), period.opened.rounds)
    text = f"{done[0]:,} of {done[1]:,} rounds of period {period.number} are done."
    if run.stopper.is_running or (is_served and period.stop_asked):
        return Notice("plain", f"{text} It ends after the open round.", None, "Stopping", done)
    if is_served or (not run.roster.has_partners and not run.job.process and now() - books.time < _LATELY):
        if late := [one.name for one in everyone if one.state == "late"]:
            return Notice("warn", f"{text} Late: {listed(late, 5)}.", None, "Training, with partners late", done)
        return Notice("good", text, None, "Training", done)
    text += f" The last entry is of {books.time:%Y-%m-%d %H:%M} UTC. Nothing is lost, and it can go on."
    if run.roster.has_partners:
        return Notice("bad", text, decide, "The server is not running", done)
    return Notice("warn", text, decide, "Waiting or interrupted", done)


def _between_periods(run: Run, everyone: list[Standing], *, is_served: bool) -> Notice:
    if not run.is_real:
        if is_served:
            return Notice("plain", "It reads or writes its files. This page follows by itself.", None, "Working")
        return Notice("bad", "It ended before anyone had signed.", Link("Try again", "/setup/trials"), "Interrupted")
    if is_served and (books := run.books()) and books.period.number == run.config.period.number:
        return Notice("plain", "It sends the partners their receipts, and then ends.", None, "The server is finishing")
    if is_served:
        online = sum(one.state == "online" for one in everyone)
        text = f"{online:,} of {counted(len(everyone), 'invited partner')} online."
        if waiting := [one.name for one in everyone if one.state == "waiting"]:
            text += f" Yet to join, or to approve a change: {listed(waiting, 5)}."
        return Notice("plain", text, None, "The server is running, and waits for partners")
    if not everyone:
        return Notice(
            "plain", "Nobody has been invited yet.", Link("Invite partners", f"{run.url}/partners"), "Not started"
        )
    text = "Partners can connect once the server runs."
    return Notice("plain", text, Link("Start the server", f"{run.url}/decisions"), "Not started")


def _waiting(run: Run, books: Books | None, everyone: list[Standing]) -> Iterator[Notice]:
    if books is None:
        return
    decisions = f"{run.url}/decisions"
    if open_cases := [one for one in books.members if one.open_periods]:
        held = run.money(sum(one.held for one in open_cases))
        yield Notice(
            "warn", f"{held} is held for {counted(len(open_cases), 'partner')}.", Link("Review held pay", decisions)
        )
    if books.awaited_file:
        yield Notice(
            "bad", f"Payout {len(books.payouts)} is recorded, but its file is not written.", Link("Write it", decisions)
        )
    elif books.is_real and (payout := planned_payout(books)):
        due = f"{run.money(sum(payout.amounts))} is due to {counted(len(payout.indexes), 'partner')}."
        yield Notice("plain", due, Link("Make a payout", decisions))
    if (names := untold(books, everyone)) and not run.is_served:
        yield Notice(
            "plain", f"The latest receipt has not reached {listed(names, 5)}.", Link("Send receipts", decisions)
        )


def untold(books: Books, everyone: list[Standing]) -> list[str]:
    period = books.period
    return [
        one.name
        for one in (everyone if period.closed else ())
        if one.invited and one.member and one.invited.awaits_outcome(one.member, period.number)
    ]


def _cards(run: Run, books: Books) -> list[Card]:
    earned, held = sum(one.earned for one in books.members), sum(one.held for one in books.members)
    return [
        score_card(books),
        Card("Spent", run.money(earned), f"{percent(earned / books.budget)} of {run.money(books.budget)}"),
        Card("Held", run.money(held), "until it is decided" if held else "no pay is in doubt", bad=held > 0),
        Card("Left", run.money(books.left), "to keep, or to spend"),
    ]


def _model_part(books: Books) -> Part:
    result, charts = result_of(books) if books.period.closed else None, learning_charts(books)
    lines = [*baseline_lines(result), *gain_lines(result)] if result else []
    baselines = baselines_part(books, result) if result else None
    if not (charts or books.period.closed):
        lines = ["You have no test table, so the partners score the model on their own rows when the period ends."]
    return Part("The model", lines, charts, baselines.sheets if baselines else ())


def _money_panel(run: Run, books: Books) -> Panel:
    fields = {"Paid out": "paid", "Due": "due", "Held": "held", "Forfeited": "forfeited"}
    sums = {label: sum(getattr(one, field) for one in books.members) for label, field in fields.items()}
    sums["Left"] = books.left
    whole = sum(sums.values()) or 1
    return Panel("The money", meter=[(label, run.money(units), units / whole) for label, units in sums.items()])

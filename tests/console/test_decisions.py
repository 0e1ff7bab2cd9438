"""Each decision shows its effect in money, and is made once, whatever is clicked and in however many tabs."""

import re
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest

import entire
from entire.core.errors import InputError
from entire.ledger.bookkeeper import keeping_books, read_books
from entire.ledger.entries import SignedUp
from entire.ledger.payouts import planned_payout
from entire.ledger.rulings import planned_ruling, rule
from entire.runs.payouts import pay_out
from support import posted

DECISIONS = "/runs/run/decisions"


def cheat():
    return next(one for one in entire.statement("run").clients if one.held or one.forfeited)


def test_the_overview_has_the_statements_money_and_follows_the_terminal(run, cli):
    page, owed = run.get(), entire.statement("run")
    assert (owed.spent, owed.held, owed.left) == (60, 30, 10)
    for words in ("Spent 60.00 EUR", "Held 30.00 EUR", "Left 10.00 EUR", "30.00 EUR is held for 1 partner"):
        assert words in page
    cli("rule", "run", cheat().client, "--release")
    assert ("Spent 90.00 EUR" in run.get(), "Needs a decision" in run.get()) == (True, False)


def test_a_payout_is_made_once(run, console, cli):
    first, second = (run.get(DECISIONS).send("payout") for _ in range(2))
    assert ("Record a payout of 60.00 EUR" in first, posted("run", "payout")) == (True, [])
    with ThreadPoolExecutor(3) as clicks:
        answers = list(clicks.map(lambda _: first.confirm(), range(3)))
    assert all("Payout 1 of 60.00 EUR is recorded" in page for page in (*answers, run.get(first.url)))
    cli("rule", "run", cheat().client, "--release")  # So that there is something for the second tab to pay.
    assert "Nothing was done" in second.confirm()
    assert "out of date" in console("run").get(first.url)
    assert [one["amounts"] for one in posted("run", "payout")] == [[3000, 3000]]
    cli("pay", "run", "--payout", 1, "--out", "copy.csv")
    assert answers[0].follow("payout-1.csv").response.content == Path("copy.csv").read_bytes()


def test_a_payout_is_of_what_was_shown_though_more_fell_due(run, cli):
    shown = run.get(DECISIONS).send("payout")
    cli("rule", "run", cheat().client, "--release")
    assert "30.00 EUR is due" in shown.confirm()
    assert entire.statement("run").paid == 60


def test_the_ledger_itself_refuses_what_the_terminal_has_overtaken(run, cli):
    books, name = read_books(Path("run")), cheat().client
    payout, ruling = planned_payout(books), planned_ruling(books, name, "release", "why", 1, None)
    cli("pay", "run", "--out", "own.csv")
    cli("rule", "run", name, "--forfeit", "--reason", "fake")
    with pytest.raises(InputError, match="made meanwhile"):
        pay_out(Path("run"), Path("again.csv"), shown=payout)
    with pytest.raises(InputError, match="changed meanwhile"):
        rule(Path("run"), name, "release", "why", period=1, shown=ruling)


def test_a_payout_that_was_cut_off_gets_its_file_and_no_second_entry(run):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("entire.runs.payouts._write", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        entire.pay("run", "lost.csv")
    assert "its file is not written" in run.get()
    done = run.get(DECISIONS).send("payout").confirm()
    assert (done.follow("payout-1.csv").status, len(posted("run", "payout"))) == (200, 1)


def test_a_ruling_needs_a_reason_shows_its_effect_and_is_final(run):
    case = run.get(DECISIONS).follow(cheat().client)
    assert "spot check did not match" in case
    refused = case.send("ruling", {"decision": "forfeit", "--reason": " "})
    assert (refused.status, refused.field("--reason")[1], 'value="forfeit" checked' in refused.html) == (
        422,
        "Fill this in.",
        True,
    )
    forfeit, release = (
        case.send("ruling", {"decision": one, "--reason": "all zeros"}) for one in ("forfeit", "release")
    )
    assert ("Forfeited afterwards 30.00 EUR" in forfeit, "Earned afterwards 30.00 EUR" in release) == (True, True)
    assert all("forfeits 30.00 EUR" in forfeit.confirm() for _ in range(2))
    assert "Nothing was done" in release.confirm()
    assert [(one["decision"], one["amount"], one["reason"]) for one in posted("run", "ruling")] == [
        ("forfeit", 3000, "all zeros")
    ]
    assert entire.verify("run").holds


def test_a_period_is_added_once_with_the_money_that_was_shown(run, started, cli):
    page = run.get(DECISIONS)
    wrong = page.send("period-2", {"period.top_up": "-5", "training.rounds": "2"})
    assert (wrong.field("period.top_up")[0], "greater than or equal to 0" in wrong.field("period.top_up")[1]) == (
        "-5",
        True,
    )
    first, second = (
        page.send("period-2", {"period.top_up": money, "training.rounds": "1"}) for money in ("20.5", "70")
    )
    assert "The period's budget 30.50 EUR" in first
    (planned,) = cli("plan", "run", "--budgets", 20.5, "--json", training__rounds=1, period__top_up=20.5).json[
        "forecast"
    ]["scores"]
    assert f"Forecast accuracy {planned['score']:.1%}" in first
    first.confirm(), first.confirm()
    assert ("Nothing was done" in second.confirm(), len(started)) == (True, 1)
    assert cli(*started[0]).code == 0
    assert (entire.statement("run").budget, "Period 2 has ended" in run.get()) == (120.5, True)
    assert "out of date" in page.send("period-2", {"period.top_up": "1", "training.rounds": "1"})


def test_an_interrupted_period_is_resumed_or_stopped_once(run, started, monkeypatch):
    with keeping_books(Path("run")) as keeper, keeper.transaction() as books:
        first, honest = books.period, [one.client for one in books.members if not one.held]
        keeper.post(first.opened.model_copy(update={"sizes": []}))
        keeper.post(SignedUp(terms=first.signed.terms, clients=honest, picks=[0, 0], examples=[1, 1]))
    assert "Training 0 of 3 rounds of period 2 are done" in run.get()
    monkeypatch.setattr("entire.console.pages.overview._LATELY", timedelta(0))
    page = run.get().follow("Decide")
    resume, again, stop = page.send("resume"), page.send("resume"), page.send("stop")
    assert "Spent or held so far 90.00 EUR of 200.00 EUR Left 110.00 EUR" in stop
    resume.confirm(), again.confirm()
    stop = page.send("stop")
    stop.confirm(), stop.confirm()
    assert started == [[command, str(Path("run").resolve())] for command in ("resume", "stop")]


def test_long_lists_are_paged_and_searchable(run, monkeypatch):
    monkeypatch.setattr("entire.console.visits.ROWS_A_PAGE", 2)

    def listed(page):
        return [
            name
            for name in ("alert", "east", "west")
            if name in re.search("<tbody>.*</tbody>", page.html, re.DOTALL)[0]
        ]

    first = run.get("/runs/run/partners")
    assert (listed(first), listed(first.follow("Next")), "1 to 2 of 3" in first) == (["alert", "east"], ["west"], True)
    assert listed(run.get("/runs/run/partners?partners-search=WES&partners-page=99")) == ["west"]
    assert "Nothing matches" in run.get("/runs/run/partners?partners-search=south&partners-page=x")
    assert "3 to 3 of 3" in first.follow("east").follow("Last")


def test_a_partners_statement_and_receipt_are_the_commands(run, cli):
    page = run.get("/runs/run/partners").follow("east")
    cli("statement", "run", "--client", "east", "--out", "east.html")
    assert page.send("page").html == Path("east.html").read_text()
    Path("receipt").write_text(page.send("receipt").html)
    assert entire.verify("run", receipts="receipt").client == "east"


def test_a_damaged_ledger_gives_its_message_and_no_figure(run):
    Path("run/ledger.sqlite").write_bytes(b"junk" * 1000)
    page = run.get("/runs/run")
    assert (page.status, "is damaged" in page, "EUR" in page) == (409, True, False)

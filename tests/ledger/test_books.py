"""The rules that every entry must keep, on histories written by hand."""

import hashlib
import json
import sqlite3
from contextlib import closing
from fractions import Fraction

import pytest

import entire
from entire.contracts.money import Terms
from entire.ledger import entries as e
from entire.ledger.bookkeeper import keeping_books, read_books
from entire.ledger.books import Books, BrokenRuleError
from entire.ledger.journal import create_ledger, now
from support import ScriptedFleet, coordinate, opening, simple_config, simple_terms


def paid_round(number, pay, **more):
    return [
        e.Invited(round=number, attempt=1, indexes=list(pay)),
        e.RoundEnded(round=number, attempt=1, delivered=list(pay), pay=list(pay.values()), **more),
    ]


# Two clients at 10/3 a round. The second one's pay is held twice, and the first has been paid out once.
HISTORY = [
    *opening(rounds=4, cap=18),
    simple_terms([1, 1]),
    *paid_round(1, {0: 3, 1: 3}, held={"doubted": [1]}),
    e.Payout(payout=1, indexes=[0], amounts=[3]),
    *paid_round(2, {0: 3, 1: 3}, held={"doubted": [1]}),
]
SUSPENSION = e.Suspended(index=1, reason="repeats")
CLOSE = e.PeriodClosed(stop_reason="budget", metrics={})
NEXT_PERIOD = e.PeriodOpened(added=10, capped=True, rounds=3, settings={}, menus=[])


def books_of(history):
    books = Books()
    for entry in history:
        books.add(e.Posted(books.length + 1, now(), entry, ""))
    return books


def test_a_second_period_gets_what_was_left_and_keeps_each_clients_index(tmp_path):
    forfeit = e.Ruling(index=1, decision="forfeit", amount=6, reason="admitted")
    again = e.SignedUp(terms=[Terms(1, 1, Fraction(7, 2))], clients=["late", "0"], picks=[0, 0], examples=[1, 5])
    later = [SUSPENSION, forfeit, CLOSE, NEXT_PERIOD, again, *paid_round(3, {0: 3, 2: 3}), *paid_round(4, {2: 4})]
    create_ledger(tmp_path, [*HISTORY, *later], {})
    books = read_books(tmp_path)
    assert (books.budget, books.period.budget, books.indexes) == (28, 10 + 18 - 12, {"0": 0, "1": 1, "late": 2})
    money = [(one.earned, one.held, one.forfeited, one.paid, one.due, one.left) for one in books.members]
    assert money == [(9, 0, 0, 3, 6, False), (0, 0, 6, 0, 0, True), (7, 0, 0, 0, 7, False)]


@pytest.mark.parametrize(
    ("further", "complaint"),
    [
        (paid_round(2, {0: 4}), "not for the next round"),
        (paid_round(3, {0: 3}), "pays '0' 3, but its terms give 4"),
        (paid_round(3, {0: 4, 1: 4}), "over the budget"),
        (paid_round(3, {5: 3}), "unknown client"),
        (paid_round(3, {0: 4})[1:], "not open"),
        ([*paid_round(3, {0: 4}), paid_round(3, {0: 3})[1]], "not open"),
        ([paid_round(3, {0: 4})[0], e.RoundEnded(round=3, attempt=1, delivered=[0, 0], pay=[4, 3])], "one outcome"),
        ([paid_round(3, {0: 4})[0], e.Invited(round=3, attempt=2, indexes=[0]), paid_round(3, {0: 4})[1]], "not open"),
        ([SUSPENSION, *paid_round(3, {1: 4})], "who is out"),
        ([CLOSE, *paid_round(3, {0: 4})], "outside a period"),
        ([e.PeriodClosed(stop_reason="completed", metrics={})], "too few rounds"),
        ([e.Payout(payout=2, indexes=[0], amounts=[4])], "more than is due"),
        ([e.Payout(payout=2, indexes=[1], amounts=[1])], "more than is due"),
        ([e.Payout(payout=1, indexes=[0], amounts=[3])], "not the next payout"),
        ([e.Released(source="doubted", target="earned", reason="", indexes=[1], amounts=[7])], "more than is held"),
        ([e.Released(source="doubted", target="earned", reason="", indexes=[0], amounts=[-1])], "positive amount"),
        ([SUSPENSION, e.Released(source="doubted", target="earned", reason="", indexes=[1], amounts=[1])], "ruling"),
        ([e.Ruling(index=0, decision="forfeit", amount=3, reason="")], "but 0 is held"),
        ([SUSPENSION, CLOSE, NEXT_PERIOD, simple_terms([1, 1])], "waits for a ruling"),
        ([NEXT_PERIOD], "inside another"),
        ([CLOSE, NEXT_PERIOD, simple_terms([1, 1]).model_copy(update={"clients": ["new", "new"]})], "each client once"),
        ([CLOSE, NEXT_PERIOD, simple_terms([1, 1]).model_copy(update={"clients": ["1", "1"]})], "each client once"),
        ([e.Left(indexes=[1]), e.Left(indexes=[0, 1])], "lets '1' leave twice"),
        (paid_round(3, {2**70: 3}), "unknown client"),
        (paid_round(3, {0: 4}, held={"doubted": [1]}), "holds pay for no work"),
        (paid_round(3, {0: 4}, verdicts=e.Verdicts(abstained=[1])), "update that did not come"),
        ([e.Payout(payout=2, indexes=[0], amounts=[2**64 + 1])], "pays '0' more than is due"),
    ],
)
def test_an_entry_that_breaks_a_rule_is_not_counted(further, complaint):
    books = books_of([*HISTORY, *further[:-2]])
    with pytest.raises(BrokenRuleError, match=complaint):
        for entry in further[-2:]:
            books.add(e.Posted(books.length + 1, now(), entry, ""))


def test_money_stays_exact_where_a_machine_integer_would_overflow():
    price, rounds = Fraction(2**130 + 1, 3 * 2**66 + 1), range(1, 4)
    signed = e.SignedUp(terms=[Terms(1, 1, price)], clients=["a", "b"], picks=[0, 0], examples=[1, 1])
    missed = [e.Unpaid(outcome="missed", reason="silent", indexes=[1])]
    history = [*opening(rounds=3, cap=2**80), signed]
    for number in rounds:
        pay = int(number * price) - int((number - 1) * price)
        history += [e.Invited(round=number, attempt=1, indexes=[0, 1]), paid_round(number, {0: pay}, unpaid=missed)[1]]
    members = books_of(history).members
    assert (members[0].earned, members.all_forgone().tolist()) == (int(3 * price), [0, int(3 * price)])


def test_text_that_is_no_unicode_comes_back_from_the_ledger(tmp_path):
    create_ledger(tmp_path, [*HISTORY, e.Payout(payout=2, indexes=[0], amounts=[3], file="caf\udce9.csv")], {})
    assert read_books(tmp_path).awaited_file == "caf\udce9.csv"


def test_an_entry_that_breaks_a_rule_is_not_written(tmp_path):
    create_ledger(tmp_path, HISTORY, {})
    with pytest.raises(BrokenRuleError), keeping_books(tmp_path) as keeper, keeper.transaction():
        for entry in paid_round(3, {0: 99}):
            keeper.post(entry)
    assert read_books(tmp_path).length == len(HISTORY)


def test_verify_names_a_wrong_payment_although_the_chain_was_forged_to_fit(cli, tmp_path):
    coordinate(tmp_path, simple_terms([1, 1]), simple_config(5), ScriptedFleet())
    assert cli("verify", ".", "--json").json["holds"]
    with closing(sqlite3.connect("ledger.sqlite")) as ledger, ledger:
        link = ""
        for number, time, kind, body in ledger.execute("SELECT number, time, kind, body FROM entries").fetchall():
            if number in (7, 11):
                body = json.dumps(json.loads(body) | {"pay": [3, 30]})
            link = hashlib.sha256("\n".join([link, str(number), time, kind, body]).encode()).hexdigest()
            ledger.execute("UPDATE entries SET body = ?, hash = ? WHERE number = ?", (body, link, number))
        ledger.execute("UPDATE head SET hash = ?", (link,))
    done = cli("verify", ".")
    assert (done.code, "entry 7 (round ended) pays '1' 30, but its terms give 3" in done.err) == (1, True)
    with pytest.raises(entire.EntireError, match="entry 7"):
        entire.statement(".")


def test_an_entry_from_a_later_release_asks_for_an_upgrade(tmp_path):
    class Later(e.Entry):
        kind = "later"

    create_ledger(tmp_path, [*HISTORY, Later()], {})
    with pytest.raises(entire.EntireError, match=r"Entry 9 .* Upgrade entire"):
        entire.statement(tmp_path)

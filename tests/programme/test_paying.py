"""Payouts, and statements of one client or one span of time."""

import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from pathlib import Path

import pytest
from torch import nn

import entire
from entire.ledger.dates import Span
from entire.ledger.payouts import payable_decimals
from entire.ledger.rulings import rule
from programmes import DATASETS, accounts, assert_files_add_up_to_paid, history, payout_rows, period


def test_all_that_is_due_is_paid_once_and_held_pay_never(cli, set_clock):
    set_clock("2027-03-31T23:59:59")
    (cheat,) = period("run", money=80, rounds=10, cheats={"zero": 0.25}, currency="EUR").suspended
    owed = accounts("run")
    assert cli("pay", "run", "--out", "first.csv", "--json").json["payout"] == 1
    assert [dict(list(row.items())[:6]) for row in payout_rows("first.csv")] == [
        {"payout": "1", "date": "2027-03-31", "payee": name, "name": "", "amount": str(one.earned), "currency": "EUR"}
        for name, one in owed.items()
        if one.earned
    ]
    done = cli("pay", "run", "--out", "second.csv")
    assert (done.code, "Nothing is due" in done.out, Path("second.csv").exists()) == (0, True, False)

    rule(Path("run"), cheat, "release", "checked")
    done = cli("pay", "run", "--out", "first.csv")
    assert (done.code, entire.statement("run").due) == (2, owed[cheat].held)
    assert entire.pay("run", "second.csv").total == owed[cheat].held > 0
    assert_files_add_up_to_paid("run", ["first.csv", "second.csv"])
    assert cli("verify", "run").code == 0

    set_clock("2028-01-01")
    before = history("run")
    assert cli("pay", "run", "--payout", 1, "--out", "again.csv").code == 0
    assert (Path("again.csv").read_bytes(), history("run")) == (Path("first.csv").read_bytes(), before)
    assert "They run from 1 to 2" in cli("pay", "run", "--payout", 3, "--out", "x.csv").err


@pytest.mark.parametrize("out", ["run", "run/ledger.sqlite", "run/statement.csv", "file/below.csv"])
def test_nothing_is_paid_into_a_place_that_cannot_take_the_list(cli, out):
    period("run", rounds=2)
    Path("file").touch()
    assert (cli("pay", "run", "--out", out, "--force").code, entire.statement("run").paid) == (2, 0)


@pytest.mark.parametrize("written", [False, True])
def test_a_payout_that_was_cut_off_ends_in_exactly_one_file_whatever_name_is_given_next(tmp_path, written):
    def cut_off(source, target):
        if written:
            rename(source, target)
        raise KeyboardInterrupt

    run, rename = tmp_path / "run", os.replace
    period(run, rounds=2)
    with pytest.raises(KeyboardInterrupt), pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "replace", cut_off)
        entire.pay(run, tmp_path / "one.csv")
    period(run, 2, rounds=2)
    for name in ("two", "three", "four"):
        entire.pay(run, tmp_path / f"{name}.csv")
    assert len(list(tmp_path.glob("*.csv"))) == 2
    assert_files_add_up_to_paid(run, tmp_path.glob("*.csv"))
    assert entire.statement(run).due == 0


def test_payers_at_the_same_time_make_one_payout(tmp_path):
    period(tmp_path / "run")
    with ThreadPoolExecutor(4) as pool:
        made = list(pool.map(lambda name: entire.pay(tmp_path / "run", tmp_path / f"{name}.csv"), "wxyz"))
    assert len(list(filter(None, made))) == len(list(tmp_path.glob("*.csv"))) == 1


def test_a_payees_name_is_no_formula_and_no_markup(cli):
    name = '=1+<b>"x"'
    menu, datasets = entire.design(entire.Market([1], 1), 1), {name: DATASETS["a"]}
    with warnings.catch_warnings(action="ignore"):
        entire.train(nn.Linear(6, 3), datasets, menu, costs={name: 1}, out="odd", rounds=2, workers=1)
    entire.pay("odd", "paid.csv")
    assert payout_rows("paid.csv")[0]["payee"] == f"'{name}"
    assert cli("statement", "odd", "--client", name, "--out", "page.html").code == 0
    assert "<b>" not in Path("page.html").read_text()


@pytest.fixture
def months(cli, set_clock):
    """Each month's statement as it was at that month's end. Payouts come on the first of the next."""
    ends = {}
    for number, (month, names) in enumerate([("02", "abc"), ("03", "bcd"), ("04", "bd")], 1):
        set_clock(f"2027-{month}-01T00:00:00")
        if number > 1:
            entire.pay("run", f"{month}.csv")
        set_clock(f"2027-{month}-{31 if month == '03' else 28}T23:59:59.999")
        period("run", number, names, rounds=4)
        ends[month] = accounts("run")
    return ends


def test_a_span_has_what_moved_in_it_and_the_spans_add_up(cli, months):
    march = accounts("run", start="2027-03", end="2027-03")
    for name, account in march.items():
        earlier = months["02"][name].earned if name in months["02"] else 0
        assert (account.earned, account.paid) == (months["03"][name].earned - earlier, earlier)
        assert account.due == months["03"][name].due
    assert accounts("run", end=date(2027, 3, 31)) == months["03"]
    spans = [entire.statement("run", start=f"2027-{month}", end=f"2027-{month}") for month in ("01", *months, "05")]
    assert [bool(one.spent) for one in spans] == [False, True, True, True, False]
    assert sum(one.spent for one in spans) == entire.statement("run").spent

    shown = cli("statement", "run", "--client", "c", "--from", "March 2027", "--to", "31.3.2027", "--json").json
    assert [(one["client"], one["earned_exact"]) for one in shown["clients"]] == [("c", str(march["c"].earned))]
    assert cli("statement", "run", "--client", "nobody").code == 2


def test_a_clients_page_has_its_terms_rounds_verdicts_and_payouts_and_nothing_of_others(cli):
    names = {f"partner-{name}": DATASETS[name] for name in "abc"}
    menu, costs = entire.design(entire.Market([1, 2], 3), 4.321), dict(zip(names, [1, 2, 2], strict=True))
    with warnings.catch_warnings(action="ignore"):
        result = entire.train(nn.Linear(6, 3), names, menu, costs=costs, out="run", rounds=9, workers=1)
    paid, (own, *others) = entire.pay("run", "paid.csv"), result.statement.clients
    assert cli("statement", "run", "--client", own.client, "--out", "page.html").code == 0
    page = Path("page.html").read_text()
    assert page.count("passed") + page.count("abstained") == own.delivered > 0
    assert page.count(str(own.earned)) == 3  # Earned, paid, and the payout's line.
    secrets = [*(str(one) for other in others for one in (other.client, other.earned)), str(paid.total), "4.321"]
    assert [secret for secret in secrets if secret in page] == []


@pytest.mark.parametrize(
    ("text", "first", "after"),
    [
        *((text, (2027, 3, 1), (2027, 4, 1)) for text in ("2027-03", "2027/3", "03/2027", "March 2027", " mar 2027 ")),
        *(
            (text, (2027, 3, 31), (2027, 4, 1))
            for text in ("2027-03-31", "31.03.2027", "3/31/2027", "31st March 2027", "March 31, 2027", "20270331")
        ),
        ("03/03/2027", (2027, 3, 3), (2027, 3, 4)),
        ("2028-02", (2028, 2, 1), (2028, 3, 1)),
        ("2027-12", (2027, 12, 1), (2028, 1, 1)),
        ("2027", (2027, 1, 1), (2028, 1, 1)),
    ],
)
def test_a_date_stands_for_its_whole_day_month_or_year(text, first, after):
    assert Span.between(text, text) == Span(datetime(*first, tzinfo=UTC), datetime(*after, tzinfo=UTC))


def test_a_time_with_an_offset_is_moved_to_utc():
    assert Span.between("2027-03-01T01:00+02:00", None).start == datetime(2027, 2, 28, 23, tzinfo=UTC)


@pytest.mark.parametrize(
    ("start", "end", "cause"),
    [
        ("03/04/2027", None, "4 March 2027 or 3 April 2027"),
        ("27-03-31", None, "no year of four digits"),
        ("March", None, "no year of four digits"),
        ("2027-02-30", None, "is no date"),
        ("2027-13", None, "is no date"),
        ("", None, "is no date"),
        ("2027-04", "2027-03", "Swap them"),
    ],
)
def test_a_date_that_is_ambiguous_or_impossible_is_refused_with_the_reason(start, end, cause):
    with pytest.raises(entire.EntireError, match=cause):
        Span.between(start, end)


def test_a_spreadsheets_name_is_refused_before_anything_is_paid(cli):
    period("run", money=80, rounds=3)
    done = cli("pay", "run", "--out", "march.xlsx")
    assert (done.code, "march.csv" in done.err, entire.statement("run").paid) == (2, True, 0)


def test_every_call_takes_a_tilde_for_the_home_folder(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    spent = period("~/run", money=80, rounds=3).spent
    assert (
        entire.pay("~/run", "~/paid.csv").total == entire.statement("~/run").paid == entire.stop("~/run").spent == spent
    )
    assert entire.verify("~/run").holds
    assert {path.name for path in Path("home").iterdir()} == {"paid.csv", "run"}
    assert not Path("~").exists()


@pytest.mark.parametrize(
    ("name", "decimals"), [("US$", 2), ("euros", 2), ("yen", 0), ("kr", 2), ("zł", 2), ("points", 6)]
)
def test_a_currency_is_known_by_its_everyday_name(name, decimals):
    assert payable_decimals(name, 6) == decimals

"""Payouts in a currency's own coins, and what finance gets from two copies of one run."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from collections import defaultdict
from decimal import Decimal
from pathlib import Path

import pytest

import entire
from entire.ledger import entries
from entire.ledger.bookkeeper import keeping_books
from programmes import accounts, assert_files_add_up_to_paid, payout_rows, period

FIXTURES = Path(__file__).parents[1] / "fixtures"


def paid(run):
    entire.pay(run, file := Path(f"{run}-{len(list(Path().glob('*.csv')))}.csv"))
    return payout_rows(file) if file.exists() else []


def unpack(archive, place=".", prefix=""):
    with zipfile.ZipFile(FIXTURES / archive) as stored:
        stored.extractall(place, [name for name in stored.namelist() if name.startswith(prefix)])


@pytest.mark.parametrize(
    ("currency", "counted", "places"),
    [
        *((currency, 6, 2) for currency in ("EUR", "eur", "€", " Euro", "$")),
        *[("JPY", 6, 0), ("JPY", 2, 0), ("KWD", 6, 3), ("EUR", 1, 1), ("points", 4, 4), (None, 6, 6)],
    ],
)
def test_whole_coins_are_paid_and_the_rest_is_carried_forward(cli, currency, counted, places):
    coin = Decimal(1).scaleb(-places)
    for number in (1, 2):
        period("run", number, money=23.456789, rounds=5, currency=currency, currency_decimals=counted)
        rows = paid("run")
        assert {Decimal(row["amount"]).as_tuple().exponent for row in rows} == {-places}
        assert all(one.paid == one.earned // coin * coin for one in accounts("run").values())
    assert bool(entire.statement("run").due) == (places < counted)
    assert (paid("run"), entire.verify("run").holds) == ([], True)
    assert_files_add_up_to_paid("run", Path().glob("*.csv"))


def test_paying_loads_neither_pytorch_nor_matplotlib(cli):
    period("run", rounds=2, currency="EUR")
    script = (
        "import sys, entire; entire.pay('run', 'paid.csv'); sys.exit(bool({'torch', 'matplotlib'} & {*sys.modules}))"
    )
    assert (subprocess.run([sys.executable, "-c", script]).returncode, Path("paid.csv").exists()) == (0, True)


def test_copies_give_the_same_ids_and_twin_runs_do_not(cli, set_clock):
    set_clock("2027-01-01")
    period("run", rounds=3)
    shutil.move("run", "twin")
    period("run", rounds=3)
    shutil.copytree("run", "copy")
    run, copy, twin = map(paid, ("run", "copy", "twin"))
    assert run == copy
    assert len({row["run_id"] for row in run + twin}) == 2
    period("run", 2, rounds=3)
    lines = run + twin + paid("run")
    assert len({row["payment_id"] for row in lines}) == len(lines)


@pytest.mark.parametrize("archive", ["format-1-kinds.zip", "format-2-532b839-kinds.zip"])
def test_copies_of_a_released_run_give_the_same_ids_whenever_they_were_made(cli, archive):
    def ids(kind, place, time):
        unpack(archive, place, f"{kind}/finished/run/")
        os.utime(Path(place, kind, "finished/run/ledger.sqlite"), (time, time))
        shutil.move(Path(place, kind, "finished/run"), f"{place}-run")
        return [(row["run_id"], row["payment_id"]) for row in paid(f"{place}-run")]

    first = ids("table", "one", 1.7e9)
    assert first == ids("table", "two", 1.8e9)
    assert first[0][0] != ids("capped", "other", 1.7e9)[0][0]


@pytest.mark.parametrize("money_after_the_restore", [[5, 10, 10, 90], [90, 20]])
def test_by_the_documented_rule_nobody_is_paid_twice_or_too_little_when_copies_diverge(cli, money_after_the_restore):
    seen, sent = set(), defaultdict(Decimal)

    def finance(rows):
        for row in rows:
            seen.add(row["payment_id"])
            sent[row["payee"]] += max(0, Decimal(row["paid_to_date"]) - sent[row["payee"]])

    period("run", 1, "ab", 20, rounds=3)
    shutil.copytree("run", "restored")
    finance(paid("run"))
    period("run", 2, "abc", 40, rounds=3)
    finance(paid("run"))
    lost = accounts("run")
    assert sent == {name: one.paid for name, one in lost.items()}
    for number, money in enumerate(money_after_the_restore, 2):
        period("restored", number, "abc", money, rounds=3)
        rows = paid("restored")
        if number == 2:  # c has other pay than before, and in payout 1 for 2.
            assert [row["payee"] for row in rows if row["payment_id"] in seen] == ["a", "b", "c"]
        finance(rows)
        assert sent == {name: max(one.earned, lost[name].earned) for name, one in accounts("restored").items()}


def test_a_released_payout_keeps_its_amounts_and_its_file(cli):
    unpack("format-2-532b839-programme.zip")
    (released,), owed = payout_rows("payout-1.csv"), json.loads(Path("statement.json").read_text())
    assert Decimal(released["amount"]) % Decimal("0.01")
    assert [f"{one.held:f}" for one in accounts("run").values()] == [one["held_exact"] for one in owed["clients"]]
    entire.pay("run", "payout-1.csv", payout=1)
    assert payout_rows("payout-1.csv")[0].items() > released.items()


def test_a_list_that_the_earlier_release_wrote_just_before_a_kill_gets_no_second_file(cli):
    period("run", rounds=2)
    name, account = next(iter(accounts("run").items()))
    with keeping_books(Path("run")) as keeper, keeper.transaction() as books:
        file = Path("cut.csv").resolve()
        keeper.post(entries.Payout(payout=1, indexes=[0], amounts=[books.members[0].due], file=str(file)))
    file.write_bytes(f"payout,date,payee,name,amount,currency\r\n1,{books.time:%F},{name},,{account.due},\r\n".encode())
    assert name not in [row["payee"] for row in paid("run")]

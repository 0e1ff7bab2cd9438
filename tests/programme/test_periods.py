"""What a further period keeps, and what it may change."""

import csv
import re
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

import entire
from entire.ledger.bookkeeper import reading
from entire.ledger.rulings import rule
from fixtures.make import write_table
from programmes import DATASETS, accounts, history, interrupt_after, period
from support import blobs, posted

SMALL = {"market__clients": 5, "contracts__budget": 20, "training__rounds": 6, "training__workers": 1}
TABLE = {"data__file": "data/pumps.csv", "data__label": "state", "data__client": "plant"}


def test_a_period_has_its_new_money_and_what_was_left_and_clients_keep_their_accounts(tmp_path):
    first = period(tmp_path, on_round=lambda progress: progress.round == 2)
    second = period(tmp_path, 2, "bcde", money=10)
    assert (first.stop_reason, first.rounds_completed, first.left) == ("stopped", 2, 40 - first.spent)
    assert (second.period, second.rounds_completed, second.budget) == (2, 8, 50)
    assert posted(tmp_path, "period opened")[1]["menus"][0]["budget"] == float(first.left + 10)
    assert 10 < second.spent - first.spent <= first.left + 10
    assert second.start_metrics["loss"] == pytest.approx(first.metrics["loss"])

    before, now = {one.client: one for one in first.statement.clients}, accounts(tmp_path)
    assert {name: one.status for name, one in now.items()} == {"a": "left"} | dict.fromkeys("bcde", "active")
    assert (now["a"].earned, now["a"].invited) == (before["a"].earned, before["a"].invited)
    assert now["c"].delivered > before["c"].delivered > 0
    period(tmp_path, 3, "ab")
    assert list(accounts(tmp_path)) == list("abcde")
    assert accounts(tmp_path)["a"].earned > before["a"].earned


def test_repeating_a_periods_call_resumes_it_to_the_same_model_and_adds_no_money(tmp_path):
    for out in (tmp_path / "calm", tmp_path / "cut"):
        period(out)
    with pytest.raises(KeyboardInterrupt):
        period(tmp_path / "cut", 2, "bcde", on_round=interrupt_after(8))
    with pytest.raises(entire.EntireError, match=r"Period 2 .* is not finished"):
        period(tmp_path / "cut", 3)
    results = [period(tmp_path / name, 2, "bcde") for name in ("calm", "cut", "cut")]
    assert results[0].statement == results[1].statement == results[2].statement
    assert (tmp_path / "cut/model.safetensors").read_bytes() == (tmp_path / "calm/model.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ({"number": 3}, "The next is 2"),
        ({"top_up": None}, "needs its new money"),
        ({"top_up": -1}, "top_up"),
        ({"currency": "USD"}, "stays the same in all its periods"),
        ({"seed": 1}, "stays the same in all its periods"),
        ({"privacy": {"epsilon": 3}}, "has trained without"),
        ({"model": nn.Linear(6, 3)}, "tensors differ"),
        ({"datasets": dict(zip("abcd", blobs([9] * 4, classes=5), strict=True))}, "label"),
    ],
)
def test_a_period_that_is_refused_leaves_the_run_as_it_was(tmp_path, call, cause):
    period(tmp_path, rounds=2)
    before = history(tmp_path)
    with pytest.raises(entire.EntireError, match=cause):
        period(tmp_path, **{"number": 2} | call)
    assert history(tmp_path) == before
    assert entire.verify(tmp_path).holds


def test_a_suspended_client_cannot_sign_until_a_ruling(tmp_path):
    (cheat,) = period(tmp_path, money=80, rounds=10, cheats={"zero": 0.25}).suspended
    held = accounts(tmp_path)[cheat].held
    second = period(tmp_path, 2)
    assert (second.declined, second.suspended, second.held) == ((cheat,), (cheat,), held)
    assert [warning for warning in second.warnings if cheat in warning and "waits for a ruling" in warning]
    rule(tmp_path, cheat, "release", "checked")
    assert period(tmp_path, 3).declined == ()
    assert accounts(tmp_path)[cheat].earned > held > 0


def test_a_client_that_stays_keeps_its_stored_update_and_one_that_leaves_stops_counting(tmp_path, monkeypatch):
    def stored():
        with reading(tmp_path) as ledger:
            return {name: ledger.state.get(f"memory/{name}").copy() for name in ledger.state.names("memory/")}

    period(tmp_path, money=48, aggregator="drift")
    before = stored()
    monkeypatch.setattr("entire.runs.lifecycle.run_period", mock.Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        period(tmp_path, 2, "bcde", aggregator="drift")
    after = stored()
    assert all(before[index].any() and (after[index] == before[index]).all() for index in "123")
    np.testing.assert_allclose(after["mean"], sum(before[index] for index in "123") / 4, atol=1e-6)


def test_classes_that_only_latecomers_hold_are_learnt(tmp_path):
    def only(classes):
        kept = {name: torch.isin(own.tensors[1], torch.tensor(classes)) for name, own in DATASETS.items()}
        return {name: TensorDataset(*DATASETS[name][rows]) for name, rows in kept.items()}

    early = {name: only([0, 1])[name] for name in "abc"}
    first = period(tmp_path, 1, "abc", 60, rounds=12, datasets=early)
    second = period(tmp_path, 2, "abcd", 90, rounds=12, datasets=early | {"d": only([2])["d"]})
    recall = [result.confusion_matrix[2][2] / sum(result.confusion_matrix[2]) for result in (first, second)]
    assert (recall[0] < 0.5, recall[1] > 0.9, second.accuracy > 0.9, second.suspended) == (True, True, True, ())


@pytest.mark.slow
def test_extend_inherits_the_settings_and_keeps_the_cost_of_a_round(cli):
    assert cli("run", "--out", "run", training__learning_rate=0.03, **SMALL).code == 0
    done = cli("extend", "run", "--budget", 10, "--rounds", 3, "--json", training__batch_size=7)
    assert (done.json["period"], done.json["rounds_completed"], done.json["budget"]) == (2, 9, 30)
    assert cli("extend", "run", "--budget", 10, training__batch_size="").code == 0
    first, second, third = (one["settings"] for one in posted("run", "period opened"))
    assert second["market"]["costs"] == third["market"]["costs"] == [cost / 2 for cost in first["market"]["costs"]]
    training = [(one["training"]["learning_rate"], one["training"]["batch_size"]) for one in (first, second, third)]
    assert training == [training[0], (0.03, 7), training[0]]

    before = history("run")
    assert cli("extend", "run", "--budget", 10, "--period", 3).code == 0
    for flags, cause in ((["--period", 5], "The next is 4"), (["--set", "contracts.budget=9"], "--budget")):
        done = cli("extend", "run", "--budget", 10, *flags)
        assert (done.code, cause in done.err) == (2, True), done.err
    assert history("run") == before
    assert [row["period"] for row in csv.DictReader(Path("run/metrics.csv").read_text("utf-8-sig").splitlines())] == [
        *"111111222333"
    ]


@pytest.mark.slow
def test_new_rows_and_a_new_client_get_a_new_digest_and_the_old_encoding(cli):
    write_table()
    assert cli("run", "--out", "run", **SMALL, **TABLE).code == 0
    encoding, rows = Path("run/preprocessing.json").read_bytes(), Path("data/pumps.csv").read_text().splitlines()
    late = [f"late,rotary,{60 + number},{row.split(',', 3)[3]}" for number, row in enumerate(rows[1:31])]
    kept = [row for row in rows if not row.startswith("north")]
    Path("data/pumps.csv").write_text("\n".join([*kept, *late]) + "\n")
    done = cli("extend", "run", "--budget", 20)
    assert done.code == 0, done.err
    assert Path("run/preprocessing.json").read_bytes() == encoding
    assert len({one["data_digest"] for one in posted("run", "period opened")}) == 2
    assert (accounts("run")["north"].status, accounts("run")["late"].status) == ("left", "active")

    Path("data/pumps.csv").write_text(
        "\n".join([*kept, *late, *(f"late,vane,5{n},50,broken" for n in range(10))]) + "\n"
    )
    done = cli("extend", "run", "--budget", 20)
    assert (done.code, "broken" in done.err, entire.statement("run").periods) == (2, True, 2), done.err


@pytest.mark.slow
@pytest.mark.draws
def test_the_report_shows_each_period_who_came_and_went_and_each_menu(tmp_path):
    period(tmp_path)
    entire.pay(tmp_path, tmp_path / "paid.csv")
    period(tmp_path, 2, "bce", datasets={"b": DATASETS["b"], "c": DATASETS["c"], "e": DATASETS["e"]})
    text = " ".join(re.sub("<[^>]+>", " ", (tmp_path / "report.html").read_text()).split())
    assert "1 a, b, c, d – 4 2 e a, d 3" in text.replace(" and ", ", ")
    assert all(words in text for words in ("Period 1: Menu", "Period 2: Menu", "Payouts"))
    assert (tmp_path / "figures/programme-spend.svg").exists()

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import entire
from entire.ledger.bookkeeper import reading
from fixtures.make import Interruption, Knotted, press_ctrl_c
from programmes import history, interrupt_after, period
from support import blobs, posted


def test_on_round_sees_each_committed_round_and_only_true_stops(tmp_path):
    seen = []

    def on_round(progress):
        seen.append((progress.round, progress.spent))
        assert progress.spent == entire.statement(tmp_path).spent
        return [None, 17, torch.tensor(False), torch.tensor(True)][progress.round - 1]

    result = period(tmp_path, on_round=on_round)
    assert (result.stop_reason, seen[-1], len(seen)) == ("stopped", (4, result.spent), 4)
    assert period(tmp_path, resume=True).statement == result.statement


def test_an_interrupted_run_is_stopped_without_its_code_to_the_model_that_on_round_would_leave(tmp_path):
    def run(name, on_round):
        torch.manual_seed(0)
        datasets = dict(zip("abcd", blobs([20] * 4, features=4), strict=True))
        return period(tmp_path / name, model=Knotted(), datasets=datasets, test=None, on_round=on_round)

    wanted = run("asked", lambda progress: progress.round == 3)
    with pytest.raises(KeyboardInterrupt):
        run("cut", interrupt_after(3))
    result = entire.stop(tmp_path / "cut")
    assert (result.stop_reason, result.statement, result.left) == ("stopped", wanted.statement, 40 - wanted.spent)
    models = [load_file(tmp_path / name / "model.safetensors") for name in ("cut", "asked")]
    torch.testing.assert_close(*models, atol=0, rtol=0)
    Knotted().load_state_dict(models[0])
    assert (tmp_path / "cut/report.html").exists()
    before = history(tmp_path / "cut")
    assert entire.stop(tmp_path / "cut") == result
    assert history(tmp_path / "cut") == before


def test_a_run_cut_off_inside_a_round_pays_only_whole_rounds_and_is_evaluated(cli):
    with Interruption(3, press_ctrl_c):
        assert cli("run", "--out", "run", market__clients=5, training__rounds=9, training__workers=1).code == 130
    owed = entire.statement("run")
    assert len(posted("run", "invited")) > owed.rounds_completed
    done = cli("stop", "run")
    assert f"{100 - owed.spent} is left" in done.out
    stopped = cli("stop", "run", "--json").json
    assert (stopped["stop_reason"], stopped["rounds_completed"], stopped["accuracy"] > 0.3) == ("stopped", 3, True)
    assert entire.statement("run").clients == owed.clients
    assert cli("extend", "run", "--budget", 0, "--json").json["rounds_completed"] == 12


def test_a_live_run_is_paid_and_stopped_from_outside_while_it_waits_for_its_next_round(tmp_path):
    out, first = tmp_path / "run", threading.Event()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(period, out, money=48, round_every=3600, on_round=lambda _: first.set())
        try:
            assert first.wait(120)
            paid = entire.pay(out, tmp_path / "paid.csv")
        finally:
            result = entire.stop(out)
        assert running.result() == result
    assert (result.stop_reason, result.rounds_completed, result.statement.paid) == ("stopped", 1, paid.total)


def test_a_run_cannot_wait_for_itself(tmp_path):
    with pytest.raises(entire.EntireError, match="Return True from on_round"):
        period(tmp_path, on_round=lambda _: entire.stop(tmp_path))


def test_rounds_start_no_sooner_than_round_every_also_across_a_crash(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        period(tmp_path, rounds=3, round_every=0.3, on_round=interrupt_after(2))
    period(tmp_path, rounds=3, round_every=0.3, resume=True)
    with reading(tmp_path) as ledger:
        starts = [one.time for one in ledger.unread() if one.entry.kind == "invited"]
    assert [(later - earlier).total_seconds() >= 0.299 for earlier, later in pairwise(starts)] == [True, True]


def test_the_offer_says_that_a_run_may_stop_early(cli):
    assert cli("offer", "--out", "offer.html").code == 0
    assert "early" in Path("offer.html").read_text()

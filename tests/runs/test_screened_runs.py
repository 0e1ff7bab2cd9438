"""The screen through each door: what is held, what is told, and what stays secret."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import entire
from entire.flower.messages import as_sent
from entire.ledger.bookkeeper import read_books
from entire.ledger.verdicts import TOO_LARGE
from entire.reporting.screening import screening_part
from entire.screening.sample_file import SampleFile
from flower_grid import examples
from support import blobs, posted, train

DIGITS = {"market__clients": 10, "contracts__budget": 60, "training__rounds": 25, "training__workers": 1}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.slow
@pytest.mark.draws
def test_the_statement_and_the_report_say_what_is_held_and_why(cli):
    done = cli("run", "--out", "run", "--json", data__reference=200, population__cheats="{noise=0.2}", **DIGITS)
    result, statement = done.json, cli("statement", "run", "--json").json
    cheats = [one for one in statement["clients"] if one["client"] in done.err]
    assert [one["client"] for one in cheats] == result["suspended"]
    assert sum(one["examples"] for one in statement["clients"]) == 1438 - 200
    assert sum(one["held"] for one in cheats) == pytest.approx(result["held"])
    report, shown = Path("run/report.html").read_text(), cli("statement", "run").out
    for cheat in cheats:
        assert (cheat["earned"], cheat["due"], cheat["status"]) == (0, 0, "suspended")
        assert cheat["held_for"] in shown
        assert f'alt="Scores of {cheat["client"]}' in report
    assert result["accuracy"] > 0.8


@pytest.mark.slow
def test_compare_varies_the_cheats(cli):
    done = cli(
        "compare", "--vary", "population.cheats.zero=0,0.2", "--seeds", 1, "--jobs", 1, "--out", "s", "--json", **DIGITS
    )
    assert [group["means"]["suspended"]["mean"] for group in done.json["groups"]] == [0, 2]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"population__cheats": "{nois=0.2}"}, "Did you mean noise?"),
        ({"population__cheats": "{noise=0.6,zero=0.6}"}, "at most 1"),
        ({"population__cheats": "{noise=0.01}"}, "none of the 10 clients"),
        ({"data__reference": 1000}, "at most 719"),
        ({"screening__spot_checks": -1}, "screening.spot_checks"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(cli, settings, cause):
    done = cli("run", "--out", "run", **DIGITS | settings)
    assert (done.code, cause in done.err, Path("run").exists()) == (2, True, False), done.err


def test_init_sets_a_reference(cli):
    cli("init")
    assert cli("run", "entire.toml", "--out", "run", **DIGITS).code == 0
    assert posted("run", "period opened")[0]["settings"]["data"]["reference"] > 0


def test_a_reference_that_does_not_suit_the_model_or_has_changed_is_refused(tmp_path):
    def model():
        return nn.Sequential(nn.Linear(6, 32), nn.ReLU(), nn.Linear(32, 3))

    with pytest.raises(entire.EntireError, match="reference"):
        train(model(), blobs([20] * 2), tmp_path / "run", reference=blobs([100], features=7)[0])
    assert not (tmp_path / "run").exists()
    train(model(), blobs([20] * 2), tmp_path / "run", reference=blobs([100], seed=1)[0], rounds=2)
    with pytest.raises(entire.EntireError, match="has changed"):
        train(model(), blobs([20] * 2), tmp_path / "run", reference=blobs([100], seed=2)[0], rounds=2, resume=True)


def test_a_client_with_other_units_is_paid_and_named_in_the_report(tmp_path):
    torch.manual_seed(0)
    clients = blobs([40] * 5)
    clients[2].tensors[0].add_(4 * torch.randn(40, 6)).mul_(1000)
    result = train(nn.Linear(6, 3), clients, tmp_path, rounds=12)
    assert (result.held, result.suspended) == (0, ())
    statement = entire.statement(tmp_path)
    (sheet,) = screening_part(read_books(tmp_path), statement).sheets
    assert [row[:2] for row in sheet.rows] == [[statement.clients[2].client, TOO_LARGE]]


def silent_change(name, message, reply):
    if name == "b" and "changes" in reply.content:
        for key, change in list(reply.content["changes"].items()):
            reply.content["changes"][key] = as_sent(np.zeros(change.shape, np.float32))
    return reply


LONGER = 'contracts.budget = 40\ntraining.aggregator = "unbiased"'


def test_a_node_is_told_its_verdicts_and_its_held_pay_but_no_score(grid, caplog):
    grid.join("c", examples=12)
    grid.join("d", examples=15)
    grid.tamper = silent_change
    result = grid.serve(LONGER, rounds=10)
    (cheat,) = (one for one in result.statement.clients if one.held)
    told = [notice for notice in grid.receipts("b") if "verdict" in notice]
    assert (cheat.name, [notice["event"] for notice in told[-2:]]) == ("b", ["suspended", "settled"])
    assert [(one["judged"], one["verdict"], float(one["held"])) for one in told[:-1]] == [
        (number, "failed", number) for number in range(1, cheat.delivered + 1)
    ]
    assert not {"size", "fit", "freshness", "scores"} & {key for notice in told for key in notice}
    assert (grid.receipts("a")[-1]["status"], float(grid.receipts("a")[-1]["earned"])) == ("active", 10)
    assert result.unchecked
    assert all(caplog.text.count(sentence) == 1 for sentence in result.unchecked)


@pytest.mark.slow
def test_on_flower_the_secrets_follow_from_nothing_that_is_sent(cli, grid, tmp_path):
    """Two runs send the same and get the same, and keep different work."""
    kept = []
    for attempt in "12":
        torch.manual_seed(0)
        grid.serve("contracts.budget = 60", rounds=30, screening={"spot_checks": 6}, reference=examples(60))
        run = (tmp_path / "run").rename(tmp_path / attempt)
        cli("spot-check", run, "a", "--out", "work", "--force")
        kept.append([sample.round for sample in SampleFile.read(Path("work")).samples])
        assert (run / "private/secret").read_text() not in json.dumps(posted(run, "opened")) + str(grid.receipts("a"))
    assert kept[0] != kept[1]


@pytest.mark.parametrize("setting", ["data.reference = 100", "population.cheats.noise = 0.5"])
def test_what_only_a_simulation_can_do_is_refused_on_flower(grid, setting):
    with pytest.raises(entire.EntireError, match=setting.split(".")[1].split()[0]):
        grid.serve(f"contracts.budget = 6\n{setting}")

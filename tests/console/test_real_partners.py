"""Both sides' pages, mixed with the terminal, on a network in this process."""

import json
from pathlib import Path

import pytest

import entire
from entire.config.loading import load_config
from entire.flower.node.home import Home
from entire.flower.plan import Invitation
from entire.ledger.keys import signing_key
from entire.ledger.roster import Roster, digest
from entire.runs.known_clients import KnownClients
from partners.conftest import programme  # noqa: F401
from support import posted

CODE = "from torch import nn\n\ndef make(spec):  # <b>\n    return nn.Linear(spec.input_shape[0], spec.outputs)\n"


def checked(page, name="a", cost="10"):
    return page.send("join", {"--cost": cost}, upload=(f"{name}.csv", Path(f"{name}.csv").read_bytes()))


def test_an_invitation_is_replaced_only_on_purpose(programme, console):
    programme.invite("a")
    partners = console("run").get("/runs/run/partners")
    assert "whole number" in partners.send("invite", {"name": "b", "examples": "0.5"}).field("examples")[1]
    assert "letter case" in partners.send("invite", {"name": "A"}).field("name")[1]
    first, again = (partners.send("invite", {"name": "b", "examples": "70"}) for _ in range(2))
    file = first.send("invitation").html
    assert ("That invitation stands" in again, again.send("invitation").html) == (True, file)
    renewed = first.send("again").confirm().send("invitation").html
    invited = Roster(Path("run")).named("b")
    assert (renewed != file, invited.token, invited.examples) == (True, digest(json.loads(renewed)["token"]), 70)
    programme.invite("b")
    assert "Download the invitation" not in partners.follow("Partners").follow("b")


def test_nothing_is_stored_or_started_until_the_code_is_approved(programme, console, started):
    Path("own.py").write_text(CODE)
    programme.changes = {"model__name": "own:make"}
    programme.invite("a")
    welcome = console("a").get()
    assert "own.py" in welcome.send("open", file=("own.py", CODE)).field("file")[1]
    form = welcome.send("open", file=("a.json", Path("a.json").read_bytes()))
    Path("other.csv").write_text("x,y\n1,2\n3,4\n")
    misfit = checked(form, "other")
    assert ("does not fit the plan" in misfit.field("--data")[1], misfit.field("--cost")[0]) == (True, "10")
    assert "greater than" in checked(form, cost="0").field("--cost")[1]
    assert "Nothing has left this machine" in checked(form).send("no")
    review = checked(welcome.send("open", file=("a.json", Path("a.json").read_bytes())))
    assert ("def make(spec): # <b>" in review, "blood pressure" in review) == (True, True)
    assert ("Tick this" in review.confirm(), Home(Path("a")).approval, started) == (True, None, [])
    review.confirm(pledge="yes"), review.confirm(pledge="yes")
    assert Home(Path("a")).approval.proposal == Invitation.read(Path("a.json")).proposal
    assert (len(started), "--yes" in started[0]) == (1, False)


@pytest.mark.slow
def test_periods_a_change_of_terms_a_finding_and_leaving(programme, console, started, cli, monkeypatch):
    signing_key(Path("auditor"), None)
    programme.changes = {
        "screening__spot_checks": 1,
        "screening__auditor_key": Path("auditor/operator.pub").read_text().strip(),
    }
    programme.gather()
    operator, partner = console("run"), console("a")
    asked = operator.get().follow("Start the server").send("serve")
    assert "It spends at most 60.00 EUR" in asked
    asked.confirm()
    assert cli(*started.pop()).code == 0

    case = operator.get("/runs/run/decisions").follow("a")
    Path("work").write_bytes(case.send("work").response.content)
    cli("replay", "work", "--data", "a.csv", "--key", "auditor/private/signing-key", "--out", "finding")
    assert "a earns 30.00 EUR" in case.send("finding", file=("finding", Path("finding").read_bytes())).confirm()
    assert "finding" in posted("run", "ruling")[0]

    later = {"period.top_up": "20", "training.rounds": "1", "market.clients": "2"}
    operator.get("/runs/run/decisions").send("period-2", later).confirm()
    assert "top_up = 20" in Path("job.toml").read_text()
    assert "must first approve" in cli(*started[-1]).err
    assert "those of period 2" in operator.get("/runs/run/decisions").send("tell")
    assert "Your approval is needed" in partner.get()
    change = partner.get().send("change")
    assert "The period's reward is 10, down from 30." in change
    change.confirm()
    assert console("b").get().send("change").send("no").status == 200
    assert cli(*started[0]).code == 0
    assert (entire.statement("run").budget, programme.column("delivered")) == (80, {"a": 4, "b": 3})

    assert ("Earned 30.00 EUR" in partner.get(), "Verified" in partner.get("/home/receipts")) == (True, True)
    Path("a/receipts.jsonl").write_text(Path("a/receipts.jsonl").read_text().replace('"30.00"', '"31.00"', 1))
    assert "A receipt does not hold" in partner.get()
    Home(Path("a")).note(enrolled=True)
    monkeypatch.setattr("entire.flower.node.connection.Connection.leave", lambda connection: "")
    assert "You have left" in partner.get().send("leave").confirm()
    assert "Your word that you leave" in partner.get("/home/sent")


def test_invited_partners_do_not_get_the_sizes_of_a_simulations_tables(programme):
    config, tables, roster = load_config(Path("job.toml")), {"x": 10, "y": 900}, Roster(Path("run"))
    assert [one.examples for one in KnownClients.of_data(config, tables, roster).profiles] == [10, 900]
    programme.invite("a")
    assert not any(one.examples for one in KnownClients.of_data(config, tables, roster).profiles)

import json
import socket
from datetime import UTC, datetime
from pathlib import Path

import pytest

from entire import EntireError
from entire.flower.plan import Invitation
from entire.ledger.keys import signing_key
from entire.ledger.roster import Roster, digest
from hospitals import patients


def test_an_invitation_has_the_offer_and_neither_the_budget_nor_the_costs(programme):
    programme.changes = {"contracts__budget": 4321, "market__costs": "[10, 77.5]"}
    assert programme.invite("a").code == 0
    text = Path("a.json").read_text()
    assert [word for word in ("4321", "budget", "costs", "PRIVATE KEY") if word in text] == []
    assert Invitation.read(Path("a.json")).key == Path("run/operator.pub").read_text().strip()
    assert Invitation.read(Path("a.json")).token not in "".join(
        one.read_text() for one in Path("run/partners").iterdir()
    )


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ({"federation__address": "nowhere"}, "a host and a port"),
        ({"model__name": "os:abort"}, "so that partners can read its source"),
        ({"contracts__mechanism": "complete"}, "simulation only"),
        ({"privacy__epsilon": 3}, "data.preprocessing"),
    ],
)
def test_a_job_that_cannot_run_gets_no_invitation(programme, setting, cause):
    programme.changes = setting
    done = programme.invite("a")
    assert (done.code, cause in done.err, Path("a.json").exists(), Path("run").exists()) == (2, True, False, False)


@pytest.mark.parametrize(
    ("old", "new"), [("127.0.0.1:1", "127.0.0.1:2"), ('"name": "a"', '"name": "b"'), ("30.0", "31.0")]
)
def test_an_altered_invitation_is_refused(programme, old, new):
    programme.invite("a")
    Path("a.json").write_text(Path("a.json").read_text().replace(old, new))
    done = programme.join("a", "--yes")
    assert (done.code, "was altered" in done.err, Path("a").exists()) == (2, True, False)


def test_one_that_was_altered_and_signed_anew_is_refused_by_the_server(programme, tmp_path):
    programme.invite("a")
    longer = Invitation.read(Path("a.json")).model_copy(update={"expires": datetime(2999, 1, 1, tzinfo=UTC)})
    Path("a.json").write_text(longer.signed_by(signing_key(tmp_path / "forger", None)).text())
    assert "not as the server wrote it" in programme.join("a", "--yes").err


def test_one_that_a_mail_program_has_resaved_is_taken(programme):
    programme.invite("a")
    Path("a.json").write_bytes(Path("a.json").read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert programme.join("a", "--yes").code == 0


def test_it_expires_on_both_sides(programme):
    programme.invite("a", "--days", 0)
    assert "expired on" in programme.join("a", "--yes").err
    invitation = Invitation.read(Path("a.json"))
    with pytest.raises(EntireError, match="expired on"):
        Roster(Path("run")).admit(invitation.token, digest(invitation.signature), "any key")


def test_it_works_once_and_a_newer_one_replaces_it(programme, cli):
    programme.invite("a")
    Path("a.json").rename("old.json")
    programme.gather("a")
    assert programme.join("a").code == 0
    for file, cause in (("a.json", "used already"), ("old.json", "replaced it")):
        done = cli("join", file, "--data", "a.csv", "--cost", 10, "--home", f"thief-{file}", "--yes")
        assert (done.code, cause in done.err) == (2, True)


def test_a_home_keeps_to_the_keys_of_its_first_invitation(programme, cli):
    programme.gather("a")
    cli("invite", "job.toml", "a", "--out", "other", "--to", "a.json", "--force")
    assert "other keys" in programme.join("a", "--yes").err


def test_a_check_stays_offline_writes_nothing_and_shows_what_the_server_then_gets(programme, monkeypatch):
    programme.invite("a")
    with monkeypatch.context() as patch:
        patch.setattr(socket.socket, "connect", lambda *_: pytest.fail("It went online."))
        checked, unapproved = programme.join("a", "--check", "--json").json, programme.join("a")
    assert (unapproved.code, "Expected earnings: 30 EUR" in unapproved.out, Path("a").exists()) == (2, True, False)
    assert (checked["contract"]["price"], checked["contract"]["reward"]) == (10, 30)
    surveys = {}

    def listen(name, message, reply):
        if "survey" in message.metadata.message_type:
            surveys[name] = json.loads(reply.content["body"]["json"])
        return reply

    programme.grid.tamper = listen
    programme.gather().serve()
    assert surveys["a"] == checked["summary"]


def test_a_check_says_if_the_table_does_not_fit_or_the_cost_is_not_covered(programme):
    programme.invite("a")
    assert "the node declines" in programme.join("a", "--check", cost=11).out
    patients(80, 0).drop(columns="grade").to_csv("a.csv", index=False)
    done = programme.join("a", "--check")
    assert (done.code, "does not fit the plan" in done.err, "'grade'" in done.err) == (2, True, True)

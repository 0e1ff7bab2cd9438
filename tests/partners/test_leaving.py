from pathlib import Path

import pytest

import entire
from support import posted


def after_round(programme, number, act):
    def watch(name, message, reply):
        if "changes" in reply.content and len(posted("run", "round ended")) == number - 1:
            act()
        return reply

    programme.grid.tamper = watch


def test_a_leaver_keeps_its_pay_and_the_others_get_the_rounds_that_they_signed_for(programme):
    programme.changes = {"market__clients": 3, "training__rounds": 12, "contracts__budget": 300}
    after_round(programme, 2, lambda: programme.roster.change("c", left=True))
    assert programme.gather("abc").serve().json["stop_reason"] == "completed"
    ((signed,), (left,)) = posted("run", "signed up"), posted("run", "left")
    assert signed["terms"][0]["participation"] < 0.8
    assert left["levels"] == pytest.approx({"0": 300 / 360, "1": 300 / 360})
    assert [one for one in posted("run", "invited")[2:] if 2 in one["indexes"]] == []
    accounts = entire.statement("run")
    assert [(one.status, one.earned) for one in accounts.clients][2] == ("left", 10 * accounts.clients[2].delivered)
    assert (programme.column("state")["c"], accounts.left, entire.verify("run").holds) == (
        "left",
        300 - accounts.spent,
        True,
    )
    assert not Path("c/model.safetensors").exists()


def test_a_node_that_stays_away_has_left_and_its_money_goes_to_the_next_period(programme):
    programme.changes = {"training__rounds": 5, "contracts__budget": 100, "federation__leave_seconds": 1e-6}
    answers = []
    after_round(programme, 1, lambda: answers.append(1) or (len(answers) == 2 and programme.grid.nodes.pop("b")))
    programme.gather().serve()
    assert (programme.column("state")["b"], programme.column("earned"), programme.status()["left"]) == (
        "left",
        {"a": 50, "b": 10},
        40,
    )


def test_when_all_have_left_the_period_ends(programme):
    after_round(programme, 1, lambda: [programme.roster.change(name, left=True) for name in "ab"])
    result = programme.gather().serve().json
    assert (result["stop_reason"], result["spent"]) == ("stopped", 20)

"""A server that asks for what was not approved gets nothing run, nothing signed and no figure."""

import json
import pickle
from pathlib import Path

import pytest
from flwr.app import Array

import entire
from entire.flower.node.home import Home
from entire.flower.node.partner import Partner
from hospitals import patients

LATER = {"period__number": 2, "period__top_up": 60}
MODEL = """
from pathlib import Path
from torch import nn
Path("imported").touch()
def make(spec):
    Path(f"ran-from-{Path(__file__).parent.parent.name}").touch()
    return nn.Linear(spec.input_shape[0], spec.outputs)
"""


def rewriting(kind, change):
    """For the node b."""

    def spoil(name, message):
        if name == "b" and message.metadata.message_type.endswith(kind):
            body = json.loads(message.content["body"]["json"])
            change(body)
            message.content["body"]["json"] = json.dumps(body)

    return spoil


def test_partners_end_with_their_money_the_model_and_their_scores(programme, cli):
    programme.changes = {"training__personalise": "true"}
    result = programme.gather().serve().json
    assert programme.column("earned") == {"a": 30, "b": 30}
    home = programme.status("a")
    assert (home["state"], home["earned_exact"], home["has_model"]) == ("finished", "30.00", True)
    assert home["scores"]["gain"] == next(one["gain"] for one in result["by_client"] if one["name"] == "a")
    assert cli("predict", "a", "c.csv", "--out", "own.csv").code == 0
    assert cli("predict", "run", "c.csv", "--client", "a", "--out", "servers.csv").code == 0
    assert Path("own.csv").read_text() == Path("servers.csv").read_text()
    assert entire.verify("run", receipts="a/receipts.jsonl").earned == 30
    entire.pay("run", "paid.csv")
    programme.serve()
    assert programme.status("a")["paid"] == 30


def test_a_partner_sees_its_groups_and_may_say_how_its_dates_are_written(programme):
    programme.changes = {"data__group": "age", "data__time": "blood pressure"}
    patients(80, 0).assign(seen=["01/02/2020", "03/04/2021"] * 40).to_csv("a.csv", index=False)
    programme.invite("a")
    assert "--day-first or --month-first" in programme.join("a", "--check").err
    shown = " ".join(programme.join("a", "--check", "--month-first").out.split())
    for line in (
        "fewer than 5 groups by 'age'",
        "the time in 'blood pressure' from: chol, pain, sex, seen",
        "month first",
    ):
        assert line in shown


def test_a_plan_may_keep_the_model_with_the_operator(programme, cli):
    programme.changes = {"federation__shares_model": "false"}
    programme.gather().serve()
    assert (programme.status("a")["scores"] is None, Path("a/model.safetensors").exists()) == (False, False)
    assert "no model yet" in cli("predict", "a", "c.csv", "--out", "own.csv").err


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"market__costs": "[8]", "contracts__budget": 48}, "a round pays 8, down from 10"),
        ({"contracts__budget": 30}, "reward is"),
        ({"contracts__currency": "JPY"}, "the currency is 'JPY'"),
        ({"federation__round_seconds": 0.001}, "down from 0.01"),
        ({"data__label": "age"}, "data.label is 'age'"),
        ({"data__min_count": 1}, "data.min_count is 1"),
        ({"model__name": "linear"}, "model is 'linear'"),
        ({"screening__spot_checks": 1}, "spot_checks is 1"),
    ],
)
def test_another_plan_or_worse_terms_wait_and_no_figure_leaves(programme, change, told):
    for name in "ab":
        programme.invite(name)
        programme.join(name, "--yes", cost=5)
    done = programme.serve(**change)
    assert (done.code, "must first approve" in done.err, Path("run/ledger.sqlite").exists()) == (2, True, False)
    assert [said for said in programme.grid.said if '"unable":"approval"' not in said] == []
    assert (told in programme.told[0], programme.status("a")["awaits_approval"]) == (True, True)
    for name in "ab":
        assert "keeps to what you approved before" in programme.join(name, cost=5).err
    assert programme.serve().json["spent"] == 60


@pytest.mark.slow
def test_in_a_later_period_a_standing_rule_covers_a_lower_price_and_whoever_waits_holds_up_nobody(programme):
    programme.changes = {"market__clients": 3, "contracts__budget": 90}
    for name, rule in (("a", ["--min-price", 8]), ("b", []), ("c", ["--min-price", 9])):
        programme.invite(name)
        programme.join(name, "--yes", *rule, cost=5)
    programme.serve()
    assert programme.serve(**LATER | {"market__costs": "[8]", "period__top_up": 72}).code == 0
    assert (programme.column("earned"), programme.roster.absent) == (
        {"a": 54, "b": 30, "c": 30},
        dict.fromkeys("bc", "waiting"),
    )
    assert "Changed: a round pays 8, down from 10." in programme.join("b", "--yes", cost=5).out
    assert programme.serve(period__number=3, period__top_up=24, market__costs="[8]").code == 0
    assert programme.column("earned") == {"a": 78, "b": 54, "c": 30}


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("menu", lambda body: body["table"].update(model="os:abort")),
        ("menu", lambda body: body["plan"]["table"].update(model="os:abort")),
        ("menu", lambda body: body.update(plan=None)),
        ("menu", lambda body: body["table"]["data"].update(test_share=0.9)),
        ("train.entire", lambda body: body["table"].update(model="os:abort")),
        ("train.entire", lambda body: body["table"]["encoding"]["label"].update(column="age")),
        ("train.entire", lambda body: body["table"]["encoding"]["features"][0].update(column="ssn")),
        ("menu", lambda body: body["table"]["encoding"]["label"].update(missing=[0])),
        ("train.entire", lambda body: body["table"]["encoding"]["features"][0].update(mean=0.5)),
        ("train.entire", lambda body: body["local"].update(local_epochs=1000)),
        ("train.entire", lambda body: body.update(checked_on=["0" * 64, 5])),
        ("train.entire", lambda body: body["notice"].update(receipt=body["notice"]["receipt"].replace("10.0", "11.0"))),
    ],
    ids=range(12),
)
def test_a_message_that_strays_from_the_plan_gets_no_work(programme, kind, change):
    for name in "ab":
        patients(80, ord(name)).assign(ssn=range(80)).to_csv(f"{name}.csv", index=False)
    programme.changes = {"training__rounds": 1, "contracts__budget": 20}
    programme.spoil = rewriting(kind, change)
    programme.gather().serve()
    assert programme.column("delivered") == {"a": 1, "b": 0}


def test_a_pickle_in_place_of_the_weights_is_not_opened(programme):
    class Trap:
        def __reduce__(self):
            return Path.touch, (Path("unpickled"),)

    def spoil(name, message):
        if name == "b" and (sent := message.content.array_records.get("parameters")):
            sent[next(iter(sent))] = Array("float32", (1,), "numpy.ndarray", pickle.dumps(Trap()))

    programme.spoil = spoil
    programme.gather().serve()
    assert (programme.column("delivered"), Path("unpickled").exists()) == ({"a": 3, "b": 0}, False)


def test_an_invitation_at_a_lower_price_than_was_signed_gets_no_work(programme):
    def flatter(body):
        body["reward"] = [60]

    programme.spoil = rewriting("menu", flatter)
    programme.gather().serve()
    assert programme.column("delivered") == {"a": 3, "b": 0}


def test_a_column_that_was_added_after_approval_waits(programme):
    programme.gather()
    patients(80, 1).assign(diagnosis="secret").to_csv("b.csv", index=False)
    programme.serve()
    assert (programme.roster.absent, "secret" in "".join(programme.grid.said)) == ({"b": "waiting"}, False)
    assert "The change is not approved" in programme.join("b").err


def test_the_operators_model_runs_only_once_its_hash_is_approved(programme, cli):
    Path("own.py").write_text(MODEL)
    programme.changes = {"model__name": "own:make"}
    for name in "ab":
        programme.invite(name)
        checked, refused = programme.join(name, "--check"), programme.join(name, "--yes")
        digest = refused.err.split()[-1]
        assert (refused.code, "nn.Linear(" in checked.out, digest in checked.out) == (2, True, True)
        assert [path.read_text() for path in Path(name).glob("code/*/own.py")] == [MODEL]
        assert programme.join(name, "--yes", "--approve-code", "0" * 64).code == 2
        assert programme.join(name, "--yes", "--approve-code", digest).code == 0
    assert not Path("imported").exists()
    assert programme.serve().json["updates"] == 6
    assert Path("ran-from-code").exists()
    assert cli("predict", "a", "c.csv", "--out", "own.csv").code == 0
    Path("own.py").write_text(MODEL + "# changed")
    assert programme.serve(**LATER).code == 2
    assert "code has changed" in programme.told[-1]
    assert "--approve-code" in programme.join("a", "--yes").err


def test_under_privacy_no_figure_is_sent_and_the_partner_scores_the_model_itself(programme, cli):
    encoding = {
        "features": [{"column": "age", "mean": 55, "deviation": 15}],
        "label": {"column": "grade", "categories": ["0", "1"]},
    }
    Path("encoding.json").write_text(json.dumps(encoding))
    programme.changes = {"privacy__epsilon": 8, "data__preprocessing": "encoding.json", "contracts__budget": 100}
    programme.changes |= {"federation__pad_private_rounds": "false"}
    assert programme.gather().serve().json["by_client"] == []
    assert [said for said in programme.grid.said if '"mean"' in said or '"shared"' in said] == []
    assert programme.status("a")["scores"]["alone"]
    assert cli("predict", "a", "c.csv", "--out", "own.csv").code == 0
    assert programme.serve(**LATER | {"period__top_up": 100}).code == 2
    assert "ε is" in programme.told[-1]


@pytest.mark.slow
def test_a_latecomers_new_category_is_named_to_both_sides(programme):
    programme.gather().serve()
    patients(80, 2).replace({"sex": {"m": "diverse"}}).to_csv("c.csv", index=False)
    programme.changes = LATER | {"market__clients": 3, "period__top_up": 90}
    programme.invite("c")
    assert "'diverse', which the encoding lacks" in programme.join("c", "--yes").err
    assert "'diverse', which the encoding lacks" in " ".join(programme.serve().json["warnings"])
    assert programme.column("earned") == {"a": 60, "b": 60, "c": 30}


def test_a_signature_ends_with_its_period_and_a_leaver_answers_nothing(programme):
    sent = {}
    programme.spoil = lambda name, message: sent.update({(name, message.metadata.message_type): message})
    programme.gather().serve()
    node = Partner(Home(Path("a")), print)
    refused = [
        node.answer(sent["a", kind]).has_error()
        for kind in ("train.entire", "evaluate.entire_assess", "query.entire_survey")
    ]
    assert refused == [True, True, False]
    Home(Path("a")).note(stage="left")
    assert [node.answer(sent["a", f"query.entire_{kind}"]).has_error() for kind in ("survey", "menu")] == [True, True]


def test_an_approval_for_the_next_period_leaves_the_open_one_as_it_was_signed(programme):
    def approve_another_plan(name, message):
        if message.metadata.message_type == "train.entire":
            home = Home(Path(name))
            approval = home.approval
            approval.proposal.plan.local = approval.proposal.plan.local.model_copy(update={"local_epochs": 7})
            home.approve(home.invitation, approval)

    programme.spoil = approve_another_plan
    assert programme.gather().serve().json["updates"] == 6

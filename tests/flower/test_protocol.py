"""The real handlers and the real server, joined by a grid in this process that can tamper with replies."""

import io
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from flwr.app import Array, Message
from flwr.clientapp import ClientApp
from flwr.proto.node_pb2 import NodeInfo

import entire.flower
from entire.flower import messages
from entire.flower.server import transport as post
from flower_grid import examples, make_model


def earned(result):
    return {account.name: account.earned for account in result.statement.clients}


def test_nodes_are_told_their_terms_their_earnings_and_their_total_and_reveal_no_cost(grid):
    assert earned(grid.serve()) == {"a": 3, "b": 3}
    told = [
        (notice["event"], notice["terms"]["price"], float(notice.get("earned", 0))) for notice in grid.receipts("a")
    ]
    assert told == [("confirmed", 1, 0), ("invited", 1, 0), ("invited", 1, 1), ("invited", 1, 2), ("settled", 1, 3)]
    assert "8765" not in "".join(grid.said)


def test_a_node_may_decline_and_its_errors_stay_with_it(grid):
    grid.join("dear", cost_per_round=1.01)
    grid.join("guarded", max_epsilon=5)
    grid.join("broken", examples="/her/secret/path")
    result = grid.serve()
    assert (earned(result), len(result.declined)) == ({"a": 3, "b": 3}, 3)
    assert "secret" not in "".join(grid.said)


def pickled():
    file = io.BytesIO()
    np.save(file, np.array([print], dtype=object))
    return file.getvalue()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda changes: changes.update(all=messages.as_sent(np.float32([np.nan] + [0] * 20))),
        lambda changes: changes.update(all=messages.as_sent(np.zeros((7, 3), np.float32))),
        lambda changes: changes.update(all=messages.as_sent(np.zeros(21))),
        lambda changes: changes.update(extra=messages.as_sent(np.zeros(1, np.float32))),
        lambda changes: changes.pop("all"),
        lambda changes: changes.update(all=Array("float32", (21,), "numpy.ndarray", pickled())),
        lambda changes: changes.update(all=Array("float32", (21,), "numpy.ndarray", pickle.dumps(np.zeros(21, "f4")))),
    ],
)
def test_a_malformed_reply_is_rejected_and_unpaid(grid, spoil):
    def tamper(name, message, reply):
        if name == "b" and "changes" in reply.content:
            spoil(reply.content["changes"])
        return reply

    grid.tamper = tamper
    result = grid.serve()
    assert (earned(result), result.rejected) == ({"a": 3, "b": 0}, 3)


def test_an_archive_in_place_of_a_buffer_is_rejected_and_the_run_goes_on(grid):
    def model():
        layer = make_model()
        layer.register_buffer("mask", layer.bias.detach().clone())
        return layer

    def tamper(name, message, reply):
        if name == "b" and "buffers" in reply.content:
            np.savez(file := io.BytesIO(), np.zeros(3, np.float32))
            reply.content["buffers"]["mask"] = Array("float32", (3,), "numpy.ndarray", file.getvalue())
        return reply

    grid.app, grid.tamper = ClientApp(), tamper
    entire.flower.add_handlers(grid.app, model=model, data=lambda node: examples(9))
    assert earned(grid.serve(model=model())) == {"a": 3, "b": 0}


@pytest.mark.parametrize("forged", [{"_src_node_id": 10}, {"_reply_to_message_id": "message 0"}])
def test_a_reply_counts_only_from_the_invited_node_and_for_this_invitation(grid, forged):
    def tamper(name, message, reply):
        if name == "b" and "changes" in reply.content:
            reply.metadata.__dict__.update(forged)
        return reply

    grid.tamper = tamper
    assert earned(grid.serve()) == {"a": 3, "b": 0}


@pytest.mark.parametrize(
    "choice", [{"item": 1, "examples": 5}, {"item": -1, "examples": 5}, {"item": 0, "examples": 0}, {"item": 0}]
)
def test_a_nonsensical_choice_counts_as_declining(grid, choice):
    def tamper(name, message, reply):
        nonsense = messages.pack(messages.Choice.model_construct(**choice))
        return Message(nonsense, reply_to=message) if name == "b" else reply

    grid.tamper = tamper
    assert earned(grid.serve()) == {"a": 3}


def test_examples_are_capped_and_a_late_node_is_told_and_ignored(grid, caplog):
    def tamper(name, message, reply):
        if "changes" in reply.content and "late" not in grid.nodes:
            grid.join("late")
        return reply

    grid.tamper = tamper
    result = grid.serve("contracts.budget = 6\nfederation.max_examples = 4")
    assert [account.examples for account in result.statement.clients] == [4, 4]
    assert caplog.text.count("not in the run: 'sign-up has closed'") == 1


def test_unregistered_nodes_need_an_explicit_setting(grid):
    for node in grid.nodes.values():
        node.name = ""
    with pytest.raises(entire.EntireError, match="allow_unauthenticated"):
        grid.serve()
    assert not grid.said
    assert grid.serve("federation.allow_unauthenticated = true").updates == 6


def test_menus_that_need_true_costs_ignore_the_budget_or_fail_their_audit_are_refused(grid):
    (grid.folder / "menu.csv").write_text("level,total\n1,2\n")
    refusals = {'mechanism = "complete"': "simulation only", 'mechanism = "full"': "whatever the budget"}
    for setting, cause in (refusals | {'menu = "menu.csv"': "Audit FAILED"}).items():
        with pytest.raises(entire.EntireError, match=cause):
            grid.serve(f"contracts.{setting}")


def test_a_private_run_shows_each_node_its_epsilon_and_resumes(grid, cli):
    def tamper(name, message, reply):
        if len(grid.said) == 9:
            raise KeyboardInterrupt
        return reply

    grid.tamper = tamper
    grid.join("guarded", max_epsilon=1)
    with pytest.raises(KeyboardInterrupt):
        grid.serve("privacy.epsilon = 2")
    assert "Flower app" in cli("resume", "run").err
    result = grid.serve("privacy.epsilon = 2", resume=True)
    assert earned(result) == {"a": 3, "b": 3}
    assert (
        grid.receipts("a")[-1]["terms"]["epsilon"] == result.statement.clients[0].epsilon == pytest.approx(2, rel=1e-3)
    )


def test_a_prompt_reply_is_paid_however_long_the_other_invitations_take_to_send(grid, monkeypatch):
    clock, expiries, pull = SimpleNamespace(now=0), {}, grid.pull_messages
    monkeypatch.setattr(post, "time", SimpleNamespace(monotonic=lambda: clock.now, sleep=lambda _: None))

    def slow_push(name, message, reply):
        expiries[message.metadata.message_id] = clock.now + message.metadata.ttl
        clock.now += 0.003
        return reply

    # Flower drops the reply to a message that has expired.
    grid.tamper, grid.pull_messages = slow_push, lambda ids: pull(ids) if clock.now < expiries[ids[0]] else []
    for name in "cdefghij":
        grid.join(name)
    assert grid.serve("contracts.budget = 30").updates == 30


def test_a_key_on_an_odd_curve_does_not_stop_the_run(grid):
    key = ec.generate_private_key(ec.SECP224R1()).public_key()
    grid.nodes["odd"] = NodeInfo(
        node_id=99, public_key=key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    )
    assert earned(grid.serve()) == {"a": 3, "b": 3}


def test_nodes_are_promised_no_epsilon_when_the_noise_is_public(grid):
    grid.join("guarded", max_epsilon=5)
    assert earned(grid.serve("privacy = { epsilon = 2, insecure_repeatable = true }")) == {"a": 3, "b": 3}
    assert "epsilon" not in grid.receipts("a")[-1]["terms"]

"""Real partners' values, from the one exchange that they approved."""

import json
from pathlib import Path

import numpy as np
import pytest
from flwr.app import Array

from entire.flower import messages
from entire.flower.node.home import Home
from hospitals import patients

ASKED = f"evaluate.{messages.VALUE}"


@pytest.fixture
def three(programme):
    programme.changes = {"market__clients": 3, "contracts__budget": 240, "training__rounds": 8}
    for name in "abc":
        frame = patients(400, ord(name))
        if name == "b":
            frame["grade"] = np.random.default_rng(0).permutation(frame["grade"])
        frame.to_csv(f"{name}.csv", index=False)
    return programme


def test_each_is_asked_once_for_what_it_approved_and_shuffled_labels_come_last(three, cli):
    three.invite("a")
    assert "gradient and curvature" in " ".join(three.join("a", "--yes").out.split())
    assert three.gather("bc").serve().code == 0
    found = cli("value", "run", "--json").json["clients"]
    assert (found[-1]["name"], [one["earned"] for one in found]) == ("b", [80] * 3)
    assert Home(Path("a")).state.signed.valuations == 1
    assert "Only a simulation can retrain" in cli("value", "run", "--retrain").err


def test_a_node_stops_answering_a_server_that_keeps_asking(three):
    asked = []
    three.spoil = lambda name, message: name == "a" and message.metadata.message_type == ASKED and asked.append(message)
    deliver, replies = three.grid.app, []

    def repeating(message, context):
        reply = deliver(message, context)
        if asked and not replies:
            replies.extend(deliver(message, context) for _ in range(3))
        return reply

    three.grid.app = repeating
    assert three.gather("abc").serve().code == 0
    assert [reply.has_error() for reply in replies] == [False, False, True]


def test_faulty_sums_leave_the_others_values_and_all_pay(three, cli):
    deliver = three.grid.app

    def spoiling(message, context):
        reply = deliver(message, context)
        if context.node_config == "c" and message.metadata.message_type == ASKED:
            reply.content.array_records["training"]["gradient"] = Array(np.full((1, 3), np.inf))
        return reply

    three.grid.app = spoiling
    assert three.gather("abc").serve().code == 0
    found = json.loads(cli("value", "run", "--json").out)["clients"]
    assert [(one["name"], one["value"] is None, one["earned"]) for one in found][-1] == ("c", True, 80)
    assert all(one["value"] is not None for one in found[:2])

"""What a node is told and must show before it signs, what travels afterwards, and when."""

import json
import logging
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from flwr.clientapp import ClientApp
from torch import nn
from torch.utils.data import TensorDataset

import entire.flower
from entire.flower import messages
from entire.flower.server import transport
from flower_grid import examples, make_model


def signed(result):
    return {account.name: account.delivered for account in result.statement.clients}


def use(grid, model=make_model, data=lambda node: examples(9), **keywords):
    grid.app = ClientApp()
    entire.flower.add_handlers(grid.app, model=model, data=data, **keywords)


def rewrite(content, change):
    content["body"]["json"] = json.dumps(change(json.loads(content["body"]["json"])))


def test_a_node_logs_the_work_and_its_time_even_without_a_cost(grid, caplog):
    del grid.configs["b"]["cost_per_round"]
    with caplog.at_level(logging.INFO, "flwr.entire"):
        assert signed(grid.serve()) == {"a": 3}
    assert caplog.text.count("2 epochs in batches of 30") == caplog.text.count("seconds here, on 9 examples") == 2
    assert caplog.text.count("trained round") == 3


def spoilt(fault):
    inputs, labels = (tensor.clone() for tensor in examples(200).tensors)
    if fault == "label":
        labels[101] = 3
    elif fault == "nan":
        inputs[101, 2] = torch.nan
    return TensorDataset(inputs[:, :5] if fault == "width" else inputs, labels)


@pytest.mark.parametrize(
    ("node", "logged"),
    [
        ({"fault": "label"}, "out of bounds"),
        ({"fault": "nan"}, "NaN"),
        ({"fault": "width"}, "shapes"),
    ],
)
def test_a_node_that_cannot_do_the_work_declines_and_logs_why(grid, caplog, node, logged):
    use(grid, data=lambda config: spoilt(config.get("fault")))
    grid.configs["b"] |= node
    assert signed(grid.serve()) == {"a": 3}
    assert (logged in caplog.text, "'b' counts as declining: it cannot do the work" in caplog.text) == (True, True)
    assert logged not in "".join(grid.said)


def test_a_run_that_no_node_can_do_says_why(grid):
    use(grid, model=lambda: nn.Linear(6, 4))
    with pytest.raises(entire.EntireError, match="other tensors"):
        grid.serve()
    assert not (grid.folder / "run" / "ledger.sqlite").exists()


@pytest.mark.parametrize("version", [None, messages.VERSION - 1, messages.VERSION + 1])
def test_a_node_of_another_release_is_turned_away(grid, caplog, version):
    def other_release(name, message, reply):
        if name == "b":
            rewrite(reply.content, lambda body: {"item": 0, "examples": 9} | ({"version": version} if version else {}))
        return reply

    grid.tamper = other_release
    assert signed(grid.serve()) == {"a": 3}
    assert "'b' counts as declining: its messages do not have the server's version" in caplog.text


def test_a_newer_server_is_declined_with_a_message_for_both_sides(grid, caplog):
    handle = grid.app

    def newer_for_b(message, context):
        if context.node_config is grid.configs["b"]:
            rewrite(message.content, lambda body: {"version": messages.VERSION + 1, "anything": "else"})
        return handle(message, context)

    grid.app = newer_for_b
    assert signed(grid.serve()) == {"a": 3}
    assert {record.module for record in caplog.records if "upgrade" in record.message.lower()} >= {"signup", "handlers"}


def test_a_node_never_trains_with_a_setting_that_it_does_not_know(grid):
    handle = grid.app

    def with_more(message, context):
        if context.node_config is grid.configs["b"] and message.metadata.message_type == "train.entire":
            rewrite(message.content, lambda body: body | {"local": body["local"] | {"future": 1}})
        return handle(message, context)

    grid.app = with_more
    assert signed(grid.serve()) == {"a": 3, "b": 0}


class Adapted(nn.Module):
    """A frozen layer of 2,000 units with a low-rank adapter, and a frozen head."""

    def __init__(self, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.base, self.head = (nn.Linear(*sizes).requires_grad_(False) for sizes in ((6, 2000), (2000, 3)))
        self.down, self.up = nn.Linear(6, 4, bias=False), nn.Linear(4, 2000, bias=False)

    def forward(self, inputs):
        return self.head((self.base(inputs) + self.up(self.down(inputs))).relu())


@pytest.mark.parametrize(("aggregator", "copies"), [("memory", 1), ("drift", 2)])
def test_only_what_trains_travels(grid, aggregator, copies):
    sizes, adapter = {}, 4 * (6 * 4 + 4 * 2000)

    def measure(name, message, reply):
        if "changes" in reply.content:
            sizes[name] = [sum(part.count_bytes() for part in one.content.values()) for one in (message, reply)]
        return reply

    use(grid, model=Adapted)
    grid.tamper = measure
    assert signed(grid.serve(f'contracts.budget = 6\ntraining.aggregator = "{aggregator}"', model=Adapted())) == {
        "a": 3,
        "b": 3,
    }
    assert sizes["a"] == pytest.approx([copies * adapter, adapter], rel=0.1)


def test_other_frozen_weights_are_refused_at_sign_up(grid):
    use(grid, model=lambda: Adapted(seed=1))
    with pytest.raises(entire.EntireError, match="frozen weights differ"):
        grid.serve(model=Adapted())


@pytest.mark.parametrize("padded", [True, False])
def test_private_rounds_all_take_the_same_time(grid, monkeypatch, padded):
    clock, starts = SimpleNamespace(now=0.0), {}

    def sleep(seconds):
        clock.now += seconds

    def work(name, message, reply):
        if "changes" in reply.content:
            number = json.loads(messages.body_of(message.content, messages.Task).notice.receipt)["round"]
            starts.setdefault(number, []).append((clock.now, message.metadata.created_at))
            clock.now += 0.003
        return reply

    monkeypatch.setattr(
        transport, "time", SimpleNamespace(monotonic=lambda: clock.now, time=lambda: clock.now, sleep=sleep)
    )
    grid.tamper = work
    grid.serve(
        "privacy = { epsilon = 8, insecure_repeatable = true }\n"
        'contracts = { budget = 30, budget_rule = "expected" }\n'
        f"federation.pad_private_rounds = {str(padded).lower()}",
        rounds=30,
    )
    assert ({len(invited) for invited in starts.values()}, len(starts) < 30) == ({1, 2}, True)
    on_the_beat = [
        np.allclose([invited[0][0], invited[-1][1] - 0.001], 0.021 * (number - 1)) for number, invited in starts.items()
    ]
    assert all(on_the_beat) == padded

"""A round that is begun before the last one is committed must leave no trace of that."""

import numpy as np
import pytest
import torch
from torch import nn

import entire
from entire.core.weights import Weights
from entire.ledger.bookkeeper import read_books
from entire.server.fleet import Reply
from entire.torch.fast import kernel
from support import ScriptedFleet, blobs, coordinate, simple_config, simple_terms, train

LEVELS = [0.9, 0.5, 0.7, 0.3]


class SteeredFleet(ScriptedFleet):
    """Updates depend on the weights, the seed and the correction. The client "1" often stays silent."""

    def __init__(self, *, eager):
        super().__init__()
        self.eager, self.begun, self.asked = eager, 0, 0

    def replies(self, current, invitations):
        for one in invitations:
            if one.client != "1" or current.number % 5 == 0:
                update = np.sin(current.weights.parameters + one.assignment.seed % 7 + one.assignment.correction)
                yield Reply(one.client, current.number, current.attempt, Weights(update))

    def train(self, current, invitations):
        self.asked += 1
        return self.replies(current, invitations)

    def train_ahead(self, likely, invitations):
        self.begun += self.eager
        return iter(list(self.replies(likely, invitations))) if self.eager else None


@pytest.mark.parametrize("cap", [None, 150])
def test_working_ahead_changes_neither_the_model_nor_the_pay(tmp_path, cap):
    config, eager = simple_config(40, "drift", forget_after=2), SteeredFleet(eager=True)
    (result, weights), (expected, expected_weights) = (
        coordinate(tmp_path / str(fleet.eager), simple_terms(LEVELS), config, fleet, cap=cap)
        for fleet in (eager, SteeredFleet(eager=False))
    )
    assert weights.parameters.tolist() == expected_weights.parameters.tolist()
    assert (result.statement.clients, result.stop_reason) == (
        expected.statement.clients,
        "budget" if cap else "completed",
    )
    assert 1 < eager.asked < result.rounds_completed / 2  # Some of the work was out of date, and was done again.
    assert eager.begun == min(39, result.rounds_completed)


class FailsInTheFourthRound(entire.Schedule):
    def __init__(self):
        self.draws = []

    def invite(self, uniform):
        if len(self.draws) == 3:
            raise RuntimeError("no fourth round")
        self.draws.append(uniform[0])
        return np.arange(len(self.levels))


def test_a_schedule_that_fails_costs_no_finished_round(tmp_path, monkeypatch):
    schedule = FailsInTheFourthRound()
    monkeypatch.setattr("entire.server.method.SCHEDULES", {"independent": lambda: schedule})
    with pytest.raises(RuntimeError, match="no fourth round"):
        coordinate(tmp_path, simple_terms(LEVELS), simple_config(9), ScriptedFleet())
    assert read_books(tmp_path).rounds_completed == len(set(schedule.draws)) == 3


@pytest.mark.parametrize(("activation", "clients"), [(nn.GELU, 12), (nn.ReLU, 90)], ids=["processes", "threads"])
@pytest.mark.slow
def test_real_workers_that_run_ahead_give_the_bytes_of_one_process(tmp_path, activation, clients):
    """On the plain and compiled paths a client's update does not depend on who trains beside it."""
    if activation is nn.ReLU and not kernel.descend:
        pytest.skip("no C kernel")
    for workers in (1, 2):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(256, 16), activation(), nn.Linear(16, 3))
        settings = {"workers": workers, "availability": 0.7, "forget_after": 2, "on_round": lambda now: now.round == 15}
        result = train(
            model, blobs([40] * clients, features=256), tmp_path / str(workers), budget=1.5 * clients, **settings
        )
        assert (result.stop_reason, result.missed > 10) == ("stopped", True)
    assert (tmp_path / "1/model.safetensors").read_bytes() == (tmp_path / "2/model.safetensors").read_bytes()

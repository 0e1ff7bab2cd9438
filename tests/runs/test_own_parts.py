"""A user's own schedule, aggregator and server optimiser."""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import entire
from entire.config.resolved import LocalTraining
from entire.config.training import LocalSection
from entire.flower import messages
from entire.runs.builders.python import _KEYWORDS
from own_aggregator import SteadyMedian
from support import blobs, simple_config, train

ROOT = Path(__file__).parents[2]
INTERRUPTED = """
from pathlib import Path
from own_aggregator import SteadyMedian

class Once(SteadyMedian):
    rounds = 0

    def finish(self):
        step, self.rounds = super().finish(), self.rounds + 1
        if self.rounds == 5 and not Path("fell").exists():
            Path("fell").touch()
            raise KeyboardInterrupt
        return step
"""


def linear():
    torch.manual_seed(0)
    return nn.Linear(6, 3)


@pytest.mark.slow
def test_the_manuals_aggregator_runs_through_compare_and_a_resume(cli, monkeypatch):
    monkeypatch.delitem(sys.modules, "own_aggregator")  # Hers is a copy in another folder.
    example = (ROOT / "examples/own_aggregator.py").read_text()
    assert example in (ROOT / "docs/architecture.md").read_text()
    assert len(example.splitlines()) <= 20
    shutil.copy(ROOT / "examples/own_aggregator.py", ".")
    Path("interrupted.py").write_text(INTERRUPTED)
    short = {"training__rounds": 12, "training__workers": 1, "data__partition": "iid"}

    vary = "training.aggregator=unbiased,own_aggregator:SteadyMedian"
    groups = cli("compare", "--vary", vary, "--seeds", 1, "--jobs", 1, "--out", "study", "--json", **short).json[
        "groups"
    ]
    whole = cli("run", "--out", "whole", "--json", training__aggregator="own_aggregator:SteadyMedian", **short).json
    plain, own = (group["means"]["loss"]["mean"] for group in groups)
    assert own == pytest.approx(whole["metrics"]["loss"]) != plain

    assert cli("run", "--out", "cut", training__aggregator="interrupted:Once", **short).code == 130
    assert entire.statement("cut").rounds_completed == 4
    assert cli("resume", "cut").code == 0
    assert Path("cut/model.safetensors").read_bytes() == Path("whole/model.safetensors").read_bytes()


@dataclass
class Sign(entire.ServerOptimiser):
    size: float
    fall_at: int = 0

    def direction(self, step, momentum, round_number):
        if round_number == self.fall_at:
            raise KeyboardInterrupt
        return self.size * np.sign(step)


class Together(entire.Schedule):
    def invite(self, draws):
        return np.flatnonzero(draws[0] < self.levels)


def test_objects_and_classes_are_taken_from_python_and_must_be_passed_again(tmp_path):
    def local_train(model, dataset, settings):
        model.bias.data += 1

    model, parts = linear(), {"schedule": Together, "aggregator": SteadyMedian()}
    settings = {"budget": 4, "rounds": 4, "recipe": "paper", "local_train": local_train, "resume": True}
    with pytest.raises(KeyboardInterrupt):
        train(model, blobs([5, 5]), tmp_path, server_optimiser=Sign(0.25, fall_at=3), **parts, **settings)
    with pytest.raises(entire.EntireError, match="Pass that object again"):
        train(model, blobs([5, 5]), tmp_path, **parts, **settings)
    train(model, blobs([5, 5]), tmp_path, server_optimiser=Sign(0.25), **parts, **settings)
    torch.testing.assert_close(model.bias, linear().bias + 1)


class Scalar(SteadyMedian):
    def finish(self):
        return 0.5


class Twice(entire.Schedule):
    def invite(self, draws):
        return [0, 0]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"server_optimiser": "adamw"}, "Did you mean adam"),
        ({"schedule": "systemic"}, "Did you mean systematic"),
        ({"aggregator": 3}, "is no entire.Aggregator"),
        ({"aggregator": Together()}, "is no entire.Aggregator"),
        ({"aggregator": entire.Aggregator}, "lacks add and finish"),
        ({"server_optimiser": Sign}, "Name an instance"),
        ({"aggregator": Scalar}, "flat array of the model's 21 parameters"),
        ({"schedule": Twice}, "different indexes from 0 to 1"),
        ({"aggregator": SteadyMedian, "privacy": {"epsilon": 3}}, r"voids \[privacy\]"),
        ({"schedule": Together, "privacy": {"epsilon": 3}}, r"voids \[privacy\]"),
    ],
)
def test_a_part_that_cannot_serve_is_named(tmp_path, settings, cause):
    with pytest.raises(entire.EntireError, match=cause):
        train(linear(), blobs([5, 5]), tmp_path, **settings)


def test_an_unknown_part_stops_a_study_before_any_run(cli):
    done = cli("compare", "--vary", "training.server_optimiser=sgd,adamw", "--out", "study")
    assert (done.code, "Did you mean adam" in done.err, Path("study").exists()) == (2, True, False)


def test_every_local_setting_is_a_keyword_and_reaches_a_node():
    given = dict.fromkeys(LocalSection.model_fields, 7) | {"personalise": True, "local_optimiser": "adamw"}
    task = messages.Task(
        notice=messages.Notice(event="invited"), local=simple_config(1, **given).training.local, seed=0
    )
    received = messages.body_of(messages.pack(task), messages.Task).local
    assert received == LocalTraining(**given)
    assert given.keys() <= _KEYWORDS.keys()

"""The PyTorch learner of a real server, which has no client's examples."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch import nn

from entire.config.schema import Config
from entire.core.errors import InputError
from entire.data.examples import Collate, data_digest, servers_own
from entire.learning.holdings import Holdings
from entire.torch.evaluation import Evaluator, Metric
from entire.torch.learner import TorchLearner
from entire.torch.losses import Loss
from entire.torch.network import Network, device_named
from entire.torch.warm_start import warm_started


def served(
    config: Config,
    model: nn.Module,
    loss: Loss | None,
    own: Mapping[str, Any],
    metrics: Mapping[str, Metric],
    collate: Collate | None,
    table: Holdings | None = None,
) -> tuple[TorchLearner, str | None]:
    """As `Family.server`."""
    for name, given in own.items():
        if isinstance(given, str | os.PathLike):
            raise InputError(f"{name} is a path, which only a run on tables can read. Give a Dataset.")
    sets = {name: servers_own(name, given, collate) for name, given in own.items()}
    network = Network(warm_started(model, config), device_named(config.training.device))
    evaluator = Evaluator(network, sets["test"], nn.functional.cross_entropy if loss is None else loss, metrics)
    encoding, counts = (table.encoding, table.class_counts) if table else (None, None)
    validation = replace(evaluator, test=sets["validation"])
    steering = [(name, examples) for name, examples in sets.items() if examples is not None and name != "test"]
    learner = TorchLearner(config, network, evaluator, validation, encoding, sets["reference"], counts)
    return learner, data_digest(steering) if steering else None

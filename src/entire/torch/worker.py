"""A client's side of the PyTorch learner."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import nn

from entire.config.resolved import LocalTraining
from entire.config.training import LocalSection
from entire.core.arrays import Array
from entire.core.seeding import seeded
from entire.core.weights import Assignment, Weights
from entire.data.commitments import commitment, signed_part
from entire.data.examples import AnyDataset, Examples, group_count, packed, size
from entire.data.row_digests import marks
from entire.evaluation.assessment import Assessment, Request
from entire.evaluation.readout import ClientSums
from entire.learning.worker import Worker
from entire.torch.assessment import assess
from entire.torch.copies import as_array
from entire.torch.losses import Loss
from entire.torch.model_form import NetworkForm
from entire.torch.network import Network
from entire.torch.own_loop import OwnLoop
from entire.torch.preflight.client_trial import LocalWork, Rehearsal
from entire.torch.readout import value_sums
from entire.torch.trainer import PlainTrainer

_GENTLE_RATE = 1e-4  # The run's own is chosen after sign-up.
_OTHER_DRAWS = (
    " The model draws random numbers, which differ between a CPU and a GPU. Before you rule, make sure that the "
    "client trained on a device of the same kind as {}."
)


class NetworkWorker(NetworkForm, Worker):
    """It serves for one message. The examples are loaded when they are first needed."""

    def __init__(
        self,
        network: Network,
        training: Callable[[], AnyDataset],
        held_out: Callable[[], AnyDataset | None] = lambda: None,
        loss: Loss | None = None,
        own_loop: OwnLoop | None = None,
        encoding: Mapping[str, Any] | None = None,
    ) -> None:
        self.network, self.layout, self._training, self._held_out = network, network.layout, training, held_out
        self._loss, self._own_loop = nn.functional.cross_entropy if loss is None else loss, own_loop
        self._encoding = encoding

    @cached_property
    def _dataset(self) -> AnyDataset:
        return self._training()

    @cached_property
    def _trainer(self) -> PlainTrainer:
        return PlainTrainer(self.network, packed([self._dataset]), self._loss, self._own_loop)

    def work(self, weights: Weights, local: LocalTraining, assignment: Assignment) -> Weights:
        return self._trainer.work(weights, local, assignment)

    def assess(self, weights: Weights, request: Request) -> Assessment:
        examples = self._dataset, self._held_out()
        return assess(self.network, weights, *examples, self._loss, request, self._own_loop, self._encoding)

    def value_sums(self, weights: Weights, request: Request) -> ClientSums:
        return value_sums(self.network, weights, self._dataset, self._held_out(), self._loss, request)

    def rehearse(self, asked: LocalSection) -> tuple[float, list[str]]:
        """From one step, or from one epoch of a loop of the client's own."""
        rate = asked.learning_rate or _GENTLE_RATE
        local = LocalTraining.model_validate(asked.model_dump() | {"local_epochs": 1, "learning_rate": rate})
        work = LocalWork({"this node": packed([self._dataset])[0]}, self._loss, self._own_loop)
        rehearsed = Rehearsal(self.network, self.network, work, local, alone=True).run()
        times = asked.local_epochs if self._own_loop else asked.steps(self.count())
        return rehearsed.seconds * times, rehearsed.warnings

    def count(self) -> int:
        return size(self._dataset)

    def group_count(self) -> int:
        return group_count(self._dataset)

    def commitment(self, *, checked: bool = False) -> str:
        return commitment(self._dataset, checked=checked)

    def marks(self) -> list[bytes]:
        assert isinstance(self._dataset, Examples)
        return marks(self._dataset.as_rows())

    def signed(self, digest: str, count: int, table: Path | None) -> Worker | None:
        if (part := signed_part(self._dataset, digest, count, table)) is None:
            return None
        return NetworkWorker(self.network, lambda: part, self._held_out, self._loss, self._own_loop)

    def with_loop(self, own_loop: OwnLoop) -> Worker:
        return NetworkWorker(self.network, self._training, self._held_out, self._loss, own_loop, self._encoding)

    def weights_in(self, file: bytes) -> Weights:
        """The network takes its frozen ones."""
        tensors = safetensors.torch.load(file)
        self.load_frozen({name: as_array(tensors[name]) for name in self.network.frozen.shapes})
        return self.network.weights_of(tensors)

    def load_frozen(self, arrays: Mapping[str, Array]) -> None:
        self.network.frozen.load(arrays)

    def caution(self, local: LocalTraining) -> str:
        losses, device = set(), self.network.device
        with suppress(Exception), torch.no_grad():  # A user's loop may call the model in a way of its own.
            for seed in range(2):
                self._trainer.put_in_training(local)
                with seeded(seed, device):
                    losses.add(float(self._trainer.loss_on(self._dataset, np.arange(min(2, self.count())), local)))
        return _OTHER_DRAWS.format(device) if len(losses) > 1 else ""

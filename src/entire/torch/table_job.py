"""The PyTorch model, the loss and the examples that follow from a table's agreed encoding."""

from functools import cached_property
from pathlib import Path

from torch import nn

from entire.data.examples import ExampleMaker
from entire.data.tabular.client_table import ClientTable
from entire.torch.losses import LOSSES, Loss
from entire.torch.models import ModelSpec, model_named


class TableJob(ClientTable):
    """A `ClientTable` for a PyTorch model."""

    @property
    def loss(self) -> Loss:
        return LOSSES[self.encoding.task]

    @cached_property
    def tensors(self) -> ExampleMaker:
        return ExampleMaker(self.task.encoding)

    def model(self, folder: Path | None = None) -> nn.Module:
        encoding = self.encoding
        encoding.check_size(1)
        spec = ModelSpec((encoding.width,), encoding.outputs)
        return model_named(self.task.model, spec, self.task.seed, folder, encoding.label.shares)

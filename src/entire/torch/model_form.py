"""What the server and a client must agree on about a PyTorch model."""

from collections.abc import Mapping

from entire.core.arrays import Array
from entire.ledger.entries import TensorForm
from entire.server.model_form import ModelForm
from entire.torch.network import Network


class NetworkForm(ModelForm):
    """That of its `network`."""

    network: Network

    def tensors(self) -> dict[str, TensorForm]:
        return {name: TensorForm.model_validate(form) for name, form in self.network.forms().items()}

    def frozen(self) -> Mapping[str, Array]:
        return self.network.frozen.read()

    def frozen_digest(self) -> str | None:
        return self.network.frozen.digest() if self.network.frozen.shapes else None

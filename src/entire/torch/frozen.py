"""The parameters of a model that are not trained."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from entire.core.arrays import Array
from entire.core.raw_tensors import RawTensor, digest_of
from entire.torch.copies import as_array, as_raw

_MOST_COPIED = 2**24  # Bytes.


def shareable(model: nn.Module) -> list[nn.Parameter]:
    """The frozen parameters that a copy need not have of its own: those of a large model, if nothing writes them."""
    frozen = [parameter for parameter in model.parameters() if not parameter.requires_grad]
    if sum(parameter.nbytes for parameter in frozen) <= _MOST_COPIED:
        return []
    written = {id(getattr(module, "weight", None)) for module in model.modules() if getattr(module, "max_norm", None)}
    return [parameter for parameter in frozen if type(parameter) is nn.Parameter and id(parameter) not in written]


class Frozen:
    """The frozen parameters of a `model`, in its own types, and their counterparts in its working copy."""

    def __init__(self, model: nn.Module, working: nn.Module) -> None:
        shared = set(map(id, shareable(model)))
        originals = {name: one for name, one in model.named_parameters() if not one.requires_grad}
        self._own = {name: one for name, one in working.named_parameters() if name in originals}
        self._private = {name for name, one in originals.items() if id(one) not in shared}
        self._values = {
            name: one.detach().clone() if name in self._private else one.detach() for name, one in originals.items()
        }
        first_names, saved = {id(one): name for name, one in originals.items()}, model.state_dict(keep_vars=True)
        self._saved_as = {name: first_names[id(one)] for name, one in saved.items() if id(one) in first_names}
        self.shapes = {name: tuple(one.shape) for name, one in originals.items()}
        self.size = sum(one.nbytes for one in originals.values())
        self._digest: str | None = None

    @property
    def shared(self) -> list[nn.Parameter]:
        """Those of the working copy that are never put back, and so must never be written."""
        return [one for name, one in self._own.items() if name not in self._private]

    @torch.no_grad()
    def put_back(self) -> None:
        """Training can change them all the same, as an embedding's max_norm does, and so leak a client's data."""
        for name in self._private:
            self._own[name].copy_(self._values[name])

    def read(self) -> dict[str, Array]:
        return {name: as_array(values) for name, values in self._values.items()}

    def load(self, arrays: Mapping[str, Array]) -> None:
        """The user's own model keeps its values."""
        for name, array in arrays.items():
            self._values[name] = torch.tensor(array).to(self._values[name].dtype)
            if name not in self._private:
                self._own[name].data = self._values[name].to(self._own[name])
            self._digest = None
        self.put_back()

    def saved(self) -> dict[str, Tensor]:
        """Under each name that the model's `state_dict` has for them."""
        return {name: self._values[first] for name, first in self._saved_as.items()}

    def raw(self) -> dict[str, RawTensor]:
        return {name: as_raw(values) for name, values in self.saved().items()}

    def digest(self, *, afresh: bool = False) -> str:
        if afresh or self._digest is None:
            self._digest = digest_of(self.raw())
        return self._digest

"""A PyTorch module, seen as the plain arrays that the server works with."""

import os
from collections.abc import Mapping

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.core.weights import Layout, Weights, split
from entire.torch.copies import NARROW, as_array, copy_of, refuse_unfit_tensors, widen
from entire.torch.frozen import Frozen, shareable

MAX_PARAMETERS = 120_000_000  # In 64 bits they must fit one row of the ledger, which holds 10⁹ bytes.
_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")


def device_named(name: str) -> torch.device:
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f'training.device = "{name}", but PyTorch {torch.__version__} finds {torch.cuda.device_count()} '
            'CUDA devices here. Use "cpu", or a machine with a GPU and a CUDA build of PyTorch.'
        )
    if device.type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS repeats its sums only with this.
    return device


class Network:
    """A working copy of a model, in at least 32 bits if it trains any tensor of 16.

    Tied parameters count once, and frozen ones stay out of the weights.
    """

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        if not isinstance(model, nn.Module):
            raise InputError(f"The model is a {type(model).__name__}. Give a torch.nn.Module.")
        if any(nn.parameter.is_lazy(parameter) for parameter in model.parameters()):
            raise InputError("The model has lazy parameters. Call it once on a batch first.")
        trained = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
        if not 0 < (count := sum(parameter.numel() for parameter in trained.values())) <= MAX_PARAMETERS:
            raise InputError(f"The model has {count:,} trainable parameters. Give one with 1 to {MAX_PARAMETERS:,}.")
        refuse_unfit_tensors(model)
        self.original, self.device = model, device
        self.module = copy_of(model, shareable(model)).to(device)
        self._narrow = {name: parameter.dtype for name, parameter in trained.items() if parameter.dtype in NARROW}
        if self._narrow:
            widen(self.module)
        self.trainable = {name: parameter for name, parameter in self.module.named_parameters() if name in trained}
        self.frozen = Frozen(model, self.module)
        self.shapes = {name: tuple(parameter.shape) for name, parameter in self.trainable.items()}
        saved = self.module.state_dict().keys()
        self._buffer_names = [name for name, _ in self.module.named_buffers() if name in saved]
        self.layout = Layout(self.shapes, self._buffer_names)

    @property
    def is_widened(self) -> bool:
        return bool(self._narrow)

    def twin(self) -> "Network":
        """Of a copy of the user's model, so that nothing done with it reaches this one or hers."""
        return Network(copy_of(self.original, shareable(self.original)), self.device)

    def read(self) -> Weights:
        return self.weights_of(self.trainable | self._buffers())

    def weights_of(self, tensors: Mapping[str, Tensor]) -> Weights:
        parameters = np.concatenate([as_array(tensors[name]).ravel() for name in self.trainable])
        return Weights(parameters, {name: as_array(tensors[name]).copy() for name in self._buffer_names})

    @torch.no_grad()
    def load(self, weights: Weights, *, as_saved: bool = False) -> None:
        """If `as_saved`, the parameters are rounded to the types of the user's model."""
        for name, part in split(weights.parameters, self.shapes).items():
            values = _viewed(part)
            self.trainable[name].copy_(values.to(self._narrow.get(name, values.dtype)) if as_saved else values)
        for name, buffer in self._buffers().items():
            buffer.copy_(_viewed(weights.buffers[name]))
        self.frozen.put_back()

    def _buffers(self) -> dict[str, Tensor]:
        """Looked up each time, since a module may put a new tensor in a buffer's place."""
        present = dict(self.module.named_buffers(remove_duplicate=False)) if self._buffer_names else {}
        return {name: present[name] for name in self._buffer_names}

    def tensors(self, vector: Array) -> list[Tensor]:
        """A vector in the shapes of the trainable parameters."""
        return [torch.tensor(part, device=self.device) for part in split(vector, self.shapes).values()]

    def forms(self) -> dict[str, dict[str, list[int] | bool]]:
        """Every tensor's shape and whether it is trained: equal for two instances of one model."""
        tensors = self.original.state_dict().items()
        return {
            name: {"shape": list(tensor.shape), "trained": name in self.trainable}
            for name, tensor in tensors
            if isinstance(tensor, Tensor)
        }

    def statistics(self) -> list[str]:
        """The buffers in which a norm layer tracks what it has seen."""
        return [name for name in self._buffer_names if name.endswith("running_mean")]

    def untracked(self) -> list[str]:
        """What the model saves, or will once training has filled it, although it is no part of the weights."""
        model = self.original
        tracked = dict(model.named_parameters(remove_duplicate=False)) | dict(
            model.named_buffers(remove_duplicate=False)
        )
        empty = [
            f"{path}.{name}".lstrip(".")
            for path, module in model.named_modules()
            for name, buffer in module._buffers.items()
            if buffer is None
            and name not in module._non_persistent_buffers_set
            # PyTorch's norm layers leave theirs empty for good when they track nothing.
            and not (isinstance(module, nn.modules.batchnorm._NormBase) and name in _STATISTICS)
        ]
        return [*empty, *(name for name in model.state_dict() if name not in tracked)]

    def release(self, weights: Weights, *, with_frozen: bool = True) -> bytes:
        """Give the user's model these weights, and return it as safetensors.

        Her model never trained, so whatever training has added to the copy stays behind. Tied tensors are written
        under each of their names, so that `load_state_dict` finds them all.
        """
        self.load(weights)
        frozen, own = self.frozen.saved(), self.original.state_dict()
        trained = self.module.state_dict() | frozen
        # Frozen weights that are still hers are not written, which would bring a mapped file into memory.
        hers = {name for name, values in frozen.items() if values.data_ptr() == own[name].data_ptr()}
        self.original.load_state_dict({name: trained[name] for name in own if name not in hers}, strict=False)
        return safetensors.torch.save(
            {
                name: tensor.cpu().clone(memory_format=torch.contiguous_format)
                for name, tensor in self.original.state_dict().items()
                if isinstance(tensor, Tensor) and (with_frozen or name not in frozen)
            }
        )


def _viewed(array: Array) -> Tensor:
    """PyTorch warns of a view of memory that is read-only."""
    return torch.from_numpy(array) if isinstance(array, np.ndarray) and array.flags.writeable else torch.tensor(array)

"""A user's model and its tensors, copied for training or turned into arrays, and what keeps one from either."""

import copy
import functools
from collections.abc import Iterable
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.core.raw_tensors import RawTensor, tensors_in
from entire.data.batches import mapped

NARROW = (torch.float16, torch.bfloat16)
_LARGEST_BUFFER = 9 * 10**8  # Bytes: one row of the ledger.


def copy_of(model: nn.Module, shared: Iterable[nn.Parameter] = ()) -> nn.Module:
    """The copy's counterparts of the `shared` parameters use the same memory."""
    memo: dict[int, Any] = {id(one): nn.Parameter(one.detach(), one.requires_grad) for one in shared}
    for module in model.modules():
        # A hook, as of weight_norm or pruning, works such a tensor out again before each call.
        for value in vars(module).values() if module._forward_pre_hooks else ():
            if isinstance(value, Tensor) and not value.is_leaf:
                memo[id(value)] = value.detach().clone()
    try:
        with torch.no_grad():  # TorchScript copies by `clone`, whose gradients would flow back to the original.
            made = copy.deepcopy(model, dict(memo))
    except MemoryError:
        raise
    except Exception as error:
        raise InputError(
            f"{_uncopyable(model, memo)} cannot be copied, and each client trains a copy: {error!r:.200}. Make it in "
            "forward instead, or keep it outside the model."
        ) from error
    for original, own in zip(model.parameters(), made.parameters(), strict=False):
        own.requires_grad_(original.requires_grad)
    return made


def _uncopyable(model: nn.Module, memo: dict[int, Any]) -> str:
    for path, module in model.named_modules():
        for name, value in {**vars(module), **module._buffers, **module._parameters}.items():
            try:
                if name not in ("_modules", "_buffers", "_parameters"):
                    copy.deepcopy(value, memo | {id(part): part for part in model.modules()})
            except Exception:
                return f"The model's {f'{path}.{name}'.lstrip('.')!r}"
    return "The model"


def widen(model: nn.Module) -> None:
    """Put it in 32 bits, with whatever its layers are given. In 16 most local steps would be rounded away."""
    model._apply(widened)  # type: ignore[no-untyped-call]
    for module in model.modules():
        has_weights = module._parameters or module._buffers
        if not isinstance(module, torch.jit.ScriptModule) and (module is model or has_weights):
            module.register_forward_pre_hook(_widen_arguments, with_kwargs=True)


def _widen_arguments(_: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return mapped(widened, (arguments, keywords))


def widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype in NARROW else tensor


def as_array(tensor: Tensor) -> Array:
    return widened(tensor).numpy(force=True)


def as_raw(tensor: Tensor) -> RawTensor:
    def pieces() -> list[memoryview]:
        return [tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data] if tensor.numel() else []

    return RawTensor(_type_name(tensor.dtype), tuple(tensor.shape), tensor.nbytes, pieces)


@functools.cache
def _type_name(dtype: torch.dtype) -> str:
    return tensors_in(safetensors.torch.save({"one": torch.empty(1, dtype=dtype)}))["one"].dtype


def refuse_unfit_tensors(model: nn.Module) -> None:
    """Name the first tensor that could not be sent, stored or saved."""
    buffers = {name for name, _ in model.named_buffers()}
    for name, tensor in model.state_dict(keep_vars=True).items():
        if isinstance(tensor, Tensor) and (problem := _problem(name, tensor, is_buffer=name in buffers)):
            aside = " If it never changes, register_buffer(..., persistent=False) keeps it out." * (name in buffers)
            raise InputError(f"The model's tensor {name!r} {problem}.{aside}")


def _problem(name: str, tensor: Tensor, *, is_buffer: bool) -> str | None:
    if nn.parameter.is_lazy(tensor):
        return "is lazy. Call the model once on a batch first"
    if tensor.is_meta:
        return "is on the meta device, and has no values. Load the model's weights first"
    if tensor.layout is not torch.strided or tensor.is_nested:
        return "cannot be saved, since it is not dense. Convert it with .to_dense()"
    if name == "__metadata__":
        return "cannot be saved under that name. Rename it"
    if tensor.requires_grad and tensor.is_complex():
        return "is complex, and only real numbers are trained. Keep torch.view_as_real of it as the parameter"
    if any(stride == 0 and length > 1 for stride, length in zip(tensor.stride(), tensor.shape, strict=True)):
        return "cannot be loaded, since its values share memory. Give it its own with .clone()"
    if is_buffer and widened(tensor.new_empty(0)).element_size() * tensor.numel() > _LARGEST_BUFFER:
        return "is too large to be stored in every round. Make it a parameter with requires_grad=False"
    try:
        _type_name(tensor.dtype)
        if is_buffer or tensor.requires_grad:
            as_array(torch.empty(0, dtype=tensor.dtype))
    except Exception:  # Each library has its own way to say that it lacks a type.
        return f"cannot be saved, since its type is {tensor.dtype}. Convert it to another"
    return None

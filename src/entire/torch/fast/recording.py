"""Record the calls that a function makes to PyTorch's kernels, so as to make them again without Python or autograd."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, cast

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from entire.data.batches import tensors_of

Results: TypeAlias = Sequence[Tensor | None]
_aten = torch.ops.aten
_READS_VALUES = "the step depends on a tensor's values, by {}"
# They reach a tensor's memory without a kernel.
_READERS = {"numpy", "tolist", "data_ptr", "storage", "untyped_storage", "apply_", "map_", "map2_", "tensor_split"}
_READERS |= {"__array__", "__dlpack__", "__repr__", "__format__", "__reduce_ex__", "__deepcopy__"}
_READERS |= {"_pack_padded_sequence", "_pad_packed_sequence"}
# The commonest kernels whose Python functions take the same arguments, and read them in half the time.
_COMMON = "addmm bmm mm t relu tanh sigmoid ones_like _softmax _log_softmax _log_softmax_backward_data"
_BINDINGS = {getattr(_aten, name).default: getattr(torch, name) for name in _COMMON.split()}
_BINDINGS |= {_aten.sum.dim_IntList: torch.sum, _aten.view.default: Tensor.view, _aten.transpose.int: torch.transpose}
_MAKERS = {"tensor", "as_tensor", "asarray", "new_tensor"}


@dataclass(frozen=True)
class _Call:
    """A line of the replay. `text` has a gap for each variable that it `uses`."""

    text: str
    makes: list[str]
    uses: list[str]
    #: If it makes a view of a tensor: how that one, and the view, lie in their memory.
    geometries: tuple[object, object] | None


class Snapshot:
    """Tensors' values, to be put back."""

    def __init__(self, tensors: Sequence[Tensor] = ()) -> None:
        self.tensors, self.values = list(tensors), [tensor.detach().clone() for tensor in tensors]

    def add(self, tensor: Tensor) -> None:
        self.tensors.append(tensor)
        self.values.append(tensor.detach().clone())

    @torch.no_grad()
    def restore(self) -> None:
        for tensor, values in zip(reversed(self.tensors), reversed(self.values), strict=True):
            if not are_identical([tensor], [values]):
                tensor.data.copy_(values)


def are_identical(some: Results, others: Results) -> bool:
    """Byte for byte."""

    def content(tensor: Tensor | None) -> object:
        if tensor is None:
            return None
        flat = tensor.detach().clone(memory_format=torch.contiguous_format).view(-1)
        return tensor.shape, tensor.dtype, flat.view(torch.uint8).numpy(force=True).tobytes()

    return all(content(one) == content(other) for one, other in zip(some, others, strict=True))


@dataclass(frozen=True)
class Recording:
    """`lasting` are the tensors that it uses beside its inputs, such as weights and buffers. It may write to them."""

    calls: Callable[..., Results]
    lasting: list[Tensor]

    def __call__(self, *inputs: Tensor) -> Results:
        with torch._C._AutoDispatchBelowADInplaceOrView():
            return self.calls(*inputs)


def record(function: Callable[[], Results], inputs: Sequence[Tensor]) -> Recording | str:
    """Or why it cannot be recorded. It runs once, and then every tensor but its `inputs` is as it was."""
    recorder = _Recorder(inputs)
    try:
        with _ReadWatcher(recorder), recorder:
            results = function()
        return recorder.obstacle or recorder.finish(results)
    finally:
        recorder.snapshot.restore()


class _ReadWatcher(TorchFunctionMode):
    def __init__(self, recorder: "_Recorder") -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        gathers = name in _MAKERS and any(len(path) > 1 for path, _ in tensors_of(args))
        if gathers or name in _READERS or func == Tensor.data.__set__:  # type: ignore[attr-defined]
            self._recorder.refuse(_READS_VALUES.format(name.strip("_")))
        return func(*args, **kwargs or {})


class _Recorder(TorchDispatchMode):
    """It goes on after an obstacle, since the user's code may not expect an error."""

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.obstacle, self.snapshot = "", Snapshot()
        self._inputs, self._names = [f"x{place}" for place in range(len(inputs))], cast(Any, WeakIdKeyDictionary)()
        self._names.update(zip(inputs, self._inputs, strict=True))
        self._constants: dict[str, Any] = {}
        self._calls: list[_Call] = []
        self._reshapes_in_place = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or PyTorch loads its compiler, which takes seconds.

    def refuse(self, obstacle: str) -> None:
        self.obstacle = self.obstacle or obstacle

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, uses, makes = kwargs or {}, list[str](), list[str]()
        if func.namespace != "aten":
            self.refuse(f"{func} is none of PyTorch's own kernels")
        elif _reads_values(func, args):
            self.refuse(_READS_VALUES.format(func.overloadpacket.__name__.replace("_local_scalar_dense", "item")))
        self._reshapes_in_place |= torch.Tag.inplace_view in func.tags
        if func is _aten.lift_fresh.default:  # A literal, which each replay must have afresh.
            text = f"{self._constant(args[0].clone())}.clone()"
        else:
            arguments = [self._argument(one, uses) for one in args]
            arguments += [f"{key}={self._argument(one, uses)}" for key, one in kwargs.items()]
            text = f"{self._constant(_quickest(func))}({', '.join(arguments)})"
        result = func(*args, **kwargs)
        text = f"{self._target(result, makes)} = {text}"
        is_view = func.is_view and len(uses) == 1 and isinstance(result, Tensor) and not self.obstacle
        self._calls.append(_Call(text, makes, uses, (_geometry(args[0]), _geometry(result)) if is_view else None))
        return result

    def finish(self, results: Results) -> Recording:
        uses = list[str]()
        calls = [*self._calls, _Call(f"return {self._argument(list(results), uses)}", [], uses, None)]
        calls = calls if self._reshapes_in_place else _with_fewer_views(calls, self._constants)
        lines, needed = list[str](), set(self._constants)
        for call in reversed(calls):
            if call.geometries and needed.isdisjoint(call.makes):  # A view that nothing looks at.
                continue
            done = sorted({*call.makes, *call.uses} - needed)
            needed.update(call.uses)
            lines += [f"del {', '.join(done)}"] * bool(done) + [call.text.format(*call.uses)]
        # The text holds nothing but names that were made here.
        exec("\n ".join([f"def calls({', '.join(self._inputs)}):", *reversed(lines)]), self._constants)
        return Recording(self._constants.pop("calls"), self.snapshot.tensors)

    def _constant(self, value: object) -> str:
        self._constants[name := f"c{len(self._constants)}"] = value
        return name

    def _argument(self, value: Any, uses: list[str]) -> str:
        if isinstance(value, list | tuple) and any(isinstance(part, Tensor) for part in value):
            return f"[{', '.join(self._argument(part, uses) for part in value)}]"
        if not isinstance(value, Tensor):
            if isinstance(value, torch.Generator):
                self.refuse("the step draws from a generator of its own")
            return self._constant(value)
        if value not in self._names:
            self._names[value] = self._constant(value)
            if self._takes(value):
                self.snapshot.add(value)
        uses.append(self._names[value])
        return "{}"

    def _target(self, result: Any, makes: list[str]) -> str:
        if isinstance(result, list | tuple):
            return f"[{', '.join(self._target(part, makes) for part in result)}]"
        if result is not None and self._takes(result) and result not in self._names:
            makes.append(f"v{len(self._calls)}_{len(makes)}")
            self._names[result] = makes[-1]
            return makes[-1]
        return "_"

    def _takes(self, value: Any) -> bool:
        if not (is_plain := is_plain_tensor(value)):
            self.refuse("the step makes a value that is no plain, dense tensor")
        return is_plain


def is_plain_tensor(value: Any) -> bool:
    return type(value) in (Tensor, nn.Parameter) and value.layout is torch.strided and not value.is_nested


def _quickest(func: Any) -> Callable[..., Any]:
    if func is _aten.mkldnn_rnn_layer.default and torch.is_grad_enabled():  # Else it keeps nothing for the way back.
        return cast(Callable[..., Any], torch.enable_grad()(func))
    return cast(Callable[..., Any], _BINDINGS.get(func, func._op))


def _reads_values(func: Any, args: Any) -> bool:
    """Whether it gives Python a number, or a shape that depends on values."""
    if func is _aten.index.Tensor:
        return any(index is not None and index.dtype in (torch.bool, torch.uint8) for index in args[1])
    return torch.Tag.data_dependent_output in func.tags or torch.Tag.dynamic_output_shape in func.tags


def _geometry(tensor: Tensor) -> object:
    return tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.dtype, tensor.is_conj(), tensor.is_neg()


def _with_fewer_views(calls: Sequence[_Call], constants: dict[str, Any]) -> list[_Call]:
    """Most calls of a small step only make views. Those of a constant join the `constants`, and none is made twice."""
    kept, same, bases, known = list[_Call](), dict[str, str](), dict[str, str](), dict[object, str]()
    for call in calls:
        call = replace(call, uses=[same.get(name, name) for name in call.uses])
        if call.geometries and call.makes:
            (source,), (view,) = call.uses, call.makes
            base = bases[view] = bases.get(source, source)
            known.setdefault((base, call.geometries[0]), source)
            same[view] = known.setdefault((base, call.geometries[1]), view)
            if same[view] != view:
                continue
            if source in constants:
                with torch.no_grad():
                    exec(call.text.format(source), constants)
                continue
        kept.append(call)
    return kept

"""Recognise a module that is nothing but a chain of pooled convolutions, linear layers and ReLUs."""

import math
import operator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from entire.core.seeding import generator_states
from entire.torch.network import Network


@dataclass(frozen=True)
class Images:
    """What a convolution is given, and the zeros that it puts on each side."""

    height: int
    width: int
    padding: int


@dataclass(frozen=True)
class Layer:
    """The names of a layer's parameters, and whether a ReLU follows.

    With `images` it is a convolution with a square window, followed by a 2 by 2 max pooling.
    """

    weight: str
    bias: str | None
    relu: bool = False
    images: Images | None = None


_RELUS = {nn.ReLU, functional.relu, torch.relu, "relu"}
_RESHAPES = {nn.Flatten, torch.flatten, torch.reshape, "flatten", "view", "reshape"}
_POOLINGS = {nn.MaxPool2d, functional.max_pool2d}
_SIZES = {"size", getattr}


def dense_layers(network: Network, sample: Tensor) -> list[Layer] | None:
    """The chain that the module computes in training, or None if it does anything else."""
    model = network.module.train()
    if isinstance(model, torch.jit.ScriptModule):
        return None
    if any(is_hooked(part) for part in model.modules()) or any(True for _ in model.buffers()):
        return None
    if {sample.dtype, *(parameter.dtype for parameter in model.parameters())} != {torch.float32}:
        return None
    try:
        layers = [_layer(model, "")] if type(model) is nn.Linear else _traced(model, tuple(sample.shape[1:]))
    except Exception:  # Tracing fails in many ways on code that branches on its data.
        return None
    names = [name for layer in layers or () for name in (layer.weight, layer.bias) if name]
    if not layers or layers[-1].relu or sorted(names) != sorted(network.trainable):
        return None
    # A reshape may do other than flatten each example.
    flat = layers[0].images or network.shapes[layers[0].weight][1] == sample[0].numel()
    return layers if flat and model(sample).shape[:-1] == sample.shape[:1] else None


def _traced(model: nn.Module, shape: tuple[int, ...]) -> list[Layer] | None:
    sizes: set[fx.Node] = set()
    before, chain = generator_states(), _Chain(shape)
    with torch.enable_grad():
        current, *nodes = _Tracer().trace(model).nodes
    if generator_states() != before:
        return None  # The module flips a coin, and the trace holds one side of it.
    for node in nodes:
        module = model.get_submodule(node.target) if node.op == "call_module" else None
        kind = node.target if module is None else type(module)
        if kind in _SIZES or (kind is operator.getitem and node.args[0] in sizes):
            sizes.add(node)
            continue
        if not node.args or node.args[0] is not current or not chain.takes(node, kind, module):
            return None
        current = node
    return chain.layers if chain.layers and not chain.layers[-1].images else None


class _Tracer(fx.Tracer):
    """A graph does not show the `with` blocks around its nodes."""

    def create_node(self, *arguments: Any, **keywords: Any) -> fx.Node:
        if not torch.is_grad_enabled() or any(map(torch.is_autocast_enabled, ("cpu", "cuda"))):
            raise fx.proxy.TraceError
        return super().create_node(*arguments, **keywords)


class _Chain:
    """The layers so far. Convolutions come first, each with its pooling, and then reshapes and linear layers."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.layers: list[Layer] = []
        self._shape, self._awaits_pooling, self._is_reshaped = shape, False, False

    def takes(self, node: fx.Node, kind: Any, module: Any) -> bool:
        layers = self.layers
        has_linear = bool(layers) and not layers[-1].images
        if kind in _RELUS and layers and not layers[-1].relu:  # It commutes with max pooling.
            layers[-1] = replace(layers[-1], relu=True)
        elif self._awaits_pooling:
            self._awaits_pooling = False
            return kind in _POOLINGS and _halves(node, module)
        elif kind is nn.Conv2d:
            return not (has_linear or self._is_reshaped) and self._convolves(module, f"{node.target}.")
        elif kind is nn.Linear:
            layers.append(_layer(module, f"{node.target}."))
            return has_linear or module.in_features == math.prod(self._shape)
        elif kind in _RESHAPES and not has_linear:
            self._is_reshaped = True
        else:
            return node.op == "output" or kind is nn.Identity
        return True

    def _convolves(self, module: nn.Conv2d, prefix: str) -> bool:
        window, padding = module.kernel_size[0], module.padding[0]
        plain = (module.stride, module.dilation, module.groups, module.padding_mode) == ((1, 1), (1, 1), 1, "zeros")
        square = (module.kernel_size, module.padding) == ((window, window), (padding, padding))
        if not (plain and square and len(self._shape) == 3 and isinstance(padding, int) and padding <= window):
            return False
        _, height, width = self._shape
        self.layers.append(replace(_layer(module, prefix), images=Images(height, width, padding)))
        self._shape = (module.out_channels, *((side + 2 * padding - window + 1) // 2 for side in (height, width)))
        self._awaits_pooling = True
        return True


def _halves(node: fx.Node, module: nn.MaxPool2d | None) -> bool:
    """Whether it is the plain pooling of 2 by 2."""
    if module is None:
        module = nn.MaxPool2d(*node.args[1:], **node.kwargs)  # type: ignore[arg-type]  # It takes the same.
    settings = (module.kernel_size, module.stride, module.padding, module.dilation)
    plain = all(one in (usual, (usual, usual)) for one, usual in zip(settings, (2, 2, 0, 1), strict=True))
    return plain and not (module.ceil_mode or module.return_indices)


def _layer(module: nn.Module, prefix: str) -> Layer:
    return Layer(f"{prefix}weight", None if module.bias is None else f"{prefix}bias")


def is_hooked(module: nn.Module) -> bool:
    hooks = (
        module._forward_hooks,
        module._forward_pre_hooks,
        module._backward_hooks,
        module._backward_pre_hooks,
    )
    return any(hooks) or "forward" in vars(module) or type(module).__call__ is not nn.Module.__call__

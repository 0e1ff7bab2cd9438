"""Recognise a module that is nothing but a chain of linear layers and activations."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from entire.learning.network import Network
from entire.seeding import generator_states


@dataclass(frozen=True)
class Activation:
    """A nonlinearity. `apply` works in place; `backward` takes the output's gradient and the output."""

    apply: Callable[[Tensor], Tensor]
    backward: Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Layer:
    """The names of a linear layer's parameters, and the activation after it."""

    weight: str
    bias: str | None
    activation: Activation | None = None


RELU = Activation(Tensor.relu_, lambda gradient, output: torch.ops.aten.threshold_backward(gradient, output, 0))
_TANH = Activation(Tensor.tanh_, torch.ops.aten.tanh_backward)
_SIGMOID = Activation(Tensor.sigmoid_, torch.ops.aten.sigmoid_backward)
_ACTIVATIONS: dict[Any, Activation] = {
    **dict.fromkeys([nn.ReLU, functional.relu, torch.relu, "relu"], RELU),
    **dict.fromkeys([nn.Tanh, torch.tanh, "tanh"], _TANH),
    **dict.fromkeys([nn.Sigmoid, torch.sigmoid, "sigmoid"], _SIGMOID),
}
_RESHAPES = {nn.Flatten, torch.flatten, torch.reshape, "flatten", "view", "reshape"}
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
        layers = [Layer("weight", _bias(model, ""))] if type(model) is nn.Linear else _traced(model)
    except Exception:  # Tracing fails in many ways on code that branches on its data.
        return None
    names = [name for layer in layers or () for name in (layer.weight, layer.bias) if name]
    if not layers or layers[-1].activation or sorted(names) != sorted(network.trainable):
        return None
    # A reshape may do other than flatten each example.
    flat = network.trainable[layers[0].weight].shape[1] == sample[0].numel()
    return layers if flat and model(sample).ndim == 2 else None


def _traced(model: nn.Module) -> list[Layer] | None:
    layers: list[Layer] = []
    sizes: set[fx.Node] = set()
    before = generator_states()
    current, *nodes = fx.Tracer().trace(model).nodes
    if generator_states() != before:
        return None  # The module flips a coin, and the trace holds one side of it.
    for node in nodes:
        module = model.get_submodule(node.target) if node.op == "call_module" else None
        kind = node.target if module is None else type(module)
        if kind in _SIZES or (kind is operator.getitem and node.args[0] in sizes):
            sizes.add(node)
            continue
        if not node.args or node.args[0] is not current:
            return None
        if kind is nn.Linear and module is not None:
            layers.append(Layer(f"{node.target}.weight", _bias(module, f"{node.target}.")))
        elif kind in _ACTIVATIONS and layers and not layers[-1].activation:
            layers[-1] = replace(layers[-1], activation=_ACTIVATIONS[kind])
        elif not (node.op == "output" or kind is nn.Identity or (kind in _RESHAPES and not layers)):
            return None
        current = node
    return layers


def _bias(linear: nn.Module, prefix: str) -> str | None:
    return None if linear.bias is None else f"{prefix}bias"


def is_hooked(module: nn.Module) -> bool:
    hooks = (
        module._forward_hooks,
        module._forward_pre_hooks,
        module._backward_hooks,
        module._backward_pre_hooks,
    )
    return any(hooks) or "forward" in vars(module)

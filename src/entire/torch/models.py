"""The model that a configuration names: a built-in one, or the user's own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

import torch
from torch import nn

from entire.core.errors import InputError, suggestion
from entire.core.plugins import load_plugin
from entire.core.randomness import Randomness
from entire.core.seeding import seeded
from entire.learning.choice import BUILT_IN_MODELS, kind_of


@dataclass(frozen=True)
class ModelSpec:
    """What a `make_model` function is given: one example's shape, and the number of outputs."""

    input_shape: tuple[int, ...]
    outputs: int


def linear(spec: ModelSpec) -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(spec.input_shape), spec.outputs))


def mlp(spec: ModelSpec) -> nn.Module:
    return nn.Sequential(
        nn.Flatten(), nn.Linear(math.prod(spec.input_shape), 50), nn.ReLU(), nn.Linear(50, spec.outputs)
    )


def cnn(spec: ModelSpec) -> nn.Module:
    """LeNet-5, padded for images too small for it."""
    if len(spec.input_shape) != 3 or min(spec.input_shape[1:]) < 4:
        raise InputError(
            f'model.name = "cnn" needs images of shape (channels, height, width), at least 4 by 4, but an '
            f'example has shape {spec.input_shape}. Use "mlp" or your own model.'
        )
    channels, *sides = spec.input_shape
    padding = 2 if min(sides) < 16 else 0
    for _ in range(2):
        sides = [(side - 4 + 2 * padding) // 2 for side in sides]
    return nn.Sequential(
        nn.Conv2d(channels, 6, 5, padding=padding),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Conv2d(6, 16, 5, padding=padding),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(16 * math.prod(sides), 120),
        nn.ReLU(),
        nn.Linear(120, 84),
        nn.ReLU(),
        nn.Linear(84, spec.outputs),
    )


def model_named(
    name: str, spec: ModelSpec, seed: int, folder: Path | None, shares: Sequence[float] | None = None
) -> nn.Module:
    """A built-in one starts at the classes' `shares`. From even odds, a rare class would take dozens of rounds."""
    built_in = kind_of(name).network
    if ":" not in name and not built_in:
        raise InputError(
            f"model.name = {name!r} is unknown. {suggestion(name, [*BUILT_IN_MODELS, 'my_module:make_model'])}"
        )
    make = resolve_name(built_in) if built_in else load_plugin("model.name", name, folder)
    with seeded(Randomness.from_seed(seed).seed("model"), torch.device("cpu")):
        try:
            model: nn.Module = make(spec)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"model.name = {name!r} failed with {error!r}. It is called with one object, which has "
                ".input_shape and .outputs, and must return a torch.nn.Module."
            ) from error
    if shares and built_in:
        *_, bias = model.parameters()
        bias.data = (logits := torch.tensor(shares).log()) - logits.mean()
    return model

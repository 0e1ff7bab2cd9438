"""Run a user's own training loop on a clean copy of the model, and read what it made."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from entire.core.errors import InputError
from entire.core.weights import Weights
from entire.torch.copies import copy_of, widened
from entire.torch.network import Network

# What wrappers put into a tensor's name, and what peft takes out of one.
_WRAPPING = frozenset({"module", "_module", "_orig_mod", "_checkpoint_wrapped_module", "default", "modules_to_save"})


@dataclass(frozen=True)
class LocalSettings:
    """What a user's `local_train(model, dataset, settings)` is told."""

    epochs: int
    batch_size: int
    learning_rate: float
    device: torch.device


OwnLoop: TypeAlias = Callable[[nn.Module, Any, LocalSettings], object]


class LoopRunner:
    """Whatever the loop does to its model, such as hooking, wrapping or moving it, ends with that copy.

    Large frozen weights are copied too, until the loop has shown that it leaves them alone.
    """

    def __init__(self, network: Network, loop: OwnLoop) -> None:
        self._network, self._loop = network, loop
        self._shares_frozen = False
        self.changed_frozen: str | None = None

    def __call__(self, dataset: Any, settings: LocalSettings) -> Weights:
        """From the weights that the network holds."""
        network = self._network
        model = copy_of(network.module, network.frozen.shared if self._shares_frozen else ())
        parameters = dict(model.named_parameters())
        versions = {name: parameters[name]._version for name in network.frozen.shapes}
        returned = self._loop(model, dataset, settings)
        self._check_frozen(parameters, versions)
        # Wrapping may have renamed the parameters, and moving may have replaced them.
        left = parameters | dict(model.named_parameters()) | dict(model.named_buffers(remove_duplicate=False))
        before = dict(network.module.named_buffers(remove_duplicate=False)) | network.trainable
        own = {name: left.get(name, before[name]) for name in (*network.trainable, *network.layout.buffers)}
        found = own | self._adopted(returned, model, own)
        return network.weights_of({name: tensor.detach().to(before[name].dtype) for name, tensor in found.items()})

    def _check_frozen(self, parameters: Mapping[str, Tensor], versions: Mapping[str, int]) -> None:
        frozen, working = self._network.frozen, dict(self._network.module.named_parameters())
        written = [name for name, version in versions.items() if parameters[name]._version != version]
        if not self._shares_frozen:
            changed = [name for name in versions if not _same(parameters[name], working[name])]
            self.changed_frozen = self.changed_frozen or next(iter(changed), None)
            self._shares_frozen = bool(frozen.shared) and not (written or self.changed_frozen)
            if self._shares_frozen:
                frozen.digest()
        elif written and frozen.digest() != frozen.digest(afresh=True):
            raise InputError(
                f"local_train has changed the frozen {written[0]!r}, which all clients share with your model. Load "
                "the model afresh, keep the loop from changing it, and resume."
            )

    def _adopted(self, returned: object, model: nn.Module, own: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """What the loop returned of the weights. Anything else that it returns, such as a loss, is passed over."""
        trainable, parts = self._network.trainable, list(_parts(returned, model))
        nearest: dict[str, Tensor] = {}
        for state in (part for part in parts if isinstance(part, Mapping)):
            found = by_own_names(state, own)
            if trainable.keys() <= found.keys():
                return found
            nearest = max(nearest, found, key=len)
        if not parts or not all(_same(own[name], before) for name, before in trainable.items()):
            return {}
        for arrays in (part for part in parts if isinstance(part, list)):
            for names in (list(model.state_dict()), [name for name, _ in model.named_parameters()], list(trainable)):
                found = {name: _tensor(array) for name, array in zip(names, arrays, strict=False) if name in own}
                if len(names) == len(arrays) and all(found[name].shape == own[name].shape for name in found):
                    return found
        missing = next(name for name in trainable if name not in nearest)
        raise InputError(
            f"local_train left the model as it was, and what it returned has no tensor for {missing!r}. Train the "
            "model that it is given, or return a trained copy or its state_dict."
        )


def by_own_names(state: Mapping[Any, Any], wanted: Iterable[str]) -> dict[str, Tensor]:
    """The tensors of a state that are `wanted`, although wrappers may have added to their names."""
    wanted, given = list(wanted), {str(key): value for key, value in state.items() if _is_array(value)}
    best: dict[str, str] = {}
    for spell in (str, _unwrapped):
        keys, names = {spell(key): key for key in given}, {name: spell(name) for name in wanted}
        prefixes = {key.removesuffix(names[name]) for key in keys for name in wanted[:3] if key.endswith(names[name])}
        for prefix in sorted({"", *prefixes}, key=lambda prefix: (len(prefix), prefix)):
            found = {name: keys[prefix + own] for name, own in names.items() if prefix + own in keys}
            if len(found) > len(best) and prefix[-1:] in ("", ".") and len(set(found.values())) == len(found):
                best = found
    return {name: _tensor(given[key]) for name, key in best.items()}


def _unwrapped(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPING)


def _parts(returned: object, model: nn.Module, depth: int = 0) -> Iterator[Mapping[Any, Any] | list[Any]]:
    """The states in it, and the lists of arrays."""
    if isinstance(returned, nn.Module):
        if returned is not model:
            yield returned.state_dict()
    elif isinstance(returned, Mapping | list | tuple) and depth < 3:
        values = list(returned.values() if isinstance(returned, Mapping) else returned)
        if any(_is_array(value) and value.ndim for value in values):
            if isinstance(returned, Mapping):
                yield returned
            elif all(map(_is_array, values)):
                yield values
        for value in values:
            yield from _parts(value, model, depth + 1)


def _is_array(value: object) -> bool:
    return isinstance(value, Tensor | np.ndarray)


def _tensor(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else torch.tensor(value)


def _same(one: Tensor, other: Tensor) -> bool:
    return one.shape == other.shape and torch.equal(widened(one.detach()).to(other), other)

"""The ways in which a batch may be meant for a model: which part is the target, and how the rest is passed."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from torch import Tensor, nn

from entire.data.batches import parts_of

TARGET_NAMES = ("labels", "label", "targets", "target", "y", "label_ids")
_INPUT_NAMES = ("x", "input", "inputs", "features", "image", "images", "img", "pixel_values", "input_ids", "data")
_WHOLE = "the whole batch"


@dataclass(frozen=True)
class Arguments:
    """What a model's `forward` takes. It is `open` if it takes any keyword, as a wrapper does."""

    names: tuple[str, ...]
    required: int
    open: bool

    @classmethod
    def of(cls, model: nn.Module) -> "Arguments":
        if schema := getattr(model.forward, "schema", None):  # TorchScript
            own = schema.arguments[1:]
            return cls(tuple(one.name for one in own), sum(not one.has_default_value() for one in own), False)
        try:
            parameters = inspect.signature(model.forward).parameters.values()
        except (TypeError, ValueError):
            return cls((), 0, True)
        named = [one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
        required = sum(one.default is one.empty for one in named)
        return cls(tuple(one.name for one in named), required, len(named) < len(parameters))

    def keyword_for(self, target: object) -> str | None:
        """The argument that a batch's targets would be."""
        if target in self.names:
            return str(target)
        return next((name for name in TARGET_NAMES if name in self.names), "labels" if self.open else None)


@dataclass(frozen=True)
class Call:
    """One way to put a batch to a model. `inputs` and `targets` each name a part, several parts or the whole batch.

    Inputs that are `spread` are several arguments. With a `keyword`, the model is given the targets too. The loss is
    the model's `own`, or the `given` one, perhaps of scores whose `classes` come last, as they do for tokens.
    """

    inputs: Any
    targets: Any
    spread: bool = False
    keyword: str | None = None
    loss: Literal["given", "own", "classes last"] = "given"

    def split(self, batch: Any) -> tuple[Any, Any]:
        return _taken(batch, self.inputs), _taken(batch, self.targets)

    def arguments(self, inputs: Any, targets: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        extra = {self.keyword: targets} if self.keyword else {}
        if not self.spread:
            return (inputs,), extra
        return ((), {**inputs, **extra}) if isinstance(inputs, Mapping) else (tuple(inputs), extra)


def _taken(batch: Any, part: Any) -> Any:
    if part is None or part is _WHOLE:
        return batch if part else None
    if isinstance(part, frozenset):
        return {key: value for key, value in batch.items() if key in part}
    return batch[part] if isinstance(batch, list | tuple | Mapping) else getattr(batch, part)


def form_of(batch: Any) -> object:
    """Batches of one form are put to a model in one way."""
    return tuple(batch) if isinstance(batch, Mapping) else len(batch) if isinstance(batch, list | tuple) else None


def possible_calls(batch: Any, takes: Arguments, *, default_loss: bool, custom_loss: bool) -> list[Call]:
    """The likeliest first. A `custom_loss` is none of PyTorch's, and may want any part of a batch as its targets."""
    if isinstance(batch, Mapping):
        calls = list(_for_mapping(batch, takes))
    elif isinstance(batch, list | tuple) and len(batch) > 1:
        calls = list(_for_sequence(batch, takes, custom_loss=custom_loss))
    else:
        calls = list(_for_one(batch, default_loss=default_loss))
    if custom_loss and isinstance(batch, Mapping):
        calls += [replace(call, targets=_WHOLE) for call in calls if not call.keyword]
    usable = [call for call in calls if (call.targets is not None if call.loss == "given" else default_loss)]
    return [call for place, call in enumerate(usable) if call not in usable[:place]]


def rivals(call: Call, batch: Any) -> Iterator[Call]:
    """For a call that takes the last of three or more parts as the target, those that take an earlier one."""
    if call.inputs == slice(-1) and call.loss != "own":
        for place in range(1, len(batch) - 1):
            yield replace(call, inputs=slice(place), targets=place)
        yield replace(call, inputs=0, targets=1, spread=False)


def _for_sequence(batch: list[Any] | tuple[Any, ...], takes: Arguments, *, custom_loss: bool) -> Iterator[Call]:
    """The target comes last."""
    several, first = len(takes.names) > 1 or takes.open, batch[0]
    if len(batch) > 2:
        plain = [Call(slice(-1), -1, spread=True), *([Call(0, slice(1, None))] * custom_loss), Call(slice(-1), -1)]
    else:
        plain = [Call(0, 1), *([Call(0, 1, spread=True)] * isinstance(first, list | tuple | Mapping))]
    keyword = takes.keyword_for(None) or (takes.names[1] if len(batch) == 2 == takes.required else None)
    taught = [replace(call, keyword=keyword) for call in plain if keyword and several]
    # A language model shifts its labels by one place, so it must not be given any that are shifted already.
    shifted = _are_next_tokens(first.get("input_ids") if isinstance(first, Mapping) else first, batch[-1])
    yield from plain
    yield from (replace(call, loss="own") for call in taught if not shifted)
    yield from (call for call in taught if takes.required > 1 or not shifted)
    if _are_tokens(batch[-1]) and (shifted or not keyword):
        yield from (replace(call, loss="classes last") for call in plain)
    if not isinstance(first, Tensor) or len(batch) > 2:
        yield Call(_WHOLE, -1, loss="own")


def _for_mapping(batch: Mapping[Any, Any], takes: Arguments) -> Iterator[Call]:
    tensors = [key for key, value in batch.items() if isinstance(value, Tensor)]
    target = _target_key(batch, tensors, takes)
    rest, keyword = [key for key in batch if key != target], takes.keyword_for(target) if target else None
    named = [key for key in rest if key in takes.names]
    choices = (rest, [key for key in rest if key in tensors], named) if takes.open else (named,)
    spread = [Call(frozenset(keys), target, spread=True) for keys in choices if keys]
    yield from (replace(call, keyword=keyword, loss="own") for call in spread if keyword or not target)
    plain = [*spread, Call(_WHOLE, target)]
    others = [key for key in tensors if key != target]
    if lone := others if len(others) == 1 else [key for key in _INPUT_NAMES if key in others]:
        plain.append(Call(lone[0], target))
        if keyword and keyword in takes.names:
            yield Call(lone[0], target, keyword=keyword, loss="own")
    yield from spread
    yield from (replace(call, keyword=keyword) for call in spread if keyword)
    yield Call(_WHOLE, target, loss="own")
    yield from plain
    if target and _are_tokens(batch[target]) and keyword not in takes.names and not takes.open:
        yield from (replace(call, loss="classes last") for call in plain)


def _target_key(batch: Mapping[Any, Any], tensors: list[Any], takes: Arguments) -> Any:
    """By its name; or the one tensor that the model has no argument for, or that is not among the inputs' names."""
    if named := [key for name in TARGET_NAMES for key in batch if str(key).lower() == name]:
        return named[0]
    for known in (takes.names, _INPUT_NAMES):
        unknown = [key for key in tensors if key not in known]
        if len(unknown) == 1 < len(tensors) and not takes.open:
            return unknown[0]
    whole = [key for key in tensors if not batch[key].is_floating_point()]
    is_plain = len(tensors) == 2 and len(takes.names) == 1 and not takes.open
    return whole[0] if is_plain and len(whole) == 1 else None


def _for_one(batch: Any, *, default_loss: bool) -> Iterator[Call]:
    """An object with its target as an attribute; or else the inputs are the targets, as for an autoencoder."""
    inputs = 0 if isinstance(batch, list | tuple) else _WHOLE
    target = None
    if inputs is _WHOLE and parts_of(batch):
        target = next((name for name in TARGET_NAMES if getattr(batch, name, None) is not None), None)
    yield Call(inputs, target, loss="own")
    if target or not default_loss:
        yield Call(inputs, target or inputs)
    if target and not default_loss:
        yield Call(inputs, _WHOLE)


def _are_tokens(targets: Any) -> bool:
    return isinstance(targets, Tensor) and targets.ndim == 2 and not targets.is_floating_point()


def _are_next_tokens(inputs: Any, targets: Any) -> bool:
    if not (_are_tokens(inputs) and _are_tokens(targets) and inputs.shape == targets.shape and inputs.shape[1] > 1):
        return False
    return bool(((targets[:, :-1] == inputs[:, 1:]) | (targets[:, :-1] < 0)).all())

"""A model and a loss, applied to batches of any form."""

import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from entire.core.errors import InputError
from entire.core.seeding import seeded
from entire.data.batches import mapped
from entire.torch.batch_calls import TARGET_NAMES, Arguments, Call, form_of, possible_calls, rivals
from entire.torch.copies import widened
from entire.torch.losses import Loss, is_pytorchs, refuse_unsuited
from entire.torch.network import Network

Value = TypeVar("Value")
_SCORE_NAMES = ("logits", "out", "output", "outputs", "scores", "prediction", "predictions", "pred")


@dataclass(frozen=True)
class SplitBatch:
    """A batch, taken apart for a call."""

    call: Call
    inputs: Any
    targets: Any


@dataclass(frozen=True)
class ModelOutput:
    """What a model made of a batch. `outputs` is as it returned them."""

    call: Call
    outputs: Any
    targets: Any

    @property
    def scores(self) -> Tensor | None:
        return scores_of(self.outputs)

    def shifted(self, shift: Tensor) -> "ModelOutput":
        """A model's own loss knows nothing of the shift, so the given one takes its place."""
        assert self.scores is not None
        return ModelOutput(replace(self.call, loss="given"), self.scores + shift, self.targets)

    def loss(self, given: Loss) -> Tensor:
        if self.call.loss == "own":
            return _own_loss(self.outputs, among_several=self.call.keyword is not None or self.call.spread)
        if self.call.loss == "classes last":
            return given(_needed(self.scores, self.outputs).flatten(0, 1), self.targets.flatten())
        if isinstance(self.outputs, Tensor) or not is_pytorchs(given):
            return on_outputs(given, self.outputs, self.targets)
        return given(_needed(self.scores, self.outputs), self.targets)

    def checked_loss(self, given: Loss) -> Tensor:
        if self.call.loss == "given":
            refuse_unsuited(given, self.scores, self.targets)
        loss = self.loss(given)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            found = f"a tensor of shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else f"a {type(loss).__name__}"
            raise InputError(f"The loss is {found}. Return a batch's mean loss, as a tensor with one number.")
        return loss


class Objective:
    """Finds how a batch is meant for the model, by trying the first of each form, and then calls the model so."""

    def __init__(self, network: Network, loss: Loss) -> None:
        self.network, self.loss = network, loss
        self._calls: dict[object, Call] = {}

    def split_batch(self, batch: Any) -> SplitBatch:
        if self.network.is_widened:
            batch = mapped(widened, batch)
        if (call := self._calls.get(form := form_of(batch))) is None:
            call = self._calls[form] = self._find_call(batch)
        return SplitBatch(call, *call.split(batch))

    def apply(self, parts: SplitBatch) -> ModelOutput:
        arguments, keywords = parts.call.arguments(parts.inputs, parts.targets)
        return ModelOutput(parts.call, self.network.module(*arguments, **keywords), parts.targets)

    def __call__(self, batch: Any) -> ModelOutput:
        return self.apply(self.split_batch(batch))

    def _find_call(self, batch: Any) -> Call:
        """If none works, the error is that of the likeliest call which the model took."""
        module, is_default = self.network.module, self.loss is nn.functional.cross_entropy
        calls = possible_calls(
            batch, Arguments.of(module), default_loss=is_default, custom_loss=not is_pytorchs(self.loss)
        )
        if len(calls) == 1 and calls[0].loss == "given":
            return calls[0]
        in_the_model, in_the_loss = list[Exception](), list[Exception]()
        with evaluating(module), seeded(0, self.network.device), torch.no_grad():
            for call in calls:
                errors = in_the_model
                try:
                    applied, errors = self.apply(SplitBatch(call, *call.split(batch))), in_the_loss
                    applied.checked_loss(self.loss)
                except _NoOwnLossError:
                    continue
                except MemoryError:
                    raise
                except Exception as error:
                    errors.append(error)
                else:
                    return self._unrivalled(call, batch)
            if rival := next((one for call in calls for one in rivals(call, batch) if self._fits(one, batch)), None):
                raise _unclear_target(rival, batch)
        if all(call.targets is None for call in calls) or not (errors := in_the_loss + in_the_model):
            raise InputError(
                f"A batch is {described(batch)}, in which no targets can be told, and the model gives no loss of its "
                f"own for it. Give pairs (input, target), or dicts with one of the keys {', '.join(TARGET_NAMES[:5])}; "
                "collate= can make either."
            ) from next(iter(in_the_model), None)
        raise errors[0]

    def _unrivalled(self, call: Call, batch: Any) -> Call:
        """The last of three parts works as the target, but so would a weight. Then one before it works too."""
        for rival in rivals(call, batch):
            for inputs in (rival, call) if not is_pytorchs(self.loss) else ():
                rest = replace(inputs, targets=slice(rival.targets, None))
                if self._fits(rest, batch) and not self._fits(replace(rest, targets=None), batch):
                    return rest  # The loss reads several parts.
            if self._fits(rival, batch):
                raise _unclear_target(rival, batch)
        return call

    def _fits(self, call: Call, batch: Any) -> bool:
        """Targets that outnumber the scores do not, although a loss may broadcast them."""
        try:
            applied = self.apply(SplitBatch(call, *call.split(batch)))
            applied.checked_loss(self.loss)
        except MemoryError:
            raise
        except Exception:
            return False
        scores, targets = applied.scores, applied.targets
        return scores is None or not isinstance(targets, Tensor) or targets.numel() <= scores.numel()


def _unclear_target(rival: Call, batch: Any) -> InputError:
    return InputError(
        f"A batch is {described(batch)}, whose last part would be the target, but part {rival.targets + 1} fits as "
        "the target. For (x, y, weight), pass a loss that takes both: loss(outputs, targets), with "
        "y, weight = targets. For further inputs, give dicts with the model's argument names and 'labels'."
    )


class _NoOwnLossError(InputError):
    """The model returned no loss."""


@contextmanager
def keeping_modes(model: nn.Module) -> Iterator[None]:
    """Each part is put back in the mode that it had."""
    modes = [(part, part.training) for part in model.modules()]
    try:
        yield
    finally:
        for part, training in modes:
            part.training = training


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    with keeping_modes(model):
        model.eval()
        yield


def scores_of(outputs: Any) -> Tensor | None:
    """The tensor that predictions are read from: one that is named so, or else the first that is no single number."""
    if isinstance(outputs, Tensor):
        return outputs if outputs.ndim else None
    named = (
        outputs.get(name) if isinstance(outputs, Mapping) else getattr(outputs, name, None) for name in _SCORE_NAMES
    )
    parts = outputs if isinstance(outputs, list | tuple) else ()
    if isinstance(outputs, Mapping) and sum(isinstance(one, Tensor) and one.ndim > 0 for one in outputs.values()) == 1:
        parts = list(outputs.values())
    return next((part for part in (*named, *parts) if isinstance(part, Tensor) and part.ndim), None)


def on_outputs(function: Callable[[Any, Any], Value], outputs: Any, targets: Any) -> Value:
    """A user's loss or metric gets the outputs as they are. One that turns out to want a tensor gets the scores."""
    try:
        return function(outputs, targets)
    except (TypeError, AttributeError) as error:
        if isinstance(outputs, Tensor) or (scores := scores_of(outputs)) is None:
            raise
        try:
            return function(scores, targets)
        except (TypeError, AttributeError) as second:
            if _depth(second) > _depth(error):  # The call that got further shows the fault.
                raise
            raise error from None


def _depth(error: Exception) -> tuple[int, int]:
    """How far into the user's function it was raised: the line there, and then the calls below."""
    lines = [line for _, line in traceback.walk_tb(error.__traceback__)][1:]
    return (lines[0] if lines else 0), len(lines)


def _needed(scores: Tensor | None, outputs: Any) -> Tensor:
    if scores is None:
        raise InputError(
            f"The model returns {described(outputs)}, in which no scores can be told. Return a tensor, a tuple that "
            "starts with one, or something with .logits; or pass a loss that takes what it returns."
        )
    return scores


def _own_loss(outputs: Any, *, among_several: bool) -> Tensor:
    """A lone number in a tuple is the loss only `among_several` arguments. Otherwise it may be a mere penalty."""
    named = outputs.get("loss") if isinstance(outputs, Mapping) else getattr(outputs, "loss", outputs)
    for part in (named, *(outputs if among_several and isinstance(outputs, list | tuple) else ())):
        if isinstance(part, Tensor) and not part.ndim and part.is_floating_point():
            return part
    raise _NoOwnLossError("The model gave a loss of its own for one batch, and none for another. Always return it.")


def described(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"a {type(value).__name__} with the keys {', '.join(map(str, list(value)[:12]))}"
    return f"a {type(value).__name__}" + (f" of {len(value)}" if isinstance(value, list | tuple) else "")

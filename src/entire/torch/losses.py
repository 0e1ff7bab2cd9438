"""The built-in losses, and what they cannot be used for."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.evaluation.survival import RiskSets, cox_terms

Loss: TypeAlias = Callable[[Any, Any], Tensor]
IGNORED = -100


def is_plain_cross_entropy(loss: Loss) -> bool:
    if type(loss) is nn.CrossEntropyLoss:
        return loss.weight is None and loss.reduction == "mean" and not loss.label_smoothing and loss.ignore_index < 0
    return loss is nn.functional.cross_entropy


def is_squared_error(loss: Loss) -> bool:
    return loss in (squared_error, nn.functional.mse_loss) or (type(loss) is nn.MSELoss and loss.reduction == "mean")


def class_weighted(weights: Sequence[float], device: torch.device) -> Loss:
    """PyTorch's own would divide by a batch's total weight, which undoes the weights of a client with one class."""
    by_class = torch.tensor(weights, device=device)

    def loss(outputs: Tensor, targets: Tensor) -> Tensor:
        return (by_class[targets] * nn.functional.cross_entropy(outputs, targets, reduction="none")).mean()

    return loss


def refuse_unsuited(loss: Loss, outputs: Any, targets: Any) -> None:
    """PyTorch takes a regression's targets for class probabilities, and would learn nothing in silence."""
    if not (is_plain_cross_entropy(loss) and isinstance(outputs, Tensor) and isinstance(targets, Tensor)):
        return
    if outputs.ndim < 2 or outputs.shape[1] < 2:
        problem = "the model has one output"
    elif targets.is_floating_point() and targets.shape == outputs.shape and ((targets < 0) | (targets > 1)).any():
        problem = "the targets are neither classes nor probabilities"
    else:
        return
    raise InputError(
        f"The loss is cross-entropy, but {problem}. Give the model an output for each class; or, for regression "
        "from Python, pass loss=torch.nn.functional.mse_loss."
    )


def squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    if outputs.shape != targets.shape:
        raise InputError(f"The model gives outputs of shape {tuple(outputs.shape)}. Regression needs (examples, 1).")
    return nn.functional.mse_loss(outputs, targets)


def cox_loss(outputs: Tensor, targets: Tensor | Sequence[Tensor]) -> Tensor:
    """Cox's negative log partial likelihood for each example, with Efron's rule for tied times.

    `outputs` has each example's risk, a log hazard ratio. `targets` has two columns, or is a pair: the time, and 1 for
    an event or 0 for censoring. Risk sets lie within the batch. A random batch is a sample of its client, so the
    expected gradient is 0 at the true coefficients, whatever the batch's size. One without an event has the loss 0.
    """
    times, events = times_and_events(targets).T
    if not isinstance(outputs, Tensor) or outputs.numel() != len(times):
        raise InputError("Cox's loss needs one output for each example, its risk. Give the model one output.")
    risks = outputs.flatten().to(torch.promote_types(outputs.dtype, torch.float32))
    with np.errstate(invalid="ignore"):  # A model that has diverged gives NaN.
        loss, gradient, _ = cox_terms(risks.numpy(force=True), RiskSets(times, events))
    return (loss + (risks - risks.detach()) @ risks.new_tensor(gradient)) / len(times)


def times_and_events(targets: Any) -> Array:
    """As two checked columns."""
    parts = targets if isinstance(targets, list | tuple) else [targets]
    are_rows = all(isinstance(part, Tensor) and part.ndim in (1, 2) for part in parts)
    if not are_rows or (both := np.column_stack([part.cpu().double().numpy() for part in parts])).shape[1] != 2:
        raise InputError("Cox's loss needs two targets for each example: its time, and then 1 for an event or else 0.")
    times, events = both.T
    if (bad := ~np.isin(events, (0, 1))).any():
        raise InputError(f"An event is {events[bad][0]:g}. Give the time first, and then 1 for an event or else 0.")
    if (bad := ~(np.isfinite(times) & (times >= 0))).any():
        raise InputError(f"A time is {times[bad][0]:g}. Give the time until the event or the censoring, from 0 up.")
    return both


LOSSES: dict[str, Loss] = {
    "classification": nn.functional.cross_entropy,
    "regression": squared_error,
    "survival": cox_loss,
}


def is_pytorchs(loss: Loss) -> bool:
    """Such a loss takes two tensors."""
    return loss is squared_error or str(getattr(loss, "__module__", "")).startswith("torch.")


def ignored_label(loss: Loss) -> int:
    """The label that stands for none."""
    label = getattr(loss, "keywords", {}).get("ignore_index", getattr(loss, "ignore_index", None))
    return label if isinstance(label, int) else IGNORED

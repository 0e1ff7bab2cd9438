"""The default loss, and what it cannot be used for."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from entire.core.errors import InputError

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


def is_pytorchs(loss: Loss) -> bool:
    """Such a loss takes two tensors."""
    return loss is squared_error or str(getattr(loss, "__module__", "")).startswith("torch.")


def ignored_label(loss: Loss) -> int:
    """The label that stands for none."""
    label = getattr(loss, "keywords", {}).get("ignore_index", getattr(loss, "ignore_index", None))
    return label if isinstance(label, int) else IGNORED

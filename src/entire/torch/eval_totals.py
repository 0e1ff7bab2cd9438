"""A model's outputs on a test set, added up to its loss and accuracy, and read as classes or numbers."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from entire.evaluation import tally
from entire.evaluation.outputs import LARGEST_OUTPUT
from entire.evaluation.predictions import Classified, Estimated, Predictions, softmax
from entire.torch.losses import Loss, ignored_label, squared_error
from entire.torch.objective import ModelOutput

_SAME_LOSS = {torch.float16: 5e-3, torch.bfloat16: 3e-2}
_FOR_NUMBERS = (
    *(squared_error, nn.functional.mse_loss, nn.functional.l1_loss, nn.functional.huber_loss),
    *(nn.functional.smooth_l1_loss, nn.MSELoss, nn.L1Loss, nn.HuberLoss, nn.SmoothL1Loss),
)


_FOR_LOG_ODDS = (nn.functional.binary_cross_entropy_with_logits, nn.BCEWithLogitsLoss)


class Totals:
    """A batch's mean loss counts by the labels in it that are not ignored."""

    def __init__(self, loss: Loss) -> None:
        self._loss, self._ignored = loss, ignored_label(loss)
        self._sum, self._terms, self._right, self._labelled = 0.0, 0.0, 0, 0
        self._lag: int | None = None
        self._knows_lag = False
        self.labelled_examples = 0

    def add(self, applied: ModelOutput, examples: int) -> None:
        loss, scores, labels = float(applied.checked_loss(self._loss)), applied.scores, applied.targets
        terms: float = examples
        has_rows = _are_labels(labels) and labels.ndim and len(labels) == examples
        unlabelled = int((labels == self._ignored).reshape(examples, -1).all(1).sum()) if has_rows else 0
        self.labelled_examples += examples - unlabelled
        if _are_labels(labels) and scores is not None and scores.ndim > labels.ndim:
            lag = self._token_lag(applied, scores, loss)
            labels = labels[:, 1:] if lag else labels
            counted = labels != self._ignored
            terms = self._weight(labels[counted])
            if lag is not None or are_class_scores(scores, labels):
                guesses = scores.argmax(-1)[:, :-1] if lag else scores.argmax(-1)
                self._right += int(((guesses == labels) & counted).sum())
                self._labelled += int(counted.sum())
        elif _are_labels(labels) and labels.ndim and bool((labels == self._ignored).any()):
            terms *= float((labels != self._ignored).double().mean())
        if _option(self._loss, "reduction") == "sum":
            self._sum, self._terms = self._sum + loss, 1
        elif terms:
            self._sum, self._terms = self._sum + loss * terms, self._terms + terms

    def measured(self) -> dict[str, float]:
        loss = self._sum / self._terms if self._terms else math.nan
        figures = {"loss": loss} | ({"accuracy": self._right / self._labelled} if self._labelled else {})
        return figures | ({"perplexity": math.exp(min(loss, 700))} if self._lag else {})

    @property
    def is_empty(self) -> bool:
        return not self._terms

    def _weight(self, labels: Tensor) -> float:
        """PyTorch divides by the sum of the labels' class weights."""
        by_class = _option(self._loss, "weight")
        is_by_class = _is_for_classes(self._loss) and isinstance(by_class, Tensor)
        return float(by_class[labels].double().sum()) if is_by_class else len(labels)

    def _token_lag(self, applied: ModelOutput, scores: Tensor, loss: float) -> int | None:
        """1 if the model's own loss scores each token against the next label, 0 if against its own, and else None."""
        labels = applied.targets
        if applied.call.loss == "classes last":
            return 0
        if applied.call.loss != "own" or labels.ndim != 2 or scores.shape[:-1] != labels.shape:
            return None
        if not self._knows_lag and math.isfinite(loss):
            gaps = [abs(_token_loss(scores, labels, lag) - loss) for lag in (0, 1)]
            gap, lag = min((gap if gap == gap else math.inf, lag) for lag, gap in enumerate(gaps))
            self._knows_lag, self._lag = True, lag if gap <= _SAME_LOSS.get(scores.dtype, 1e-4) * max(1, loss) else None
        # A batch without a loss has no label that counts, unless the model has diverged.
        return self._lag if self._knows_lag else 1


def _token_loss(scores: Tensor, labels: Tensor, lag: int) -> float:
    later = nn.functional.pad(labels[:, lag:], (0, lag), value=-100)
    return float(nn.functional.cross_entropy(scores.flatten(0, 1).float(), later.flatten()))


def _are_labels(targets: object) -> bool:
    return isinstance(targets, Tensor) and targets.dtype in (torch.int64, torch.int32)


def _option(loss: Loss, name: str) -> Any:
    return getattr(loss, "keywords", {}).get(name, getattr(loss, name, None))


def _is_for_classes(loss: Loss) -> bool:
    functions = (nn.functional.cross_entropy, nn.functional.nll_loss)
    return isinstance(loss, nn.CrossEntropyLoss | nn.NLLLoss) or getattr(loss, "func", None) in functions


def are_class_scores(outputs: Any, targets: Any) -> bool:
    if not isinstance(outputs, Tensor) or not isinstance(targets, Tensor) or targets.is_floating_point():
        return False
    return outputs.ndim == 2 and outputs.shape[1] > 1 and targets.ndim == 1


def are_readable(outputs: Any, targets: Any) -> bool:
    """Whether they are scores of not too many classes, or one number for each example."""
    if are_class_scores(outputs, targets):
        return bool(outputs.shape[1] <= tally.MOST_CLASSES)
    parts = (outputs, targets)
    return all(isinstance(part, Tensor) and part.is_floating_point() and part.shape[1:] in ((), (1,)) for part in parts)


def read_predictions(outputs: Tensor, targets: Tensor, loss: Loss) -> Predictions | None:
    """None where the built-in metrics would mislead: an unknown loss on 0 and 1 may want any link."""
    if not are_readable(outputs, targets) or not all(
        (part.double().abs() < LARGEST_OUTPUT).all() for part in (outputs, targets)
    ):
        return None
    scores = outputs.double().numpy()
    if are_class_scores(outputs, targets):
        labels = targets.to(torch.int64).numpy()
        known = (labels >= 0) & (labels < scores.shape[1]) & (labels != ignored_label(loss))
        return Classified(softmax(scores[known]), labels[known]) if known.any() else None
    scores, labels = scores.ravel(), targets.double().numpy().ravel()
    is_binary = np.isin(labels, (0, 1)).all()
    if _is_one_of(loss, _FOR_LOG_ODDS):
        return Classified(softmax(np.column_stack([0 * scores, scores])), labels.astype(int)) if is_binary else None
    return Estimated(scores, labels) if _is_one_of(loss, _FOR_NUMBERS) or not is_binary else None


def _is_one_of(loss: Loss, kinds: tuple[object, ...]) -> bool:
    return loss in kinds or type(loss) in kinds

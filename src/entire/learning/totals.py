"""A test set's loss and accuracy, added up batch by batch so that they equal their values over the whole set."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from entire.learning.losses import Loss, ignored_label
from entire.learning.objective import Applied
from entire.learning.predictions import are_class_scores

_SAME_LOSS = {torch.float16: 5e-3, torch.bfloat16: 3e-2}


class Totals:
    """A batch's mean loss counts by the labels in it that are not ignored."""

    def __init__(self, loss: Loss) -> None:
        self._loss, self._ignored = loss, ignored_label(loss)
        self._sum, self._terms, self._right, self._labelled = 0.0, 0.0, 0, 0
        self._lag: int | None = None
        self._knows_lag = False
        self.labelled_examples = 0

    def add(self, applied: Applied, examples: int) -> None:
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

    def _token_lag(self, applied: Applied, scores: Tensor, loss: float) -> int | None:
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

"""The general fast path: a step is recorded once for each form of batch, and then replayed."""

import pickle
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor

from entire.config.resolved import LocalTraining
from entire.data.batches import mapped
from entire.data.examples import AnyDataset
from entire.torch.fast.python_state import fingerprint
from entire.torch.fast.recording import Recording, Results, Snapshot, are_identical, is_plain_tensor, record
from entire.torch.losses import Loss
from entire.torch.network import Network
from entire.torch.objective import keeping_modes
from entire.torch.trainer import PlainTrainer, Step

Value = TypeVar("Value")
_PATIENCE = 8  # Plain steps on a form before it is recorded, which costs about as much as they do.
_FORMS = 64
_MOST_WEIGHTS = 2**24  # In a larger model the kernels are all of the work.


@dataclass
class _Form:
    """What is known of the steps on batches of one form."""

    steps: int = 0
    recording: Recording | None = None
    is_checked: bool = False


class ReplayTrainer(PlainTrainer):
    """It calls the kernels that the plain loop calls, in the same order, and so gives the same bytes.

    A recording is used once it has matched the plain loop on another batch, and while the Python values that the model
    and the loss reach stay as they were. After an `obstacle`, all steps are plain.
    """

    def __init__(self, network: Network, datasets: Sequence[AnyDataset], loss: Loss, patience: int = _PATIENCE) -> None:
        super().__init__(network, datasets, loss)
        self.obstacle, self.replayed = "", 0
        if sum(parameter.numel() for parameter in network.module.parameters()) > _MOST_WEIGHTS:
            self.obstacle = "the model is too large to gain from a replay"
        elif any(isinstance(part, torch.jit.ScriptModule) for part in network.module.modules()):
            self.obstacle = "TorchScript hides the model's state"
        self._forms, self._patience = LRUCache[object, _Form](_FORMS), patience
        self._state: bytes | None = None  # When the recordings were made.
        self._python_has_run = True

    def put_in_training(self, local: LocalTraining) -> None:
        super().put_in_training(local)
        self._python_has_run = True

    def gradients(self, step: Step, local: LocalTraining) -> Results:
        if self.obstacle:
            return super().gradients(step, local)
        if self._python_has_run and self._state:
            self._python_has_run = False
            if self._fingerprint(local) != self._state:
                self._forms.clear()
                self._state, self._patience = None, 2 * self._patience
        key, inputs = _form_and_inputs(step)
        if key is None:
            self.obstacle = "a batch holds more than dense tensors and plain values in lists, tuples and dicts"
            return super().gradients(step, local)
        if (form := self._forms.get(key)) is None:
            form = self._forms[key] = _Form()
        if form.recording and form.is_checked:
            self.replayed += 1
            return form.recording(*inputs)
        form.steps, self._python_has_run = form.steps + 1, True
        if form.recording:
            return self._checked(form, step, local)
        return self._recorded(form, step, local) if form.steps >= self._patience else super().gradients(step, local)

    def _fingerprint(self, local: LocalTraining) -> bytes | None:
        return fingerprint(self._network.module, self.objective.loss, local.class_weights)

    def _recorded(self, form: _Form, step: Step, local: LocalTraining) -> Results:
        """A plain step first shows whether running it once more could leave a trace."""
        plain, copy, state, draws = super().gradients, mapped(torch.clone, step), self._fingerprint(local), _draws()
        gradients = plain(step, local)
        if state is None:
            self.obstacle = "the model or the loss reaches Python objects that cannot be watched"
        elif state != self._fingerprint(local):
            self.obstacle = "a step changes Python objects"
        elif draws != _draws():
            self.obstacle = "a step draws from Python's or NumPy's generator"
        else:
            made = self._aside(lambda: record(lambda: plain(copy, local), _form_and_inputs(copy)[1]))
            if isinstance(made, str):
                self.obstacle = made
            else:
                form.recording, self._state = made, state
        return gradients

    def _checked(self, form: _Form, step: Step, local: LocalTraining) -> Results:
        """A plain step, which shows whether the replay leaves the same gradients, buffers and generators."""
        recording = form.recording
        assert recording
        before, copy = Snapshot(recording.lasting), mapped(torch.clone, step)

        def traces(gradients: Results) -> Results:
            return [*gradients, *Snapshot(recording.lasting).values, *_generators(self._network.device)]

        replayed = self._aside(lambda: traces(recording(*_form_and_inputs(copy)[1])))
        before.restore()
        gradients = super().gradients(step, local)
        form.is_checked = not isinstance(replayed, str) and are_identical(replayed, traces(gradients))
        if not form.is_checked:
            self.obstacle = "a replay differs from the plain loop"
        return gradients

    def _aside(self, trial: Callable[[], Value]) -> Value | str:
        """It leaves the generators and the modes as they were, and an error only keeps the step plain."""
        device, module = self._network.device, self._network.module
        try:
            with torch.random.fork_rng([device] if device.type == "cuda" else []), keeping_modes(module):
                return trial()
        except Exception as error:
            module.zero_grad()
            return f"recording fails with {error!r:.100}"


def _form_and_inputs(step: Step) -> tuple[object, list[Tensor]]:
    if step.source and step.shift is None:
        return (step.length, step.source), step.examples
    tensors = list[Tensor]()
    return _form_of([step.examples, step.shift, step.length], tensors), tensors


def _form_of(value: Any, tensors: list[Tensor]) -> object:
    """All but the values of its `tensors`, which are collected. None if it holds anything that a replay cannot."""
    if isinstance(value, Tensor):
        tensors.append(value)
        fits = is_plain_tensor(value) and not value.requires_grad
        return (value.shape, value.stride(), value.dtype) if fits else None
    if type(value) in (list, tuple) or isinstance(value, Mapping):
        keys, parts = (tuple(value), value.values()) if isinstance(value, Mapping) else ((), value)
        forms = [_form_of(part, tensors) for part in parts]
        return None if None in forms else (type(value), keys, *forms)
    return (type(value), value) if value is None or type(value) in (bool, int, float, str) else None


def _draws() -> object:
    return random.getstate(), pickle.dumps(np.random.get_state())


def _generators(device: torch.device) -> list[Tensor]:
    return [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]

"""A saved PyTorch model, built again and applied."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.core.raw_tensors import digest_of
from entire.data.tabular.encoding import Preprocessing
from entire.learning.family import Predictor, Saved
from entire.ledger.folder import FROZEN, MODEL
from entire.ledger.model_files import FrozenNote
from entire.torch.copies import as_raw
from entire.torch.models import ModelSpec, model_named
from entire.torch.objective import described, scores_of

_IMAGE_SHAPES = {"digits": (1, 8, 8), "mnist": (1, 28, 28), "fashion-mnist": (1, 28, 28), "cifar-10": (3, 32, 32)}
_PASS_IT = "From Python, pass a fresh instance: entire.load(folder, model=...)."
_BATCH = 500


class NetworkPredictor(Predictor):
    """Its `model` is the PyTorch module."""

    def __init__(self, saved: Saved) -> None:
        folder, self._encoding = saved.folder, saved.encoding
        try:
            tensors = safetensors.torch.load(saved.content)
        except safetensors.SafetensorError as error:
            raise InputError(f"Cannot read {folder / MODEL}: {error}. Resuming the run writes it again.") from error
        model = _fresh(saved, _spec(saved, tensors)) if saved.model is None else saved.model
        _give_weights(model, _frozen_tensors(saved.frozen, model, folder) | tensors, folder)
        self.model = model.eval()

    def inputs(self, columns: Array) -> Array:
        return Preprocessing.model_validate(self._encoding).inputs(columns)

    def outputs(self, inputs: Array) -> Array:
        return _outputs(self.model, inputs)


def _spec(saved: Saved, tensors: Mapping[str, Tensor]) -> ModelSpec:
    config, encoding, folder = saved.config, saved.encoding, saved.folder
    if encoding is None:
        raise InputError(f"The run in {folder} was given its model and its examples as Python objects. {_PASS_IT}")
    if "features" in encoding:
        table = Preprocessing.model_validate(encoding)
        table.check_size(1)
        return ModelSpec((table.width,), table.outputs)
    if config.data.file is None:
        return ModelSpec(_IMAGE_SHAPES[config.data.name], 10)
    if "model" in encoding:
        return ModelSpec(tuple(encoding["model"]["input_shape"]), encoding["model"]["outputs"])
    if config.model.name == "mlp":
        return ModelSpec((tensors["1.weight"].shape[1],), tensors["3.weight"].shape[0])
    raise InputError(f"The run in {folder} did not record the shape of its arrays. {_PASS_IT}")


def _fresh(saved: Saved, spec: ModelSpec) -> nn.Module:
    try:
        return model_named(saved.config.model.name, spec, saved.config.seed, saved.code)
    except InputError as error:
        raise InputError(
            f"{error} The run needs its model's code: start in the folder that has it. {_PASS_IT}"
        ) from error


def _frozen_tensors(note: FrozenNote | None, model: nn.Module, folder: Path) -> dict[str, Tensor]:
    """Those that the ledger lacks: the model's own if they are the run's, and else those in the folder."""
    if not (note and note.apart and isinstance(model, nn.Module)):
        return {}
    state = model.state_dict()
    own = {name: state[name] for name in state.keys() & note.names}
    if digest_of({name: as_raw(tensor) for name, tensor in own.items()}) == note.digest:
        return own
    for path in (folder / MODEL, folder / FROZEN):
        if note.held_by(path):
            return safetensors.torch.load_file(path)
    raise InputError(
        f"{folder / MODEL} is lost or damaged, and the model's frozen weights are not the run's. Pass one with them."
    )


def _give_weights(model: nn.Module, tensors: Mapping[str, Tensor], folder: Path) -> None:
    if not isinstance(model, nn.Module):
        raise InputError(f"The model is a {type(model).__name__}. Give a torch.nn.Module.")
    own = model.state_dict()
    shapes = {name: tensor.shape for name, tensor in own.items() if isinstance(tensor, Tensor)}
    for name in sorted(shapes.keys() | tensors.keys()):
        if name not in tensors or shapes.get(name) != tensors[name].shape:
            raise InputError(f"The model differs from that of the run in {folder}, at {name!r}. Use the original one.")
    model.load_state_dict({**own, **tensors})


@torch.no_grad()
def _outputs(model: nn.Module, inputs: Array) -> Array:
    like = next(model.parameters())
    given = torch.from_numpy(inputs)
    given = given.to(like.dtype) if given.is_floating_point() else given
    try:
        outputs = torch.cat([_scores(model, batch.to(like.device)) for batch in torch.split(given, _BATCH)])
        return np.asarray(outputs.double().reshape(len(inputs), -1).numpy())
    except (RuntimeError, IndexError) as error:
        raise InputError(
            f"The model fails on inputs of shape {inputs.shape}: {error}. Give them as they were in training."
        ) from error


def _scores(model: nn.Module, inputs: Tensor) -> Tensor:
    if (scores := scores_of(outputs := model(inputs))) is None:
        raise InputError(
            f"The model returns {described(outputs)}, in which no scores can be told. Call .model yourself."
        )
    return scores.cpu()

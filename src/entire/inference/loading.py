"""A finished run's model, built again from its folder alone."""

import os
import warnings
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from entire.config.schema import Config
from entire.config.training import ModelSection
from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.core.files import given_path
from entire.core.plugins import load_plugin, source_digest
from entire.core.randomness import Randomness
from entire.core.raw_tensors import digest_of
from entire.core.seeding import seeded
from entire.data.tabular.encoding import Preprocessing
from entire.inference.model_card import CARD, ModelCard
from entire.inference.prediction import TrainedModel
from entire.ledger.bookkeeper import read_books, reading
from entire.ledger.books import Books
from entire.ledger.folder import FROZEN, MODEL
from entire.ledger.model_files import SavedModel
from entire.ledger.past_periods import settings_of
from entire.ledger.project import find_project
from entire.torch.copies import as_raw
from entire.torch.models import MODELS, ModelSpec
from entire.torch.table_job import TableJob

_IMAGE_SHAPES = {"digits": (1, 8, 8), "mnist": (1, 28, 28), "fashion-mnist": (1, 28, 28), "cifar-10": (3, 32, 32)}
_PASS_IT = "From Python, pass a fresh instance: entire.load(folder, model=...)."


def load(folder: str | os.PathLike[str], *, model: nn.Module | None = None) -> TrainedModel:
    """The model of the finished run in `folder`, with the encoding that it was trained with. No data is needed.
    While a later period runs, it is the model of the one before.

    A run that was given its model as an object needs a fresh instance as `model`, which gets the trained weights.
    """
    trained, told = reload(given_path(folder), model)
    for warning in told:
        warnings.warn(warning, stacklevel=2)
    return trained


def reload(folder: Path, model: nn.Module | None) -> tuple[TrainedModel, list[str]]:
    """With warnings about the code that the model was built from."""
    if (folder / CARD).exists():
        return _partners_copy(folder, model), []
    with reading(folder) as ledger:
        books = Books().read(ledger.unread())
        saved = SavedModel.of(ledger.state)
    if not books.period.closed and books.period.number > 1:
        books = read_books(folder, through=books.period.number - 1)
    if (closed := books.period.closed) is None:
        raise InputError(f"The run in {folder} is not finished, so it has no model yet. Resume it first.")
    if books.is_configured and books.opened.encoding is None:
        raise InputError(f"The run in {folder} has not recorded its encoding. A further period fits one to the data.")
    if saved is None and books.period.number > 1:
        raise InputError(f"The run in {folder} was stopped without its model's code. Resuming it writes the model.")
    tensors = _tensors(folder, saved)
    config: Config = settings_of(books.period, folder)
    told: list[str] = []
    if model is None:
        spec = _spec(books, config, tensors, folder)
        if config.model.name not in MODELS:
            config = find_project(books.opened.project, config, folder)[0]
            told = _changed_code(books, config)
        model = _built(config, spec)
    _give_weights(model, _frozen_tensors(saved, model, folder) | tensors, folder)
    personal = _personal_parts(books, closed.personal)
    # Only a run from Python may have several outputs that are no scores of classes, and then it reports no accuracy.
    scores_classes = books.opened.encoding is not None or not closed.metrics or "accuracy" in closed.metrics
    two_classes = bool(closed.diagnostics and not closed.diagnostics.residuals)  # If it has one output.
    kinds = scores_classes, two_classes, "concordance" in closed.metrics
    return TrainedModel(model.eval(), books.opened.encoding, config, personal, *kinds), told


def _partners_copy(home: Path, model: nn.Module | None) -> TrainedModel:
    card = ModelCard.model_validate_json((home / CARD).read_bytes())
    table = card.table
    model = model or TableJob(table).model(home / card.code if card.code else None)
    _give_weights(model, _tensors(home, None), home)
    personal = {card.name: np.array(card.personal, np.float32)} if card.personal else {}
    config = Config(data=table.data, model=ModelSection(name=table.model))
    return TrainedModel(model.eval(), table.encoding, config, personal, True, _owner=card.name if personal else None)


def _personal_parts(books: Books, parts: Mapping[str, list[float]]) -> dict[str, Array]:
    """By a client's id and, on Flower, by its registered name if no other has that."""
    by_id = {client: np.array(part, np.float32) for client, part in parts.items()}
    names = {member.client: member.name for member in books.members if member.name}
    uses = Counter(names.values())
    return {name: by_id[client] for client, name in names.items() if client in by_id and uses[name] == 1} | by_id


def _tensors(folder: Path, saved: SavedModel | None) -> dict[str, Tensor]:
    """The ledger's copy, which is checked, if it has one."""
    try:
        return safetensors.torch.load(saved.content if saved else (folder / MODEL).read_bytes())
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"Cannot read {folder / MODEL}: {error}. Resuming the run writes it again.") from error


def _frozen_tensors(saved: SavedModel | None, model: nn.Module, folder: Path) -> dict[str, Tensor]:
    """Those that the ledger lacks: the model's own if they are the run's, and else those in the folder."""
    if not (saved and (note := saved.frozen) and note.apart and isinstance(model, nn.Module)):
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


def _spec(books: Books, config: Config, tensors: Mapping[str, Tensor], folder: Path) -> ModelSpec:
    encoding = books.opened.encoding
    if encoding is None:
        raise InputError(f"The run in {folder} was given its model and its examples as Python objects. {_PASS_IT}")
    if "features" in encoding:
        table = Preprocessing.model_validate(encoding)
        return ModelSpec((table.width,), table.label.width)
    if config.data.file is None:
        return ModelSpec(_IMAGE_SHAPES[config.data.name], 10)
    if "model" in encoding:
        return ModelSpec(tuple(encoding["model"]["input_shape"]), encoding["model"]["outputs"])
    if config.model.name == "mlp":
        return ModelSpec((tensors["1.weight"].shape[1],), tensors["3.weight"].shape[0])
    raise InputError(f"The run in {folder} did not record the shape of its arrays. {_PASS_IT}")


def _changed_code(books: Books, config: Config) -> list[str]:
    name = config.model.name
    before, now = books.period.opened.modules.get("model.name"), source_digest(name, config.folder)
    changed = before and now and before != now
    return [f"The code behind model.name = {name!r} has changed since the model was trained."] if changed else []


def _built(config: Config, spec: ModelSpec) -> nn.Module:
    name = config.model.name
    try:
        make = MODELS.get(name) or load_plugin("model.name", name, config.folder)
    except InputError as error:
        raise InputError(
            f"{error} The run needs its model's code: start in the folder that has it. {_PASS_IT}"
        ) from error
    with seeded(Randomness.from_seed(config.seed).seed("model"), torch.device("cpu")):
        return make(spec)


def _give_weights(model: nn.Module, tensors: Mapping[str, Tensor], folder: Path) -> None:
    if not isinstance(model, nn.Module):
        raise InputError(f"The model is a {type(model).__name__}. Give a torch.nn.Module.")
    own = model.state_dict()
    shapes = {name: tensor.shape for name, tensor in own.items() if isinstance(tensor, Tensor)}
    for name in sorted(shapes.keys() | tensors.keys()):
        if name not in tensors or shapes.get(name) != tensors[name].shape:
            raise InputError(f"The model differs from that of the run in {folder}, at {name!r}. Use the original one.")
    model.load_state_dict({**own, **tensors})

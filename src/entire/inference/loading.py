"""A finished run's model, built again from its folder alone."""

import os
import warnings
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from entire.config.schema import Config
from entire.config.training import ModelSection
from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.core.files import given_path
from entire.core.plugins import source_digest
from entire.inference.model_card import CARD, ModelCard
from entire.inference.prediction import TrainedModel
from entire.learning.choice import BUILT_IN_MODELS, OWN_MODEL, kind_of
from entire.learning.family import Predictor, Saved
from entire.ledger.bookkeeper import read_books, reading
from entire.ledger.books import Books
from entire.ledger.folder import MODEL
from entire.ledger.model_files import SavedModel
from entire.ledger.past_periods import settings_of
from entire.ledger.project import find_project

if TYPE_CHECKING:
    from torch import nn


def load(folder: str | os.PathLike[str], *, model: "nn.Module | None" = None) -> TrainedModel:
    """The model of the finished run in `folder`, with the encoding that it was trained with. No data is needed.
    While a later period runs, it is the model of the one before.

    A run that was given its model as an object needs a fresh instance as `model`, which gets the trained weights.
    """
    trained, told = reload(given_path(folder), model)
    for warning in told:
        warnings.warn(warning, stacklevel=2)
    return trained


def reload(folder: Path, model: "nn.Module | None") -> tuple[TrainedModel, list[str]]:
    """With warnings about the code that the model was built from."""
    if (folder / CARD).exists():
        card = ModelCard.model_validate_json((folder / CARD).read_bytes())
        return partners_copy(folder, card, _content(folder), model), []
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
    content, frozen = (saved.content, saved.frozen) if saved else (_content(folder), None)  # The ledger's is checked.
    config: Config = settings_of(books.period, folder)
    encoding, told = books.opened.encoding, list[str]()
    if model is None and encoding is not None and config.model.name not in BUILT_IN_MODELS:
        config = find_project(books.opened.project, config, folder)[0]
        told = _changed_code(books, config)
    predictor = _predictor(Saved(content, config, encoding, folder, config.folder, frozen, model))
    personal = _personal_parts(books, closed.personal)
    # Only a run from Python may have several outputs that are no scores of classes, and then it reports no accuracy.
    scores_classes = encoding is not None or not closed.metrics or "accuracy" in closed.metrics
    two_classes = bool(closed.diagnostics and not closed.diagnostics.residuals)  # If it has one output.
    kinds = scores_classes, two_classes, "concordance" in closed.metrics
    return TrainedModel(predictor, encoding, config, personal, *kinds), told


def partners_copy(home: Path, card: ModelCard, content: bytes, model: "nn.Module | None" = None) -> TrainedModel:
    table, code = card.table, home / card.code if card.code else None
    config = Config(seed=table.seed, data=table.data, model=ModelSection(name=table.model))
    predictor = _predictor(Saved(content, config, table.encoding, home, code, model=model))
    personal = {card.name: np.array(card.personal, np.float32)} if card.personal else {}
    return TrainedModel(predictor, table.encoding, config, personal, True, _owner=card.name if personal else None)


def _predictor(saved: Saved) -> Predictor:
    is_named = saved.model is None and saved.encoding is not None
    return (kind_of(saved.config.model.name) if is_named else OWN_MODEL).load().predictor(saved)


def _personal_parts(books: Books, parts: Mapping[str, list[float]]) -> dict[str, Array]:
    """By a client's id and, on Flower, by its registered name if no other has that."""
    by_id = {client: np.array(part, np.float32) for client, part in parts.items()}
    names = {member.client: member.name for member in books.members if member.name}
    uses = Counter(names.values())
    return {name: by_id[client] for client, name in names.items() if client in by_id and uses[name] == 1} | by_id


def _content(folder: Path) -> bytes:
    try:
        return (folder / MODEL).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {folder / MODEL}: {error}. Resuming the run writes it again.") from error


def _changed_code(books: Books, config: Config) -> list[str]:
    name = config.model.name
    before, now = books.period.opened.modules.get("model.name"), source_digest(name, config.folder)
    changed = before and now and before != now
    return [f"The code behind model.name = {name!r} has changed since the model was trained."] if changed else []

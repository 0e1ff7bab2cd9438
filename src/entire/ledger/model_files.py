"""A run's model on disk. The ledger holds what trains, and of large frozen weights only a digest.

Those lie once in the run's folder: in `frozen.safetensors` until the model is first written, and then in the model.
"""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from entire.core.errors import InputError
from entire.core.files import storage_errors, write_whole
from entire.core.raw_tensors import RawTensor, RawTensors, digest_of, file_of, raw_array, tensors_in
from entire.core.weights import Layout, Weights, split
from entire.ledger.entries import Opened
from entire.ledger.folder import FROZEN, MODEL, TRAINED
from entire.ledger.state import MODEL_FILE, StoredState

FROZEN_NOTE, MODEL_PLAN = "model/frozen note", "model/plan"


class FrozenNote(BaseModel):
    """Which tensors of the saved model never train, and their digest. They are `apart` if the ledger lacks them."""

    names: list[str]
    digest: str
    apart: bool

    @classmethod
    def of(cls, state: StoredState) -> "FrozenNote | None":
        """None if the ledger has every tensor."""
        text = state.get(FROZEN_NOTE)
        return None if text is None else cls.model_validate_json(text.tobytes())

    def held_by(self, path: Path) -> dict[str, RawTensor] | None:
        with suppress(OSError, ValueError, KeyError, TypeError):
            tensors = tensors_in(path)
            frozen = {name: tensors[name] for name in self.names}
            return frozen if digest_of(frozen) == self.digest else None
        return None

    def found_in(self, folder: Path) -> dict[str, RawTensor] | None:
        return self.held_by(folder / FROZEN) or self.held_by(folder / MODEL)


@dataclass(frozen=True)
class SavedModel:
    """What the ledger has of the model that a closed period saved."""

    content: bytes
    frozen: FrozenNote | None

    @classmethod
    def of(cls, state: StoredState) -> "SavedModel | None":
        content = state.read_file(MODEL_FILE)
        return None if content is None else cls(content, FrozenNote.of(state))

    def write(self, folder: Path) -> None:
        if self.frozen is None:
            write_whole(folder / MODEL, self.content)
            return
        write_whole(folder / TRAINED, file_of(self._trained()))
        if not self.frozen.apart:
            write_whole(folder / MODEL, self.content)
            return
        if (frozen := self.frozen.found_in(folder)) is None:
            raise InputError(
                f"{folder / MODEL} cannot be written: neither it nor {FROZEN} holds the run's frozen weights any more. "
                f"{TRAINED} has all that was trained. Resume the run with its model, which brings them back."
            )
        write_whole(folder / MODEL, file_of(frozen | self._trained()))
        with storage_errors(folder):
            (folder / FROZEN).unlink(missing_ok=True)

    def differing_file(self, folder: Path) -> Path | None:
        """A file of the model that is there, and is not what the ledger says."""
        model, trained = folder / MODEL, folder / TRAINED
        if model.is_file() and not self._is_whole_in(model):
            return model
        return trained if self.frozen and trained.is_file() and not _holds(trained, self._trained(), []) else None

    def _is_whole_in(self, path: Path) -> bool:
        if self.frozen and self.frozen.apart:
            return _holds(path, self._trained(), self.frozen.names) and self.frozen.held_by(path) is not None
        return path.read_bytes() == self.content

    def _trained(self) -> dict[str, RawTensor]:
        frozen = set(self.frozen.names if self.frozen else ())
        return {name: tensor for name, tensor in tensors_in(self.content).items() if name not in frozen}


def _holds(path: Path, tensors: RawTensors, besides: list[str]) -> bool:
    with suppress(OSError, ValueError, TypeError):
        found = tensors_in(path)
        return digest_of({name: found[name] for name in found.keys() - besides}) == digest_of(tensors)
    return False


def model_from_state(opened: Opened, weights: Weights, state: StoredState) -> bytes | None:
    """The model's file from the ledger alone. None if the model saves something that only its code can make."""
    shapes = {name: tuple(form.shape) for name, form in opened.tensors.items() if form.trained}
    if not Layout(shapes).holds(weights.parameters):
        return None
    frozen = {name: np.asarray(state.get(f"model/frozen/{name}")) for name in state.names("model/frozen/")}
    kept, note = frozen | dict(weights.buffers) | split(weights.parameters, shapes), FrozenNote.of(state)
    text, apart = state.get(MODEL_PLAN), set(note.names if note and note.apart else ())
    plan = {name: (name, None) for name in opened.tensors} if text is None else json.loads(text.tobytes())
    plan = {name: entry for name, entry in plan.items() if name not in apart}
    if any(source not in kept for source, _ in plan.values()):
        return None
    return b"".join(file_of({name: raw_array(kept[source], dtype) for name, (source, dtype) in plan.items()}))

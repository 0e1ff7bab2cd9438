"""What a run stores of a PyTorch model besides the weights that train."""

import json
from pathlib import Path

import numpy as np
import torch

from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.core.files import write_whole
from entire.core.raw_tensors import file_of
from entire.ledger.folder import FROZEN, MODEL
from entire.ledger.model_files import FROZEN_NOTE, MODEL_PLAN, FrozenNote
from entire.ledger.state import StoredState
from entire.torch.network import Network

_MOST_IN_THE_LEDGER = 2**18  # Bytes. So few may well be drawn at random, and could not be had again.
_PREFIX = "model/frozen/"


def keep_frozen(network: Network, out: Path) -> dict[str, Array]:
    """What a new ledger holds of them. Large ones are written beside it, so that any process can finish the model."""
    frozen = network.frozen
    if not (tensors := frozen.raw()):
        return {}
    note = FrozenNote(names=list(tensors), digest=frozen.digest(), apart=frozen.size > _MOST_IN_THE_LEDGER)
    kept = {FROZEN_NOTE: np.frombuffer(note.model_dump_json().encode(), np.uint8)}
    if not note.apart:
        return kept | {_PREFIX + name: array for name, array in frozen.read().items()}
    write_whole(out / FROZEN, file_of(tensors))
    return kept


def restore_frozen(network: Network, state: StoredState, out: Path) -> None:
    """Give the network the ledger's frozen weights, or check that it has those of the ledger's digest."""
    note = FrozenNote.of(state)
    if not (note and note.apart):
        network.frozen.load({name: np.asarray(state.get(_PREFIX + name)) for name in state.names(_PREFIX)})
    elif network.frozen.digest() != note.digest:
        raise InputError(
            f"The model's frozen weights differ from those of the run in {out}. Use the original ones, which are "
            f"in its {FROZEN if (out / FROZEN).exists() else MODEL}, or start a new run."
        )
    elif not (out / FROZEN).exists() and note.held_by(out / MODEL) is None:
        write_whole(out / FROZEN, file_of(network.frozen.raw()))


def model_plan(network: Network) -> dict[str, Array]:
    """For the training state: each saved tensor's type, and the name under which it is kept, since some are tied."""
    plan, first_names = {}, dict[int, str]()
    for name, tensor in network.original.state_dict(keep_vars=True).items():
        if isinstance(tensor, torch.Tensor):
            plan[name] = first_names.setdefault(id(tensor), name), str(tensor.dtype).removeprefix("torch.")
    return {MODEL_PLAN: np.frombuffer(json.dumps(plan).encode(), np.uint8)}

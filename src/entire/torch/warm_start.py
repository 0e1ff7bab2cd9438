"""`model.start`: a model's first weights, from a file."""

import copy
import json
import pickle
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from entire.config.resolved import ResolvedConfig
from entire.config.schema import Config
from entire.core.errors import InputError, error_context
from entire.core.seeding import seeded
from entire.torch.own_loop import by_own_names

# That of a run comes first, and then those of `save_pretrained`.
_IN_A_FOLDER = (
    *("model.safetensors", "model.safetensors.index.json", "adapter_model.safetensors"),
    *("pytorch_model.bin", "pytorch_model.bin.index.json", "adapter_model.bin"),
)
_REMEDY = "Give the weights of this model, or remove the key."


def start_file(config: Config) -> Path | None:
    """A folder stands for the model in it."""
    if config.model.start is None:
        return None
    path = config.locate(config.model.start)
    inside = [path / name for name in _IN_A_FOLDER]
    return next(filter(Path.exists, inside), inside[0]) if path.is_dir() else path


def warm_started(model: nn.Module, config: Config) -> nn.Module:
    """The file must have every tensor that trains. A run that goes on needs it only for large frozen weights."""
    path = start_file(config)
    if path is None or not isinstance(model, nn.Module):
        return model
    try:
        model.load_state_dict(_for_model(_read_all(path), model, path), strict=False)
    except InputError:
        if not isinstance(config, ResolvedConfig):
            raise
    return model


def _read_all(path: Path) -> Mapping[str, Any]:
    """An index names the files that a large model is split into."""
    if not path.name.endswith(".index.json"):
        return _read(path)
    try:
        shards = sorted({path.parent / name for name in json.loads(path.read_bytes())["weight_map"].values()})
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"model.start: cannot read the index {path}: {error!r:.200}. Save it again.") from error
    return {name: tensor for shard in shards for name, tensor in _read(shard).items()}


def _read(path: Path) -> Mapping[str, Any]:
    cause: Exception | None = None
    try:
        if path.suffix.lower() not in (".pt", ".pth", ".bin", ".ckpt"):
            return safetensors.torch.load_file(path)
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise InputError(f"model.start: cannot read {path}: {error.strerror or error}. Check the name.") from error
    except (safetensors.SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, KeyError) as error:
        saved, cause = None, error
    if not isinstance(saved, Mapping):
        raise InputError(
            f"model.start: {path} holds no weights by name. Give a safetensors file, or a state_dict from torch.save."
        ) from cause
    inner = (saved.get(key) for key in ("state_dict", "model_state_dict", "model"))
    return next((state for state in inner if isinstance(state, Mapping)), saved)


def _for_model(saved: Mapping[str, Any], model: nn.Module, path: Path) -> dict[str, Tensor]:
    try:
        return _fitting(saved, model, path)
    except InputError:
        if not (parts := list(_transformers_in(model))):
            raise
    for prefix, part in parts:
        own = {name: one for name, one in saved.items() if str(name).startswith(prefix)}
        if own or len(parts) == 1:  # Or else the file is of that part alone.
            others = {name: one for name, one in saved.items() if own and name not in own}
            inside = {str(name).removeprefix(prefix): one for name, one in (own or saved).items()}
            read = _as_transformers_reads(inside, part, path)
            saved = others | {prefix + name: tensor for name, tensor in read.items()}
    return _fitting(saved, model, path)


def _transformers_in(model: nn.Module, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The outermost ones, each with what its tensors' names start with. Whoever made one has imported the library."""
    if "transformers" in sys.modules and isinstance(model, sys.modules["transformers"].PreTrainedModel):
        yield prefix, model
    else:
        for name, child in model.named_children():
            yield from _transformers_in(child, f"{prefix}{name}.")


def _as_transformers_reads(saved: Mapping[str, Any], model: Any, path: Path) -> dict[str, Tensor]:
    """It saves many models under other names than their own, and some tensors split or joined."""
    with error_context(f"model.start: transformers cannot read {path}", _REMEDY), seeded(0, torch.device("cpu")):
        loaded, report = type(model).from_pretrained(
            None,
            config=copy.deepcopy(model.config),
            state_dict={name: one for name, one in saved.items() if isinstance(one, Tensor)},
            dtype=model.dtype,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    if extra := sorted(report["unexpected_keys"]):
        raise InputError(f"model.start: {path} has {extra[0]!r}, which the model lacks. {_REMEDY}")
    # What it did not load, it has drawn at random. That must be refused as missing or as misshapen.
    misshapen = {name: torch.empty(shape, device="meta") for name, shape, _ in report["mismatched_keys"]}
    return {name: one for name, one in loaded.state_dict().items() if name not in report["missing_keys"]} | misshapen


def _fitting(saved: Mapping[str, Any], model: nn.Module, path: Path) -> dict[str, Tensor]:
    own = {name: tensor for name, tensor in model.state_dict(keep_vars=True).items() if isinstance(tensor, Tensor)}
    trained_first = sorted(own, key=lambda name: not own[name].requires_grad)
    found = by_own_names(saved, trained_first)
    given = {id(own[name]) for name in found}  # A tied tensor needs only one of its names.
    if missing := [name for name, tensor in own.items() if tensor.requires_grad and id(tensor) not in given]:
        raise InputError(f"model.start: {path} lacks the model's {missing[0]!r}. {_REMEDY}")
    for name, tensor in found.items():
        if tensor.shape != own[name].shape:
            raise InputError(
                f"model.start: {name!r} has shape {tuple(tensor.shape)} in {path}, and {tuple(own[name].shape)} in "
                f"the model. {_REMEDY}"
            )
    used = set(map(id, found.values()))
    if extra := [name for name, tensor in saved.items() if isinstance(tensor, Tensor) and id(tensor) not in used]:
        raise InputError(f"model.start: {path} has {extra[0]!r}, which the model lacks. {_REMEDY}")
    return found

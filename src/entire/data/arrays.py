"""A user's `.npz` files as a corpus. Nothing is fitted."""

import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from entire.config.data import DataSection
from entire.config.schema import Config
from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.data.files import files_are_clients, held_out_files, training_files
from entire.data.rows import Corpus, Rows
from entire.data.splitting import digests, digits, drawn_share, row_keys
from entire.data.tabular.encoding import LARGEST_INPUT
from entire.tables.options import check_file
from entire.tables.table import too_large

MAX_CLASSES = 10_000
_PLAINLY_CLASSES = 20
_WIDE = 64  # Longer rows are not equal by chance.


@dataclass(frozen=True)
class _Part:
    """Examples from one file. An owner is empty where the file names none."""

    path: Path
    inputs: Array
    targets: Array
    owners: Array
    tested: bool


def load_arrays(config: Config, known: Mapping[str, Any] | None = None) -> Corpus:
    """The arrays `x` and `y`, and optionally `client`, `x_test` and `y_test`.

    A later period keeps the classes that are `known` from the first.
    """
    data, parts = config.data, _parts(config)
    if key := next((key for key in ("time", "group") if key in data.roles), None):
        raise InputError(f"data.{key} names a column, which an .npz file does not have. Save the data as a table.")
    if data.has_codes:
        raise InputError("data.missing is for tables. In an .npz file, fill the gaps before saving it.")
    inputs, targets = np.concatenate([part.inputs for part in parts]), np.concatenate([part.targets for part in parts])
    tested = np.concatenate([np.full(len(part.targets), part.tested) for part in parts])
    named = np.concatenate([part.owners for part in parts])
    owners = named if (named[~tested] != "").any() else None
    keys = _keys(inputs, targets, owners)

    notes: dict[str, Any] = {}
    classes = None
    if data.label_threshold is not None:
        if targets.dtype.kind in "US":
            raise InputError(f"data.label_threshold needs numbers, but the labels in {parts[0].path} are texts.")
        targets = (targets > data.label_threshold).astype(np.int64)
    if known and (names := _known_classes(known)):
        targets, classes = _places(targets, names, parts[0].path), len(names)
    elif targets.dtype.kind in "US" or is_classification(targets, data.task):
        if targets.dtype.kind in "US" or targets.min() < 0 or (targets % 1).any():
            found, targets = np.unique(targets.astype(str), return_inverse=True)
            notes["label"] = {"categories": found.tolist()}
        targets, classes = targets.astype(np.int64), int(targets.max()) + 1
        if classes > MAX_CLASSES:
            raise InputError(
                f"{parts[0].path}: the labels run up to {classes - 1:,}; the limit is {MAX_CLASSES:,} classes."
            )
    else:
        targets = targets.astype(np.float32)[:, None]
    if inputs.dtype == np.uint8 and inputs.ndim > 2:
        inputs, notes["pixels"] = inputs / np.float32(255), {"mean": [0], "deviation": [255]}
    inputs = inputs.astype(
        np.int64 if inputs.dtype.kind in "iu" and ":" in config.model.name else np.float32, copy=False
    )
    if known is not None and known.get("pixels") != notes.get("pixels"):
        raise InputError(f"Only one of {parts[0].path} and the run's first data holds uint8. Save it as that was.")
    notes["model"] = {"input_shape": list(inputs.shape[1:]), "outputs": classes or 1}  # To build it without the file.

    if not tested.any():
        tested = drawn_share(keys, data.test_share, config.seed, "test split", owners)
    whole = Rows(inputs, targets)
    return Corpus(
        train=whole.subset(np.flatnonzero(~tested)),
        test=whole.where(tested),
        classes=classes,
        preprocessing=notes,
        owners=None if owners is None else owners[~tested],
        test_owners=named[tested] if owners is not None and (named[tested] != "").any() else None,
        keys=keys[~tested],
    )


def _known_classes(known: Mapping[str, Any]) -> Sequence[str | int]:
    outputs = known.get("model", {}).get("outputs", 1)
    return list(known["label"]["categories"] if "label" in known else range(outputs if outputs > 1 else 0))


def _places(targets: Array, classes: Sequence[str | int], path: Path) -> Array:
    places = {name: place for place, name in enumerate(classes)}
    labels = (targets.astype(str) if isinstance(classes[0], str) else targets).tolist()
    for label in set(labels) - places.keys():
        raise InputError(f"{path} has the label {label!r}, which is none of the classes that the run's model has.")
    return np.array([places[label] for label in labels], np.int64)


def is_classification(numbers: Array, task: str | None) -> bool:
    if task is not None:
        return task == "classification"
    if (numbers % 1).any():
        return False
    if (distinct := len(np.unique(numbers))) > _PLAINLY_CLASSES:
        raise InputError(
            f"The label has {distinct:,} different whole numbers, which could be classes or amounts. "
            'Set data.task to "classification" or "regression".'
        )
    return True


def _parts(config: Config) -> list[_Part]:
    data, files, by_file = config.data, training_files(config), files_are_clients(config)
    parts = [part for name, path in files.items() for part in _read(path, data, name if by_file else "", tested=False)]
    for name, path in held_out_files(config).items():
        parts += _read(path, data, name if by_file and name in files else "", tested=True)
    first = parts[0]
    for part in parts:
        if part.inputs.dtype.kind not in "fiub" or part.inputs.shape[1:] != first.inputs.shape[1:]:
            raise InputError(
                f"{part.path}: 'x' and 'x_test' must hold numbers, in rows of the shape {first.inputs.shape[1:]}."
            )
        if len(files) > 1 and (part.inputs.dtype == np.uint8) != (first.inputs.dtype == np.uint8):
            raise InputError(f"Only one of {first.path} and {part.path} holds uint8. Save them with one type.")
    return parts


def _read(path: Path, data: DataSection, owner: str, *, tested: bool) -> list[_Part]:
    arrays = read_npz(path)
    label, client = data.label or "y", data.client or "client"
    pairs = [("x", label), *([("x_test", f"{label}_test")] if "x_test" in arrays else [])]
    has_clients = client in arrays or bool(data.client and not tested)
    for first, second in [*pairs, *([("x", client)] if has_clients else [])]:
        if not {first, second} <= arrays.keys():
            raise InputError(f"{path} needs the arrays {first!r} and {second!r}, but has {sorted(arrays)}.")
        rows = arrays[first].shape[:1]
        if arrays[first].ndim < 2 or rows == (0,) or arrays[second].shape not in (rows, (*rows, 1)):
            raise InputError(
                f"{path}: {first!r} has shape {arrays[first].shape} and {second!r} has {arrays[second].shape}. "
                f"Give {first!r} one row, and {second!r} one value, for each example."
            )
    for name in (name for pair in pairs for name in pair if arrays[name].dtype.kind == "f"):
        if max(-float(arrays[name].min(initial=0)), float(arrays[name].max(initial=0))) > LARGEST_INPUT:
            place = np.argwhere(np.abs(arrays[name]) > np.float64(LARGEST_INPUT))[0].tolist()
            raise InputError(f"{path}: {name!r} at {place}: {arrays[name][tuple(place)]} {too_large(LARGEST_INPUT)}.")
    parts = []
    for inputs, targets in pairs:
        by_array = has_clients and inputs == "x" and not owner
        owners = arrays[client].ravel().astype(str) if by_array else np.full(len(arrays[inputs]), owner)
        parts.append(_Part(path, arrays[inputs], arrays[targets].ravel(), owners, tested or inputs != "x"))
    return parts


def _keys(inputs: Array, targets: Array, owners: Array | None) -> Array:
    rows = inputs.reshape(len(inputs), -1)
    labels = map(str, (targets.astype(str) if targets.dtype.kind in "US" else targets.astype(float)).tolist())
    pairs = zip(rows.astype("<f4", copy=False), labels, strict=True)
    contents = digests(row.tobytes() + label.encode() for row, label in pairs)
    detail = digits(rows.astype(float)).sum(axis=1) if rows.shape[1] <= _WIDE else np.full(len(rows), _WIDE)
    return row_keys(contents, detail, owners)


def read_npz(path: Path) -> dict[str, Array]:
    check_file(path)
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = {name: archive[name] for name in archive.files}
    except (OSError, ValueError, EOFError, TypeError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {path}: {error}. Save it again with numpy.savez, without objects.") from error
    for name, array in arrays.items():
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise InputError(f"{path}: {name!r} is NaN or infinite at {np.argwhere(~np.isfinite(array))[0].tolist()}.")
    return arrays

"""A grid of runs: every combination of some settings, over several seeds."""

import functools
import hashlib
import itertools
import json
import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from entire.config.loading import changed, parse_assignment, parse_value
from entire.config.schema import Config
from entire.core.errors import InputError
from entire.core.plugins import load_object, source_digest, sources_of, standing_in
from entire.data.files import input_files
from entire.server.method import Method
from entire.studies.code_version import RUNNING_DIGEST

MAX_CELLS = 100_000
# For each axis, its values by label; each value is the settings that it changes.
Axes: TypeAlias = Mapping[str, Mapping[str, Mapping[str, Any]]]


@dataclass(frozen=True)
class OwnCode:
    """A plug-in with its source and the digest of that. One that is installed has no `sources`."""

    reference: str
    digest: str | None
    sources: dict[str, bytes]

    @classmethod
    def of(cls, key: str, reference: str, folder: Path) -> "OwnCode":
        code = cls(reference, source_digest(reference, folder), sources_of(reference, folder))
        load_object(key, reference, folder)
        return code


@dataclass(frozen=True)
class Cell:
    """One run of a grid, with the user's code as it was when the study started.

    `key` is a digest of all that decides the outcome, so a finished cell is never mistaken for another.
    """

    labels: dict[str, str]
    config: Config
    train: bool
    key: str
    code: tuple[OwnCode, ...]

    def with_its_code(self) -> AbstractContextManager[None]:
        """Her own files are used while they are unchanged, so that errors point at them."""
        edited = [code for code in self.code if source_digest(code.reference, self.config.folder) != code.digest]
        for code in edited:
            if not code.sources:
                raise InputError(f"The code of {code.reference!r} is not what the study started with. Start it again.")
        sources = {name: text for code in self.code for name, text in code.sources.items()}
        return standing_in(sources) if edited else nullcontext()


def axis(key: str, values: Sequence[Any]) -> dict[str, dict[str, Any]]:
    return {value if isinstance(value, str) else json.dumps(value): {key: value} for value in values}


def parse_axes(variations: Sequence[str]) -> Axes:
    """Each variation is KEY=A,B. A value may be a list in square brackets."""
    axes = {}
    for variation in variations:
        key, text = parse_assignment(variation)[0], variation.partition("=")[2]
        if key in axes:
            raise InputError(f"--vary {key}: give each key once.")
        whole = parse_value(f"[{text}]")
        values = whole if isinstance(whole, list) else [parse_value(part) for part in text.split(",")]
        if not values or "" in values:
            raise InputError(f"--vary {variation!r} has an empty value. Write KEY=A,B.")
        axes[key] = axis(key, values)
    return axes


def make_grid(config: Config, axes: Axes, seeds: int, *, train: bool = True) -> list[Cell]:
    """Every cell's settings are checked now, before any is run."""
    if "seed" in axes:
        raise InputError("--vary seed: use --seeds.")
    seeds = seeds if train else 1
    count = seeds * math.prod(map(len, axes.values()))
    if not 1 <= count <= MAX_CELLS:
        raise InputError(f"The grid has {count:,} runs. Give --seeds and --vary that make 1 to {MAX_CELLS:,}.")
    cells, digests = [], _FileDigests()
    code_of = functools.cache(OwnCode.of)
    for labels in itertools.product(*axes.values()):
        changes = {
            key: value for name, label in zip(axes, labels, strict=True) for key, value in axes[name][label].items()
        }
        for seed in range(config.seed, config.seed + seeds):
            # Cells run side by side, so each takes one core.
            own = changed(config, {"training.workers": 1, **changes, "seed": seed})
            code = tuple(code_of(name, reference, own.folder) for name, reference in own.plugins.items())
            if train and seed == config.seed:
                Method.of(own)
            identity = [
                own.model_dump(mode="json"),
                "clients" in own.market.model_fields_set,
                train,
                digests.of(own),
                [each.digest for each in code],
                RUNNING_DIGEST,
            ]
            key = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:24]
            cells.append(Cell(dict(zip(axes, labels, strict=True)), own, train, key, code))
    return cells


class _FileDigests(dict[Path, str]):
    """The digests of the files that configurations name, each read once."""

    def of(self, config: Config) -> list[str]:
        """With their names, since a client may be named after its file or its folder."""
        offers = [config.locate(name) for name in (config.contracts.menu, config.contracts.terms) if name]
        paths = [path for path in (*input_files(config), *offers) if path.is_file()]
        inside = [path.relative_to(config.folder) if path.is_relative_to(config.folder) else path for path in paths]
        return [f"{name}:{self[path]}" for name, path in zip(inside, paths, strict=True)]

    def __missing__(self, path: Path) -> str:
        with path.open("rb") as file:
            return self.setdefault(path, hashlib.file_digest(file, "sha256").hexdigest())

"""Find a run's project folder again, which may have been moved or copied since the run started."""

import os
from pathlib import Path
from typing import Any

from entire.config.loading import changed, dotted, validated
from entire.config.schema import PATHS, Config
from entire.data.files import entries, matches
from entire.ledger.entries import Project


def describe_project(folder: Path, out: Path) -> Project:
    folder, out = folder.resolve(), out.resolve()
    return Project(absolute=str(folder), relative=os.path.relpath(folder, out) if folder.drive == out.drive else None)


def find_project(project: Project, config: Config, out: Path) -> tuple[Config, list[str]]:
    """The folder that lies to the run as it first did, unless the original or the current one has more of its files."""
    first, out = Path(project.absolute), out.resolve()
    config = changed(config, {key: _relative(setting, first) for key, setting in _paths(config).items()})
    if project.relative is not None:
        nearby = [(out / project.relative).resolve()]
    else:
        nearby = [first] if out.is_relative_to(first) else [out, *out.parents]
    folder = max([*nearby, first, Path.cwd()], key=lambda candidate: _files_found(config, candidate))
    located = validated(type(config), config.model_dump(exclude_unset=True), folder, {})
    if folder in nearby or not _files_found(config, folder):
        return located, []
    return located, [f"The job's files are not where they lay beside the run. Using those in {folder}."]


def _paths(config: Config) -> dict[str, Any]:
    return {key: value for key, value in dotted(config.model_dump(include={"data"})) if key in PATHS and value}


def _relative(setting: str | list[str], folder: Path) -> str | list[str]:
    """A path into the project's folder moves with it."""
    paths = [
        str(Path(path).relative_to(folder)) if Path(path).is_relative_to(folder) else path for path in entries(setting)
    ]
    return paths[0] if isinstance(setting, str) else paths


def _files_found(config: Config, folder: Path) -> int:
    """Of those that are named from the project's folder."""
    paths = [os.path.expanduser(path) for setting in _paths(config).values() for path in entries(setting)]  # noqa: PTH111
    modules = [name.partition(":")[0].partition(".")[0] for name in config.plugins.values()]
    found = [(folder / path).exists() or bool(matches(path, folder)) for path in paths if not Path(path).is_absolute()]
    return sum(found) + sum((folder / f"{name}.py").exists() or (folder / name).is_dir() for name in modules)

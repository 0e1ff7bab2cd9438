"""The files that `data.file` and `data.test_file` name: one file, a list, a folder or a pattern."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

from entire.config.schema import Config
from entire.core.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".xlsx", ".xlsm", ".parquet", ".pq")
_SUFFIXES = (*TABLE_SUFFIXES, ".npz")
# Hidden files, a spreadsheet's lock files, and what usually lies beside data.
_NO_DATA = re.compile(r"(?i)^(\.|~\$|readme\b|licen[cs]e\b|thumbs\.db$|desktop\.ini$)|\.(md|toml|py|names)$")


def entries(setting: str | Sequence[str] | None) -> list[str]:
    return [setting] if isinstance(setting, str) else list(setting or ())


def matches(entry: str, folder: Path) -> list[Path]:
    """The files that one entry names, as seen from `folder`; none if they are not there."""
    entry = os.path.expanduser(entry)  # noqa: PTH111  `Path` would fail on a name such as ~x.csv.
    path = folder / entry
    if path.is_file():
        return [path]
    if path.is_dir():
        return [file for file in _candidates(path) if file.suffix.lower() in _SUFFIXES]
    found = [folder / name for name in glob.glob(entry, root_dir=folder, recursive=True)]  # noqa: PTH207
    return sorted(file for file in found if file.is_file() and not _NO_DATA.search(file.name))


def input_files(config: Config) -> list[Path]:
    """Every file of `[data]` that exists."""
    return [file for entry in _all_entries(config) for file in matches(entry, config.folder)]


def has_input_files(config: Config) -> bool:
    return config.data.file is not None and all(matches(entry, config.folder) for entry in _all_entries(config))


def training_files(config: Config) -> dict[str, Path]:
    """By the name of the client that each stands for. A folder or a pattern may hold the test files too."""
    tests = {file.resolve() for file in held_out_files(config).values()}
    files = [file for file in _required(config, "file") if file.resolve() not in tests]
    if not files:
        raise InputError("data.test_file names every file of data.file. Test on other rows, or remove the key.")
    return _named(files, "data.file")


def held_out_files(config: Config) -> dict[str, Path]:
    return _named(_required(config, "test_file"), "data.test_file")


def files_are_clients(config: Config) -> bool:
    """A lone file is dealt out instead, and `data.client` overrules the files' names."""
    file = config.data.file
    return file is not None and not config.data.client and not (isinstance(file, str) and config.locate(file).is_file())


def passed_over(config: Config) -> list[str]:
    """Warnings of files in a named folder that may be a client's, but are of no known kind."""
    folders = [path for entry in entries(config.data.file) if (path := config.locate(entry)).is_dir()]
    known = {file.resolve() for file in input_files(config)}
    return [
        f"{file} is not read, since its name ends in none of {', '.join(_SUFFIXES)}. If it is a client's table, "
        "save it as CSV."
        for folder in folders
        for file in _candidates(folder)
        if file.resolve() not in known
    ][:5]


def _all_entries(config: Config) -> list[str]:
    return [*entries(config.data.file), *entries(config.data.test_file), *entries(config.data.preprocessing)]


def _candidates(folder: Path) -> list[Path]:
    return sorted(file for file in folder.iterdir() if file.is_file() and not _NO_DATA.search(file.name))


def _required(config: Config, key: str) -> list[Path]:
    files: dict[Path, Path] = {}
    for entry in entries(getattr(config.data, key)):
        if not (found := matches(entry, config.folder)):
            path = config.locate(entry)
            problem = f"The folder {path} holds no table" if path.is_dir() else f"There is no file {path}"
            hint = ' In a list, each name needs quotes: ["a.csv", "b.csv"].' if entry.startswith("[") else ""
            raise InputError(f"{problem}. Check the name, or say where it is with --set data.{key}=PATH.{hint}")
        files |= {file.resolve(): file for file in found}
    return list(files.values())


def _named(files: list[Path], key: str) -> dict[str, Path]:
    """Without the file's ending; or after its folder, where all files have one name."""
    by_folder = len(files) > 1 and len({file.stem for file in files}) == 1
    named: dict[str, Path] = {}
    for file in files:
        name = file.absolute().parent.name if by_folder else file.stem
        if named.setdefault(name, file) != file:
            raise InputError(f"{key}: {named[name]} and {file} would both be the client {name!r}. Rename or drop one.")
    return dict(sorted(named.items()))


def named_clients(config: Config) -> list[str] | None:
    """In order. None if the data is dealt out, is not there yet, or names its clients inside an `.npz` file."""
    data = config.data
    if not has_input_files(config):
        return None
    files = training_files(config)
    if files_are_clients(config):
        return list(files)
    if not data.client or any(path.suffix.lower() == ".npz" for path in files.values()):
        return None
    from entire.tables.reader import read_table  # It loads pandas.

    tables = (read_table(path, data.options("data.")) for path in files.values())
    return sorted({name for table in tables for name in table.text(table.column(data.client, "data.client")).tolist()})

"""Users' own code: from a setting's `my_module:name` to the object that it names."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from entire.errors import PRODUCT_FOLDER, InputError, suggestion
from entire.plugins.importer import IMPORTER
from entire.plugins.sources import (
    UserCode,
    is_installed,
    read_code,
)

__all__ = [
    "UserCode",
    "any_loaded",
    "is_users_file",
    "load_object",
    "load_plugin",
    "loaded_code",
    "pinned",
    "source_digest",
]


def load_plugin(key: str, reference: str, folder: Path | None = None) -> Callable[..., Any]:
    """`load_object`, for a setting that must name something callable."""
    plugin: Callable[..., Any] = _load(key, reference, folder, "function", callable)
    return plugin


def load_object(key: str, reference: str, folder: Path | None = None) -> Any:
    """Import what the setting `key` names, as its files are now, looking in `folder` first.

    Without a folder, it is the one that was last given with this reference, or else the current one.
    """
    return _load(key, reference, folder, "object", lambda value: not isinstance(value, ModuleType))


def any_loaded() -> bool:
    """Whether this process has been asked for any code of the user's."""
    return IMPORTER.folder is not None


def source_digest(reference: str, folder: Path) -> str | None:
    """A digest of the user's code behind a reference, wherever it lies, or None if there is none. Nothing is run."""
    search = [entry for entry in sys.path if entry not in IMPORTER.added_paths]
    return read_code(reference.partition(":")[0], folder.resolve(), search).digest


def loaded_code(key: str, reference: str, folder: Path) -> "UserCode":
    """The code behind a reference. It is imported first, to check it and to see what it adds to `sys.path`."""
    load_object(key, reference, folder)
    return read_code(reference.partition(":")[0], folder.resolve(), sys.path)


@contextmanager
def pinned(codes: Sequence["UserCode"]) -> Iterator[None]:
    """In the block, the user's modules come from `codes`, whatever this machine's disk holds."""
    for code in codes:
        IMPORTER.enter(code.folder)
        IMPORTER.drop_what_differs(code)
        if code.installed:
            IMPORTER.refuse_other_installation(code)
    IMPORTER.pinned = {top: package for code in codes for top, package in code.packages.items()}
    try:
        yield
    finally:
        IMPORTER.pinned = {}


def is_users_file(filename: str) -> bool:
    path = Path(filename)
    if not path.is_absolute() or path.is_relative_to(PRODUCT_FOLDER):
        return False
    return filename in IMPORTER.named_files or not is_installed(path, IMPORTER.folder)


def _load(key: str, reference: str, folder: Path | None, noun: str, fits: Callable[[Any], bool]) -> Any:
    module_name, _, name = reference.partition(":")
    if module_name.endswith(".py"):
        raise InputError(f"{key} = {reference!r} names a file. Name the module, without .py.")
    if folder is not None:
        IMPORTER.folder_of[reference] = folder.resolve()
    place = IMPORTER.folder_of.get(reference) or Path.cwd().resolve()
    try:
        module = IMPORTER.load(module_name, place)
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:
        absent = isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}.")
        cause = f"{type(error).__name__}({str(error)!r})"
        remedy = f"be installed or lie in {place}" if absent else "import without errors"
        raise InputError(
            f"{key} = {reference!r}: importing {module_name!r} failed with {cause}. The module must {remedy}."
        ) from error
    if not hasattr(module, name) or not fits(getattr(module, name)):
        names = [found for found, value in vars(module).items() if fits(value) and not found.startswith("__")]
        advice = suggestion(name, names) if names else "Define it there."
        raise InputError(f"{key} = {reference!r}: {module_name} has no {noun} {name!r}. {advice}")
    return getattr(module, name)

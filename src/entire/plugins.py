"""Users' own code, named as `my_module:name`."""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from entire.errors import InputError, suggestion


def load_plugin(key: str, reference: str, folder: Path | None = None) -> Callable[..., Any]:
    """Import the callable that the setting `key` names, looking in `folder` first."""
    module_name, _, name = reference.partition(":")
    if module_name.endswith(".py"):
        raise InputError(f"{key} = {reference!r} names a file. Name the module, without .py.")
    place = str((folder or Path.cwd()).resolve())
    if place not in sys.path:
        sys.path.insert(0, place)
    importlib.invalidate_caches()
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        raise InputError(
            f"{key} = {reference!r}: importing {module_name!r} failed with {error!r}. "
            f"The module must be installed or lie in {place}, and import without errors."
        ) from error
    plugin: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(plugin):
        names = [found for found, value in vars(module).items() if callable(value)]
        raise InputError(f"{key} = {reference!r}: {module_name} has no function {name!r}. {suggestion(name, names)}")
    return plugin
